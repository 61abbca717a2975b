//! Adds and removes one finalizer, and leaves those of others.

use kube::api::ObjectMeta;
use serde_json::{Value, json};

/// A merge patch that holds only over the version that was read, or `None` if all is as wanted.
pub(crate) fn patch(metadata: &ObjectMeta, name: &str, wanted: bool) -> Option<Value> {
    let present = metadata.finalizers.as_deref().unwrap_or_default();
    if present.iter().any(|finalizer| finalizer == name) == wanted {
        return None;
    }
    let others = present
        .iter()
        .map(String::as_str)
        .filter(|finalizer| *finalizer != name);
    let finalizers: Vec<_> = others.chain(wanted.then_some(name)).collect();
    Some(
        json!({"metadata": {"resourceVersion": metadata.resource_version, "finalizers": finalizers}}),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_finalizer_changes_and_only_if_it_must() {
        let metadata =
            |finalizers: &[&str]| json!({"resourceVersion": "7", "finalizers": finalizers});
        let (without, with) = (metadata(&["theirs"]), metadata(&["theirs", "ours"]));
        let set = |from: &Value, wanted| {
            patch(
                &serde_json::from_value(from.clone()).unwrap(),
                "ours",
                wanted,
            )
        };
        assert_eq!(set(&without, true), Some(json!({"metadata": with})));
        assert_eq!(set(&with, false), Some(json!({"metadata": without})));
        assert_eq!((set(&with, true), set(&without, false)), (None, None));
    }
}
