//! Runs an edit of one cluster, or of all that a selector selects, as one decision.

use tonic::Status;
use towline_common::model::Invalid;
use towline_proto::v1;

use super::{ClusterApi, watch::live_view};
use crate::{
    api::paging,
    auth::Caller,
    fleet::{Fleet, Tx, cluster::target::Target, model::error::DecisionError, records::Key},
};

/// As a request has them.
pub(super) struct TargetFields<'a> {
    pub(super) workspace: &'a str,
    pub(super) name: &'a str,
    pub(super) label_selector: &'a str,
    pub(super) expected_version: &'a str,
}

/// What the response has: one of the two.
#[derive(Default)]
pub(super) struct Edited {
    pub(super) named: Option<v1::Cluster>,
    pub(super) selected: Option<v1::EditedClusters>,
}

impl ClusterApi {
    pub(super) fn target(
        &self,
        caller: &Caller,
        fields: &TargetFields<'_>,
    ) -> Result<Target, Status> {
        let fleet = self.state.fleet();
        let has_name = !fields.name.is_empty();
        let has_selector = !fields.label_selector.trim().is_empty();
        let refusal = match (has_name, has_selector) {
            (true, false) => {
                return Ok(Target::Named {
                    key: caller.cluster_key(&fleet, fields.workspace, fields.name)?,
                    expected_version: fields.expected_version.into(),
                });
            }
            (false, true) if fields.expected_version.is_empty() => {
                return Ok(Target::Selected {
                    workspace: caller.workspace(&fleet, fields.workspace)?,
                    selector: paging::label_selector(fields.label_selector)?,
                });
            }
            (false, true) => Invalid::new(
                "expectedVersion",
                "it is one cluster's; leave it out, or give a name in place of labelSelector",
            ),
            (true, true) => Invalid::new("labelSelector", "give it or a name, not both"),
            (false, false) => Invalid::new("name", "give a cluster's name, or a labelSelector"),
        };
        Err(refusal.into())
    }

    /// The clusters are selected inside the transaction, by the labels that they have then.
    pub(super) fn decision<E>(
        &self,
        target: &Target,
        edit: E,
    ) -> impl FnOnce(&mut Tx) -> Result<Edited, DecisionError> + Clone + Send + use<E>
    where
        E: FnOnce(&mut Tx, &[Key]) -> Result<(), DecisionError> + Clone + Send,
    {
        let sessions = self.sessions.clone();
        let target = target.clone();
        move |tx: &mut Tx| {
            let before = Fleet::clone(tx);
            let keys = target.clusters(tx)?;
            edit(tx, &keys)?;
            let mut edited = Edited::default();
            match &target {
                Target::Named { key, .. } => edited.named = live_view(&sessions, tx, key),
                Target::Selected { .. } => edited.selected = Some(list_changed(&before, tx, &keys)),
            }
            Ok(edited)
        }
    }
}

fn list_changed(before: &Fleet, after: &Fleet, selected: &[Key]) -> v1::EditedClusters {
    let version = |fleet: &Fleet, key: &Key| fleet.clusters.get(key).map(|it| it.meta.version);
    let changed = selected
        .iter()
        .filter(|key| version(before, key) != version(after, key));
    v1::EditedClusters {
        selected: selected.len() as u32,
        changed: changed.map(|key| key.name.to_string()).collect(),
    }
}
