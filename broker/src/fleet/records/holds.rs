//! The stored form of freezes, pins and windows, and of what they keep from an assignment.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use towline_common::model::{clock::Time, names::Name, selector};
use towline_proto::v1::LabelSelector;

use super::{
    encoding::{as_protobuf, is_default},
    keys::Key,
};

/// Names a freeze. Those that can bear on one cluster sort together.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FreezeKey {
    pub(crate) workspace: Name,
    /// The only cluster that it holds: that of its scope, or the one that it was recovered from.
    pub(crate) only_on: Option<Name>,
    /// By [`FreezeScope::id`].
    pub(crate) scope: String,
}

impl FreezeKey {
    /// Sorts before every other with this workspace and cluster, so a range over them starts here.
    pub(crate) fn first(workspace: &Name, only_on: Option<&Name>) -> Self {
        Self {
            workspace: workspace.clone(),
            only_on: only_on.cloned(),
            scope: String::new(),
        }
    }

    /// The record of the only cluster that it holds.
    pub(crate) fn cluster(&self) -> Option<Key> {
        Some(Key {
            workspace: self.workspace.clone(),
            name: self.only_on.clone()?,
        })
    }

    /// Tells it from the others of its workspace, in a row's key or a page token.
    pub(crate) fn name(&self) -> String {
        let only_on = self.only_on.as_deref().unwrap_or_default();
        format!("{only_on}@{}", self.scope)
    }

    /// The reverse of [`Self::name`].
    pub(crate) fn parse(workspace: Name, name: &str) -> Option<Self> {
        let (only_on, scope) = name.split_once('@')?;
        let only_on = match only_on {
            "" => None,
            cluster => Some(Name::cluster(cluster).ok()?),
        };
        Some(Self {
            workspace,
            only_on,
            scope: scope.into(),
        })
    }
}

/// What a freeze covers. Each part that is set narrows it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FreezeScope {
    #[serde(rename = "cluster", default, skip_serializing_if = "is_default")]
    pub(crate) cluster: Option<Name>,
    #[serde(rename = "selector", with = "as_protobuf")]
    pub(crate) selector: Arc<LabelSelector>,
    #[serde(rename = "work", default, skip_serializing_if = "is_default")]
    pub(crate) work: Option<Name>,
}

impl FreezeScope {
    /// The same for equal scopes. No name holds an `@`.
    pub(crate) fn id(&self) -> String {
        let cluster = self.cluster.as_deref().unwrap_or_default();
        let work = self.work.as_deref().unwrap_or_default();
        format!("{cluster}@{work}@{}", selector::format(&self.selector))
    }

    pub(crate) fn has_every_cluster(&self) -> bool {
        self.cluster.is_none() && *self.selector == LabelSelector::default()
    }

    pub(crate) fn has_work(&self, work: &Name) -> bool {
        self.work.as_ref().is_none_or(|only| only == work)
    }
}

impl fmt::Display for FreezeScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(work) = &self.work {
            write!(f, "work {work}")?;
            if self.has_every_cluster() {
                return Ok(());
            }
            f.write_str(" on ")?;
        }
        match &self.cluster {
            Some(cluster) => write!(f, "cluster {cluster}"),
            None if self.has_every_cluster() => f.write_str("every cluster"),
            None => write!(f, "the clusters with {}", selector::format(&self.selector)),
        }
    }
}

/// It holds for as long as its record is there.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Freeze {
    #[serde(rename = "scope")]
    pub(crate) scope: FreezeScope,
    #[serde(rename = "author")]
    pub(crate) author: String,
    #[serde(rename = "reason")]
    pub(crate) reason: String,
    #[serde(rename = "stop_repair", default, skip_serializing_if = "is_default")]
    pub(crate) stop_repair: bool,
    #[serde(rename = "created")]
    pub(crate) created: Time,
    #[serde(rename = "ends", default, skip_serializing_if = "is_default")]
    pub(crate) ends: Option<Time>,
    /// At which it was stored. By it, a restored store knows a freeze that it has lost.
    #[serde(rename = "sequence")]
    pub(crate) sequence: u64,
}

/// Keeps one Work on one cluster at a revision.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pin {
    #[serde(rename = "revision")]
    pub(crate) revision: u32,
    #[serde(rename = "author")]
    pub(crate) author: String,
    #[serde(rename = "reason", default, skip_serializing_if = "is_default")]
    pub(crate) reason: String,
    #[serde(rename = "created")]
    pub(crate) created: Time,
}

/// A time in which a cluster may change, as the user wrote it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Window {
    #[serde(rename = "cron")]
    pub(crate) cron: String,
    #[serde(rename = "duration")]
    pub(crate) duration: String,
    /// Empty is UTC.
    #[serde(rename = "time_zone", default, skip_serializing_if = "is_default")]
    pub(crate) time_zone: String,
}

/// What holds have kept from an assignment. It is noted when a decision meets a hold, so that
/// setting one rewrites no assignment, and lifting one rewrites only these.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Withheld {
    #[serde(rename = "change", default, skip_serializing_if = "is_default")]
    pub(crate) change: Option<WithheldChange>,
    #[serde(rename = "directive", default, skip_serializing_if = "is_default")]
    pub(crate) directive: Option<WithheldDirective>,
    /// When a window opens. Without it, only another change can end the wait.
    #[serde(rename = "review_at", default, skip_serializing_if = "is_default")]
    pub(crate) review_at: Option<Time>,
}

/// What has been left out of the desired state.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum WithheldChange {
    #[serde(rename = "Revision")]
    Revision,
    /// Other content of the same revision.
    #[serde(rename = "Rendering")]
    Rendering,
    /// The assignment is retained meanwhile.
    #[serde(rename = "Removal")]
    Removal,
}

/// How far a change had got that was already in the desired state when a hold began.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum WithheldDirective {
    /// The agent does not have it, and is told nothing.
    #[serde(rename = "Unsent")]
    Unsent {
        /// The revision that it has in its place.
        #[serde(rename = "agent_has")]
        agent_has: Option<u32>,
    },
    /// The agent has it, and has said that it is not starting it.
    #[serde(rename = "Unstarted")]
    Unstarted,
}
