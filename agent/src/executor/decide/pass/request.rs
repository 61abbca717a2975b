//! The requests that a pass decides on.

use std::{sync::Arc, time::Duration};

use towline_common::model::manifest::ObjectId;

use crate::executor::decide::{
    apply::step::Action,
    object::{live::Live, text::JsonText},
    plan::{ApplyPlan, Target},
};

/// A request, and how it is to be sent.
pub(crate) struct Planned<T> {
    pub(crate) request: T,
    /// An index into the snapshot's `sources`.
    pub(crate) source: usize,
    pub(crate) attempt: Attempt,
}

/// Retries have a narrow queue of their own, so that they do not hold up first attempts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Attempt {
    First,
    Retry,
}

impl Attempt {
    pub(crate) fn retry_if(is_retry: bool) -> Self {
        if is_retry { Self::Retry } else { Self::First }
    }
}

/// A read or a write of an object that the Work wants.
pub(crate) struct ApplyRequest {
    pub(crate) context: WriteContext,
    /// Of the target in `context.plan`.
    pub(crate) index: usize,
    pub(crate) action: Action,
    /// The version that this was decided on.
    pub(crate) live: Option<Arc<Live>>,
    /// Set for a repair: the field manager that made the change, or empty if that is not known.
    pub(crate) changed_by: Option<String>,
}

impl ApplyRequest {
    pub(crate) fn target(&self) -> &Target {
        &self.context.plan.targets[self.index]
    }
}

/// The deletion or release of a prune candidate.
pub(crate) struct PruneRequest {
    /// As its manifest had it.
    pub(crate) id: Arc<ObjectId>,
    /// With the namespace that it is really in.
    pub(crate) real_id: ObjectId,
    pub(crate) live: Option<Arc<Live>>,
}

/// What a request for a wanted object goes by, beside the object itself.
pub(crate) struct WriteContext {
    pub(crate) plan: Arc<ApplyPlan>,
    pub(crate) sequence: u64,
    pub(crate) revision: u32,
    pub(crate) is_repair: bool,
    pub(crate) is_rollback: bool,
    /// The object is ours and as this revision wants it, and nothing holds its changes.
    pub(crate) may_write: bool,
    pub(crate) is_autoscaled: bool,
    pub(crate) has_prune_candidates: bool,
    pub(crate) settle: Duration,
    /// Of the Job's run that is on record, or empty.
    pub(crate) job_uid: String,
    /// The manifest that the object was last given, if that was another and is known.
    pub(crate) former: Option<JsonText>,
}
