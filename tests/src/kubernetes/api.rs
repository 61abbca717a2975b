//! A small Kubernetes client over JSON values, which shares no code with the agent that it checks.
//!
//! Methods take an object to say which one they mean: the manifest itself, or
//! [`crate::objects::object`].

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::{Method, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{WAIT_TIMEOUT, eventually, net::pki::Dialer, objects::text, sandbox::background};

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";

type Connection = http1::SendRequest<Full<Bytes>>;

#[derive(Clone)]
pub struct Api(Arc<Shared>);

struct Shared {
    dialer: Dialer,
    idle: Mutex<Vec<Connection>>,
    /// By API version and kind.
    resources: Mutex<HashMap<(String, String), Resource>>,
}

#[derive(Clone)]
struct Resource {
    plural: String,
    namespaced: bool,
}

impl Api {
    pub(crate) fn new(dialer: Dialer) -> Self {
        Self(Arc::new(Shared {
            dialer,
            idle: Mutex::default(),
            resources: Mutex::default(),
        }))
    }

    /// The live object. Its absence is an error.
    pub async fn get(&self, object: &Value) -> Result<Value> {
        self.call(Method::GET, &self.path(object).await?, JSON, None)
            .await
    }

    /// The live object, if there is one.
    pub async fn find(&self, object: &Value) -> Result<Option<Value>> {
        let path = self.path(object).await?;
        match self.request(Method::GET, &path, JSON, Bytes::new()).await? {
            (StatusCode::NOT_FOUND, _) => Ok(None),
            (status, body) => parse(&path, status, &body).map(Some),
        }
    }

    /// Fails if the object exists.
    pub async fn absent(&self, object: &Value) -> Result<()> {
        match self.find(object).await? {
            Some(live) => bail!("the {} exists: {}", live["kind"], live["metadata"]),
            None => Ok(()),
        }
    }

    pub async fn wait_until_gone(&self, object: &Value) -> Result<()> {
        let what = format!(
            "{}/{} to go",
            text(&object["kind"]),
            text(&object["metadata"]["name"])
        );
        eventually(&what, async || self.absent(object).await).await
    }

    /// Waits until the field at a JSON pointer has a value, and returns the live object.
    pub async fn wait_for_field(
        &self,
        object: &Value,
        pointer: &str,
        wanted: impl Into<Value>,
    ) -> Result<Value> {
        let wanted: Value = wanted.into();
        eventually(&format!("{pointer} to be {wanted}"), async || {
            let live = self.get(object).await?;
            ensure!(live.pointer(pointer) == Some(&wanted), "{live}");
            Ok(live)
        })
        .await
    }

    /// The message of a condition that has this reason, in a status that describes the latest spec.
    pub async fn condition(&self, object: &Value, kind: &str, reason: &str) -> Result<String> {
        let live = self.get(object).await?;
        let status = &live["status"];
        let is_current =
            |part: &Value| part["observedGeneration"] == live["metadata"]["generation"];
        ensure!(is_current(status), "the status is old: {status}");
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let found = conditions
            .find(|found| found["type"] == kind && found["reason"] == reason && is_current(found));
        Ok(text(&found.with_context(|| status["conditions"].to_string())?["message"]).to_owned())
    }

    pub async fn wait_for_condition(
        &self,
        object: &Value,
        kind: &str,
        reason: &str,
    ) -> Result<String> {
        let what = format!(
            "{kind} of {} to be {reason}",
            text(&object["metadata"]["name"])
        );
        eventually(&what, async || self.condition(object, kind, reason).await).await
    }

    /// Fails unless the object still has the UID and resource version that it had in `earlier`,
    /// from [`Self::get`].
    pub async fn untouched(&self, earlier: &Value) -> Result<()> {
        let live = self.get(earlier).await?;
        let same = |field| live["metadata"][field] == earlier["metadata"][field];
        ensure!(
            same("uid") && same("resourceVersion"),
            "it was {earlier}\nand now is {live}"
        );
        Ok(())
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
        let api = self.clone();
        let path = format!("{path}?watch=true&resourceVersion={version}");
        let opening = async move { api.send(Method::GET, &path, JSON, Bytes::new()).await };
        let (response, connection) = background().spawn(with_timeout(opening)).await??;
        ensure!(
            response.status().is_success(),
            "cannot watch {kind}: {}",
            response.status()
        );
        Ok((
            items,
            Watch {
                body: response.into_body(),
                buffer: Vec::new(),
                _connection: connection,
            },
        ))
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
        let (status, body) = self.request(Method::GET, path, JSON, Bytes::new()).await?;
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
        let (status, body) = self.request(method, path, content_type, body).await?;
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
        let known = self.0.resources.lock().get(&key).cloned();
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
                self.0.resources.lock().insert(key, resource.clone());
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

    async fn request(
        &self,
        method: Method,
        path: &str,
        media: &str,
        body: Bytes,
    ) -> Result<(StatusCode, Bytes)> {
        let api = self.clone();
        let owned_path = path.to_owned();
        let media = media.to_owned();
        // A socket dies with the runtime that opened it, and tests with different runtimes share
        // these.
        let exchange = background().spawn(with_timeout(async move {
            let (response, connection) = api.send(method, &owned_path, &media, body).await?;
            let status = response.status();
            let body = response.into_body().collect().await?.to_bytes();
            api.0.idle.lock().push(connection);
            Ok((status, body))
        }));
        exchange
            .await?
            .with_context(|| format!("no answer to {path}"))
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Bytes,
    ) -> Result<(Response<Incoming>, Connection)> {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("host", self.0.dialer.address().to_string())
            .header("content-type", content_type)
            .body(Full::new(body))?;
        let mut connection = self.connection().await?;
        Ok((connection.send_request(request).await?, connection))
    }

    async fn connection(&self) -> Result<Connection> {
        loop {
            let Some(mut idle) = self.0.idle.lock().pop() else {
                break;
            };
            if idle.ready().await.is_ok() {
                return Ok(idle);
            }
        }
        let (connection, driver) =
            http1::handshake(TokioIo::new(self.0.dialer.dial().await?)).await?;
        tokio::spawn(driver);
        Ok(connection)
    }
}

async fn with_timeout<T>(exchange: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(WAIT_TIMEOUT, exchange)
        .await
        .context("the API server took too long")?
}

fn parse(path: &str, status: StatusCode, body: &[u8]) -> Result<Value> {
    ensure!(
        status.is_success(),
        "{path}: {status}: {}",
        String::from_utf8_lossy(body)
    );
    Ok(serde_json::from_slice(body)?)
}

/// The changes to a collection.
pub struct Watch {
    body: Incoming,
    buffer: Vec<u8>,
    _connection: Connection,
}

impl Watch {
    /// The next change: `ADDED`, `MODIFIED` or `DELETED`, and the object. The end of the watch is
    /// an error.
    pub async fn next(&mut self) -> Result<(String, Value)> {
        loop {
            if let Some(end) = self.buffer.iter().position(|&byte| byte == b'\n') {
                let mut event: Value = serde_json::from_slice(&self.buffer[..end])?;
                self.buffer.drain(..=end);
                ensure!(
                    event["type"] != "ERROR",
                    "the watch failed: {}",
                    event["object"]
                );
                return Ok((text(&event["type"]).to_owned(), event["object"].take()));
            }
            if let Some(data) = self
                .body
                .frame()
                .await
                .context("the watch ended")??
                .data_ref()
            {
                self.buffer.extend_from_slice(data);
            }
        }
    }
}
