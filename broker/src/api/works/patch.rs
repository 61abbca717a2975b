//! Runs `PatchWork`.

use std::sync::Arc;

use tonic::Status;
use towline_common::model::Invalid;
use towline_proto::v1;

use super::{WorkApi, mask::Patch};
use crate::{
    api::views::works::work_view,
    auth::Caller,
    fleet::{
        Tx,
        brake::{charts::confirm_held, checks::Confirmed},
        folder::check_source_ownership,
        work::settings::edit_settings,
    },
};

impl WorkApi {
    /// The mask is applied inside the transaction, so it undoes no other writer's change.
    pub(super) async fn patch(
        &self,
        caller: Caller,
        request: v1::PatchWorkRequest,
    ) -> Result<v1::PatchWorkResponse, Status> {
        let given = request
            .work
            .ok_or_else(|| Invalid::new("work", "a Work is required"))?;
        let fleet = self.state.fleet();
        let metadata = given.metadata.clone().unwrap_or_default();
        let key = caller.work_key(&fleet, &metadata.workspace, &metadata.name)?;
        let patch = Patch::read(&request.update_mask.unwrap_or_default().paths, &given)?;
        let patch = Arc::new(patch);
        let work = fleet.work(&key)?;
        if work.deletion.is_some() {
            let problem = format!("work {:?} is being deleted", key.name);
            return Err(Status::failed_precondition(problem));
        }
        let intent = caller.intent(request.validate_only);
        let confirmed = Confirmed::from(request.confirm);
        let expected_version = request.expected_version;
        let decide = move |tx: &mut Tx| {
            check_source_ownership(tx, &key, None)?;
            let edit = |settings: &v1::Work| patch.apply_to(settings);
            let outcome = edit_settings(tx, &key, &expected_version, confirmed, edit)?;
            if confirmed == Confirmed::Yes {
                confirm_held(tx, &key);
            }
            Ok(v1::PatchWorkResponse {
                work: Some(work_view(tx, &key, tx.work(&key)?)),
                outcome: outcome.to_string(),
            })
        };
        if work.has_charts() {
            Ok(self
                .applier
                .forecaster
                .write(intent, confirmed, decide)
                .await?)
        } else {
            Ok(self.state.write(intent, decide).await?)
        }
    }
}
