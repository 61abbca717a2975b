//! Adapts a manifest to its live object, so that an apply leaves alone what is not ours to change.

use serde_json::Value;
use towline_common::model::states::REPLICA_SHARE_ANNOTATION;

use super::{
    drift::{differences, quantities},
    yielding::yields,
};
use crate::executor::decide::{
    object::{
        fields::{Managers, keep_live, parse_pointer, pointer},
        managers::is_autoscaler,
    },
    plan::Target,
};

/// Who has a workload's replicas.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scaling {
    ByManifest,
    /// A HorizontalPodAutoscaler has been found for it.
    ByAutoscaler,
}

impl Scaling {
    pub(crate) fn autoscaled_if(has_autoscaler: bool) -> Self {
        if has_autoscaler {
            Self::ByAutoscaler
        } else {
            Self::ByManifest
        }
    }
}

pub(super) const REPLICAS: &str = "/spec/replicas";

/// The manifest as it is to be applied over `live`, with the fields that are not ours to change
/// left as they are.
pub(crate) fn desired_object(target: &Target, live: &Value, scaling: Scaling) -> Value {
    let mut manifest = target.manifest();
    let managers = Managers::of(live);
    for ignored in &target.settings.ignore_fields {
        keep_live(&mut manifest, Some(live), &parse_pointer(ignored));
    }
    if !managers.others.is_empty() {
        // Our own share is left out here, as carrying a controller's value once makes the field
        // ours too.
        let theirs = differences(
            &manifest,
            live,
            &Managers {
                ours: None,
                patched: None,
                others: managers.others.clone(),
            },
        );
        let yielded: Vec<_> = theirs
            .into_iter()
            .filter(|difference| yields(&target.id, &manifest, live, difference))
            .collect();
        for difference in yielded {
            keep_live(&mut manifest, Some(live), &difference.path);
        }
    }
    let scalers = managers.below("f:spec").below("f:replicas");
    let keeps_replicas = match manifest
        .pointer(REPLICAS)
        .filter(|replicas| !replicas.is_null())
    {
        // Letting go of a field that only we hold would reset it to 1.
        None => scalers.ours.is_some(),
        Some(wanted) => {
            scaling == Scaling::ByAutoscaler && can_be_autoscaled(wanted, live, &scalers)
                || scalers
                    .others
                    .iter()
                    .any(|scaler| is_autoscaler(scaler.name))
        }
    };
    if keeps_replicas && live.pointer(REPLICAS).is_some() && !takes_over_replicas(&manifest, live) {
        keep_live(&mut manifest, Some(live), &parse_pointer(REPLICAS));
    }
    manifest
}

/// Whether the cluster's share of divided replicas has grown past what its autoscaler has set. They
/// are another cluster's, and cannot wait for the load to follow them.
fn takes_over_replicas(manifest: &Value, live: &Value) -> bool {
    let share = |object: &Value| {
        let text = object["metadata"]["annotations"][REPLICA_SHARE_ANNOTATION].as_str()?;
        text.parse::<u64>().ok()
    };
    let replicas = |object: &Value| object["spec"]["replicas"].as_u64();
    let has_grown = share(manifest)
        .zip(share(live))
        .is_some_and(|(new, old)| new > old);
    has_grown && replicas(manifest) > replicas(live)
}

/// The managers whose fields an apply of the manifest would change, each with the field.
pub(crate) fn conflicting_managers(manifest: &Value, live: &Value) -> Vec<(String, String)> {
    let theirs = Managers {
        ours: None,
        patched: None,
        ..Managers::of(live)
    };
    let changed = differences(manifest, live, &theirs).into_iter();
    changed
        .filter_map(|difference| Some((difference.manager?, pointer(&difference.path))))
        .collect()
}

/// A volume cannot shrink, so a rollback leaves a claim as large as the failed revision made it.
pub(crate) fn keep_claim_size(manifest: &mut Value, live: &Value) {
    const SIZE: &str = "/spec/resources/requests/storage";
    let path = parse_pointer(SIZE);
    let sizes = manifest
        .pointer(SIZE)
        .zip(live.pointer(SIZE))
        .and_then(|(wanted, live)| quantities(&path, wanted, live));
    if sizes.is_some_and(|(wanted, live)| live > wanted) {
        keep_live(manifest, Some(live), &path);
    }
}

/// A HorizontalPodAutoscaler leaves zero alone, in either direction. KEDA, which works through one,
/// does not.
pub(super) fn can_be_autoscaled(wanted: &Value, live: &Value, scalers: &Managers<'_>) -> bool {
    *wanted != 0 && live["spec"]["replicas"] != 0
        || scalers
            .others
            .iter()
            .any(|scaler| scaler.name.contains("keda"))
}
