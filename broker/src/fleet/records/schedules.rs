//! The stored form of what the scheduler has decided: for a Work, and for each of its clusters.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use towline_common::model::names::Name;

use super::encoding::is_default;
use crate::render::{Portion, Portions};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Schedule {
    /// The sequence of the last change that the scheduler has yet to look at.
    #[serde(rename = "due", default, skip_serializing_if = "is_default")]
    pub(crate) due: Option<u64>,
    /// The sequence of its last decision.
    #[serde(rename = "decided", default, skip_serializing_if = "is_default")]
    pub(crate) decided: u64,
    /// The revision that this was for.
    #[serde(rename = "revision", default, skip_serializing_if = "is_default")]
    pub(crate) revision: u32,
    /// A later one that lacks room. The clusters stay at `revision` meanwhile.
    #[serde(rename = "held_back", default, skip_serializing_if = "is_default")]
    pub(crate) held_back: Option<u32>,
    #[serde(rename = "shortfall", default, skip_serializing_if = "is_default")]
    pub(crate) shortfall: Option<Shortfall>,
    /// The clusters that a trouble has cost the Work, or some of its replicas.
    #[serde(rename = "displaced", default, skip_serializing_if = "is_default")]
    pub(crate) displaced: BTreeMap<Name, Displacement>,
    /// Some cluster has an [`Allotment::shrinks_to`] or [`Allotment::deferred`].
    #[serde(rename = "is_shrinking", default, skip_serializing_if = "is_default")]
    pub(crate) is_shrinking: bool,
    /// Since an autoscaler last drew on other clusters' maximum, until that is long ago.
    #[serde(rename = "last_draw", default, skip_serializing_if = "is_default")]
    pub(crate) last_draw: Option<Timer>,
}

impl Schedule {
    /// Whether a copy that is leaving may yet get a successor.
    pub(crate) fn seeks_clusters(&self) -> bool {
        self.due.is_some() || self.shortfall.as_ref().is_some_and(|it| it.has_prospects)
    }
}

/// Less has been placed than the Work asks for.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shortfall {
    #[serde(rename = "message")]
    pub(crate) message: String,
    /// The placement allows, or names, clusters that could make up for it.
    #[serde(rename = "has_prospects")]
    pub(crate) has_prospects: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Trouble {
    #[serde(rename = "Silent")]
    Silent,
    #[serde(rename = "Unschedulable")]
    Unschedulable,
    #[serde(rename = "Unhealthy")]
    Unhealthy,
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Silent => "it stayed silent",
            Self::Unschedulable => "its pods stayed unschedulable",
            Self::Unhealthy => "the Work stayed unhealthy there",
        })
    }
}

/// The default starts with the commit that stores it.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timer {
    /// A sequence.
    #[serde(rename = "since")]
    pub(crate) since: u64,
    /// Before that. It is what a restart of the broker does not lose.
    #[serde(rename = "counted_millis", default, skip_serializing_if = "is_default")]
    pub(crate) counted_millis: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Displacement {
    #[serde(rename = "trouble")]
    pub(crate) trouble: Trouble,
    /// How often it has happened. Each time doubles the waits.
    #[serde(rename = "times")]
    pub(crate) times: u32,
    /// By workload, the replicas that have yet to return.
    #[serde(rename = "lost", default, skip_serializing_if = "is_default")]
    pub(crate) lost: BTreeMap<String, u32>,
    /// While it runs, the cluster gets nothing more.
    #[serde(rename = "cooling", default, skip_serializing_if = "is_default")]
    pub(crate) cooling: Option<Timer>,
    /// For how long it could have had back what it lost.
    #[serde(rename = "well", default, skip_serializing_if = "is_default")]
    pub(crate) well: Option<Timer>,
    /// It is owed nothing, and only `times` still counts.
    #[serde(rename = "is_over", default, skip_serializing_if = "is_default")]
    pub(crate) is_over: bool,
    /// It had the Work only in place of another, and so does not get it back.
    #[serde(rename = "stood_in", default, skip_serializing_if = "is_default")]
    pub(crate) stood_in: bool,
}

impl Displacement {
    pub(crate) fn new(trouble: Trouble) -> Self {
        Self {
            trouble,
            times: 1,
            lost: BTreeMap::new(),
            cooling: None,
            well: None,
            is_over: false,
            stood_in: false,
        }
    }
}

/// What the scheduler has given one cluster.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Allotment {
    /// By revision, where replicas are divided. No revision is rendered before it is here.
    #[serde(rename = "portions", default, skip_serializing_if = "is_default")]
    pub(crate) portions: BTreeMap<u32, Portions>,
    /// What it is left with once the replicas that move away are Healthy elsewhere.
    #[serde(rename = "shrinks_to", default, skip_serializing_if = "is_default")]
    pub(crate) shrinks_to: Portions,
    /// From this revision on, it gets none until the replicas that replace its own are Healthy elsewhere.
    #[serde(rename = "deferred", default, skip_serializing_if = "is_default")]
    pub(crate) deferred: Option<u32>,
    /// By workload, the replicas that it runs in place of a displaced cluster.
    #[serde(rename = "borrowed", default, skip_serializing_if = "is_default")]
    pub(crate) borrowed: BTreeMap<String, u32>,
    /// It has the Work only in place of a displaced cluster.
    #[serde(rename = "stands_in", default, skip_serializing_if = "is_default")]
    pub(crate) stands_in: bool,
    /// The weight that its portions go by.
    #[serde(rename = "weight", default, skip_serializing_if = "is_default")]
    pub(crate) weight: Option<u32>,
    #[serde(rename = "reservation", default, skip_serializing_if = "is_default")]
    pub(crate) reservation: Option<Reservation>,
    #[serde(rename = "troubles", default, skip_serializing_if = "is_default")]
    pub(crate) troubles: BTreeMap<Trouble, Timer>,
}

impl Allotment {
    /// Of `revision`, or else of the one that was `last` decided for.
    pub(crate) fn portion(&self, revision: u32, last: u32, workload: &str) -> Option<Portion> {
        let portions = self
            .portions
            .get(&revision)
            .or_else(|| self.portions.get(&last))?;
        Some(portions.get(workload).copied().unwrap_or_default())
    }
}

/// The cluster's pods of this Work may not all be there yet, and no other Work gets their room.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reservation {
    #[serde(rename = "sequence")]
    pub(crate) sequence: u64,
    /// Tells one run of one broker from all others.
    #[serde(rename = "scheduler")]
    pub(crate) scheduler: u64,
}
