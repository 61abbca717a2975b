//! The changes that the page can make. The broker decides whether the caller's role allows each.

use std::num::NonZeroU32;

use serde::Deserialize;
use towline_proto::v1;

use super::backend::Backend;
use crate::error::Result;

/// A press of a button, about the cluster or the Work called `name`.
#[derive(Deserialize)]
pub(super) struct Action {
    name: String,
    /// What the user was looking at. If the resource has been edited since, the broker refuses.
    version: String,
    #[serde(flatten)]
    verb: Verb,
}

#[derive(Deserialize)]
#[serde(
    tag = "verb",
    rename_all = "lowercase",
    rename_all_fields = "camelCase"
)]
enum Verb {
    Approve,
    Deny,
    Pause,
    Resume {
        passes_halt: bool,
    },
    Promote {
        stage: String,
        revision: NonZeroU32,
        pass: bool,
    },
    Undo {
        revision: u32,
        confirm: bool,
    },
}

pub(super) async fn act(backend: &Backend, action: Action) -> Result<()> {
    let Action {
        name,
        version: expected_version,
        verb,
    } = action;
    let client = &backend.client;
    let workspace = client.workspace();
    let validate_only = false;
    match verb {
        Verb::Approve => {
            let request = v1::ApproveClusterRequest {
                workspace,
                name,
                expected_version,
                validate_only,
            };
            client
                .call(async |api| api.clusters().approve_cluster(request).await)
                .await?;
        }
        Verb::Deny => {
            let request = v1::DenyClusterRequest {
                workspace,
                name,
                expected_version,
                validate_only,
            };
            client
                .call(async |api| api.clusters().deny_cluster(request).await)
                .await?;
        }
        Verb::Pause => {
            let request = v1::PauseRolloutRequest {
                workspace,
                name,
                expected_version,
                validate_only,
            };
            client
                .call(async |api| api.works().pause_rollout(request).await)
                .await?;
        }
        Verb::Resume { passes_halt } => {
            let request = v1::ResumeRolloutRequest {
                workspace,
                name,
                expected_version,
                validate_only,
                keep_halt: !passes_halt,
            };
            client
                .call(async |api| api.works().resume_rollout(request).await)
                .await?;
        }
        Verb::Promote {
            stage,
            revision,
            pass,
        } => {
            let request = v1::PromoteRolloutRequest {
                workspace,
                name,
                expected_version,
                validate_only,
                stage,
                revision: revision.get(),
                pass,
            };
            client
                .call(async |api| api.works().promote_rollout(request).await)
                .await?;
        }
        Verb::Undo { revision, confirm } => {
            let request = v1::UndoRolloutRequest {
                workspace,
                name,
                expected_version,
                validate_only,
                to_revision: revision,
                confirm,
                now: false,
            };
            client
                .call(async |api| api.works().undo_rollout(request).await)
                .await?;
        }
    }
    Ok(())
}
