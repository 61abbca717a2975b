//! Adds and removes one finalizer, and leaves those of others.

use kube::api::ObjectMeta;
use serde_json::{Value, json};

/// Whether a resource should have the finalizer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Presence {
    Present,
    Absent,
}

/// A merge patch that holds only over the version that was read, or `None` if all is as wanted.
pub(crate) fn patch(metadata: &ObjectMeta, name: &str, wanted: Presence) -> Option<Value> {
    let current = metadata.finalizers.as_deref().unwrap_or_default();
    let is_present = current.iter().any(|finalizer| finalizer == name);
    let mut finalizers: Vec<_> = current.iter().map(String::as_str).collect();
    match wanted {
        Presence::Present if !is_present => finalizers.push(name),
        Presence::Absent if is_present => finalizers.retain(|finalizer| *finalizer != name),
        _ => return None,
    }
    let version = &metadata.resource_version;
    Some(json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_finalizer_changes_and_only_if_it_must() {
        let metadata =
            |finalizers: &[&str]| json!({"resourceVersion": "7", "finalizers": finalizers});
        let without = metadata(&["theirs"]);
        let with = metadata(&["theirs", "ours"]);
        let set = |from: &Value, wanted| {
            patch(
                &serde_json::from_value(from.clone()).unwrap(),
                "ours",
                wanted,
            )
        };
        assert_eq!(
            set(&without, Presence::Present),
            Some(json!({"metadata": with}))
        );
        assert_eq!(
            set(&with, Presence::Absent),
            Some(json!({"metadata": without}))
        );
        assert_eq!(
            (
                set(&with, Presence::Present),
                set(&without, Presence::Absent)
            ),
            (None, None)
        );
    }
}
