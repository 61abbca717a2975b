//! The marks by which Helm, Argo CD and Flux are told never to delete an object.

use serde_json::Value;

use crate::string_enum;

string_enum! {
    /// An annotation or a label that says not to delete its object.
    pub enum KeepMark { Helm, ArgoPrune, ArgoDelete, Flux }
}

/// Why an object would be deleted. Argo CD has a mark for each of the first two.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeletionCause {
    /// A revision drops it.
    Prune,
    /// Its Work leaves the cluster.
    Uninstall,
    /// Neither, so every mark counts: it is to be made again, or its Work's first revision is taken
    /// back.
    Other,
}

impl KeepMark {
    /// The mark that keeps a manifest or a live object from a deletion for this cause.
    pub fn on(object: &Value, cause: DeletionCause) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|mark| mark.counts_for(cause) && mark.is_on(&object["metadata"]))
    }

    fn counts_for(self, cause: DeletionCause) -> bool {
        !matches!(
            (self, cause),
            (Self::ArgoPrune, DeletionCause::Uninstall) | (Self::ArgoDelete, DeletionCause::Prune)
        )
    }

    fn is_on(self, metadata: &Value) -> bool {
        let read = |field: &str, key: &str| metadata[field][key].as_str().unwrap_or_default();
        // `confirm` asks for a person's word, which Towline has no way to take.
        let has_option = |wanted: [&str; 2]| {
            let mut options = read("annotations", "argocd.argoproj.io/sync-options").split(',');
            options.any(|option| wanted.contains(&option.trim()))
        };
        match self {
            Self::Helm => read("annotations", "helm.sh/resource-policy")
                .trim()
                .eq_ignore_ascii_case("keep"),
            Self::ArgoPrune => has_option(["Prune=false", "Prune=confirm"]),
            Self::ArgoDelete => has_option(["Delete=false", "Delete=confirm"]),
            Self::Flux => ["labels", "annotations"].into_iter().any(|field| {
                read(field, "kustomize.toolkit.fluxcd.io/prune").eq_ignore_ascii_case("disabled")
            }),
        }
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::Helm => "it is marked helm.sh/resource-policy: keep",
            Self::ArgoPrune => "its argocd.argoproj.io/sync-options say not to prune it",
            Self::ArgoDelete => "its argocd.argoproj.io/sync-options say not to delete it",
            Self::Flux => "it is marked kustomize.toolkit.fluxcd.io/prune: disabled",
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_mark_is_read_as_its_own_tool_reads_it() {
        const HELM: &str = "helm.sh/resource-policy";
        const ARGO: &str = "argocd.argoproj.io/sync-options";
        const FLUX: &str = "kustomize.toolkit.fluxcd.io/prune";
        for (field, key, value, on_prune, on_uninstall) in [
            ("annotations", HELM, " Keep ", true, true),
            ("annotations", HELM, "delete", false, false),
            ("labels", HELM, "keep", false, false),
            (
                "annotations",
                ARGO,
                "Validate=false, Prune=false",
                true,
                false,
            ),
            ("annotations", ARGO, "Delete=false", false, true),
            (
                "annotations",
                ARGO,
                "Prune=confirm,Delete=confirm",
                true,
                true,
            ),
            (
                "annotations",
                ARGO,
                "prune=false,PruneLast=false",
                false,
                false,
            ),
            ("labels", FLUX, "Disabled", true, true),
            ("annotations", FLUX, "disabled", true, true),
            ("annotations", FLUX, "enabled", false, false),
        ] {
            let object = json!({"metadata": {field: {key: value}}});
            let keeps = |cause| KeepMark::on(&object, cause).is_some();
            assert_eq!(keeps(DeletionCause::Prune), on_prune, "{object}");
            assert_eq!(keeps(DeletionCause::Uninstall), on_uninstall, "{object}");
            assert_eq!(
                keeps(DeletionCause::Other),
                on_prune || on_uninstall,
                "{object}"
            );
        }
    }
}
