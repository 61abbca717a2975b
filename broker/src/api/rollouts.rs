//! The calls of `WorkService` that steer a rollout.

use tonic::Status;
use towline_proto::v1;

use super::{Api, applying::Content};
use crate::{
    auth::Caller,
    fleet::{
        draft::Origin,
        records::Key,
        rollout::steering::{self, Steer},
        views,
    },
    state::Intent,
};

const NOTHING_TO_RETURN_TO: &str = "has no earlier revision with other content that completed and has not halted since; \
    see `towline rollout history`, and name one with --to-revision";

impl Api {
    pub(super) async fn steer(
        &self,
        intent: Intent,
        key: Key,
        steer: Steer,
        expected_version: String,
    ) -> Result<v1::Work, Status> {
        let written = self.0.ledger.write(intent, move |tx| {
            steering::steer(tx, &key, &steer, &expected_version)?;
            Ok(views::work(tx, &key, tx.work(&key)?))
        });
        written.await
    }

    /// An ordinary apply of earlier content, which goes through the stages like any other.
    pub(super) async fn undo(
        &self,
        caller: Caller,
        request: v1::UndoRolloutRequest,
    ) -> Result<v1::UndoRolloutResponse, Status> {
        let (fleet, key) = (
            self.0.ledger.fleet(),
            self.work_key(&caller, &request.workspace, &request.name)?,
        );
        let refuse =
            |problem: &str| Status::failed_precondition(format!("work {:?} {problem}", key.name));
        let stored = Some(fleet.work(&key)?)
            .filter(|work| work.deletion.is_none())
            .ok_or_else(|| refuse("is being deleted"))?;
        let target = match request.to_revision {
            0 => stored
                .undo_target()
                .ok_or_else(|| refuse(NOTHING_TO_RETURN_TO))?,
            number => stored.kept_revision(&key, number)?,
        };
        if target.digest == stored.latest.digest {
            return Err(refuse(&format!(
                "already has the content of revision {}",
                target.number
            )));
        }
        let mut work = views::work(&fleet, &key, stored);
        work.spec = Some(stored.spec_with(self.0.bundles.read(target.digest, Ok).await?));
        let version = Some(request.expected_version).filter(|version| !version.is_empty());
        let versions = vec![version.unwrap_or_else(|| stored.meta.version.to_string())];
        let intent = caller.intent(request.validate_only);
        let mut drafts = self
            .draft(caller, vec![work], versions, Content::Stored)
            .await?;
        drafts[0].origin = Origin::Undo {
            revision: target.number,
            urgent: request.now,
        };
        let work = self
            .apply_drafts(intent, drafts, request.confirm)
            .await?
            .pop()
            .and_then(|applied| applied.work);
        Ok(v1::UndoRolloutResponse {
            work,
            restored_revision: target.number,
        })
    }
}
