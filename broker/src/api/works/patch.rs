//! Runs `PatchWork`.

use tonic::Status;
use towline_common::model::Invalid;
use towline_proto::v1;

use super::{WorkApi, mask::Patch};
use crate::{
    api::views::works::work_view,
    auth::Caller,
    fleet::{folder::check_source_ownership, work::settings::edit_settings},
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
        if fleet.work(&key)?.deletion.is_some() {
            let problem = format!("work {:?} is being deleted", key.name);
            return Err(Status::failed_precondition(problem));
        }
        let intent = caller.intent(request.validate_only);
        let written = self.state.write(intent, move |tx| {
            check_source_ownership(tx, &key, None)?;
            let outcome = edit_settings(
                tx,
                &key,
                &request.expected_version,
                request.confirm.into(),
                |settings| patch.apply_to(settings),
            )?;
            Ok(v1::PatchWorkResponse {
                work: Some(work_view(tx, &key, tx.work(&key)?)),
                outcome: outcome.to_string(),
                warnings: Vec::new(),
            })
        });
        Ok(written.await?)
    }
}
