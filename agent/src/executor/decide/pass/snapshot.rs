//! What the reconciler has seen of the cluster and of the other Works, as plain data.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;
use towline_common::model::{
    manifest::ObjectId,
    names::Name,
    spec::{removal::RemovalTerms, rules::Rules},
};

use crate::{
    executor::decide::{
        object::{
            live::Live,
            ownership::{Owner, OwnerIntent},
            text::JsonText,
        },
        plan::Collection,
        state::{desired::Desired, progress::Progress, tracked::TrackedObject},
    },
    member::{ApiError, Resource},
    work::WorkKey,
};

/// What can be known of the objects in one collection.
pub(crate) enum WatchState {
    /// Discovery or the first list is under way.
    Starting,
    NotServed,
    /// Nothing may be concluded, least of all that an object is gone.
    Unavailable(ApiError),
    Served(View),
}

impl WatchState {
    /// Whether an object of ours that it does not show is gone.
    pub(crate) fn is_watched(&self) -> bool {
        matches!(self, Self::Served(view) if view.is_watched())
    }
}

/// A kind that is served, and how its objects are seen.
pub(crate) struct View {
    pub(crate) resource: Arc<Resource>,
    pub(crate) coverage: Coverage,
}

impl View {
    pub(crate) fn is_watched(&self) -> bool {
        !matches!(self.coverage, Coverage::Polled(_))
    }
}

pub(crate) enum Coverage {
    /// A watch shows the objects that have our label.
    Labelled,
    /// A watch shows one object, whoever's it is.
    ByName,
    /// There is no watch, for this reason.
    Polled(String),
}

/// What a watch shows of one object.
#[derive(Clone, Default)]
pub(crate) struct Observation {
    /// An index into the snapshot's `sources`.
    pub(crate) source: usize,
    pub(crate) live: Option<Arc<Live>>,
}

impl Observation {
    /// If not, the object may exist without our label, and only a read can tell.
    pub(crate) fn is_conclusive(&self, view: &View) -> bool {
        self.live.is_some() || matches!(view.coverage, Coverage::ByName)
    }

    /// The object as the watch shows it, or else as it was last read.
    pub(crate) fn latest<'a>(
        &'a self,
        view: &View,
        tracked: &'a TrackedObject,
    ) -> Option<&'a Arc<Live>> {
        if self.is_conclusive(view) {
            return self.live.as_ref();
        }
        tracked.extra_state().read.as_ref()?.value.as_ref()
    }
}

/// What the decision to apply goes by. Each `usize` key is the index of a target.
pub(crate) struct ApplySnapshot<'a> {
    pub(crate) owner: &'a Owner,
    pub(crate) desired: &'a Desired,
    /// A hold lets nothing be written.
    pub(crate) is_stopped: bool,
    /// For workloads whose policy names no `settle`.
    pub(crate) default_settle: Duration,
    /// When the active revision began here.
    pub(crate) active_since: Instant,
    pub(crate) sources: Vec<WatchState>,
    /// One for each target. That of a dormant hook means nothing.
    pub(crate) objects: Vec<Observation>,
    /// Jobs that are gone, as they were when they went.
    pub(crate) ended: BTreeMap<usize, Arc<Live>>,
    /// For each object that is stamped for another Work, what that means to do with it.
    pub(crate) other_owners: BTreeMap<usize, OwnerIntent>,
    /// The Namespaces whose labels or annotations are not the manifest's.
    pub(crate) mislabelled: BTreeMap<usize, SharedNamespace>,
    /// The member has the active revision, and the kind of its delivery.
    pub(crate) is_revision_saved: bool,
    /// The Work's progress, if the member has all of it.
    pub(crate) saved_progress: Option<Arc<Progress>>,
}

/// The other Works that write to a Namespace.
pub(crate) struct SharedNamespace {
    /// Each with its manifest for it.
    pub(crate) others: Vec<(WorkKey, JsonText)>,
    /// The next revision of one of them, or of this Work, is on its way.
    pub(crate) may_change: bool,
}

/// The Work that objects leave, and on which terms.
#[derive(Clone, Copy)]
pub(crate) struct PruneScope<'a> {
    pub(crate) owner: &'a Owner,
    pub(crate) desired: &'a Desired,
    /// A hold lets nothing be removed.
    pub(crate) is_stopped: bool,
    pub(crate) terms: &'a RemovalTerms,
    /// The tombstone's, or else the active revision's.
    pub(crate) rules: &'a Rules,
}

/// What the decision to prune goes by.
pub(crate) struct PruneSnapshot<'a> {
    pub(crate) scope: PruneScope<'a>,
    /// Every object of the active revision has been applied.
    pub(crate) is_applied: bool,
    /// And every collection has been searched for untracked objects.
    pub(crate) are_all_found: bool,
    /// A request that was made for an earlier revision is in flight.
    pub(crate) has_earlier_requests: bool,
    pub(crate) sources: Vec<WatchState>,
    /// One for each prune candidate.
    pub(crate) candidates: BTreeMap<Arc<ObjectId>, Observation>,
    pub(crate) preconditions: Preconditions,
    /// For each of the `new_owner_questions`: the other Work that wants it, if one does.
    pub(crate) new_owners: BTreeMap<Arc<ObjectId>, NewOwner>,
}

impl PruneSnapshot<'_> {
    pub(crate) fn source_of(&self, candidate: &ObjectId) -> &WatchState {
        &self.sources[self.candidates[candidate].source]
    }

    /// The object, if a watch shows it.
    pub(crate) fn live(&self, candidate: &ObjectId) -> Option<&Live> {
        self.candidates.get(candidate)?.live.as_deref()
    }

    /// As `live`, if its stamp names this Work.
    pub(crate) fn owned(&self, candidate: &ObjectId) -> Option<&Live> {
        self.live(candidate)
            .filter(|live| self.scope.owner.owns(candidate, live))
    }
}

/// What must hold before a Work removes anything at all. The default lets nothing go. It
/// stands in, whatever is true, for a Work that has no prune candidates or has been forgotten.
#[derive(Default)]
pub(crate) struct Preconditions {
    /// The agent has had a whole batch from the broker since it started.
    pub(crate) has_synced: bool,
    /// No Work that may take over the objects is still being received.
    pub(crate) is_batch_received: bool,
    /// The member has the directive that drops the objects, and each `holds_kept` set since.
    pub(crate) is_saved: bool,
    /// A Work that is leaving too, and depends on this one.
    pub(crate) leaving_dependent: Option<Name>,
}

pub(crate) struct NewOwner {
    pub(crate) name: Name,
    pub(crate) is_healthy: bool,
}

/// One collection in which the Work may have left objects.
pub(crate) struct Listing {
    pub(crate) collection: Collection,
    pub(crate) state: WatchState,
    /// Those whose stamp names the Work. Empty if an earlier listing has them.
    pub(crate) stamped: Vec<Arc<Live>>,
}
