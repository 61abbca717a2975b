//! The names under which records are kept.

use std::fmt;

use towline_common::model::names::{Name, NameError};

/// Names a Work, a cluster, a Source or a credential.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    pub(crate) workspace: Name,
    pub(crate) name: Name,
}

impl Key {
    /// Another name in the same workspace.
    pub(crate) fn beside(&self, name: &Name) -> Self {
        Self {
            workspace: self.workspace.clone(),
            name: name.clone(),
        }
    }

    /// The owner's record of a cluster: this one, unless it is a guest's.
    pub(crate) fn host(&self) -> Self {
        self.name.split_shared().map_or_else(
            || self.clone(),
            |(workspace, name)| Self { workspace, name },
        )
    }

    /// The record of this cluster in a workspace that it is shared with.
    pub(crate) fn as_guest_in(&self, workspace: &Name) -> Self {
        Self {
            workspace: workspace.clone(),
            name: Name::shared(&self.workspace, &self.name),
        }
    }

    /// The record of this cluster in a workspace that owns it, or that it is shared with.
    pub(crate) fn as_known_in(&self, workspace: &Name) -> Self {
        if *workspace == self.workspace {
            self.clone()
        } else {
            self.as_guest_in(workspace)
        }
    }

    pub(crate) fn parse_work(workspace: &str, name: &str) -> Result<Self, NameError> {
        Ok(Self {
            workspace: Name::label(workspace)?,
            name: Name::subdomain(name)?,
        })
    }

    /// An owner's record of a cluster.
    pub(crate) fn parse_host(workspace: &str, name: &str) -> Result<Self, NameError> {
        Ok(Self {
            workspace: Name::label(workspace)?,
            name: Name::label(name)?,
        })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.workspace, self.name)
    }
}

/// Names one Work on one cluster. Keys sort by cluster first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AssignmentKey {
    /// In the Work's workspace.
    pub(crate) cluster: Key,
    pub(crate) work: Name,
}

impl AssignmentKey {
    pub(crate) fn new(work: &Key, cluster: &Name) -> Self {
        Self {
            cluster: work.beside(cluster),
            work: work.name.clone(),
        }
    }

    pub(crate) fn work_key(&self) -> Key {
        self.cluster.beside(&self.work)
    }

    /// Sorts before every assignment of `cluster`, so a range over them starts here.
    pub(crate) fn first_on(cluster: &Key) -> Self {
        Self {
            cluster: cluster.clone(),
            work: Name::default(),
        }
    }
}
