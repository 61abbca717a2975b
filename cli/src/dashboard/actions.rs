//! The changes that the page can make. The broker decides whether the caller's role allows each.

use std::num::NonZeroU32;

use serde::Deserialize;
use towline_proto::v1;

use super::Backend;
use crate::error::Result;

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

impl Backend {
    pub(super) async fn act(
        &self,
        Action {
            name,
            version: expected_version,
            verb,
        }: Action,
    ) -> Result<()> {
        let workspace = self.client.workspace();
        macro_rules! call {
            ($service:ident.$method:ident($request:ident { $($fields:tt)* })) => {{
                let request = v1::$request { workspace, name, expected_version, validate_only: false, $($fields)* };
                self.client.call(async |api| api.$service().$method(request).await).await.map(drop)
            }};
        }
        match verb {
            Verb::Approve => call!(clusters.approve_cluster(ApproveClusterRequest {})),
            Verb::Deny => call!(clusters.deny_cluster(DenyClusterRequest {})),
            Verb::Pause => call!(works.pause_rollout(PauseRolloutRequest {})),
            Verb::Resume { passes_halt } => {
                call!(works.resume_rollout(ResumeRolloutRequest {
                    keep_halt: !passes_halt
                }))
            }
            Verb::Promote {
                stage,
                revision,
                pass,
            } => {
                call!(works.promote_rollout(PromoteRolloutRequest {
                    stage,
                    revision: revision.get(),
                    pass
                }))
            }
            Verb::Undo { revision, confirm } => {
                call!(works.undo_rollout(UndoRolloutRequest {
                    to_revision: revision,
                    confirm,
                    now: false
                }))
            }
        }
    }
}
