//! The custom resources. Their doc comments become the descriptions that `kubectl explain` shows.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{conditions::Condition, undeclared::Undeclared};

/// A broker that workspaces can be placed on.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "towline.dev",
    version = "v1alpha1",
    kind = "Hub",
    status = "HubStatus",
    category = "towline"
)]
#[kube(doc = "A broker that workspaces can be placed on.")]
#[kube(
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].status"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].reason"}"#
)]
#[kube(printcolumn = r#"{"name":"Clusters","type":"integer","jsonPath":".status.clusters"}"#)]
#[kube(printcolumn = r#"{"name":"Max","type":"integer","jsonPath":".spec.maxClusters"}"#)]
#[kube(printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.version"}"#)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub(super) struct HubSpec {
    /// The broker's addresses as HOST:PORT, tried in order.
    #[serde(default)]
    pub(super) brokers: Vec<String>,
    /// A Secret in the operator's namespace, with `admin.yaml` of the broker, or with `token` and `ca.crt`.
    #[serde(default)]
    pub(super) credential_secret: String,
    /// The most clusters, over all workspaces. Without it there is no cap.
    pub(super) max_clusters: Option<i64>,
    /// The image in import commands.
    pub(super) agent_image: Option<String>,
    #[serde(flatten)]
    pub(super) undeclared: Undeclared,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct HubStatus {
    #[serde(flatten)]
    pub(super) observed: Observed,
    pub(super) broker_id: Option<String>,
    pub(super) version: Option<String>,
    /// Every cluster record on the broker, however it was made.
    pub(super) clusters: Option<i64>,
}

/// Binds namespaces to the workspace that has this resource's name.
#[derive(CustomResource, Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "towline.dev",
    version = "v1alpha1",
    kind = "WorkspaceBinding",
    status = "BindingStatus"
)]
#[kube(
    category = "towline",
    doc = "Binds namespaces to the workspace that has this resource's name."
)]
#[kube(
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].status"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].reason"}"#
)]
#[kube(printcolumn = r#"{"name":"Hub","type":"string","jsonPath":".status.hub"}"#)]
#[kube(printcolumn = r#"{"name":"Namespaces","type":"string","jsonPath":".spec.namespaces"}"#)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
pub(super) struct BindingSpec {
    /// Their Works and RegisteredClusters go to the workspace.
    #[serde(default)]
    pub(super) namespaces: Vec<String>,
    /// The Hub to use. Without it, one with room is chosen. A workspace that has been placed never moves.
    pub(super) hub: Option<String>,
    #[serde(flatten)]
    pub(super) undeclared: Undeclared,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(super) struct BindingStatus {
    #[serde(flatten)]
    pub(super) observed: Observed,
    /// Where the workspace is.
    pub(super) hub: Option<String>,
}

/// The spec of a towline.dev/v1 Work: manifests, placement, policy, rules and so on. The broker checks it.
#[derive(CustomResource, Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "towline.dev",
    version = "v1alpha1",
    kind = "Work",
    namespaced,
    status = "WorkStatus"
)]
#[kube(
    category = "towline",
    doc = "Manifests to deliver to the clusters of this namespace's workspace."
)]
#[kube(
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].status"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].reason"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Healthy","type":"integer","jsonPath":".status.clusters.healthy"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Targets","type":"integer","jsonPath":".status.clusters.targets"}"#
)]
#[kube(printcolumn = r#"{"name":"Revision","type":"integer","jsonPath":".status.revision"}"#)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
pub(super) struct WorkSpec {
    /// Whole Kubernetes objects, or YAML text.
    #[serde(default)]
    #[schemars(schema_with = "list_of_anything")]
    pub(super) manifests: Vec<Value>,
    /// The protocol is the only schema of the other fields, so the two cannot drift apart.
    #[serde(flatten)]
    pub(super) settings: Undeclared,
}

fn list_of_anything(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({
        "type": "array",
        "items": {"x-kubernetes-preserve-unknown-fields": true},
    })
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct WorkStatus {
    #[serde(flatten)]
    pub(super) observed: Observed,
    pub(super) record: Option<Record>,
    /// A hash of the spec that the broker last accepted.
    pub(super) accepted_spec: Option<String>,
    /// Deleting, Failed, Degraded, Pending, Progressing, Unknown or Healthy, for the spec that the broker last accepted.
    pub(super) state: Option<String>,
    pub(super) revision: Option<i64>,
    pub(super) digest: Option<String>,
    /// The name and version of its chart.
    pub(super) chart: Option<String>,
    pub(super) clusters: Option<Counts>,
    /// How a staged rollout stands, such as Soaking, AwaitingApproval or Halted.
    pub(super) rollout: Option<String>,
    /// The freezes of the whole Work, and what holds some of the clusters that a change waits for.
    pub(super) holds: Option<Vec<Hold>>,
}

/// One reason why a cluster does not change.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Hold {
    /// Freeze, Pin or Window.
    pub(super) kind: String,
    pub(super) author: String,
    /// When a freeze ends or the next window opens.
    pub(super) end_time: Option<String>,
    pub(super) message: String,
}

/// The Work's clusters by state.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(super) struct Counts {
    pub(super) targets: i64,
    pub(super) pending: i64,
    pub(super) progressing: i64,
    pub(super) healthy: i64,
    pub(super) failed: i64,
    pub(super) diverged: i64,
    pub(super) deleting: i64,
    pub(super) unknown: i64,
    #[serde(default)]
    pub(super) degraded: i64,
    /// How many a hold keeps a change from.
    #[serde(default)]
    pub(super) held: i64,
}

/// A member of this namespace's workspace, approved ahead of its agent.
#[derive(CustomResource, Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "towline.dev",
    version = "v1alpha1",
    kind = "RegisteredCluster",
    namespaced,
    status = "ClusterStatus"
)]
#[kube(
    category = "towline",
    doc = "A member of this namespace's workspace, approved ahead of its agent."
)]
#[kube(
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].status"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].reason"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.kubernetesVersion"}"#
)]
#[kube(printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodes"}"#)]
#[kube(printcolumn = r#"{"name":"Import","type":"string","jsonPath":".status.importSecret"}"#)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub(super) struct ClusterSpec {
    /// The cluster's labels on the broker, which placements select by.
    #[serde(default)]
    pub(super) labels: BTreeMap<String, String>,
    /// Whether deleting this resource first removes every Work from the cluster. Otherwise the workloads stay.
    #[serde(default)]
    pub(super) purge: bool,
    /// The image in the import command, in place of the Hub's.
    pub(super) agent_image: Option<String>,
    /// How long each join token holds: 24h unless given, and from 10s to 720h.
    pub(super) token_ttl: Option<String>,
    /// The cluster changes only while one of these is open. An empty list removes its windows, and without the field they stay as they are.
    pub(super) windows: Option<Vec<Window>>,
    /// Room that its node autoscaler can add, as quoted quantities by resource name. An empty map removes it, and without the field it stays as it is.
    pub(super) headroom: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    pub(super) undeclared: Undeclared,
}

/// A time in which a cluster may change.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Window {
    /// When it opens: minute, hour, day of the month, month and day of the week.
    #[serde(default)]
    pub(super) cron: String,
    /// How long it stays open, such as 3h.
    #[serde(default)]
    pub(super) duration: String,
    /// An IANA name, such as Europe/London. The default is UTC.
    pub(super) time_zone: Option<String>,
    #[serde(flatten)]
    pub(super) undeclared: Undeclared,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ClusterStatus {
    #[serde(flatten)]
    pub(super) observed: Observed,
    pub(super) record: Option<Record>,
    /// Pending, Ready, NotReady, Unknown or Removing.
    pub(super) state: Option<String>,
    /// The Secret with the import command, until the cluster has joined.
    pub(super) import_secret: Option<String>,
    pub(super) token_expire_time: Option<String>,
    /// The UID of the cluster's kube-system namespace.
    pub(super) member_uid: Option<String>,
    pub(super) kubernetes_version: Option<String>,
    pub(super) agent_version: Option<String>,
    pub(super) nodes: Option<i64>,
    pub(super) ready_nodes: Option<i64>,
    pub(super) capacity: Option<BTreeMap<String, String>>,
    pub(super) allocatable: Option<BTreeMap<String, String>>,
    pub(super) claims: Option<BTreeMap<String, String>>,
    /// What holds the cluster now, or one of its Works.
    pub(super) holds: Option<Vec<Hold>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Observed {
    pub(super) observed_generation: Option<i64>,
    #[serde(default)]
    pub(super) conditions: Vec<Condition>,
}

/// What stands for the resource on a broker.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    pub(super) hub: String,
    pub(super) workspace: String,
    pub(super) uid: String,
    /// Its version after the operator's last write.
    pub(super) resource_version: String,
}

pub(super) trait HasObserved {
    fn observed(&mut self) -> &mut Observed;
}

macro_rules! has_observed {
    ($($status:ty),+) => {
        $(impl HasObserved for $status {
            fn observed(&mut self) -> &mut Observed {
                &mut self.observed
            }
        })+
    };
}

has_observed!(HubStatus, BindingStatus, WorkStatus, ClusterStatus);
