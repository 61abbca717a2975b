//! Watches of Works and clusters. A watcher has a cursor and no queue, so a slow one holds nobody
//! up.

use std::{collections::HashSet, sync::Arc};

use tokio::sync::watch::Receiver;
use tonic::Status;
use towline_common::model::{
    names::{Labels, Name},
    selector,
    states::WatchEventType,
};
use towline_proto::v1::LabelSelector;

use super::streams::Sink;
use crate::{
    agents::sessions::Sessions,
    auth::Caller,
    fleet::{Fleet, Subject, records::Key},
    state::State,
};

/// A kind of resource that can be watched.
pub(super) trait Watched: Send + 'static {
    type Response: Send;
    fn key(subject: &Subject) -> Option<&Key>;
    fn names(fleet: &Fleet, workspace: &Name) -> Vec<Name>;
    fn labels<'a>(fleet: &'a Fleet, key: &Key) -> Option<&'a Labels>;
    /// With the resource if it is `Changed`, and its name alone if it is `Deleted`.
    fn respond(
        sessions: &Sessions,
        fleet: &Fleet,
        step: WatchEventType,
        key: Option<&Key>,
        resume_token: String,
    ) -> Self::Response;
}

/// One call of `WatchWorks` or `WatchClusters`.
pub(super) struct Watch {
    pub(super) state: State,
    pub(super) sessions: Arc<Sessions>,
    pub(super) caller: Caller,
    pub(super) workspace: Name,
    pub(super) selector: LabelSelector,
    pub(super) name: Option<Name>,
    /// The sequence up to which the watcher has been told.
    pub(super) cursor: Option<u64>,
}

/// Waits for the next commit, and fails once the caller's token no longer holds.
pub(super) async fn next_commit(
    commits: &mut Receiver<Arc<Fleet>>,
    caller: &Caller,
) -> Result<Arc<Fleet>, Status> {
    if let Ok(Err(_)) = tokio::time::timeout(caller.until_expiry(), commits.changed()).await {
        return Err(Status::unavailable("the broker is stopping"));
    }
    let fleet = commits.borrow_and_update().clone();
    caller.check_still_valid(&fleet)?;
    Ok(fleet)
}

/// What the watcher is known to have. After a resume that is unknown, and it may hear of deletions
/// it never saw.
struct Shown(Option<HashSet<Name>>);

impl Shown {
    fn add(&mut self, name: &Name) {
        if let Some(names) = &mut self.0 {
            names.insert(name.clone());
        }
    }

    /// Returns whether the watcher may have had it.
    fn remove(&mut self, name: &Name) -> bool {
        match &mut self.0 {
            Some(names) => names.remove(name),
            None => true,
        }
    }
}

impl Watch {
    pub(super) async fn run<W: Watched>(mut self, sink: Sink<W::Response>) -> Result<(), Status> {
        let mut commits = self.state.subscribe();
        commits.mark_changed();
        let mut shown = Shown(None);
        let mut is_synced = false;
        loop {
            let fleet = tokio::select! {
                fleet = next_commit(&mut commits, &self.caller) => fleet?,
                stale = self.sessions.status_turns_stale() => return Err(stale.into()),
            };
            let respond = |step, key: Option<&Key>, token: String| {
                W::respond(&self.sessions, &fleet, step, key, token)
            };
            let names = match self.changed_names::<W>(&fleet) {
                Some(names) => names,
                None => {
                    sink.send(respond(WatchEventType::Reset, None, String::new()))
                        .await?;
                    shown = Shown(Some(HashSet::new()));
                    is_synced = false;
                    self.all_names::<W>(&fleet)
                }
            };
            let steps = self.steps::<W>(&fleet, names, &mut shown);
            for (index, (step, key)) in steps.iter().enumerate() {
                // Resuming from the middle of a batch would skip the rest of it.
                let token = if is_synced && index + 1 == steps.len() {
                    fleet.sequence.to_string()
                } else {
                    String::new()
                };
                sink.send(respond(*step, Some(key), token)).await?;
            }
            if !is_synced {
                sink.send(respond(
                    WatchEventType::Synced,
                    None,
                    fleet.sequence.to_string(),
                ))
                .await?;
                is_synced = true;
            }
            self.cursor = Some(fleet.sequence);
        }
    }

    /// None if there is no cursor, or the change log does not reach back to it.
    fn changed_names<W: Watched>(&self, fleet: &Fleet) -> Option<Vec<Name>> {
        let is_watched = |key: &Key| {
            key.workspace == self.workspace
                && self.name.as_ref().is_none_or(|name| *name == key.name)
        };
        let is_wanted = |subject: &Subject| W::key(subject).is_some_and(is_watched);
        let changed = self.state.changed_since(self.cursor?, fleet, is_wanted)?;
        let keys = changed.iter().filter_map(W::key);
        Some(keys.map(|key| key.name.clone()).collect())
    }

    fn all_names<W: Watched>(&self, fleet: &Fleet) -> Vec<Name> {
        match &self.name {
            Some(name) => vec![name.clone()],
            None => W::names(fleet, &self.workspace),
        }
    }

    /// A resource that stops matching the selector counts as deleted.
    fn steps<W: Watched>(
        &self,
        fleet: &Fleet,
        names: Vec<Name>,
        shown: &mut Shown,
    ) -> Vec<(WatchEventType, Key)> {
        let mut steps = Vec::new();
        for name in names {
            let key = Key {
                workspace: self.workspace.clone(),
                name,
            };
            let labels = W::labels(fleet, &key);
            if labels.is_some_and(|labels| selector::matches(&self.selector, labels)) {
                shown.add(&key.name);
                steps.push((WatchEventType::Changed, key));
            } else if shown.remove(&key.name) {
                steps.push((WatchEventType::Deleted, key));
            }
        }
        steps
    }
}
