//! The annotations by which Helm and Argo CD give an object its turn, or make it a hook.

use serde_json::Value;

const HELM_EVENTS: &str = "helm.sh/hook";
const ARGO_EVENTS: &str = "argocd.argoproj.io/hook";

/// When a hook runs, beside the ordinary objects.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Phases {
    pub before: bool,
    pub with: bool,
    pub after: bool,
}

impl Phases {
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Helm,
    ArgoCd,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hook {
    pub tool: Tool,
    pub on_install: Phases,
    pub on_upgrade: Phases,
    pub weight: i64,
    pub is_deleted_on_success: bool,
    pub is_deleted_on_failure: bool,
}

impl Hook {
    /// Helm's annotations count where there are both, as only they tell an install from an upgrade.
    pub fn of(object: &Value) -> Option<Self> {
        Self::of_helm(object).or_else(|| Self::of_argo(object))
    }

    /// It is only for tests, deletion, rollback or failure.
    pub fn never_runs(&self) -> bool {
        self.on_install.is_empty() && self.on_upgrade.is_empty()
    }

    fn of_helm(object: &Value) -> Option<Self> {
        annotation(object, HELM_EVENTS)?;
        let has = |event| annotation_lists(object, HELM_EVENTS, event);
        Some(Self {
            tool: Tool::Helm,
            on_install: Phases {
                before: has("pre-install") || has("crd-install"),
                with: false,
                after: has("post-install"),
            },
            on_upgrade: Phases {
                before: has("pre-upgrade") || has("crd-install"),
                with: false,
                after: has("post-upgrade"),
            },
            weight: annotation(object, "helm.sh/hook-weight")
                .and_then(|text| text.parse().ok())
                .unwrap_or(0),
            is_deleted_on_success: annotation_lists(
                object,
                "helm.sh/hook-delete-policy",
                "hook-succeeded",
            ),
            is_deleted_on_failure: annotation_lists(
                object,
                "helm.sh/hook-delete-policy",
                "hook-failed",
            ),
        })
    }

    fn of_argo(object: &Value) -> Option<Self> {
        annotation(object, ARGO_EVENTS)?;
        let has = |event| annotation_lists(object, ARGO_EVENTS, event);
        let phases = Phases {
            before: has("PreSync"),
            with: has("Sync"),
            after: has("PostSync"),
        };
        Some(Self {
            tool: Tool::ArgoCd,
            on_install: phases,
            on_upgrade: phases,
            weight: sync_wave(object).unwrap_or(0).into(),
            is_deleted_on_success: annotation_lists(
                object,
                "argocd.argoproj.io/hook-delete-policy",
                "HookSucceeded",
            ),
            is_deleted_on_failure: annotation_lists(
                object,
                "argocd.argoproj.io/hook-delete-policy",
                "HookFailed",
            ),
        })
    }
}

pub fn sync_wave(object: &Value) -> Option<i32> {
    annotation(object, "argocd.argoproj.io/sync-wave")?
        .trim()
        .parse()
        .ok()
}

/// Names a hook that has only `generateName`, after its first event. Each run replaces the last, so one name will do.
pub(super) fn set_generated_name(object: &mut Value) {
    let metadata = &object["metadata"];
    let is_unnamed = metadata["name"].as_str().is_none_or(str::is_empty);
    let prefix = metadata["generateName"]
        .as_str()
        .filter(|prefix| is_unnamed && !prefix.is_empty());
    let events = annotation(object, HELM_EVENTS).or(annotation(object, ARGO_EVENTS));
    let Some((prefix, events)) = prefix.zip(events) else {
        return;
    };
    let event = events
        .split(',')
        .next()
        .unwrap_or_default()
        .trim()
        .to_lowercase();
    // A Job's name becomes a label's value, which has 63 characters at most.
    let prefix = &prefix[..prefix.floor_char_boundary(63_usize.saturating_sub(event.len()))];
    object["metadata"]["name"] = format!("{prefix}{event}").into();
}

fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

fn annotation_lists(object: &Value, key: &str, word: &str) -> bool {
    annotation(object, key).is_some_and(|list| {
        list.split(',')
            .any(|item| item.trim().eq_ignore_ascii_case(word))
    })
}
