//! The clusters that an edit is for: one by its name, or all that have some labels.

use towline_common::model::{names::Name, selector};
use towline_proto::v1::LabelSelector;

use crate::fleet::{
    model::{
        error::{Result, check_version},
        fleet::{Fleet, within},
    },
    records::Key,
};

#[derive(Clone)]
pub(crate) enum Target {
    Named {
        key: Key,
        expected_version: String,
    },
    Selected {
        workspace: Name,
        selector: LabelSelector,
    },
}

impl Target {
    pub(crate) fn workspace(&self) -> &Name {
        match self {
            Self::Named { key, .. } => &key.workspace,
            Self::Selected { workspace, .. } => workspace,
        }
    }

    pub(crate) fn clusters(&self, fleet: &Fleet) -> Result<Vec<Key>> {
        match self {
            Self::Named {
                key,
                expected_version,
            } => {
                let version = fleet.cluster(key)?.meta.version;
                check_version("cluster", key, expected_version, Some(version))?;
                Ok(vec![key.clone()])
            }
            Self::Selected {
                workspace,
                selector,
            } => Ok(within(&fleet.clusters, workspace, Name::default())
                .filter(|(_, cluster)| selector::matches(selector, &cluster.meta.labels))
                .map(|(key, _)| key.clone())
                .collect()),
        }
    }
}
