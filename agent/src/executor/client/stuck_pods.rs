//! Deletes the pod that keeps a StatefulSet from leaving a bad revision.
//!
//! Its controller replaces no pod until all are Ready, so restoring the template does not end a
//! failed update.

use serde_json::{Value, json};
use towline_common::model::manifest::ObjectId;

use super::ObjectClient;
use crate::{
    executor::decide::health::{pods::pod_selector, stalls::is_abandoned},
    member::{ApiError, Call, escape},
};

impl ObjectClient<'_> {
    pub(crate) async fn delete_abandoned_pods(
        &self,
        id: &ObjectId,
        set: &Value,
        is_rollback: bool,
    ) -> Result<(), ApiError> {
        let Some(selector) = pod_selector(id, set) else {
            return Ok(());
        };
        let [current, update] = ["currentRevision", "updateRevision"]
            .map(|it| set["status"][it].as_str().unwrap_or_default());
        let selector = format!("{selector},controller-revision-hash notin ({current},{update})");
        let pods = format!("/api/v1/namespaces/{}/pods", escape(&id.namespace));
        let mut abandoned = Vec::new();
        let visit = |pod: &Value| {
            if is_abandoned(set, pod, is_rollback) {
                abandoned.push(pod["metadata"].clone());
            }
        };
        self.each_listed(
            &format!("{pods}?labelSelector={}", escape(&selector)),
            visit,
        )
        .await?;
        for pod in abandoned {
            let name = pod["name"].as_str().unwrap_or_default();
            let unchanged = json!({"uid": pod["uid"], "resourceVersion": pod["resourceVersion"]});
            let options = json!({"preconditions": unchanged});
            self.member
                .send(Call::delete(format!("{pods}/{}", escape(name)), &options))
                .await?;
            tracing::info!(
                object = %id,
                pod = name,
                "deleted a pod that was stuck at an abandoned revision"
            );
        }
        Ok(())
    }
}
