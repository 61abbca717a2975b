//! Sets a live object beside its target: what would be written, what has drifted, and how healthy it is.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_common::{
    manifest::{masking, secret},
    text::clip,
};
use towline_proto::v1::{Drift, Replicas};

use super::{
    drift::{Difference, differences, quantities},
    fields::{Managers, keep_live, parse_pointer, pointer},
    finding::Finding,
    health,
    live::Live,
    plan::Target,
    yielding::{is_autoscaler, yields},
};
use crate::member::Resource;

const REPLICAS: &str = "/spec/replicas";

/// All that is kept of a comparison, until the object or the target changes.
#[derive(Clone)]
pub(crate) struct Examination {
    pub(crate) drift: Vec<Drift>,
    /// The live replicas differ from the manifest's, so it matters whether an autoscaler has them.
    pub(crate) is_scaled: bool,
    pub(crate) health: Finding,
    pub(crate) replicas: Option<Replicas>,
    /// It is a workload that wants at least one pod to go on running.
    pub(crate) has_pods: bool,
    pub(crate) has_old_pods: bool,
    pub(crate) feedback: BTreeMap<String, String>,
    pub(crate) warnings: Vec<String>,
    /// Finds its pods, if it has any and is not healthy.
    pub(crate) pod_selector: Option<String>,
}

/// The manifest as it is to be applied over `live`, with the fields that are not ours to change left as they are.
pub(crate) fn reconciled(target: &Target, live: &Value, is_autoscaled: bool) -> Value {
    let (mut manifest, managers) = (target.manifest(), Managers::of(live));
    for ignored in &target.settings.ignore_fields {
        keep_live(&mut manifest, Some(live), &parse_pointer(ignored));
    }
    if !managers.others.is_empty() {
        // Our own share is left out here, as carrying a controller's value once makes the field ours too.
        let theirs = differences(&manifest, live, &Managers { ours: None, others: managers.others.clone() });
        let yielded: Vec<_> =
            theirs.into_iter().filter(|difference| yields(&target.id, &manifest, live, difference)).collect();
        yielded.iter().for_each(|difference| keep_live(&mut manifest, Some(live), &difference.path));
    }
    let scalers = managers.below("f:spec").below("f:replicas");
    let keeps_replicas = match manifest.pointer(REPLICAS).filter(|replicas| !replicas.is_null()) {
        // Letting go of a field that only we hold would reset it to 1.
        None => scalers.ours.is_some(),
        Some(wanted) => {
            is_autoscaled && can_be_autoscaled(wanted, live, &scalers)
                || scalers.others.iter().any(|scaler| is_autoscaler(scaler.name))
        }
    };
    if keeps_replicas && live.pointer(REPLICAS).is_some() {
        keep_live(&mut manifest, Some(live), &parse_pointer(REPLICAS));
    }
    manifest
}

/// A volume cannot shrink, so a rollback leaves a claim as large as the failed revision made it.
pub(crate) fn keep_claim_size(manifest: &mut Value, live: &Value) {
    const SIZE: &str = "/spec/resources/requests/storage";
    let path = parse_pointer(SIZE);
    let sizes =
        manifest.pointer(SIZE).zip(live.pointer(SIZE)).and_then(|(wanted, live)| quantities(&path, wanted, live));
    if sizes.is_some_and(|(wanted, live)| live > wanted) {
        keep_live(manifest, Some(live), &path);
    }
}

/// A HorizontalPodAutoscaler leaves zero alone, in either direction. KEDA, which works through one, does not.
fn can_be_autoscaled(wanted: &Value, live: &Value, scalers: &Managers<'_>) -> bool {
    *wanted != 0 && live["spec"]["replicas"] != 0 || scalers.others.iter().any(|scaler| scaler.name.contains("keda"))
}

pub(crate) fn examine(target: &Target, resource: &Resource, live: &Live, is_autoscaled: bool) -> Examination {
    let mut object = live.value();
    let (drift, is_scaled) =
        if target.is_observed() { Default::default() } else { compare(target, &object, is_autoscaled) };
    if let Some(fields) = object.as_object_mut() {
        // The items of a list come without these.
        fields.insert("apiVersion".into(), resource.api_version.as_str().into());
        fields.insert("kind".into(), resource.kind.as_str().into());
    }
    // The manifest names its secret fields too, in case the live object has lost that annotation.
    masking::mask(&mut object, &mut if target.holds_secrets { target.manifest() } else { Value::Null });
    if secret::redact(&mut object) {
        object["data"].take();
    }
    let (health, replicas) =
        health::assess(&target.id, &object, resource.has_status, target.settings.health.as_deref());
    let owners =
        object["metadata"]["ownerReferences"].as_array().into_iter().flatten().filter(|_| !target.is_observed());
    let declared = || target.manifest()["metadata"]["ownerReferences"].take();
    let warnings = owners
        .filter(|owner| !declared().as_array().is_some_and(|declared| declared.contains(owner)))
        .take(4)
        .map(|owner| {
            let text = |key: &str| clip(owner[key].as_str().unwrap_or_default(), 320);
            format!("it has an ownerReference to {}/{}, and is deleted if that is", text("kind"), text("name"))
        });
    Examination {
        feedback: target
            .settings
            .feedback
            .iter()
            .filter_map(|(name, probe)| Some((name.clone(), probe.read(&object)?)))
            .collect(),
        pod_selector: (health != Finding::HEALTHY).then(|| health::pod_selector(&target.id, &object)).flatten(),
        warnings: warnings.collect(),
        has_old_pods: health::has_old_pods(&target.id, &object),
        has_pods: replicas
            .map_or(target.id.is("", "Pod") && object["status"]["phase"] == "Running", |it| it.desired > 0),
        drift,
        is_scaled,
        health,
        replicas,
    }
}

fn compare(target: &Target, live: &Value, is_autoscaled: bool) -> (Vec<Drift>, bool) {
    let (manifest, managers) = (reconciled(target, live, is_autoscaled), Managers::of(live));
    let mut found = differences(&manifest, live, &managers);
    let (wanted, actual) =
        (manifest.pointer(REPLICAS).and_then(Value::as_u64), live.pointer(REPLICAS).and_then(Value::as_u64));
    let is_off = wanted.zip(actual).is_some_and(|(wanted, actual)| wanted != actual);
    // Replicas that were carried for an autoscaler are ours too, and must still go back once it has gone.
    if let Some(scaler) = managers.below("f:spec").below("f:replicas").others.first().filter(|_| is_off)
        && !found.iter().any(|difference| pointer(&difference.path) == REPLICAS)
    {
        found.push(Difference { path: parse_pointer(REPLICAS), manager: Some(scaler.name.into()) });
    }
    let report = |difference: Difference| Drift {
        path: clip(&pointer(&difference.path), 512),
        manager: clip(&difference.manager.unwrap_or_default(), 128),
    };
    let could_be_autoscaled =
        can_be_autoscaled(&manifest["spec"]["replicas"], live, &managers.below("f:spec").below("f:replicas"));
    (found.into_iter().map(report).collect(), could_be_autoscaled && (is_off || is_autoscaled))
}
