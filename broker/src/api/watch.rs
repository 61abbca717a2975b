//! Watches of Works and clusters. A watcher has a cursor and no queue, so a slow one holds nobody
//! up.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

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

/// Views are made this many at a time. No fleet is held while they are sent, or a watcher that reads
/// nothing would keep a copy of it alive.
const VIEWS_AT_ONCE: usize = 100;

/// A kind of resource that can be watched.
pub(super) trait Watched: Send + Sync + 'static {
    type Response: Send;
    fn key(subject: &Subject) -> Option<&Key>;
    fn names(fleet: &Fleet, workspace: &Name) -> Vec<Name>;
    fn labels<'a>(fleet: &'a Fleet, key: &Key) -> Option<&'a Labels>;
    fn marker(step: WatchEventType) -> Self::Response;
    /// With the resource if it is `Changed`, and its name alone if it is `Deleted`.
    fn change(&self, fleet: &Fleet, step: WatchEventType, key: &Key) -> Self::Response;
    fn resume_token(response: &mut Self::Response) -> &mut String;

    /// Adds what the fleet does not hold.
    fn complete(
        &self,
        _responses: &mut [Self::Response],
    ) -> impl Future<Output = Result<(), Status>> + Send {
        std::future::ready(Ok(()))
    }

    /// Resolves when some of that has changed.
    fn changes_without_commit(&mut self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    /// Whose, since this was last called. None if it may be anybody's.
    fn take_changed_without_commit(&mut self, _fleet: &Fleet) -> Option<BTreeSet<Key>> {
        Some(BTreeSet::new())
    }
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
    pub(super) async fn run<W: Watched>(
        mut self,
        mut watched: W,
        sink: Sink<W::Response>,
    ) -> Result<(), Status> {
        let mut commits = self.state.subscribe();
        commits.mark_changed();
        let mut shown = Shown(None);
        let mut is_synced = false;
        loop {
            let fleet = tokio::select! {
                fleet = next_commit(&mut commits, &self.caller) => fleet?,
                stale = self.sessions.status_turns_stale() => return Err(stale.into()),
                () = watched.changes_without_commit() => {
                    commits.mark_changed();
                    continue;
                }
            };
            let sequence = fleet.sequence;
            let changed = self.changed_names(&mut watched, &fleet);
            let is_reset = changed.is_none();
            let names = changed.unwrap_or_else(|| self.all_names::<W>(&fleet));
            drop(fleet);
            if is_reset {
                sink.send(W::marker(WatchEventType::Reset)).await?;
                shown = Shown(Some(HashSet::new()));
                is_synced = false;
            }

            let mut last = None;
            for names in names.chunks(VIEWS_AT_ONCE) {
                let mut changes = self.changes(&watched, names, &mut shown)?;
                watched.complete(&mut changes).await?;
                for change in changes {
                    if let Some(earlier) = last.replace(change) {
                        sink.send(earlier).await?;
                    }
                }
            }
            if !is_synced && let Some(change) = last.replace(W::marker(WatchEventType::Synced)) {
                sink.send(change).await?;
            }
            // Resuming from the middle of a batch would skip the rest of it.
            if let Some(mut last) = last {
                *W::resume_token(&mut last) = sequence.to_string();
                sink.send(last).await?;
            }
            is_synced = true;
            self.cursor = Some(sequence);
        }
    }

    /// None if there is no cursor, or the change log does not reach back to it.
    fn changed_names<W: Watched>(&self, watched: &mut W, fleet: &Fleet) -> Option<Vec<Name>> {
        let without_commit = watched.take_changed_without_commit(fleet);
        let is_watched = |key: &&Key| {
            key.workspace == self.workspace
                && self.name.as_ref().is_none_or(|name| *name == key.name)
        };
        let is_wanted = |subject: &Subject| W::key(subject).filter(is_watched).is_some();
        let changed = self.state.changed_since(self.cursor?, fleet, is_wanted)?;
        let keys = changed.iter().filter_map(W::key);
        let keys = keys.chain(without_commit.iter().flatten().filter(is_watched));
        let mut names: BTreeSet<_> = keys.map(|key| key.name.clone()).collect();
        if without_commit.is_none() {
            names.extend(self.all_names::<W>(fleet));
        }
        Some(names.into_iter().collect())
    }

    fn all_names<W: Watched>(&self, fleet: &Fleet) -> Vec<Name> {
        match &self.name {
            Some(name) => vec![name.clone()],
            None => W::names(fleet, &self.workspace),
        }
    }

    /// By the latest fleet. A resource that stops matching the selector counts as deleted.
    fn changes<W: Watched>(
        &self,
        watched: &W,
        names: &[Name],
        shown: &mut Shown,
    ) -> Result<Vec<W::Response>, Status> {
        let fleet = self.state.fleet();
        // A slow reader can outlast its token within one batch.
        self.caller.check_still_valid(&fleet)?;
        let mut changes = Vec::new();
        for name in names {
            let key = Key {
                workspace: self.workspace.clone(),
                name: name.clone(),
            };
            let labels = W::labels(&fleet, &key);
            if labels.is_some_and(|labels| selector::matches(&self.selector, labels)) {
                shown.add(name);
                changes.push(watched.change(&fleet, WatchEventType::Changed, &key));
            } else if shown.remove(name) {
                changes.push(watched.change(&fleet, WatchEventType::Deleted, &key));
            }
        }
        Ok(changes)
    }
}
