//! Which assignments a request is about: those of a Work, on a cluster, or on clusters with some
//! labels.

use std::{ops::Bound, sync::Arc};

use tonic::Status;
use towline_common::model::{AtField, names::Name, selector};
use towline_proto::v1::LabelSelector;

use crate::{
    api::{paging, request::optional},
    auth::Caller,
    fleet::{
        Fleet,
        records::{Assignment, AssignmentKey, Key},
    },
};

type Entry<'a> = (&'a AssignmentKey, &'a Arc<Assignment>);

/// As a request has them. Each may be empty.
pub(super) struct ScopeFields<'a> {
    pub(super) workspace: &'a str,
    pub(super) work: &'a str,
    pub(super) cluster: &'a str,
    pub(super) label_selector: &'a str,
}

pub(super) struct Scope {
    pub(super) workspace: Name,
    pub(super) work: Option<Key>,
    pub(super) cluster: Option<Key>,
    selector: LabelSelector,
}

impl Scope {
    pub(super) fn read(
        fleet: &Fleet,
        caller: &Caller,
        fields: &ScopeFields<'_>,
    ) -> Result<Self, Status> {
        let workspace = caller.workspace(fleet, fields.workspace)?;
        let selector = paging::label_selector(fields.label_selector)?;
        let work = optional(fields.work, Name::subdomain).at("work")?;
        let cluster = optional(fields.cluster, Name::cluster).at("cluster")?;
        let key = |name| Key {
            workspace: workspace.clone(),
            name,
        };
        Ok(Self {
            work: work.map(key),
            cluster: cluster.map(key),
            selector,
            workspace,
        })
    }

    /// Whether the names fit, whatever the cluster's labels.
    pub(super) fn names(&self, at: &AssignmentKey) -> bool {
        self.names_cluster(&at.cluster) && self.work.as_ref().is_none_or(|it| it.name == at.work)
    }

    pub(super) fn names_cluster(&self, cluster: &Key) -> bool {
        cluster.workspace == self.workspace && self.cluster.as_ref().is_none_or(|it| it == cluster)
    }

    pub(super) fn names_work(&self, work: &Key) -> bool {
        work.workspace == self.workspace && self.work.as_ref().is_none_or(|it| it == work)
    }

    /// Whether the cluster's labels fit.
    pub(super) fn selects(&self, fleet: &Fleet, cluster: &Key) -> bool {
        let cluster = fleet.clusters.get(cluster);
        cluster.is_some_and(|cluster| selector::matches(&self.selector, &cluster.meta.labels))
    }

    /// In the order of their clusters.
    pub(super) fn assignments<'a>(&'a self, fleet: &'a Fleet) -> impl Iterator<Item = Entry<'a>> {
        self.assignments_after(fleet, Name::default(), Name::default())
    }

    /// Those that follow the one of this Work on this cluster.
    pub(super) fn assignments_after<'a>(
        &'a self,
        fleet: &'a Fleet,
        last_work: Name,
        last_cluster: Name,
    ) -> impl Iterator<Item = Entry<'a>> {
        let named: Box<dyn Iterator<Item = Entry<'a>>> = match (&self.work, &self.cluster) {
            (Some(work), Some(cluster)) => {
                let key = AssignmentKey::new(work, &cluster.name);
                Box::new(fleet.assignments.get_key_value(&key).into_iter())
            }
            (Some(work), None) => Box::new(fleet.assignments_of(work, last_cluster)),
            (None, Some(cluster)) => {
                let all = fleet.assignments_on(cluster);
                Box::new(all.skip_while(move |(key, _)| key.work <= last_work))
            }
            (None, None) => {
                let last = AssignmentKey {
                    cluster: Key {
                        workspace: self.workspace.clone(),
                        name: last_cluster,
                    },
                    work: last_work,
                };
                let rest = fleet
                    .assignments
                    .range((Bound::Excluded(last), Bound::Unbounded));
                Box::new(rest.take_while(|(key, _)| key.cluster.workspace == self.workspace))
            }
        };
        named.filter(|(key, _)| self.selects(fleet, &key.cluster))
    }
}
