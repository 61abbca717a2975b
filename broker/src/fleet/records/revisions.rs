//! The stored form of a Work's revisions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use towline_common::model::{bundle::Digest, clock::Time, names::Name, states::RevisionOutcome};
use towline_proto::v1::WorkSpec;

use super::{
    charts::Chart,
    encoding::{as_protobuf, is_default},
    inventory::Inventory,
    removal::{MarkedObject, RemovalSpec},
};

/// One version of a Work's content. The content itself is in the bundle that `digest` names.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Revision {
    #[serde(rename = "number")]
    pub(crate) number: u32,
    #[serde(rename = "digest")]
    pub(crate) digest: Digest,
    #[serde(rename = "objects")]
    pub(crate) objects: u32,
    #[serde(rename = "created")]
    pub(crate) created: Time,
    #[serde(rename = "author")]
    pub(crate) author: String,
    /// Written once: when it completes, or else when the next revision comes.
    #[serde(rename = "outcome")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) outcome: Option<RevisionOutcome>,
    #[serde(rename = "note", default, skip_serializing_if = "is_default")]
    pub(crate) note: String,
    /// The apply's message, or the commit that a Source took it from.
    #[serde(rename = "message", default, skip_serializing_if = "is_default")]
    pub(crate) message: String,
    /// The numbers of replicas that its workloads ask for.
    #[serde(rename = "replicas", default, skip_serializing_if = "is_default")]
    pub(crate) replicas: BTreeSet<u32>,
    /// It has an autoscaler or a rule with `pods`, so only the scheduler can divide its replicas.
    #[serde(
        rename = "divides_by_workload",
        default,
        skip_serializing_if = "is_default"
    )]
    pub(crate) divides_by_workload: bool,
    /// Set if it has a chart or overrides, or substitutes.
    #[serde(rename = "template")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) template: Option<Arc<Template>>,
    /// Dropped once no cluster runs this revision, or can be given it.
    #[serde(rename = "outline")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) summary: Option<Arc<ContentSummary>>,
    /// The Works that it depends on, as they were when it was applied. One that did not exist is
    /// left out.
    #[serde(rename = "dependencies")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) dependencies: BTreeMap<Name, Dependency>,
    /// Set in an undo: the revision whose content this is.
    #[serde(rename = "restores")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) restores: Option<u32>,
    /// It is an undo that passes closed windows.
    #[serde(rename = "urgent", default, skip_serializing_if = "is_default")]
    pub(crate) urgent: bool,
    /// Its apply was confirmed, so it may prune most of what a chart has given a cluster.
    #[serde(rename = "confirmed", default, skip_serializing_if = "is_default")]
    pub(crate) confirmed: bool,
}

impl Revision {
    /// Revision 0, which has no content.
    pub(crate) fn blank(created: Time) -> Self {
        Self {
            number: 0,
            digest: Digest([0; 32]),
            objects: 0,
            created,
            author: String::new(),
            outcome: None,
            note: String::new(),
            message: String::new(),
            replicas: BTreeSet::new(),
            divides_by_workload: false,
            template: None,
            summary: None,
            dependencies: BTreeMap::new(),
            restores: None,
            urgent: false,
            confirmed: false,
        }
    }

    pub(crate) fn chart(&self) -> Option<&Chart> {
        self.template.as_ref()?.chart.as_ref()
    }

    pub(crate) fn has_completed(&self) -> bool {
        self.outcome == Some(RevisionOutcome::Completed)
    }

    pub(crate) fn has_stopped(&self) -> bool {
        matches!(
            self.outcome,
            Some(RevisionOutcome::Halted | RevisionOutcome::RolledBack)
        )
    }

    pub(crate) fn complete(&mut self) {
        self.outcome = Some(RevisionOutcome::Completed);
    }
}

/// What decisions need to know of a revision's content, as they never open its bundle.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ContentSummary {
    #[serde(rename = "terms")]
    pub(crate) removal_spec: RemovalSpec,
    #[serde(rename = "inventory")]
    pub(crate) inventory: Inventory,
    /// The objects that only a keep mark keeps. A cluster that is away for this revision never sees
    /// their marks.
    #[serde(rename = "marked", default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) marked: Vec<MarkedObject>,
    /// Its `feedback` has a path that an agent without `work.v2` cannot read.
    #[serde(rename = "has_extended_paths")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_extended_paths: bool,
}

/// The revision of another Work that must be Healthy first.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dependency {
    #[serde(rename = "uid")]
    pub(crate) uid: String,
    #[serde(rename = "revision")]
    pub(crate) revision: u32,
}

/// What tells, without opening a bundle, whether two clusters get the same content.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Template {
    /// Of this only the overrides are set, and of those only the clusters that they select.
    #[serde(rename = "targets", with = "as_protobuf")]
    pub(crate) targets: Arc<WorkSpec>,
    #[serde(rename = "variables")]
    pub(crate) variables: BTreeSet<String>,
    /// None in a revision of an earlier release, where any of `variables` may be required.
    #[serde(rename = "required", default, skip_serializing_if = "Option::is_none")]
    pub(crate) required: Option<RequiredVariables>,
    #[serde(rename = "chart", default, skip_serializing_if = "Option::is_none")]
    pub(crate) chart: Option<Chart>,
}

/// The vars and secrets that a revision uses somewhere without a default.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct RequiredVariables {
    #[serde(rename = "everywhere", default, skip_serializing_if = "is_default")]
    pub(crate) everywhere: BTreeSet<String>,
    /// By the index of the override that has them.
    #[serde(rename = "by_override", default, skip_serializing_if = "is_default")]
    pub(crate) by_override: BTreeMap<usize, BTreeSet<String>>,
}
