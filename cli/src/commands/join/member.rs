//! What `join` reads and writes in the member cluster.

use std::{path::Path, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::api::{
    Api, ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
};
use serde_json::{Value, json};
use towline_common::{
    kubernetes::{self, OpenError, install},
    model::{
        manifest::{items, split_api_version},
        text::causes,
    },
};

use super::eligibility::Membership;
use crate::{error::Error, terminal};

const FIELD_MANAGER: &str = "towline-join";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
const BINDING: &str = "ClusterRoleBinding";
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Why `join` cannot go on in the member.
#[derive(Debug, thiserror::Error)]
pub(super) enum MemberError {
    #[error("cannot {verb} {kind}/{name} in the member: {cause}")]
    Request {
        verb: &'static str,
        kind: String,
        name: String,
        cause: String,
    },
    #[error(
        "the member has no namespace kube-system, whose UID identifies a cluster; check the kubeconfig"
    )]
    NoKubeSystem,
    #[error("the agent's Deployment was deleted")]
    DeploymentDeleted,
}

impl From<MemberError> for Error {
    fn from(error: MemberError) -> Self {
        Self::failed(error)
    }
}

type Result<T, E = MemberError> = std::result::Result<T, E>;

/// The cluster that joins, and the namespace of its agent.
pub(super) struct Member {
    client: kube::Client,
    namespace: String,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Who manages the agent's Deployment, unless that is `join`.
pub(super) fn other_installer(deployment: &Value) -> Option<&str> {
    let entries = items(&deployment["metadata"]["managedFields"])
        .filter(|entry| entry["subresource"].is_null());
    // Only whoever writes the whole manifest sets the selector.
    let installers =
        entries.filter(|entry| entry["fieldsV1"]["f:spec"].get("f:selector").is_some());
    let other = installers
        .map(|entry| text(&entry["manager"]))
        .find(|manager| *manager != FIELD_MANAGER);
    other.map(|manager| {
        if manager == install::FIELD_MANAGER {
            "a Work"
        } else {
            manager
        }
    })
}

fn agent_selector() -> ListParams {
    ListParams::default().labels(&format!("app.kubernetes.io/instance={}", install::NAME))
}

async fn call<T>(
    verb: &'static str,
    kind: &str,
    name: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T> {
    let cause = match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(Ok(answer)) => return Ok(answer),
        // The API server's complaints quote values.
        Ok(Err(kube::Error::Api(status))) if kind == "Secret" && status.code != 403 => {
            status.reason
        }
        Ok(Err(kube::Error::Api(status))) => status.message,
        Ok(Err(error)) => causes(&error),
        Err(_) => format!("no answer within {} s", REQUEST_TIMEOUT.as_secs()),
    };
    Err(MemberError::Request {
        verb,
        kind: kind.into(),
        name: name.into(),
        cause,
    })
}

impl Member {
    pub(super) async fn connect(
        kubeconfig: Option<&Path>,
        namespace: &str,
    ) -> Result<Self, OpenError> {
        let client = kubernetes::client(kubeconfig).await?;
        Ok(Self {
            client,
            namespace: namespace.into(),
        })
    }

    fn api(&self, api_version: &str, kind: &str) -> Api<DynamicObject> {
        let (group, version) = split_api_version(api_version);
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        if kind == "Namespace" || kind.starts_with("Cluster") {
            Api::all_with(self.client.clone(), &resource)
        } else {
            Api::namespaced_with(self.client.clone(), &self.namespace, &resource)
        }
    }

    async fn find(&self, api_version: &str, kind: &str, name: &str) -> Result<Option<Value>> {
        let api = self.api(api_version, kind);
        let object = call("read", kind, name, api.get_opt(name)).await?;
        Ok(object.map(|object| json!(object)))
    }

    pub(super) async fn uid(&self) -> Result<String> {
        let system = self.find("v1", "Namespace", "kube-system").await?;
        let system = system.ok_or(MemberError::NoKubeSystem)?;
        Ok(text(&system["metadata"]["uid"]).into())
    }

    pub(super) async fn membership(&self) -> Result<Option<Membership>> {
        let secret = self
            .find("v1", "Secret", install::IDENTITY_SECRET)
            .await?
            .unwrap_or_default();
        let saved = BASE64_STANDARD
            .decode(text(&secret["data"]["identity.json"]))
            .unwrap_or_default();
        Ok(serde_json::from_slice(&saved).ok())
    }

    pub(super) async fn deployment(&self) -> Result<Option<Value>> {
        self.find("apps/v1", "Deployment", install::NAME).await
    }

    /// The ClusterRoles that an earlier install has bound for Works.
    pub(super) async fn bound_roles(&self) -> Result<Vec<String>> {
        let found = call(
            "list",
            BINDING,
            install::NAME,
            self.api(RBAC, BINDING).list(&agent_selector()),
        )
        .await?;
        let prefix = install::binding_name(&self.namespace, "");
        Ok(found
            .iter()
            .filter_map(|found| Some(found.metadata.name.as_ref()?.strip_prefix(&prefix)?.into()))
            .collect())
    }

    pub(super) async fn unbind(&self, role: &str) -> Result<()> {
        let name = install::binding_name(&self.namespace, role);
        call(
            "delete",
            BINDING,
            &name,
            self.api(RBAC, BINDING)
                .delete(&name, &DeleteParams::default()),
        )
        .await?;
        terminal::note(&format!("clusterrolebinding/{name} deleted"));
        Ok(())
    }

    pub(super) async fn secret_version(&self, name: &str) -> Result<String> {
        let secret = self.find("v1", "Secret", name).await?.unwrap_or_default();
        Ok(text(&secret["metadata"]["resourceVersion"]).into())
    }

    pub(super) async fn apply(&self, objects: &[Value]) -> Result<()> {
        let options = PatchParams::apply(FIELD_MANAGER).force();
        for object in objects {
            let kind = text(&object["kind"]);
            let name = text(&object["metadata"]["name"]);
            let api = self.api(text(&object["apiVersion"]), kind);
            call(
                "apply",
                kind,
                name,
                api.patch(name, &options, &Patch::Apply(object)),
            )
            .await?;
            terminal::note(&format!("{}/{name} applied", kind.to_lowercase()));
        }
        Ok(())
    }

    /// Returns once every pod of the agent is of the latest template, and available.
    pub(super) async fn wait_for_rollout(&self) -> Result<()> {
        loop {
            let live = self
                .deployment()
                .await?
                .ok_or(MemberError::DeploymentDeleted)?;
            let is_all = |count: &str| live["status"][count] == live["spec"]["replicas"];
            if live["status"]["observedGeneration"] == live["metadata"]["generation"]
                && ["replicas", "updatedReplicas", "availableReplicas"]
                    .into_iter()
                    .all(is_all)
            {
                return Ok(());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// What the member knows of why the agent is not there, as far as it can be had.
    pub(super) async fn explain(&self) -> String {
        let deployment = self.deployment().await.ok().flatten().unwrap_or_default();
        let failures = items(&deployment["status"]["conditions"])
            .filter(|found| found["type"] == "ReplicaFailure");
        let mut lines: Vec<_> = failures
            .map(|failure| text(&failure["message"]).to_owned())
            .collect();

        let api = self.api("v1", "Pod");
        let pods = call("list", "Pod", install::NAME, api.list(&agent_selector())).await;
        for pod in pods.map(|list| list.items).unwrap_or_default() {
            let name = pod.metadata.name.unwrap_or_default();
            let status = &pod.data["status"];
            let waiting =
                items(&status["containerStatuses"]).map(|container| &container["state"]["waiting"]);
            let unscheduled =
                items(&status["conditions"]).filter(|found| found["reason"] == "Unschedulable");
            for why in waiting.chain(unscheduled).filter(|why| !why.is_null()) {
                lines.push(format!(
                    "pod/{name}: {}: {}",
                    text(&why["reason"]),
                    text(&why["message"])
                ));
            }
        }
        lines.push(format!(
            "the agent stays installed; see `kubectl -n {} logs deployment/{}`",
            self.namespace,
            install::NAME
        ));
        lines
            .iter()
            .map(|line| terminal::clean(line) + "\n")
            .collect()
    }
}
