//! Remembers which directives came together. The Works of one apply come in one batch and may
//! trade objects, so none of them removes anything until all their bundles are here.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use tokio::time::Instant;
use towline_common::model::names::Name;

/// Stands for the directives that one batch has for one workspace. It lives for as long as one of
/// them waits for its bundle.
struct Group;

/// The groups of a batch that is being announced.
#[derive(Default)]
pub(super) struct Batch(HashMap<Name, Arc<Group>>);

impl Batch {
    fn group(&mut self, workspace: &Name) -> &Arc<Group> {
        let entry = self.0.entry(workspace.clone());
        entry.or_insert_with(|| Arc::new(Group))
    }
}

/// How a directive came, and those before it that it replaced while they waited for their bundles.
pub(super) struct Arrival {
    /// The number of the first one's batch.
    pub(super) batch: u64,
    pub(super) at: Instant,
    groups: Vec<Arc<Group>>,
}

impl Arrival {
    pub(super) fn new(batch: u64) -> Self {
        Self {
            batch,
            at: Instant::now(),
            groups: Vec::new(),
        }
    }

    pub(super) fn join(&mut self, batch: &mut Batch, workspace: &Name) {
        // A Work that is edited faster than it can be received would otherwise collect them.
        self.groups
            .retain(|group| Arc::strong_count(group) + Arc::weak_count(group) > 1);
        self.groups.push(batch.group(workspace).clone());
    }
}

/// The Works that came together with one Work's directives.
#[derive(Default)]
pub(super) struct Companions(Vec<Weak<Group>>);

impl Companions {
    /// For a directive whose bundle is here. Those of earlier directives still count, as what these
    /// dropped may not have been removed yet.
    pub(super) fn add_those_of(&mut self, arrival: Arrival) {
        self.0.extend(arrival.groups.iter().map(Arc::downgrade));
        drop(arrival);
        self.0.retain(|group| group.strong_count() > 0);
        self.0.shrink_to_fit();
    }

    pub(super) fn add_batch(&mut self, batch: &mut Batch, workspace: &Name) {
        self.0.push(Arc::downgrade(batch.group(workspace)));
    }

    pub(super) fn are_being_received(&self) -> bool {
        self.0.iter().any(|group| group.strong_count() > 0)
    }
}
