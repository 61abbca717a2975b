//! What Works and RegisteredClusters share: whose a record is, the finalizer, and the annotations
//! that users set.

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use towline_common::model::{crypto::sha256, names::Labels};
use towline_proto::v1;

use super::{
    problem::{Problem, Reason, Result},
    resources::Record,
};
use crate::finalizer::{self, Presence};

/// On a broker's record: the namespace whose resource of the same name it stands for.
pub(super) const SOURCE_LABEL: &str = "towline.dev/source-namespace";
const FINALIZER: &str = "towline.dev/delete-on-broker";
const CONFIRM_ANNOTATION: &str = "towline.dev/confirm";
pub(super) const FORCE_ANNOTATION: &str = "towline.dev/force-delete";

/// The label outlives a resource that is lost and made again; the UID outlives a write that drops
/// the label.
pub(super) fn is_ours(found: &v1::Metadata, namespace: &str, record: Option<&Record>) -> bool {
    match found.labels.get(SOURCE_LABEL) {
        Some(source) => source == namespace,
        None => record.is_some_and(|record| record.uid == found.uid),
    }
}

pub(super) fn name_taken(kind: &str, found: &v1::Metadata) -> Problem {
    let holder = match found.labels.get(SOURCE_LABEL) {
        Some(source) => format!("belongs to namespace {source:?}"),
        None => "was not made from a resource".into(),
    };
    let v1::Metadata {
        name, workspace, ..
    } = found;
    let advice = "rename this resource, or delete the other first";
    Reason::NameTaken.because(format!(
        "metadata.name: {kind} {name:?} of workspace {workspace:?} {holder}; {advice}"
    ))
}

pub(super) fn short_hash(text: &str) -> String {
    hex::encode(&sha256(text.as_bytes())[..8])
}

impl Record {
    pub(super) fn update_from(&mut self, written: &v1::Metadata) {
        self.uid = written.uid.clone();
        self.resource_version = written.resource_version.clone();
    }
}

/// A resource in a tenant's namespace.
pub(super) trait TenantResource:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + DeserializeOwned
    + std::fmt::Debug
{
    fn namespace_name(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    fn with_source(&self, mut labels: Labels) -> Labels {
        labels.insert(SOURCE_LABEL.into(), self.namespace_name().into());
        labels
    }

    fn has_finalizer(&self) -> bool {
        self.finalizers()
            .iter()
            .any(|finalizer| finalizer == FINALIZER)
    }

    fn is_forced(&self) -> bool {
        self.annotations()
            .get(FORCE_ANNOTATION)
            .is_some_and(|value| value == "true")
    }

    /// It fits one generation of one resource, so an annotation that is left behind confirms
    /// nothing later.
    fn confirmation(&self) -> String {
        let uid = self.uid().unwrap_or_default();
        let generation = self.meta().generation.unwrap_or(0);
        format!("{generation}-{}", short_hash(&uid))
    }

    fn is_confirmed(&self) -> bool {
        self.annotations().get(CONFIRM_ANNOTATION) == Some(&self.confirmation())
    }

    /// Adds the way to confirm to a refusal by the brake.
    fn with_confirm_hint(&self, problem: Problem) -> Problem {
        if problem.reason != Reason::NeedsConfirmation {
            return problem;
        }
        problem.reason.because(format!(
            "{problem}; to go ahead: kubectl annotate --overwrite -n {} {}.towline.dev/{} {CONFIRM_ANNOTATION}={}",
            self.namespace_name(),
            Self::plural(&()),
            self.name_any(),
            self.confirmation()
        ))
    }
}

impl TenantResource for super::resources::Work {}
impl TenantResource for super::resources::RegisteredCluster {}

/// Sets or removes the finalizer, unless the resource has changed since it was read.
pub(super) async fn set_finalizer<K: TenantResource>(
    client: &kube::Client,
    resource: &K,
    wanted: Presence,
) -> Result<()> {
    if let Some(patch) = finalizer::patch(resource.meta(), FINALIZER, wanted) {
        let api = Api::<K>::namespaced(client.clone(), resource.namespace_name());
        api.patch_metadata(
            &resource.name_any(),
            &PatchParams::default(),
            &Patch::Merge(patch),
        )
        .await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_ours_by_its_label_or_else_by_its_uid() {
        let record = Record {
            uid: "1".into(),
            ..Record::default()
        };
        let found = |uid: &str, source: Option<&str>| v1::Metadata {
            uid: uid.into(),
            labels: source
                .map(|source| (SOURCE_LABEL.into(), source.into()))
                .into_iter()
                .collect(),
            ..Default::default()
        };
        assert!(is_ours(&found("2", Some("shop")), "shop", None));
        assert!(is_ours(&found("1", None), "shop", Some(&record)));
        assert!(!is_ours(&found("1", Some("bank")), "shop", Some(&record)));
        assert!(!is_ours(&found("2", None), "shop", Some(&record)));
    }
}
