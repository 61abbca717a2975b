//! How a Work sees the objects of each kind: through the widest watch that it is allowed, or else by asking.

use std::{sync::Arc, time::Duration};

use towline_common::model::manifest::ObjectId;

use super::{Round, Runner};
use crate::{
    executor::{
        decide::{object::live::Live, plan::Place},
        watches::{Phase, Subscription, Watch, WatchKey},
    },
    member::{ApiError, Lookup, Resource},
};

/// Each watch is a connection, so past this many a Work polls the objects that would need one each.
const MAX_WATCHES: usize = 100;
/// So long discovery must deny a kind before its objects count as gone.
const KIND_MISSING_FOR: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) enum Sight {
    /// Discovery or the first list is under way.
    Starting,
    NotServed,
    /// Nothing may be concluded, least of all that an object is gone.
    Unavailable(ApiError),
    Served(View),
}

impl Sight {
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

    pub(super) fn sweep(&mut self) {
        self.0.retain(|(_, is_used)| *is_used);
        self.0.shrink_to_fit();
    }
}

impl Runner {
    /// `name` asks for one object, whoever's it is.
    pub(super) fn sight(&mut self, place: &Place, name: Option<&str>, round: &mut Round) -> Sight {
        let lookup =
            self.executor
                .discovery
                .lookup(&place.api_version, &place.kind, self.since, &self.wake);
        self.sight_of(lookup, &place.namespace, name, round)
    }

    /// For objects that are leaving, whose old API version may no longer be served.
    ///
    /// They are forgotten if their kind is not served, and an API server that is starting, or a proxy, may wrongly say
    /// so for a while. So where it `matters`, that is believed only if discovery still says it some time later.
    pub(super) fn sight_at_any_version(
        &mut self,
        place: &Place,
        matters: bool,
        round: &mut Round,
    ) -> Sight {
        let key = || (place.api_version.clone(), place.kind.clone());
        let doubted_until = (!self.missing_kinds.is_empty())
            .then(|| self.missing_kinds.get(&key()).copied())
            .flatten();
        let confirming_since = doubted_until.filter(|until| *until <= round.now);
        let since = confirming_since.unwrap_or(self.since);
        match self.executor.discovery.lookup_any_version(
            &place.api_version,
            &place.kind,
            since,
            &self.wake,
        ) {
            // That settles it, so there is no need to ask again.
            Lookup::NotServed(_) if !matters || confirming_since.is_some() => Sight::NotServed,
            Lookup::NotServed(again) => {
                let until = *self
                    .missing_kinds
                    .entry(key())
                    .or_insert(round.now + KIND_MISSING_FOR);
                let message = format!(
                    "the cluster does not serve {} just now; the agent asks again",
                    place.kind
                );
                let error = ApiError {
                    code: 404,
                    ..ApiError::unreachable(message)
                };
                again_at(again.min(until), round, Sight::Unavailable(error))
            }
            lookup => {
                if doubted_until.is_some() && !matches!(lookup, Lookup::Asking) {
                    self.missing_kinds.remove(&key());
                }
                self.sight_of(lookup, &place.namespace, None, round)
            }
        }
    }

    fn sight_of(
        &mut self,
        lookup: Lookup,
        namespace: &str,
        name: Option<&str>,
        round: &mut Round,
    ) -> Sight {
        let resource = match lookup {
            Lookup::Served(resource) => resource,
            Lookup::Asking => return Sight::Starting,
            Lookup::NotServed(again) => return again_at(again, round, Sight::NotServed),
            Lookup::Unavailable(error, again) => {
                return again_at(again, round, Sight::Unavailable(error));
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
                Phase::Starting => return Sight::Starting,
                Phase::Live => {
                    return Sight::Served(View {
                        resource,
                        watch: Ok(watch),
                    });
                }
                Phase::Failed(error) if error.code == 403 => {
                    let who = if self.account.is_some() {
                        "the Work's account"
                    } else {
                        "the agent"
                    };
                    refusal = format!("{error}; let {who} list and watch it");
                }
                Phase::Failed(error) if error.is_not_allowed() => refusal = error.message,
                Phase::Failed(error) => return Sight::Unavailable(error),
            }
        }
        Sight::Served(View {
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

fn again_at(again: tokio::time::Instant, round: &mut Round, sight: Sight) -> Sight {
    round.is_due(again.max(round.now + Duration::from_millis(1)));
    sight
}
