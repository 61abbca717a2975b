//! The calls of `WorkService` that control a rollout.

use tonic::Status;
use towline_proto::v1;

use super::WorkApi;
use crate::{
    api::{apply::ContentSource, views::works::work_view},
    auth::Caller,
    fleet::{
        records::Key,
        rollout::commands::RolloutCommand,
        work::{control::control_rollout, draft::Origin, revisions::kept_revision},
    },
    state::Intent,
};

const NOTHING_TO_RETURN_TO: &str = "has no earlier revision with other content that completed and has not halted since; \
    see `towline rollout history`, and name one with --to-revision";

impl WorkApi {
    pub(super) async fn command_rollout(
        &self,
        intent: Intent,
        key: Key,
        command: RolloutCommand,
        expected_version: String,
    ) -> Result<v1::Work, Status> {
        let written = self.state.write(intent, move |tx| {
            control_rollout(tx, &key, &command, &expected_version)?;
            Ok(work_view(tx, &key, tx.work(&key)?))
        });
        Ok(written.await?)
    }

    /// An ordinary apply of earlier content, which goes through the stages like any other.
    pub(super) async fn undo(
        &self,
        caller: Caller,
        request: v1::UndoRolloutRequest,
    ) -> Result<v1::UndoRolloutResponse, Status> {
        let fleet = self.state.fleet();
        let key = caller.work_key(&self.state.fleet(), &request.workspace, &request.name)?;
        let refuse =
            |problem: &str| Status::failed_precondition(format!("work {:?} {problem}", key.name));
        let stored = fleet.work(&key)?;
        if stored.deletion.is_some() {
            return Err(refuse("is being deleted"));
        }
        let target = match request.to_revision {
            0 => stored
                .undo_target()
                .ok_or_else(|| refuse(NOTHING_TO_RETURN_TO))?,
            number => kept_revision(&key, stored, number)?,
        };
        if target.digest == stored.latest.digest {
            return Err(refuse(&format!(
                "already has the content of revision {}",
                target.number
            )));
        }
        let mut work = work_view(&fleet, &key, stored);
        let content = self
            .bundles
            .with_stored_spec(target.digest, std::convert::identity)
            .await?;
        work.spec = Some(stored.spec_with(content));
        let version = if request.expected_version.is_empty() {
            stored.meta.version.to_string()
        } else {
            request.expected_version
        };
        let intent = caller.intent(request.validate_only);
        let mut drafts = self
            .applier
            .draft(caller, vec![work], vec![version], ContentSource::Stored)
            .await?;
        drafts[0].origin = Origin::Undo {
            revision: target.number,
            urgent: request.now,
        };
        let mut results = self
            .applier
            .apply_drafts(intent, drafts, request.confirm.into())
            .await?;
        let work = results.pop().and_then(|applied| applied.work);
        Ok(v1::UndoRolloutResponse {
            work,
            restored_revision: target.number,
        })
    }
}
