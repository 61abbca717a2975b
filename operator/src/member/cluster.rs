//! The few requests that the controller makes of an API server, each with a deadline.

use std::time::Duration;

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Secret};
use kube::{
    Api, Client,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
        Preconditions,
    },
};
use serde_json::Value;
use towline_common::{
    kubernetes::{
        self, OpenError,
        install::{self, STATE_LABEL},
    },
    model::{
        manifest::split_api_version,
        text::{causes, clip},
    },
};

use super::resource::RelatedResource;

pub(super) const FIELD_MANAGER: &str = "towline-operator";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";

/// A request that was refused, or never answered.
#[derive(Debug, thiserror::Error)]
#[error("cannot {attempt}: {cause}")]
pub(super) struct RequestError {
    attempt: String,
    cause: String,
    /// 0 if there was no answer.
    pub(super) code: u16,
}

impl RequestError {
    /// For a request that carried a Secret: a webhook or a validation may have quoted it.
    fn without_values(self) -> Self {
        let is_rbac =
            self.cause.contains(" is forbidden: User \"") && !self.cause.contains("denied");
        if self.code == 0 || is_rbac {
            return self;
        }
        Self {
            cause: format!(
                "status {}; the server's words may quote the Secret, and are left out",
                self.code
            ),
            ..self
        }
    }
}

pub(super) async fn call<T>(
    attempt: impl Into<String>,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, RequestError> {
    let (code, cause) = match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(kube::Error::Api(status))) => (status.code, status.message),
        Ok(Err(kube::Error::SerdeError(_))) => (0, "the answer is not what was asked for".into()),
        Ok(Err(error)) => (0, causes(&error)),
        Err(_) => (0, format!("no answer in {} s", REQUEST_TIMEOUT.as_secs())),
    };
    Err(RequestError {
        attempt: attempt.into(),
        cause: clip(&cause, 1000),
        code,
    })
}

fn ignore_not_found<T>(outcome: Result<T, RequestError>) -> Result<(), RequestError> {
    match outcome {
        Err(error) if error.code != 404 => Err(error),
        _ => Ok(()),
    }
}

/// An API server: the operator's own, or that of a hosted agent's member.
#[derive(Clone)]
pub(super) struct Cluster(pub(super) Client);

impl Cluster {
    /// A hosted agent's member.
    pub(super) async fn of_kubeconfig(text: &str) -> Result<Self, OpenError> {
        kubernetes::client_of_untrusted(text).await.map(Self)
    }

    /// Every kind that an agent is made of has a regular plural, so discovery is not needed.
    fn api(&self, object: &RelatedResource) -> Api<DynamicObject> {
        let (group, version) = split_api_version(&object.api_version);
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &object.kind));
        match &object.namespace {
            Some(namespace) => Api::namespaced_with(self.0.clone(), namespace, &resource),
            None => Api::all_with(self.0.clone(), &resource),
        }
    }

    pub(super) async fn find(
        &self,
        object: &RelatedResource,
    ) -> Result<Option<DynamicObject>, RequestError> {
        call(
            format!("read {object}"),
            self.api(object).get_opt(&object.name),
        )
        .await
    }

    pub(super) async fn apply(&self, manifest: &Value) -> Result<DynamicObject, RequestError> {
        let object = RelatedResource::of(manifest);
        let params = PatchParams::apply(FIELD_MANAGER).force();
        call(
            format!("apply {object}"),
            self.api(&object)
                .patch(&object.name, &params, &Patch::Apply(manifest)),
        )
        .await
        .map_err(|error| {
            if object.kind == "Secret" {
                error.without_values()
            } else {
                error
            }
        })
    }

    /// Deletes `live`, and not a successor of the same name. A Deployment stays until its pods have
    /// ended.
    pub(super) async fn delete(
        &self,
        object: &RelatedResource,
        live: &DynamicObject,
    ) -> Result<(), RequestError> {
        let params = if object.is_deployment() {
            DeleteParams::foreground()
        } else {
            DeleteParams::background()
        };
        let params = params.preconditions(Preconditions {
            uid: live.metadata.uid.clone(),
            resource_version: None,
        });
        ignore_not_found(
            call(
                format!("delete {object}"),
                self.api(object).delete(&object.name, &params),
            )
            .await,
        )
    }

    pub(super) async fn secret(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Secret>, RequestError> {
        let secrets = Api::<Secret>::namespaced(self.0.clone(), namespace);
        call(
            format!("read the Secret {namespace}/{name}"),
            secrets.get_opt(name),
        )
        .await
    }

    /// Up to two of the nodes, and up to two of those that say that they are of the control plane.
    pub(super) async fn count_nodes(&self) -> Result<(usize, usize), RequestError> {
        let nodes = Api::<k8s_openapi::api::core::v1::Node>::all(self.0.clone());
        let two = ListParams::default().limit(2);
        let all = call("list nodes", nodes.list_metadata(&two)).await?;
        let control_plane = call(
            "list nodes",
            nodes.list_metadata(&two.labels(CONTROL_PLANE_LABEL)),
        )
        .await?;
        Ok((all.items.len(), control_plane.items.len()))
    }

    pub(super) async fn agents_lease(
        &self,
        namespace: &str,
    ) -> Result<Option<Lease>, RequestError> {
        let leases = Api::<Lease>::namespaced(self.0.clone(), namespace);
        call(
            format!("read the Lease {namespace}/{}", install::NAME),
            leases.get_opt(install::NAME),
        )
        .await
    }

    pub(super) async fn has_joined(&self, namespace: &str) -> Result<bool, RequestError> {
        let identity = self.secret(namespace, install::IDENTITY_SECRET).await?;
        Ok(identity
            .and_then(|secret| secret.data)
            .is_some_and(|data| data.contains_key("tls.crt")))
    }

    /// Deletes the agent's identity, saved Works and Lease. Nothing that it delivered refers to
    /// them.
    pub(super) async fn delete_agent_state(&self, namespace: &str) -> Result<(), RequestError> {
        let delete = DeleteParams::default();
        let state = ListParams::default().labels(STATE_LABEL);
        let secrets = Api::<Secret>::namespaced(self.0.clone(), namespace);
        let attempt = format!("delete the agent's state in {namespace}");
        ignore_not_found(call(&attempt, secrets.delete_collection(&delete, &state)).await)?;
        let leases = Api::<Lease>::namespaced(self.0.clone(), namespace);
        ignore_not_found(call(attempt, leases.delete(install::NAME, &delete)).await)
    }
}
