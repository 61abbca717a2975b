//! The switches that suspend a custom resource, so that it does not run, or pause it, so that it
//! takes no changes.

use serde_json::Value;

use crate::executor::decide::object::fields::{Managers, parse_pointer};

/// A field that turns an object off.
pub(super) struct Switch {
    path: &'static str,
    /// In lower case. None if any value will do.
    on: Option<&'static str>,
}

const fn flag(path: &'static str) -> Switch {
    word(path, "true")
}

const fn word(path: &'static str, on: &'static str) -> Switch {
    Switch { path, on: Some(on) }
}

const SUSPENSIONS: &[Switch] = &[
    flag("/spec/suspend"),
    flag("/spec/suspended"),
    flag("/spec/runPolicy/suspend"),
    flag("/spec/hibernation/enabled"),
    word("/spec/running", "false"),
    word("/spec/runStrategy", "halted"),
    word("/spec/job/state", "suspended"),
    word("/spec/state", "paused"),
    word("/spec/state", "stopped"),
    word("/spec/lifecycle/desiredPhase", "paused"),
    word("/metadata/annotations/cnpg.io~1hibernation", "on"),
    flag("/metadata/annotations/autoscaling.keda.sh~1paused"),
    Switch {
        path: "/metadata/annotations/autoscaling.keda.sh~1paused-replicas",
        on: None,
    },
];

/// Percona's operators stop the database for this. Others only stop reconciling.
const PERCONA: Switch = flag("/spec/pause");

const PAUSES: &[Switch] = &[
    flag("/spec/paused"),
    flag("/spec/pause"),
    flag("/spec/updateStrategy/paused"),
    flag("/spec/updateStrategy/rollingUpdate/paused"),
    flag("/metadata/annotations/crossplane.io~1paused"),
    flag("/metadata/annotations/strimzi.io~1pause-reconciliation"),
    Switch {
        path: "/metadata/annotations/cluster.x-k8s.io~1paused",
        on: None,
    },
];

pub(super) fn suspension(group: &str, object: &Value) -> Option<&'static Switch> {
    if let Some(switch) = SUSPENSIONS.iter().find(|switch| switch.is_on(object)) {
        return Some(switch);
    }
    if group.ends_with(".percona.com") && PERCONA.is_on(object) {
        return Some(&PERCONA);
    }
    None
}

pub(super) fn pause(object: &Value) -> Option<&'static Switch> {
    PAUSES.iter().find(|switch| switch.is_on(object))
}

impl Switch {
    fn is_on(&self, object: &Value) -> bool {
        let written = match object.pointer(self.path) {
            Some(Value::Bool(flag)) => flag.to_string(),
            Some(Value::String(text)) => text.to_ascii_lowercase(),
            _ => return false,
        };
        self.on.is_none_or(|on| on == written)
    }

    /// Whoever changes a field takes it from us, so one that we hold is as the manifest has it.
    pub(super) fn is_from_manifest(&self, object: &Value) -> bool {
        let mut managers = Managers::of(object);
        for step in parse_pointer(self.path) {
            managers = managers.below(&format!("f:{step}"));
        }
        managers.ours.is_some()
    }

    pub(super) fn name(&self) -> String {
        parse_pointer(self.path).join(".")
    }
}
