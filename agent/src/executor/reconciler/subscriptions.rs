//! How a Work sees the objects of each kind: through the widest watch that it is allowed, or else
//! by polling.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;
use towline_common::model::names::Account;

use super::WorkHandle;
use crate::{
    executor::{
        decide::{
            pass::{
                Pass,
                snapshot::{Coverage, View, WatchState},
            },
            plan::Collection,
        },
        watches::{Subscription, Watch, WatchKey, WatchPhase},
    },
    member::{ApiError, Lookup, Resource},
};

/// Each watch is a connection, so past this many a Work polls the objects that would need one each.
const MAX_WATCHES: usize = 100;
/// So long discovery must deny a kind before its objects count as gone.
const MISSING_KIND_TIMEOUT: Duration = Duration::from_secs(10);

/// The watches that one Work holds open.
pub(super) struct Subscriptions {
    /// Whose rights the Work has. None is the agent's own.
    pub(super) account: Option<Account>,
    /// When the active revision began here. Discovery from before then is not trusted to say that a
    /// kind is absent.
    pub(super) since: Instant,
    held: Vec<ActiveSubscription>,
    /// By API version and kind: from when discovery is believed that it is not served.
    missing_kinds: BTreeMap<(String, String), Instant>,
}

struct ActiveSubscription {
    subscription: Subscription,
    /// By the pass that is under way.
    is_used: bool,
}

/// What can be known of a collection, and the watch that shows it.
pub(super) struct Source {
    pub(super) state: WatchState,
    pub(super) watch: Option<Arc<Watch>>,
}

impl Source {
    fn without_watch(state: WatchState) -> Self {
        Self { state, watch: None }
    }

    /// Discovery is asked again at `at`.
    fn until(at: Instant, state: WatchState, pass: &mut Pass) -> Self {
        pass.requeue(at.max(pass.now + Duration::from_millis(1)));
        Self::without_watch(state)
    }
}

/// What to do when discovery says that a kind is not served. An API server that is starting, or a
/// proxy, may wrongly say so for a while, and objects that are leaving would then be forgotten.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MissingKind {
    Believe,
    /// Believe it only if discovery still says so some time later.
    Confirm,
}

impl Subscriptions {
    pub(super) fn new() -> Self {
        Self {
            account: None,
            since: Instant::now(),
            held: Vec::new(),
            missing_kinds: BTreeMap::new(),
        }
    }

    pub(super) fn begin_revision(&mut self) {
        self.since = Instant::now();
        self.missing_kinds.clear();
    }

    pub(super) fn begin_pass(&mut self) {
        for held in &mut self.held {
            held.is_used = false;
        }
    }

    pub(super) fn drop_unused(&mut self) {
        self.held.retain(|held| held.is_used);
        self.held.shrink_to_fit();
    }

    /// `name` asks for one object, whoever's it is.
    pub(super) fn open(
        &mut self,
        work: &WorkHandle,
        collection: &Collection,
        name: Option<&str>,
        pass: &mut Pass,
    ) -> Source {
        let Collection {
            api_version,
            kind,
            namespace,
        } = collection;
        let lookup = work
            .executor
            .discovery
            .lookup(api_version, kind, self.since, &work.wake);
        self.source_for(work, lookup, namespace, name, pass)
    }

    /// For objects that are leaving, whose old API version may no longer be served.
    pub(super) fn open_any_version(
        &mut self,
        work: &WorkHandle,
        collection: &Collection,
        missing: MissingKind,
        pass: &mut Pass,
    ) -> Source {
        let Collection {
            api_version,
            kind,
            namespace,
        } = collection;
        let key = || (api_version.clone(), kind.clone());
        // Making the key allocates, and there is seldom any to find.
        let doubted_until = if self.missing_kinds.is_empty() {
            None
        } else {
            self.missing_kinds.get(&key()).copied()
        };
        let confirming_since = doubted_until.filter(|until| *until <= pass.now);
        let since = confirming_since.unwrap_or(self.since);
        let discovery = &work.executor.discovery;
        match discovery.lookup_any_version(api_version, kind, since, &work.wake) {
            // That settles it, so there is no need to ask again.
            Lookup::NotServed(_)
                if missing == MissingKind::Believe || confirming_since.is_some() =>
            {
                Source::without_watch(WatchState::NotServed)
            }
            Lookup::NotServed(retry_at) => {
                let until = *self
                    .missing_kinds
                    .entry(key())
                    .or_insert(pass.now + MISSING_KIND_TIMEOUT);
                let message =
                    format!("the cluster does not serve {kind} just now; the agent asks again");
                let error = ApiError {
                    code: 404,
                    ..ApiError::unreachable(message)
                };
                Source::until(retry_at.min(until), WatchState::Unavailable(error), pass)
            }
            lookup => {
                if doubted_until.is_some() && !matches!(lookup, Lookup::Pending) {
                    self.missing_kinds.remove(&key());
                }
                self.source_for(work, lookup, namespace, None, pass)
            }
        }
    }

    fn source_for(
        &mut self,
        work: &WorkHandle,
        lookup: Lookup,
        namespace: &str,
        name: Option<&str>,
        pass: &mut Pass,
    ) -> Source {
        match lookup {
            Lookup::Served(resource) => self.widest_watch(work, resource, namespace, name),
            Lookup::Pending => Source::without_watch(WatchState::Starting),
            Lookup::NotServed(retry_at) => Source::until(retry_at, WatchState::NotServed, pass),
            Lookup::Unavailable(error, retry_at) => {
                Source::until(retry_at, WatchState::Unavailable(error), pass)
            }
        }
    }

    /// Tries a watch of all namespaces, which more Works can share, and then one of the object's
    /// own.
    fn widest_watch(
        &mut self,
        work: &WorkHandle,
        resource: Arc<Resource>,
        namespace: &str,
        name: Option<&str>,
    ) -> Source {
        let namespace = resource.scope(namespace);
        let scopes: &[&str] = if name.is_none() && !namespace.is_empty() {
            &["", namespace]
        } else {
            &[namespace]
        };
        let mut refusal = String::new();
        for &namespace in scopes {
            let key = WatchKey {
                account: self.account.clone(),
                resource: resource.clone(),
                namespace: namespace.into(),
                name: name.map(Into::into),
            };
            let Some(watch) = self.subscribe(work, &key) else {
                refusal = format!("the Work already has {MAX_WATCHES} watches");
                break;
            };
            match watch.phase() {
                WatchPhase::Starting => return Source::without_watch(WatchState::Starting),
                WatchPhase::Live => {
                    let coverage = if name.is_some() {
                        Coverage::ByName
                    } else {
                        Coverage::Labelled
                    };
                    return Source {
                        state: WatchState::Served(View { resource, coverage }),
                        watch: Some(watch),
                    };
                }
                WatchPhase::Failed(error) if error.code == 403 => {
                    let who = if self.account.is_some() {
                        "the Work's account"
                    } else {
                        "the agent"
                    };
                    refusal = format!("{error}; let {who} list and watch it");
                }
                WatchPhase::Failed(error) if error.is_not_allowed() => refusal = error.message,
                WatchPhase::Failed(error) => {
                    return Source::without_watch(WatchState::Unavailable(error));
                }
            }
        }
        let coverage = Coverage::Polled(refusal);
        Source::without_watch(WatchState::Served(View { resource, coverage }))
    }

    /// None if it would be one watch by name too many.
    fn subscribe(&mut self, work: &WorkHandle, key: &WatchKey) -> Option<Arc<Watch>> {
        if let Some(held) = self
            .held
            .iter_mut()
            .find(|held| held.subscription.watch.key == *key)
        {
            held.is_used = true;
            return Some(held.subscription.watch.clone());
        }
        if key.name.is_some() && self.held.len() >= MAX_WATCHES {
            return None;
        }
        let subscription = work.executor.subscribe(key, &work.wake);
        let watch = subscription.watch.clone();
        self.held.push(ActiveSubscription {
            subscription,
            is_used: true,
        });
        Some(watch)
    }
}
