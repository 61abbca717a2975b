//! Why an object that has left its Work is not removed yet.

use std::sync::Arc;

use towline_common::model::{
    manifest::ObjectId,
    names::Name,
    states::{HELD, ObjectState},
};

use crate::executor::decide::object::finding::{Finding, PRUNING, SAVING};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Wait {
    Suspended,
    Frozen,
    NewRevision,
    /// For this object, which has been made or changed since, to be Healthy.
    Health(Arc<ObjectId>),
    /// For this Work, which is leaving too and depends on it.
    Dependent(Name),
    /// For pods that still use it. A Work that stays is Healthy meanwhile, as that may last.
    InUse {
        by: Pods,
        is_leaving: bool,
    },
    /// For its Work to leave, as it is a hook of an earlier render of the Work's chart.
    Uninstall,
    Broker,
    NewOwner,
    Saving,
    /// For a request, a list or discovery that is under way.
    Answer,
    LaterObjects,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Pods {
    /// Those that this workload has from an earlier template.
    Old(Arc<ObjectId>),
    /// Those of a workload that has gone to another Work.
    HandedOver {
        workload: Arc<ObjectId>,
        new_owner: String,
    },
}

impl Wait {
    pub(crate) fn leaves_work_healthy(&self) -> bool {
        matches!(
            self,
            Self::InUse {
                is_leaving: false,
                ..
            } | Self::Uninstall
        )
    }

    pub(crate) fn finding(&self) -> Finding {
        let (reason, message) = match self {
            Self::Suspended => ("Suspended", "the Work is suspended"),
            Self::Frozen => (HELD, "a hold keeps it from being removed"),
            Self::NewRevision => (
                "WaitingToPrune",
                "it is removed once all of the new revision has been applied",
            ),
            Self::Health(id) => {
                return Finding::new(
                    ObjectState::Pending,
                    "WaitingToPrune",
                    format!("it stays until {id} is Healthy"),
                );
            }
            Self::Dependent(work) => {
                let message =
                    format!("it is removed after Work {work:?}, which depends on this one");
                return Finding::new(ObjectState::Pending, "WaitingForDependent", message);
            }
            Self::InUse { by, is_leaving } => {
                let message = match by {
                    Pods::Old(workload) => {
                        format!("it stays while {workload} has pods from an earlier template")
                    }
                    Pods::HandedOver {
                        workload,
                        new_owner,
                    } => {
                        format!("it stays until Work {new_owner:?} is Healthy with {workload}")
                    }
                };
                let state = if *is_leaving {
                    ObjectState::Pending
                } else {
                    ObjectState::Kept
                };
                return Finding::new(state, "InUse", message);
            }
            Self::Uninstall => {
                let message =
                    "it is a hook that the chart no longer renders, and goes with the Work";
                return Finding::new(ObjectState::Kept, "EarlierHook", message);
            }
            Self::Broker => (
                "WaitingForBroker",
                "nothing is deleted until the broker has been heard from",
            ),
            Self::NewOwner => (
                "WaitingForBroker",
                "a Work that may take this object over is still being received",
            ),
            Self::Saving => (
                SAVING,
                "the agent must first save this revision in its namespace",
            ),
            Self::Answer => (PRUNING, "it is being removed"),
            Self::LaterObjects => (
                "WaitingToPrune",
                "it is removed after the objects that were applied later",
            ),
        };
        Finding::new(ObjectState::Pending, reason, message)
    }
}
