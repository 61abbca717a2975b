//! A small Kubernetes client over JSON values, which shares no code with the agent that it checks.
//!
//! Methods take an object to say which one they mean: the manifest itself, or
//! [`crate::objects::object`].

mod checks;
mod transport;
mod watch;

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::transport::{JSON, Transport};
pub use self::watch::Watch;
use crate::{eventually, net::pki::Dialer, objects::text};

const MERGE_PATCH: &str = "application/merge-patch+json";

/// A client of one API server. Its clones share their connections and what discovery has found.
#[derive(Clone)]
pub struct Api {
    transport: Transport,
    /// By API version and kind.
    resources: Arc<Mutex<HashMap<(String, String), Resource>>>,
}

#[derive(Clone)]
struct Resource {
    plural: String,
    namespaced: bool,
}

impl Api {
    pub(crate) fn new(dialer: Dialer) -> Self {
        Self {
            transport: Transport::new(dialer),
            resources: Arc::default(),
        }
    }

    /// The live object. Its absence is an error.
    pub async fn get(&self, object: &Value) -> Result<Value> {
        self.call(Method::GET, &self.path(object).await?, JSON, None)
            .await
    }

    /// The live object, if there is one.
    pub async fn find(&self, object: &Value) -> Result<Option<Value>> {
        let path = self.path(object).await?;
        match self
            .transport
            .request(Method::GET, &path, JSON, Bytes::new())
            .await?
        {
            (StatusCode::NOT_FOUND, _) => Ok(None),
            (status, body) => parse(&path, status, &body).map(Some),
        }
    }

    /// An empty `namespace` means all of them.
    pub async fn list(&self, api_version: &str, kind: &str, namespace: &str) -> Result<Vec<Value>> {
        Ok(self
            .list_at(
                &self.collection(api_version, kind, namespace).await?,
                api_version,
                kind,
            )
            .await?
            .0)
    }

    /// Lists, then follows changes from that moment.
    pub async fn watch(
        &self,
        api_version: &str,
        kind: &str,
        namespace: &str,
    ) -> Result<(Vec<Value>, Watch)> {
        let path = self.collection(api_version, kind, namespace).await?;
        let (items, version) = self.list_at(&path, api_version, kind).await?;
        let path = format!("{path}?watch=true&resourceVersion={version}");
        let (response, connection) = self.transport.open_stream(path).await?;
        ensure!(
            response.status().is_success(),
            "cannot watch {kind}: {}",
            response.status()
        );
        Ok((items, Watch::new(response.into_body(), connection)))
    }

    /// Server-side apply, forced, as the field manager `rig`.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        let path = format!("{}?fieldManager=rig&force=true", self.path(object).await?);
        self.call(
            Method::PATCH,
            &path,
            "application/apply-patch+yaml",
            Some(object),
        )
        .await
    }

    /// A JSON merge patch, as the field manager `rig`.
    pub async fn patch(&self, object: &Value, patch: Value) -> Result<Value> {
        let path = format!("{}?fieldManager=rig", self.path(object).await?);
        self.call(Method::PATCH, &path, MERGE_PATCH, Some(&patch))
            .await
    }

    /// Merges `status` into the status subresource. If `object` has a resource version, that must
    /// be current.
    pub async fn patch_status(&self, object: &Value, status: Value) -> Result<Value> {
        let mut patch = json!({"status": status});
        if let Some(version) = object["metadata"].get("resourceVersion") {
            patch["metadata"] = json!({"resourceVersion": version});
        }
        let path = format!("{}/status?fieldManager=rig", self.path(object).await?);
        self.call(Method::PATCH, &path, MERGE_PATCH, Some(&patch))
            .await
    }

    /// Asks for deletion, and does not wait for finalizers.
    pub async fn delete(&self, object: &Value) -> Result<()> {
        let options = json!({"propagationPolicy": "Background"});
        self.call(
            Method::DELETE,
            &self.path(object).await?,
            JSON,
            Some(&options),
        )
        .await
        .map(drop)
    }

    /// Creates a namespace that pods can use at once, with or without a controller manager.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        self.apply(&crate::objects::namespace(name)).await?;
        let account = crate::objects::object("v1", "ServiceAccount", name, "default");
        // The controller manager may be creating it too.
        eventually("the default account", async || self.apply(&account).await)
            .await
            .map(drop)
    }

    /// A POST of JSON, to a collection or a subresource.
    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.call(Method::POST, path, JSON, Some(body)).await
    }

    /// The body of a successful GET, such as of `/metrics`.
    pub async fn get_text(&self, path: &str) -> Result<String> {
        let (status, body) = self
            .transport
            .request(Method::GET, path, JSON, Bytes::new())
            .await?;
        let body = String::from_utf8_lossy(&body).into_owned();
        ensure!(status.is_success(), "{path}: {status}: {body}");
        Ok(body)
    }

    /// Any request that should succeed and answer in JSON.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Value> {
        let body = body
            .map(|body| Bytes::from(body.to_string()))
            .unwrap_or_default();
        let (status, body) = self
            .transport
            .request(method, path, content_type, body)
            .await?;
        parse(path, status, &body)
    }

    /// The object's URL path.
    pub async fn path(&self, object: &Value) -> Result<String> {
        let namespace = object["metadata"]["namespace"]
            .as_str()
            .unwrap_or("default");
        let collection = self
            .collection(
                text(&object["apiVersion"]),
                text(&object["kind"]),
                namespace,
            )
            .await?;
        Ok(format!(
            "{collection}/{}",
            object["metadata"]["name"]
                .as_str()
                .context("the object has no name")?
        ))
    }

    async fn collection(&self, api_version: &str, kind: &str, namespace: &str) -> Result<String> {
        let root = format!(
            "/{}/{api_version}",
            if api_version.contains('/') {
                "apis"
            } else {
                "api"
            }
        );
        let key = (api_version.to_owned(), kind.to_owned());
        let known = self.resources.lock().get(&key).cloned();
        let Resource { plural, namespaced } = match known {
            Some(resource) => resource,
            None => {
                let served = self.call(Method::GET, &root, JSON, None).await?;
                let found = (served["resources"].as_array().into_iter().flatten())
                    .find(|resource| {
                        resource["kind"] == kind && !text(&resource["name"]).contains('/')
                    })
                    .with_context(|| format!("{api_version} has no kind {kind}"))?;
                let resource = Resource {
                    plural: text(&found["name"]).to_owned(),
                    namespaced: found["namespaced"] == true,
                };
                self.resources.lock().insert(key, resource.clone());
                resource
            }
        };
        Ok(match namespaced && !namespace.is_empty() {
            true => format!("{root}/namespaces/{namespace}/{plural}"),
            false => format!("{root}/{plural}"),
        })
    }

    async fn list_at(
        &self,
        path: &str,
        api_version: &str,
        kind: &str,
    ) -> Result<(Vec<Value>, String)> {
        let mut list = self.call(Method::GET, path, JSON, None).await?;
        let mut items = list["items"]
            .as_array_mut()
            .map(std::mem::take)
            .unwrap_or_default();
        // Lists leave these out, and every other method needs them.
        for item in &mut items {
            item["apiVersion"] = api_version.into();
            item["kind"] = kind.into();
        }
        Ok((items, text(&list["metadata"]["resourceVersion"]).to_owned()))
    }
}

fn parse(path: &str, status: StatusCode, body: &[u8]) -> Result<Value> {
    ensure!(
        status.is_success(),
        "{path}: {status}: {}",
        String::from_utf8_lossy(body)
    );
    Ok(serde_json::from_slice(body)?)
}
