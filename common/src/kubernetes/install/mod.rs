//! Renders the objects that run an agent, for `towline join` and the operator. A test keeps the
//! Helm chart in step.

mod controllers;

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
pub use controllers::{Controller, running_controllers};
use serde_json::{Value, json};

use crate::VERSION;

/// The Deployment's name, and the start of every other, which is what an agent refuses to delete.
pub const NAME: &str = "towline-agent";
pub const NAMESPACE: &str = "towline-system";
/// Where an agent keeps who it is, under the key `identity.json` among others.
pub const IDENTITY_SECRET: &str = "towline-agent-identity";
/// On every Secret that the agent keeps in its member. It says which of them one is.
pub const STATE_LABEL: &str = "towline.dev/agent-state";
/// On the agent's Lease, which is called [`NAME`]: [`CONNECTED`], or why it is not.
pub const LINK_ANNOTATION: &str = "towline.dev/link";
pub const CONNECTED: &str = "Connected";
/// Of all that an agent applies.
pub const FIELD_MANAGER: &str = "towline";
const TOKEN_SECRET: &str = "towline-agent-token";
pub const PROXY_SECRET: &str = "towline-agent-proxy";
pub const PULL_SECRET: &str = "towline-agent-pull";
/// The keys that the pod reads in the token, proxy and kubeconfig Secrets.
pub const TOKEN_KEY: &str = "token";
pub const PROXY_KEY: &str = "url";
pub const KUBECONFIG_KEY: &str = "kubeconfig";

/// What Works may do, unless another ClusterRole is named.
const DEFAULT_ROLE: &str = "cluster-admin";

const RBAC: &str = "rbac.authorization.k8s.io";
const METRICS_PORT: u16 = 8080;

/// The binding that gives the Works of the agent in `namespace` a ClusterRole.
pub fn binding_name(namespace: &str, role: &str) -> String {
    format!("{NAME}:{namespace}:{role}")
}

pub fn default_image() -> String {
    format!("towline:{VERSION}")
}

/// The settings of one installed agent. Secrets appear here only by name. Fields of type `Value` go
/// into the pod as they are.
#[derive(Debug, Clone, PartialEq)]
pub struct AgentInstall {
    /// Where the pods run.
    pub namespace: String,
    pub image: String,
    pub cluster_name: Option<String>,
    /// `HOST:PORT`s to dial instead of the token's.
    pub brokers: Vec<String>,
    /// It may be absent once the agent has joined.
    pub token_secret: String,
    pub pull_secret: Option<String>,
    pub replicas: u32,
    /// The ClusterRole that says what Works may do. With none, they may do what is granted in other
    /// ways.
    pub cluster_role: Option<String>,
    pub resources: Option<Value>,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Value>,
    /// By default replicas prefer different nodes.
    pub affinity: Option<Value>,
    pub priority_class: Option<String>,
    pub host_aliases: Vec<Value>,
    pub external_urls: Vec<String>,
    /// The words of `--controllers`. Empty means all.
    pub controllers: Vec<String>,
    pub claims: BTreeMap<String, String>,
    pub proxy: Option<Proxy>,
    /// A change here restarts the pods, which read the proxy and the kubeconfig only when they
    /// start.
    pub pod_annotations: BTreeMap<String, String>,
    pub hosted: Option<Hosted>,
}

/// The proxy through which the agent reaches its broker.
#[derive(Debug, Clone, PartialEq)]
pub struct Proxy {
    /// The Secret with the URL, which may hold a password.
    pub secret: String,
    pub no_proxy: Option<String>,
}

/// The pods run outside the member, and have no rights where they run.
#[derive(Debug, Clone, PartialEq)]
pub struct Hosted {
    pub kubeconfig_secret: String,
    /// The agent's namespace in the member.
    pub state_namespace: String,
    /// Replaces [`NAME`], so that one namespace can host many agents.
    pub name: String,
}

impl Default for AgentInstall {
    fn default() -> Self {
        Self {
            namespace: NAMESPACE.into(),
            image: default_image(),
            cluster_name: None,
            brokers: Vec::new(),
            token_secret: TOKEN_SECRET.into(),
            pull_secret: None,
            replicas: 1,
            cluster_role: Some(DEFAULT_ROLE.into()),
            resources: None,
            node_selector: BTreeMap::new(),
            tolerations: Vec::new(),
            affinity: None,
            priority_class: None,
            host_aliases: Vec::new(),
            external_urls: Vec::new(),
            controllers: Vec::new(),
            claims: BTreeMap::new(),
            proxy: None,
            pod_annotations: BTreeMap::new(),
            hosted: None,
        }
    }
}

impl AgentInstall {
    /// The name of the Deployment, its ServiceAccount and its disruption budget.
    pub fn name(&self) -> &str {
        self.hosted.as_ref().map_or(NAME, |hosted| &hosted.name)
    }

    /// The labels that select the pods.
    pub fn labels(&self) -> Value {
        json!({"app.kubernetes.io/name": NAME, "app.kubernetes.io/instance": self.name()})
    }

    /// The Namespace, then `secrets`, then the rest: an order in which they can be applied.
    pub fn objects(&self, secrets: Vec<Value>) -> Vec<Value> {
        [
            vec![self.namespace_object()],
            secrets,
            self.access(),
            self.workload(),
        ]
        .concat()
    }

    /// It has no Pod Security label, because it may be there already and hold other pods.
    pub fn namespace_object(&self) -> Value {
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})
    }

    /// The ServiceAccount and, unless hosted, its RBAC. Cluster-wide names hold the namespace, so
    /// agents can coexist.
    pub fn access(&self) -> Vec<Value> {
        let mut objects = vec![self.namespaced("v1", "ServiceAccount", self.name(), json!({}))];
        if self.hosted.is_some() {
            return objects;
        }
        let version = format!("{RBAC}/v1");
        let binding = |kind: &str, role: &str| {
            json!({
                "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
                "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": self.namespace}],
            })
        };
        let state = json!({"rules": [
            {
                "apiGroups": [""],
                "resources": ["secrets"],
                "verbs": ["get", "list", "create", "patch", "delete"],
            },
            {
                "apiGroups": ["coordination.k8s.io"],
                "resources": ["leases"],
                "verbs": ["get", "list", "watch", "create", "update"],
            },
        ]});
        let mut rules = vec![
            json!({
                "apiGroups": [""],
                "resources": ["namespaces"],
                "resourceNames": ["kube-system"],
                "verbs": ["get"],
            }),
            json!({"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list", "watch"]}),
        ];
        if self.cluster_role.as_deref() != Some(DEFAULT_ROLE) {
            rules.extend(controllers::rules(&self.controllers));
        }
        let own = format!("{NAME}:{}", self.namespace);
        objects.extend([
            self.namespaced(&version, "Role", NAME, state),
            self.namespaced(&version, "RoleBinding", NAME, binding("Role", NAME)),
            self.object(&version, "ClusterRole", &own, json!({"rules": rules})),
            self.object(
                &version,
                "ClusterRoleBinding",
                &own,
                binding("ClusterRole", &own),
            ),
        ]);
        // A binding's role cannot change, so another role makes another binding.
        if let Some(role) = &self.cluster_role {
            let name = binding_name(&self.namespace, role);
            let body = binding("ClusterRole", role);
            objects.push(self.object(&version, "ClusterRoleBinding", &name, body));
        }
        objects
    }

    /// The Deployment and its disruption budget.
    pub fn workload(&self) -> Vec<Value> {
        let selector = json!({"matchLabels": self.labels()});
        let deployment = json!({"spec": {
            "replicas": self.replicas,
            "selector": selector,
            // An old pod goes only once its successor has stayed up, so a bad image leaves the
            // cluster its agent.
            "strategy": {
                "type": "RollingUpdate",
                "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1},
            },
            "minReadySeconds": 3,
            "template": {
                "metadata": without_empty(json!({
                    "labels": self.labels(),
                    "annotations": self.pod_annotations,
                })),
                "spec": self.pod(),
            },
        }});
        // The leader is unready while its broker is away, which must not hold up the draining of a
        // node.
        let budget = json!({
            "spec": {
                "selector": selector,
                "maxUnavailable": 1,
                "unhealthyPodEvictionPolicy": "AlwaysAllow",
            },
        });
        vec![
            self.namespaced("apps/v1", "Deployment", self.name(), deployment),
            self.namespaced("policy/v1", "PodDisruptionBudget", self.name(), budget),
        ]
    }

    pub fn token_secret_object(&self, token: &str) -> Value {
        self.secret(&self.token_secret, "Opaque", TOKEN_KEY, token.as_bytes())
    }

    /// None unless `proxy` is set.
    pub fn proxy_secret_object(&self, url: &str) -> Option<Value> {
        self.proxy
            .as_ref()
            .map(|proxy| self.secret(&proxy.secret, "Opaque", PROXY_KEY, url.as_bytes()))
    }

    /// None unless `pull_secret` is set.
    pub fn pull_secret_object(&self, docker_config: &[u8]) -> Option<Value> {
        let name = self.pull_secret.as_ref()?;
        Some(self.secret(
            name,
            "kubernetes.io/dockerconfigjson",
            ".dockerconfigjson",
            docker_config,
        ))
    }

    fn secret(&self, name: &str, kind: &str, key: &str, value: &[u8]) -> Value {
        self.namespaced(
            "v1",
            "Secret",
            name,
            json!({"type": kind, "data": {key: BASE64_STANDARD.encode(value)}}),
        )
    }

    fn object(&self, api_version: &str, kind: &str, name: &str, mut body: Value) -> Value {
        body["apiVersion"] = api_version.into();
        body["kind"] = kind.into();
        body["metadata"] = json!({"name": name, "labels": self.labels()});
        body
    }

    fn namespaced(&self, api_version: &str, kind: &str, name: &str, body: Value) -> Value {
        let mut object = self.object(api_version, kind, name, body);
        object["metadata"]["namespace"] = self.namespace.as_str().into();
        object
    }

    fn pod(&self) -> Value {
        let mut volumes = vec![
            json!({"name": "token", "secret": {"secretName": self.token_secret, "optional": true}}),
        ];
        let mut mounts =
            vec![json!({"name": "token", "mountPath": "/etc/towline/join", "readOnly": true})];
        if let Some(hosted) = &self.hosted {
            volumes.push(
                json!({"name": "member", "secret": {"secretName": hosted.kubeconfig_secret}}),
            );
            mounts.push(
                json!({"name": "member", "mountPath": "/etc/towline/member", "readOnly": true}),
            );
        }
        let apart = json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{
            "weight": 100,
            "podAffinityTerm": {
                "topologyKey": "kubernetes.io/hostname",
                "labelSelector": {"matchLabels": self.labels()},
            },
        }]}});
        let resources =
            json!({"requests": {"cpu": "20m", "memory": "64Mi"}, "limits": {"memory": "1Gi"}});
        let probe = |path: &str| {
            json!({
                "httpGet": {"path": path, "port": "metrics"},
                "periodSeconds": 10,
                "timeoutSeconds": 5,
            })
        };
        without_empty(json!({
            "serviceAccountName": self.name(),
            "automountServiceAccountToken": self.hosted.is_none(),
            // The variables of a Service called towline-something would be read as flags.
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [{
                "name": "agent",
                "image": self.image,
                "command": ["/towline-agent"],
                "args": self.arguments(),
                "env": self.environment(),
                "ports": [{"name": "metrics", "containerPort": METRICS_PORT}],
                "livenessProbe": probe("/healthz"),
                "readinessProbe": probe("/readyz"),
                "resources": self.resources.as_ref().unwrap_or(&resources),
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "volumeMounts": mounts,
            }],
            "volumes": volumes,
            "imagePullSecrets": self.pull_secret.as_ref().map(|name| json!([{"name": name}])),
            "nodeSelector": self.node_selector,
            "tolerations": self.tolerations,
            "affinity": self.affinity.as_ref().unwrap_or(&apart),
            "priorityClassName": self.priority_class,
            "hostAliases": self.host_aliases,
        }))
    }

    fn arguments(&self) -> Vec<String> {
        let state_namespace = self
            .hosted
            .as_ref()
            .map_or(&self.namespace, |hosted| &hosted.state_namespace);
        let mut arguments = vec![
            format!("--namespace={state_namespace}"),
            format!("--join-token-file=/etc/towline/join/{TOKEN_KEY}"),
            format!("--metrics-addr=[$(POD_IP)]:{METRICS_PORT}"),
        ];
        if self.hosted.is_some() {
            arguments.push(format!("--kubeconfig=/etc/towline/member/{KUBECONFIG_KEY}"));
        }
        if let Some(name) = &self.cluster_name {
            arguments.push(format!("--cluster-name={name}"));
        }
        for broker in &self.brokers {
            arguments.push(format!("--broker={broker}"));
        }
        for url in &self.external_urls {
            arguments.push(format!("--external-url={url}"));
        }
        for (key, value) in &self.claims {
            arguments.push(format!("--claim={key}={value}"));
        }
        if !self.controllers.is_empty() {
            arguments.push(format!("--controllers={}", self.controllers.join(",")));
        }
        arguments
    }

    fn environment(&self) -> Vec<Value> {
        let mut variables = vec![
            json!({"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}),
        ];
        if let Some(Proxy { secret, no_proxy }) = &self.proxy {
            let url = json!({"secretKeyRef": {"name": secret, "key": PROXY_KEY}});
            variables.push(json!({"name": "HTTPS_PROXY", "valueFrom": url}));
            if let Some(hosts) = no_proxy {
                variables.push(json!({"name": "NO_PROXY", "value": hosts}));
            }
        }
        variables
    }
}

/// Drops the fields that say nothing, so that whoever applies the object does not come to own them.
fn without_empty(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
    }
    object
}
