//! From a checked Agent resource and its Secrets to the objects that run it.

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use serde_json::{Value, json};
use towline_common::{
    kubernetes::install::{AgentInstall, Hosted, Proxy},
    model::crypto::sha256,
};

use super::{
    resource::{AGENT_LABEL, Agent, Installation, Mode, PodField, RelatedResource},
    secrets::SecretInput,
};

const SECRETS_ANNOTATION: &str = "towline.dev/secrets-digest";

/// What was found on the cluster.
pub(super) struct ResolvedInputs<'a> {
    /// Each has been read without an error.
    pub(super) secrets: &'a [(SecretInput, Secret)],
    pub(super) default_image: &'a str,
    /// The spec's, or else what suits the nodes.
    pub(super) replicas: u32,
}

impl ResolvedInputs<'_> {
    /// Of what a pod reads only when it starts. The UID keeps a weak proxy password from being
    /// guessed from it.
    fn digest(&self) -> Option<String> {
        let at_start = self
            .secrets
            .iter()
            .filter(|(input, _)| matches!(input, SecretInput::Kubeconfig | SecretInput::Proxy));
        let parts: Vec<_> = at_start
            .map(|(input, secret)| (secret.uid(), input.read(secret).ok()))
            .collect();
        (!parts.is_empty()).then(|| hex::encode(&sha256(json!(parts).to_string().as_bytes())[..16]))
    }
}

/// A managed control plane shows no nodes of its own, and is not taken for a single one.
pub(super) fn default_replicas(nodes: usize, control_plane_nodes: usize) -> u32 {
    if nodes <= 1 || control_plane_nodes == 1 {
        1
    } else {
        2
    }
}

/// In the order of applying. All are labelled as the Agent's but the Namespace, which may come to
/// hold workloads.
pub(super) fn objects(
    agent: &Agent,
    installation: &Installation,
    inputs: &ResolvedInputs,
) -> Vec<Value> {
    let spec = agent.spec.clone();
    let defaults = AgentInstall::default();
    let copy_name = |input: SecretInput| input.copy_name(agent, installation.mode);
    let values =
        |fields: Option<Vec<PodField>>| fields.into_iter().flatten().map(|field| field.0).collect();
    let install = AgentInstall {
        namespace: installation.pod_namespace.clone(),
        image: spec.image.unwrap_or_else(|| inputs.default_image.into()),
        cluster_name: spec.cluster_name,
        brokers: spec.brokers.unwrap_or_default(),
        token_secret: copy_name(SecretInput::Token),
        pull_secret: spec.image_pull_secret.map(|_| copy_name(SecretInput::Pull)),
        replicas: inputs.replicas,
        cluster_role: spec
            .cluster_role
            .or(defaults.cluster_role)
            .filter(|role| !role.is_empty()),
        resources: spec.resources.map(|field| field.0),
        node_selector: spec.node_selector.unwrap_or_default(),
        tolerations: values(spec.tolerations),
        affinity: spec.affinity.map(|field| field.0),
        priority_class: spec.priority_class_name,
        host_aliases: values(spec.host_aliases),
        external_urls: spec.external_urls.unwrap_or_default(),
        controllers: spec.controllers.unwrap_or_default(),
        claims: spec.claims.unwrap_or_default(),
        proxy: spec.proxy.map(|proxy| Proxy {
            secret: copy_name(SecretInput::Proxy),
            no_proxy: proxy.no_proxy,
        }),
        pod_annotations: inputs
            .digest()
            .map(|digest| (SECRETS_ANNOTATION.into(), digest))
            .into_iter()
            .collect(),
        hosted: (installation.mode == Mode::Hosted).then(|| Hosted {
            kubeconfig_secret: copy_name(SecretInput::Kubeconfig),
            state_namespace: installation.state_namespace.clone(),
            name: agent.deployment_name(installation.mode),
        }),
    };
    let secret = |(input, source): &(SecretInput, Secret)| {
        let name = copy_name(*input);
        let secret_type = match input {
            SecretInput::Pull => "kubernetes.io/dockerconfigjson",
            _ => "Opaque",
        };
        Some(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "namespace": installation.pod_namespace,
                "name": name,
                "labels": install.labels(),
            },
            "type": secret_type,
            "data": {input.key(): ByteString(input.read(source).ok()?.into())},
        }))
    };
    let mut objects = install.objects(inputs.secrets.iter().filter_map(secret).collect());
    for object in objects
        .iter_mut()
        .filter(|object| object["kind"] != "Namespace")
    {
        object["metadata"]["labels"][AGENT_LABEL] = agent.name_any().into();
    }
    objects
}

/// What is wanted, and then what was wanted once and has not been removed yet.
pub(super) fn inventory(wanted: &[Value], recorded: Vec<RelatedResource>) -> Vec<RelatedResource> {
    let (_, obsolete) = partition(wanted, recorded);
    wanted
        .iter()
        .map(RelatedResource::of)
        .chain(obsolete)
        .collect()
}

/// The recorded objects that are still wanted, and the others. A webhook or an old CRD may have
/// changed the record.
pub(super) fn partition(
    wanted: &[Value],
    recorded: Vec<RelatedResource>,
) -> (Vec<RelatedResource>, Vec<RelatedResource>) {
    let wanted: Vec<_> = wanted.iter().map(RelatedResource::of).collect();
    recorded
        .into_iter()
        .partition(|object| wanted.contains(object))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_single_node_control_plane_gets_one_replica_and_others_two() {
        let replicas = default_replicas;
        assert_eq!(
            [
                replicas(1, 0),
                replicas(1, 1),
                replicas(2, 1),
                replicas(2, 2),
                replicas(2, 0)
            ],
            [1, 1, 1, 2, 2]
        );
    }

    #[test]
    fn only_what_is_unwanted_is_obsolete_in_a_record_of_any_length_and_order() {
        let secret =
            |name: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}});
        let related = |name: &str| RelatedResource::of(&secret(name));
        let wanted = [secret("token"), secret("pull")];
        assert_eq!(partition(&wanted, Vec::new()), (Vec::new(), Vec::new()));
        let recorded = vec![related("proxy"), related("pull"), related("token")];
        assert_eq!(
            partition(&wanted, recorded),
            (
                vec![related("pull"), related("token")],
                vec![related("proxy")]
            )
        );
    }
}
