//! What has been found out about clusters for one plan, and what is still to be.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use towline_common::model::names::Name;
use towline_proto::v1::{ObjectStatus, Room};

use crate::render::Demand;

#[derive(Default)]
pub(crate) struct Knowledge {
    /// By cluster and revision. An error is [`NoEstimate::NotRendered`].
    pub(crate) demands: HashMap<(Name, u32), Result<Arc<Demand>, NoEstimate>>,
    /// For the Work's goal revision.
    pub(crate) estimates: HashMap<Name, Result<Estimate, NoEstimate>>,
    /// The objects in each cluster's last report.
    pub(crate) objects: HashMap<Name, Vec<ObjectStatus>>,
}

/// A cluster's word on its room.
#[derive(Clone)]
pub(crate) struct Estimate {
    /// By workload.
    pub(crate) rooms: BTreeMap<String, Room>,
    /// It allows for the reservations up to this sequence.
    pub(crate) sequence: u64,
    /// And for the ledger's entries up to this one.
    pub(crate) entry: u64,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) enum NoEstimate {
    #[error("it is not Ready")]
    NotReady,
    #[error("it does not serve {0}")]
    Unserved(String),
    #[error("the Work cannot be rendered for it: {0}")]
    NotRendered(String),
    #[error("{0}")]
    Unanswered(String),
}

/// What must be added to the [`Knowledge`] before there can be a plan.
#[derive(Debug, Default)]
pub(crate) struct Needs {
    pub(crate) demands: BTreeSet<(Name, u32)>,
    /// Each comes with the demand that it is for.
    pub(crate) estimates: BTreeSet<Name>,
    pub(crate) objects: BTreeSet<Name>,
}

impl Needs {
    fn unless_empty(self) -> Result<(), Self> {
        if self.demands.is_empty() && self.estimates.is_empty() && self.objects.is_empty() {
            Ok(())
        } else {
            Err(self)
        }
    }
}

impl Knowledge {
    pub(super) fn need_demands<'a>(
        &self,
        clusters: impl IntoIterator<Item = &'a Name>,
        revision: u32,
    ) -> Result<(), Needs> {
        let wanted = clusters.into_iter().map(|name| (name.clone(), revision));
        let demands = wanted.filter(|it| !self.demands.contains_key(it)).collect();
        Needs {
            demands,
            ..Needs::default()
        }
        .unless_empty()
    }

    pub(super) fn need_estimates<'a>(
        &self,
        clusters: impl IntoIterator<Item = &'a Name>,
    ) -> Result<(), Needs> {
        let estimates = clusters
            .into_iter()
            .filter(|it| !self.estimates.contains_key(*it))
            .cloned()
            .collect();
        Needs {
            estimates,
            ..Needs::default()
        }
        .unless_empty()
    }

    pub(super) fn need_objects<'a>(
        &self,
        clusters: impl IntoIterator<Item = &'a Name>,
    ) -> Result<(), Needs> {
        let objects = clusters
            .into_iter()
            .filter(|it| !self.objects.contains_key(*it))
            .cloned()
            .collect();
        Needs {
            objects,
            ..Needs::default()
        }
        .unless_empty()
    }

    pub(crate) fn demand(&self, cluster: &Name, revision: u32) -> Option<&Demand> {
        self.demands
            .get(&(cluster.clone(), revision))?
            .as_deref()
            .ok()
    }

    pub(super) fn estimate(&self, cluster: &Name) -> Option<&Estimate> {
        self.estimates.get(cluster)?.as_ref().ok()
    }

    pub(super) fn room(&self, cluster: &Name, workload: &str) -> Option<&Room> {
        self.estimate(cluster)?.rooms.get(workload)
    }
}

/// How many pods the cluster can hold in all.
pub(super) fn capacity(room: &Room) -> u32 {
    room.fits.saturating_add(room.spare)
}
