//! What the link and the executor both say of Works: their keys, and the batches that bring them.

use towline_common::model::names::Name;
use towline_proto::v1::{AssignmentStatus, WorkReport};

/// The place of a batch of directives in its session.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum BatchKind {
    /// It holds all that differs from the hello.
    First,
    Later,
}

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

    pub(crate) fn report(&self, sequence: u64, status: AssignmentStatus) -> WorkReport {
        WorkReport {
            workspace: self.workspace.to_string(),
            name: self.name.to_string(),
            sequence,
            status: Some(status),
            removed: false,
        }
    }

    /// Says that the tombstone of this sequence has been carried out.
    pub(crate) fn removal_report(&self, sequence: u64, status: AssignmentStatus) -> WorkReport {
        WorkReport {
            removed: true,
            ..self.report(sequence, status)
        }
    }
}
