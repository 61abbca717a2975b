//! Watches of Works and clusters. A watcher has a cursor and no queue, so a slow one holds nobody up.

use std::{collections::HashSet, sync::Arc};

use tokio::sync::watch::Receiver;
use tonic::Status;
use towline_common::model::{
    clock::Time,
    names::{Labels, Name},
    selector,
    states::WatchStep,
};
use towline_proto::v1::LabelSelector;

use super::{Api, Sink};
use crate::{
    auth::Caller,
    fleet::{Fleet, Subject, records::Key},
};

/// A kind of resource that can be watched.
pub(super) trait Watched: Send + 'static {
    type Response: Send;
    fn key(subject: &Subject) -> Option<&Key>;
    fn names(fleet: &Fleet, workspace: &Name) -> Vec<Name>;
    fn labels<'a>(fleet: &'a Fleet, key: &Key) -> Option<&'a Labels>;
    /// With the resource if it is `Changed`, and its name alone if it is `Deleted`.
    fn respond(
        api: &Api,
        fleet: &Fleet,
        step: WatchStep,
        key: Option<&Key>,
        resume_token: String,
    ) -> Self::Response;
}

pub(super) struct Watch {
    pub(super) caller: Caller,
    pub(super) workspace: Name,
    pub(super) selector: LabelSelector,
    pub(super) name: Option<Name>,
    pub(super) cursor: Option<u64>,
}

/// Waits for the next commit, and fails once the caller's token no longer holds.
pub(super) async fn next_commit(
    commits: &mut Receiver<Arc<Fleet>>,
    caller: &Caller,
) -> Result<Arc<Fleet>, Status> {
    let lifetime = caller
        .expires
        .map_or(std::time::Duration::MAX, |expiry| expiry.since(Time::now()));
    if let Ok(Err(_)) = tokio::time::timeout(lifetime, commits.changed()).await {
        return Err(Status::unavailable("the broker is stopping"));
    }
    let fleet = commits.borrow_and_update().clone();
    caller.check_still_valid(&fleet).map(|()| fleet)
}

impl Watch {
    pub(super) async fn run<W: Watched>(
        mut self,
        api: Api,
        sink: Sink<W::Response>,
    ) -> Result<(), Status> {
        let mut commits = api.0.ledger.subscribe();
        commits.mark_changed();
        // What the watcher is known to have. After a resume that is unknown, and it may hear of deletions it never saw.
        let mut shown: Option<HashSet<Name>> = None;
        let mut synced = false;
        loop {
            let fleet = tokio::select! {
                fleet = next_commit(&mut commits, &self.caller) => fleet?,
                stale = api.0.sessions.an_end_is_unrecorded() => return Err(stale),
            };
            let respond =
                |step, key: Option<&Key>, token: String| W::respond(&api, &fleet, step, key, token);
            let is_wanted = |key: &Key| {
                key.workspace == self.workspace
                    && self.name.as_ref().is_none_or(|name| *name == key.name)
            };
            let changed = self.cursor.and_then(|cursor| {
                api.0.ledger.changed_since(cursor, &fleet, |subject| {
                    W::key(subject).is_some_and(is_wanted)
                })
            });
            let names = match changed {
                Some(changed) => changed
                    .iter()
                    .filter_map(W::key)
                    .map(|key| key.name.clone())
                    .collect(),
                None => {
                    sink.send(respond(WatchStep::Reset, None, String::new()))
                        .await?;
                    (shown, synced) = (Some(HashSet::new()), false);
                    self.name
                        .clone()
                        .map_or_else(|| W::names(&fleet, &self.workspace), |name| vec![name])
                }
            };
            let steps = names.into_iter().filter_map(|name| {
                let key = Key {
                    workspace: self.workspace.clone(),
                    name,
                };
                if W::labels(&fleet, &key)
                    .is_some_and(|labels| selector::matches(&self.selector, labels))
                {
                    shown.as_mut().map(|shown| shown.insert(key.name.clone()));
                    return Some((WatchStep::Changed, key));
                }
                shown
                    .as_mut()
                    .is_none_or(|shown| shown.remove(&key.name))
                    .then_some((WatchStep::Deleted, key))
            });
            let steps: Vec<_> = steps.collect();
            for (index, (step, key)) in steps.iter().enumerate() {
                // Resuming from the middle of a batch would skip the rest of it.
                let token = if synced && index + 1 == steps.len() {
                    fleet.sequence.to_string()
                } else {
                    String::new()
                };
                sink.send(respond(*step, Some(key), token)).await?;
            }
            if !std::mem::replace(&mut synced, true) {
                sink.send(respond(WatchStep::Synced, None, fleet.sequence.to_string()))
                    .await?;
            }
            self.cursor = Some(fleet.sequence);
        }
    }
}
