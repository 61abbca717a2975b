//! Finds out whether a HorizontalPodAutoscaler sets a workload's replicas.

use serde_json::Value;
use towline_common::model::manifest::{ObjectId, items, split_api_version};

use super::ObjectClient;
use crate::{
    executor::decide::object::live::Live,
    member::{ApiError, Call, escape},
};

impl ObjectClient<'_> {
    pub(crate) async fn has_autoscaler(
        &self,
        id: &ObjectId,
        live: &Live,
    ) -> Result<bool, ApiError> {
        if !self.resource.namespaced {
            return Ok(false);
        }
        let path = format!(
            "/apis/autoscaling/v1/namespaces/{}/horizontalpodautoscalers",
            escape(&id.namespace)
        );
        match self.member.fetch::<Value>(Call::get(path)).await {
            Ok(list) => Ok(items(&list["items"]).any(|autoscaler| scales(autoscaler, id))),
            // Without the right to look, the autoscaler's mark on the object has to do.
            Err(error) if matches!(error.code, 403 | 404) => Ok(was_autoscaled(&live.value())),
            Err(error) => Err(error),
        }
    }
}

fn scales(autoscaler: &Value, id: &ObjectId) -> bool {
    let scaled = &autoscaler["spec"]["scaleTargetRef"];
    let group = scaled["apiVersion"]
        .as_str()
        .map(|version| split_api_version(version).0);
    scaled["kind"] == *id.kind
        && scaled["name"] == *id.name
        && group.is_none_or(|group| group == id.group)
}

fn was_autoscaled(object: &Value) -> bool {
    items(&object["metadata"]["managedFields"]).any(|entry| {
        entry["manager"] == "kube-controller-manager" && entry["subresource"] == "scale"
    })
}
