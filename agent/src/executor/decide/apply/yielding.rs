//! The fields that other controllers rightly set in an object that a Work owns.

use serde_json::Value;
use towline_common::model::manifest::ObjectId;

use super::drift::{Difference, quantities};
use crate::executor::decide::object::{
    fields::pointer, managers::is_manual_tool_or_installer, ownership::is_made_by_cluster,
};

pub(super) fn yields(
    id: &ObjectId,
    manifest: &Value,
    live: &Value,
    difference: &Difference,
) -> bool {
    let Some(manager) = &difference.manager else {
        return false;
    };
    let at = pointer(&difference.path);
    let wanted = manifest.pointer(&at).unwrap_or(&Value::Null);
    let path: Vec<_> = difference.path.iter().map(String::as_str).collect();
    let by = |names: &[&str]| names.iter().any(|name| manager.contains(name));
    match (id.kind.as_str(), &path[..]) {
        // A volume cannot shrink, whoever made it grow.
        ("PersistentVolumeClaim", ["spec", "resources", "requests", "storage"]) => live
            .pointer(&at)
            .and_then(|live| quantities(&difference.path, wanted, live))
            .is_some_and(|(wanted, live)| live > wanted),
        _ if is_manual_tool_or_installer(manager) => false,
        // A placeholder that is there to be filled in.
        _ if wanted == "" => true,
        // No real certificate is this short.
        (_, [.., "caBundle"]) => {
            wanted.as_str().is_some_and(|text| text.len() < 200)
                || by(&["inject", "cert", "pilot-discovery", "service-ca"])
        }
        ("Service", [.., "nodePort" | "healthCheckNodePort"]) => wanted == 0,
        ("Service", ["spec", "selector", ..]) => by(&["rollouts-controller", "flagger"]),
        ("ClusterRole", ["rules"]) => manifest["aggregationRule"].is_object(),
        ("ServiceAccount", ["secrets" | "imagePullSecrets", ..]) => {
            by(&["kube-controller-manager", "openshift"])
        }
        ("ConfigMap", ["data", _]) => {
            is_made_by_cluster(id) && by(&["kube-controller-manager", "service-ca"])
        }
        ("Secret", ["data", _]) => by(&["cert-manager"]),
        ("Job", ["spec", "suspend"]) => by(&["kueue"]),
        (_, ["webhooks", _, "failurePolicy"]) => {
            by(&["pilot-discovery", "istiod", "kube-webhook-certgen"])
        }
        (_, ["webhooks", _, "namespaceSelector", ..]) => by(&["admissionsenforcer"]),
        _ => false,
    }
}
