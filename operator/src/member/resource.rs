//! The `Agent` resource. Its schema is loose on purpose: what is wrong with one is said in a
//! condition.

use std::{collections::BTreeMap, fmt};

use kube::{CustomResource, ResourceExt, api::DynamicObject};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_common::kubernetes::install;

use crate::{conditions::Condition, undeclared::Undeclared};

pub(super) const FINALIZER: &str = "towline.dev/remove-agent";
/// Names the Agent that an object belongs to. The operator deletes nothing without it.
pub(super) const AGENT_LABEL: &str = "towline.dev/agent";

pub(super) const VALID_CONTROLLERS: &str = "ValidControllers";
pub(super) const READY_TO_APPLY: &str = "ReadyToApply";
pub(super) const APPLIED: &str = "Applied";
pub(super) const AVAILABLE: &str = "Available";
pub(super) const BROKER_CONNECTED: &str = "BrokerConnected";
pub(super) const REMOVING: &str = "Removing";

/// Secrets are named in the operator's own namespace, and copied to where the pods run.
#[derive(CustomResource, Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "towline.dev",
    version = "v1alpha1",
    kind = "Agent",
    category = "towline",
    status = "AgentStatus",
    doc = "A Towline agent that the operator keeps installed.",
    printcolumn = r#"{"name":"Mode","type":"string","jsonPath":".status.installation.mode"}"#,
    printcolumn = r#"{"name":"Applied","type":"string","jsonPath":".status.conditions[?(@.type==\"Applied\")].status"}"#,
    printcolumn = r#"{"name":"Available","type":"string","jsonPath":".status.conditions[?(@.type==\"Available\")].status"}"#,
    printcolumn = r#"{"name":"Connected","type":"string","jsonPath":".status.conditions[?(@.type==\"BrokerConnected\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub(super) struct AgentSpec {
    /// Default, to serve this cluster, or Hosted, to run here and serve another. It cannot change.
    pub(super) mode: Option<String>,
    /// Where the agent keeps its state in the member, and in Default mode its pods: towline-system. It cannot change.
    pub(super) namespace: Option<String>,
    /// Required in Hosted mode.
    pub(super) hosted: Option<HostedSpec>,
    /// The name to join as. Not needed if the token is bound to one.
    pub(super) cluster_name: Option<String>,
    /// A Secret with the key `token`. It may be deleted once the agent has joined.
    pub(super) join_token_secret: Option<String>,
    /// HOST:PORT addresses to dial instead of the token's.
    pub(super) brokers: Option<Vec<String>>,
    /// By default, the operator's own image.
    pub(super) image: Option<String>,
    /// A Secret with the key `.dockerconfigjson`.
    pub(super) image_pull_secret: Option<String>,
    /// By default 1 on a cluster with one node or one control-plane node, and else 2.
    pub(super) replicas: Option<i64>,
    /// The ClusterRole that says what Works may do: cluster-admin. Empty binds none. Default mode only.
    pub(super) cluster_role: Option<String>,
    /// As in a container.
    pub(super) resources: Option<PodField>,
    pub(super) node_selector: Option<BTreeMap<String, String>>,
    /// As in a pod.
    pub(super) tolerations: Option<Vec<PodField>>,
    /// As in a pod. By default replicas prefer different nodes.
    pub(super) affinity: Option<PodField>,
    pub(super) priority_class_name: Option<String>,
    /// As in a pod.
    pub(super) host_aliases: Option<Vec<PodField>>,
    /// URLs at which others reach the member's API server.
    pub(super) external_urls: Option<Vec<String>>,
    /// Of clusterStatus, execution, workStatus, serviceExport and tunnel: `*` is all, and `-NAME` leaves one out.
    pub(super) controllers: Option<Vec<String>>,
    /// What the agent says of its cluster.
    pub(super) claims: Option<BTreeMap<String, String>>,
    /// The HTTP proxy through which the agent dials.
    pub(super) proxy: Option<ProxySpec>,
    /// How long a deletion waits for the pods to end and for the member to answer: 1h.
    pub(super) give_up_after: Option<String>,
    #[serde(flatten)]
    pub(super) undeclared: Undeclared,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct HostedSpec {
    /// A Secret with the key `kubeconfig`, for the member. It may name no file and no program.
    pub(super) kubeconfig_secret: Option<String>,
    /// Where the pods run on this cluster: towline-hosted. It cannot change.
    pub(super) namespace: Option<String>,
    #[serde(flatten)]
    pub(super) undeclared: Undeclared,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ProxySpec {
    /// A Secret with the key `url`.
    pub(super) secret: Option<String>,
    /// As in NO_PROXY.
    pub(super) no_proxy: Option<String>,
    #[serde(flatten)]
    pub(super) undeclared: Undeclared,
}

/// Goes into the pod as it is. Its real schema would be most of the CRD, and that of one Kubernetes
/// release.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct PodField(pub(super) Value);

impl JsonSchema for PodField {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "PodField".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct AgentStatus {
    pub(super) observed_generation: Option<i64>,
    #[serde(default)]
    pub(super) conditions: Vec<Condition>,
    /// Where the agent was installed, which is where a deletion looks.
    pub(super) installation: Option<Installation>,
    /// The objects of the agent on this cluster.
    #[serde(default)]
    pub(super) related_resources: Vec<RelatedResource>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Installation {
    pub(super) mode: Mode,
    /// On this cluster.
    pub(super) pod_namespace: String,
    /// On the member.
    pub(super) state_namespace: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(super) enum Mode {
    Default,
    Hosted,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct RelatedResource {
    pub(super) api_version: String,
    pub(super) kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) namespace: Option<String>,
    pub(super) name: String,
}

impl RelatedResource {
    pub(super) fn of(manifest: &Value) -> Self {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        Self {
            api_version: text(&manifest["apiVersion"]).unwrap_or_default(),
            kind: text(&manifest["kind"]).unwrap_or_default(),
            namespace: text(&manifest["metadata"]["namespace"]),
            name: text(&manifest["metadata"]["name"]).unwrap_or_default(),
        }
    }

    pub(super) fn is_deployment(&self) -> bool {
        self.kind == "Deployment"
    }
}

impl fmt::Display for RelatedResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{}/{namespace}/{}", self.kind, self.name),
            None => write!(f, "{}/{}", self.kind, self.name),
        }
    }
}

impl Agent {
    pub(super) fn recorded_status(&self) -> AgentStatus {
        self.status.clone().unwrap_or_default()
    }

    pub(super) fn deployment_name(&self, mode: Mode) -> String {
        match mode {
            Mode::Default => install::NAME.into(),
            Mode::Hosted => format!("{}-{}", install::NAME, self.name_any()),
        }
    }

    pub(super) fn owns(&self, live: &DynamicObject) -> bool {
        live.labels().get(AGENT_LABEL) == self.metadata.name.as_ref()
    }
}
