//! Decides whether a cluster may join under a name, and whether it has already.

use serde::Deserialize;
use towline_common::model::states::{AWAITING_APPROVAL, ClusterState};
use towline_proto::v1;

use crate::{document::Resource, error::Error};

/// Why a cluster may not join under the name that it asks for.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum JoinRefusal {
    #[error(
        "this cluster has already joined as {other:?}; check the kubeconfig, or delete that record"
    )]
    JoinedAsOther { other: String },
    #[error(
        "a cluster is waiting for approval as {name:?}; \
         run `towline cluster approve {name}` or `towline cluster deny {name}`"
    )]
    AwaitingApproval { name: String },
    #[error(
        "this cluster's agent belongs to another broker or workspace; to move it, delete the cluster there, \
         and add --replace here"
    )]
    BelongsElsewhere,
    #[error(
        "this cluster has joined as {name:?}, but its identity is not in this namespace; \
         name the agent's with --namespace, or give it a new identity with --replace"
    )]
    IdentityMissing { name: String },
    #[error(
        "the name {name:?} belongs to another cluster; check the kubeconfig, or take it with --replace"
    )]
    NameTaken { name: String },
}

impl From<JoinRefusal> for Error {
    fn from(refusal: JoinRefusal) -> Self {
        Self::failed(refusal)
    }
}

/// The part of an agent's saved identity that says where it belongs.
#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(super) struct Membership {
    pub(super) broker_id: String,
    pub(super) workspace: String,
    pub(super) cluster: String,
}

/// What the broker and the member know, before anything is written.
pub(super) struct Eligibility<'a> {
    pub(super) requested: Membership,
    pub(super) member_uid: String,
    /// What the member has saved.
    pub(super) saved: Option<Membership>,
    /// All in the workspace.
    pub(super) clusters: &'a [v1::Cluster],
}

/// The kube-system UID of the cluster that has joined under this record or asks to, or nothing.
pub(super) fn member_uid_of(record: &v1::Cluster) -> &str {
    record
        .status
        .as_ref()
        .map_or("", |status| &status.member_uid)
}

pub(super) fn check_not_awaiting_approval(record: &v1::Cluster) -> Result<(), JoinRefusal> {
    if let Some(status) = &record.status
        && status.state == ClusterState::Pending
        && status.reason == AWAITING_APPROVAL
    {
        return Err(JoinRefusal::AwaitingApproval {
            name: record.name().into(),
        });
    }
    Ok(())
}

impl Eligibility<'_> {
    pub(super) fn record(&self) -> Option<&v1::Cluster> {
        self.clusters
            .iter()
            .find(|cluster| cluster.name() == self.requested.cluster)
    }

    pub(super) fn needs_token(&self, replace: bool) -> Result<bool, JoinRefusal> {
        let name = &self.requested.cluster;
        let uid = self.member_uid.as_str();
        // A name with a slash is a share from another workspace.
        let is_other_record =
            |cluster: &&v1::Cluster| cluster.name() != name && !cluster.name().contains('/');
        if let Some(other) = self
            .clusters
            .iter()
            .filter(is_other_record)
            .find(|cluster| member_uid_of(cluster) == uid)
        {
            return Err(JoinRefusal::JoinedAsOther {
                other: other.name().into(),
            });
        }
        if let Some(record) = self.record()
            && !replace
        {
            check_not_awaiting_approval(record)?;
        }
        let is_elsewhere = |saved: &Membership| {
            saved.broker_id != self.requested.broker_id
                || saved.workspace != self.requested.workspace
        };
        match self.record().map_or("", member_uid_of) {
            joined_uid if joined_uid == uid && self.saved.as_ref() == Some(&self.requested) => {
                Ok(false)
            }
            _ if replace => Ok(true),
            _ if self.saved.as_ref().is_some_and(is_elsewhere) => {
                Err(JoinRefusal::BelongsElsewhere)
            }
            "" => Ok(true),
            joined_uid if joined_uid == uid => {
                Err(JoinRefusal::IdentityMissing { name: name.clone() })
            }
            _ => Err(JoinRefusal::NameTaken { name: name.clone() }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decide(
        records: &[(&str, &str)],
        saved: Option<(&str, &str)>,
        replace: bool,
    ) -> Result<bool, JoinRefusal> {
        let membership = |(broker, cluster): (&str, &str)| Membership {
            broker_id: broker.into(),
            workspace: "default".into(),
            cluster: cluster.into(),
        };
        let record = |&(name, uid): &(&str, &str)| v1::Cluster {
            metadata: Some(v1::Metadata {
                name: name.into(),
                ..Default::default()
            }),
            status: Some(v1::ClusterStatus {
                member_uid: uid.into(),
                ..Default::default()
            }),
            ..Default::default()
        };
        let clusters: Vec<_> = records.iter().map(record).collect();
        let requested = membership(("ours", "eu"));
        let saved = saved.map(membership);
        Eligibility {
            requested,
            member_uid: "this".into(),
            saved,
            clusters: &clusters,
        }
        .needs_token(replace)
    }

    #[test]
    fn only_a_cluster_without_a_valid_identity_gets_a_token() {
        assert_eq!(decide(&[], None, false), Ok(true));
        assert_eq!(decide(&[("eu", "")], None, false), Ok(true));
        assert_eq!(decide(&[], Some(("ours", "deleted")), false), Ok(true));
        for replace in [false, true] {
            assert_eq!(
                decide(&[("eu", "this")], Some(("ours", "eu")), replace),
                Ok(false)
            );
        }
    }

    #[test]
    fn an_applicant_needs_approval_rather_than_a_new_identity() {
        let status = v1::ClusterStatus {
            state: "Pending".into(),
            reason: AWAITING_APPROVAL.into(),
            member_uid: "this".into(),
            ..Default::default()
        };
        let metadata = Some(v1::Metadata {
            name: "eu".into(),
            ..Default::default()
        });
        let clusters = [v1::Cluster {
            metadata,
            spec: None,
            status: Some(status),
        }];
        let requested = Membership {
            broker_id: "ours".into(),
            workspace: "default".into(),
            cluster: "eu".into(),
        };
        let eligibility = Eligibility {
            requested,
            member_uid: "this".into(),
            saved: None,
            clusters: &clusters,
        };
        assert!(
            eligibility
                .needs_token(false)
                .is_err_and(|problem| problem.to_string().contains("towline cluster approve eu"))
        );
        assert_eq!(eligibility.needs_token(true), Ok(true));
    }

    #[test]
    fn no_identity_is_displaced_without_replace() {
        for (records, saved) in [
            (&[("eu", "other")][..], None),
            (&[("eu", "this")], None),
            (&[], Some(("theirs", "eu"))),
        ] {
            assert!(
                decide(records, saved, false)
                    .is_err_and(|problem| problem.to_string().contains("--replace"))
            );
            assert_eq!(decide(records, saved, true), Ok(true));
        }
        assert!(
            decide(&[("us", "this")], None, true)
                .is_err_and(|problem| problem.to_string().contains("\"us\""))
        );
    }
}
