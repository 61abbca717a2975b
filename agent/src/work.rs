//! Names a Work on this agent.

use towline_common::model::names::Name;
use towline_proto::v1::{AssignmentStatus, WorkReport};

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct WorkKey {
    pub(crate) workspace: Name,
    pub(crate) name: Name,
}

impl WorkKey {
    /// None if either is not a valid name.
    pub(crate) fn parse(workspace: &str, name: &str) -> Option<Self> {
        Some(Self {
            workspace: Name::label(workspace).ok()?,
            name: Name::subdomain(name).ok()?,
        })
    }

    pub(crate) fn report(
        &self,
        sequence: u64,
        status: AssignmentStatus,
        removed: bool,
    ) -> WorkReport {
        WorkReport {
            workspace: self.workspace.to_string(),
            name: self.name.to_string(),
            sequence,
            status: Some(status),
            removed,
        }
    }
}
