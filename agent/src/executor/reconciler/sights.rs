//! How a Work sees the objects of each kind: through the widest watch that it is allowed, or else by asking.

use std::{sync::Arc, time::Duration};

use towline_common::model::manifest::ObjectId;

use super::{Pass, Reconciler};
use crate::{
    executor::{
        decide::{object::live::Live, plan::Collection},
        watches::{Subscription, Watch, WatchKey, WatchPhase},
    },
    member::{ApiError, Lookup, Resource},
};

/// Each watch is a connection, so past this many a Work polls the objects that would need one each.
const MAX_WATCHES: usize = 100;
/// So long discovery must deny a kind before its objects count as gone.
const KIND_MISSING_FOR: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) enum WatchState {
    /// Discovery or the first list is under way.
    Starting,
    NotServed,
    /// Nothing may be concluded, least of all that an object is gone.
    Unavailable(ApiError),
    Served(View),
}

impl WatchState {
    /// The object, if a watch shows it.
    pub(super) fn get(&self, id: &ObjectId) -> Option<Arc<Live>> {
        let Self::Served(View {
            watch: Ok(watch), ..
        }) = self
        else {
            return None;
        };
        watch.get(id)
    }
}

#[derive(Clone)]
pub(super) struct View {
    pub(super) resource: Arc<Resource>,
    /// The error says why there is no watch.
    pub(super) watch: Result<Arc<Watch>, Arc<str>>,
}

/// The watches that a Work holds open, each with whether this survey has used it.
#[derive(Default)]
pub(super) struct Sights(Vec<(Subscription, bool)>);

impl Sights {
    pub(super) fn begin(&mut self) {
        self.0.iter_mut().for_each(|(_, is_used)| *is_used = false);
    }

    pub(super) fn clean_up(&mut self) {
        self.0.retain(|(_, is_used)| *is_used);
        self.0.shrink_to_fit();
    }
}

impl Reconciler {
    /// `name` asks for one object, whoever's it is.
    pub(super) fn sight(
        &mut self,
        collection: &Collection,
        name: Option<&str>,
        pass: &mut Pass,
    ) -> WatchState {
        let lookup = self.executor.discovery.lookup(
            &collection.api_version,
            &collection.kind,
            self.since,
            &self.wake,
        );
        self.sight_of(lookup, &collection.namespace, name, pass)
    }

    /// For objects that are leaving, whose old API version may no longer be served.
    ///
    /// They are forgotten if their kind is not served, and an API server that is starting, or a proxy, may wrongly say
    /// so for a while. So where it `matters`, that is believed only if discovery still says it some time later.
    pub(super) fn sight_at_any_version(
        &mut self,
        collection: &Collection,
        matters: bool,
        pass: &mut Pass,
    ) -> WatchState {
        let key = || (collection.api_version.clone(), collection.kind.clone());
        let doubted_until = (!self.missing_kinds.is_empty())
            .then(|| self.missing_kinds.get(&key()).copied())
            .flatten();
        let confirming_since = doubted_until.filter(|until| *until <= pass.now);
        let since = confirming_since.unwrap_or(self.since);
        match self.executor.discovery.lookup_any_version(
            &collection.api_version,
            &collection.kind,
            since,
            &self.wake,
        ) {
            // That settles it, so there is no need to ask again.
            Lookup::NotServed(_) if !matters || confirming_since.is_some() => WatchState::NotServed,
            Lookup::NotServed(retry_at) => {
                let until = *self
                    .missing_kinds
                    .entry(key())
                    .or_insert(pass.now + KIND_MISSING_FOR);
                let message = format!(
                    "the cluster does not serve {} just now; the agent asks again",
                    collection.kind
                );
                let error = ApiError {
                    code: 404,
                    ..ApiError::unreachable(message)
                };
                again_at(retry_at.min(until), pass, WatchState::Unavailable(error))
            }
            lookup => {
                if doubted_until.is_some() && !matches!(lookup, Lookup::Asking) {
                    self.missing_kinds.remove(&key());
                }
                self.sight_of(lookup, &collection.namespace, None, pass)
            }
        }
    }

    fn sight_of(
        &mut self,
        lookup: Lookup,
        namespace: &str,
        name: Option<&str>,
        pass: &mut Pass,
    ) -> WatchState {
        let resource = match lookup {
            Lookup::Served(resource) => resource,
            Lookup::Asking => return WatchState::Starting,
            Lookup::NotServed(retry_at) => return again_at(retry_at, pass, WatchState::NotServed),
            Lookup::Unavailable(error, retry_at) => {
                return again_at(retry_at, pass, WatchState::Unavailable(error));
            }
        };
        let namespace = resource.scope(namespace);
        let everywhere = (name.is_none() && !namespace.is_empty()).then_some("");
        let mut refusal = String::new();
        for namespace in everywhere.into_iter().chain([namespace]) {
            let key = WatchKey {
                account: self.account.clone(),
                resource: resource.clone(),
                namespace: namespace.into(),
                name: name.map(Into::into),
            };
            let held = &self.sights.0;
            if name.is_some()
                && held.len() >= MAX_WATCHES
                && !held
                    .iter()
                    .any(|(subscription, _)| subscription.watch.key == key)
            {
                refusal = format!("the Work already has {MAX_WATCHES} watches");
                break;
            }
            let watch = self.watch(&key);
            match watch.phase() {
                WatchPhase::Starting => return WatchState::Starting,
                WatchPhase::Live => {
                    return WatchState::Served(View {
                        resource,
                        watch: Ok(watch),
                    });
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
                WatchPhase::Failed(error) => return WatchState::Unavailable(error),
            }
        }
        WatchState::Served(View {
            resource,
            watch: Err(refusal.into()),
        })
    }

    fn watch(&mut self, key: &WatchKey) -> Arc<Watch> {
        let held = &mut self.sights.0;
        let index = held
            .iter()
            .position(|(subscription, _)| subscription.watch.key == *key)
            .unwrap_or_else(|| {
                held.push((self.executor.subscribe(key, &self.wake), true));
                held.len() - 1
            });
        held[index].1 = true;
        held[index].0.watch.clone()
    }
}

fn again_at(retry_at: tokio::time::Instant, pass: &mut Pass, sight: WatchState) -> WatchState {
    pass.is_due(retry_at.max(pass.now + Duration::from_millis(1)));
    sight
}
