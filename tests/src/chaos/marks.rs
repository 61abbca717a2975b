//! Other tools' marks against deletion, each on the object that is named after it.

use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mark {
    Helm,
    Flux,
    ArgoPrune,
    ArgoDelete,
}

impl Mark {
    pub(super) const ALL: [Self; 4] = [Self::Helm, Self::Flux, Self::ArgoPrune, Self::ArgoDelete];

    pub(super) fn on(object: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mark| mark.object() == object)
    }

    pub(super) fn object(self) -> &'static str {
        match self {
            Self::Helm => "helm",
            Self::Flux => "flux",
            Self::ArgoPrune => "argo-prune",
            Self::ArgoDelete => "argo-delete",
        }
    }

    pub(super) fn annotations(self) -> Value {
        match self {
            Self::Helm => json!({"helm.sh/resource-policy": "keep"}),
            Self::Flux => json!({"kustomize.toolkit.fluxcd.io/prune": "disabled"}),
            Self::ArgoPrune => json!({"argocd.argoproj.io/sync-options": "Prune=false"}),
            Self::ArgoDelete => json!({"argocd.argoproj.io/sync-options": "Delete=false"}),
        }
    }

    /// Whether the object goes when a revision drops it.
    pub(super) fn allows_pruning(self) -> bool {
        self == Self::ArgoDelete
    }

    /// Whether the object goes when its Work leaves the cluster.
    pub(super) fn allows_removal(self) -> bool {
        self == Self::ArgoPrune
    }
}
