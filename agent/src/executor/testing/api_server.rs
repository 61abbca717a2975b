//! A small stand-in for an API server: discovery, apply, patch, get, delete, list and watch.
//!
//! It is a service inside the client, with no socket, so a paused clock is exact.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};
use tokio_stream::wrappers::UnboundedReceiverStream;

type Response = http::Response<StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>>;

const PLURALS: [(&str, &str); 5] = [
    ("ConfigMap", "configmaps"),
    ("Secret", "secrets"),
    ("PersistentVolumeClaim", "persistentvolumeclaims"),
    ("Job", "jobs"),
    ("CustomResourceDefinition", "customresourcedefinitions"),
];

#[derive(Clone, Default)]
pub(crate) struct FakeApiServer {
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// By path.
    objects: BTreeMap<String, Value>,
    history: Vec<Change>,
    watchers: Vec<Watcher>,
    log: Vec<(Request, Instant)>,
    /// Requests that start with one of these, as "METHOD /path", fail.
    outages: Vec<String>,
    /// Requests that start with one of these are answered so much later.
    delays: Vec<(String, Duration)>,
}

struct Change {
    kind: &'static str,
    path: String,
    object: Value,
}

struct Watcher {
    request: Request,
    events: mpsc::UnboundedSender<String>,
}

#[derive(Clone)]
struct Request {
    method: String,
    path: String,
    query: BTreeMap<String, String>,
}

impl Request {
    fn new(head: &http::request::Parts) -> Self {
        let query = head.uri.query().unwrap_or_default();
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Self {
            method: head.method.to_string(),
            path: head.uri.path().into(),
            query: pairs
                .map(|(key, value)| (key.into(), decode(value)))
                .collect(),
        }
    }

    fn starts_with(&self, prefix: &str) -> bool {
        format!("{} {}", self.method, self.path).starts_with(prefix)
    }

    /// Whether this list or watch covers an object.
    fn selects(&self, path: &str, object: &Value) -> bool {
        let metadata = &object["metadata"];
        let selector = |name: &str| self.query.get(name)?.split_once('=');
        path.rsplit('/').nth(1) == self.path.rsplit('/').next()
            && selector("labelSelector").is_none_or(|(key, value)| metadata["labels"][key] == value)
            && selector("fieldSelector").is_none_or(|(_, name)| metadata["name"] == name)
    }
}

impl Watcher {
    fn tell(&self, change: &Change) {
        if self.request.selects(&change.path, &change.object) {
            let event = json!({"type": change.kind, "object": change.object});
            // A client that has gone needs no events.
            let _ = self.events.send(format!("{event}\n"));
        }
    }
}

/// Records every field of the object as applied by the agent.
pub(crate) fn record_as_applied(object: &mut Value) {
    fn fields(value: &Value) -> Value {
        let entries = value.as_object().into_iter().flatten();
        Value::Object(
            entries
                .map(|(key, value)| (format!("f:{key}"), fields(value)))
                .collect(),
        )
    }
    let entry = json!({"manager": "towline", "operation": "Apply", "fieldsV1": fields(object)});
    object["metadata"]["managedFields"] = json!([entry]);
}

fn failure(code: u16, path: &str) -> (u16, Value) {
    let name = path.rsplit('/').next();
    (
        code,
        json!({"kind": "Status", "code": code, "message": "refused", "details": {"name": name}}),
    )
}

impl State {
    /// The version 1 stands for "absent" in an apply.
    const FIRST_VERSION: usize = 100;

    fn version(&self) -> usize {
        Self::FIRST_VERSION + self.history.len()
    }

    fn commit(&mut self, kind: &'static str, path: &str, mut object: Value) -> Value {
        object["metadata"]["resourceVersion"] = (self.version() + 1).to_string().into();
        if kind == "DELETED" {
            self.objects.remove(path);
        } else {
            self.objects.insert(path.into(), object.clone());
        }
        let change = Change {
            kind,
            path: path.into(),
            object: object.clone(),
        };
        for watcher in &self.watchers {
            watcher.tell(&change);
        }
        self.history.push(change);
        object
    }

    fn delay_of(&self, request: &Request) -> Option<Duration> {
        let (_, delay) = self
            .delays
            .iter()
            .find(|(prefix, _)| request.starts_with(prefix))?;
        Some(*delay)
    }

    fn answer(&mut self, request: &Request, mut body: Value) -> (u16, Value) {
        let path = request.path.as_str();
        if self.outages.iter().any(|it| request.starts_with(it)) {
            return failure(503, path);
        }
        let is_collection = PLURALS.iter().any(|(_, plural)| path.ends_with(plural));
        match (request.method.as_str(), self.objects.get(path).cloned()) {
            ("GET", _) if path.ends_with("/v1") => (200, discovery(path)),
            ("GET", _) if is_collection => {
                let selected = self
                    .objects
                    .iter()
                    .filter(|(path, object)| request.selects(path, object));
                let items: Vec<_> = selected.map(|(_, object)| object).collect();
                let metadata = json!({"resourceVersion": self.version().to_string()});
                (200, json!({"metadata": metadata, "items": items}))
            }
            ("GET", Some(object)) => (200, object),
            ("POST", _) if is_collection => {
                let path = format!("{path}/{}", body["metadata"]["name"].as_str().unwrap());
                if self.objects.contains_key(&path) {
                    return failure(409, &path);
                }
                (201, self.commit("ADDED", &path, body))
            }
            ("DELETE", Some(object)) => (200, self.commit("DELETED", path, object)),
            ("PATCH", Some(_)) if body["metadata"]["resourceVersion"] == "1" => failure(409, path),
            // Only an apply says whether it is forced.
            ("PATCH", Some(mut object)) if !request.query.contains_key("force") => {
                json_patch::merge(&mut object, &body);
                (200, self.commit("MODIFIED", path, object))
            }
            ("PATCH", old) => {
                record_as_applied(&mut body);
                body["metadata"]["uid"] = match old {
                    Some(old) => old["metadata"]["uid"].clone(),
                    None => format!("uid-{}", self.version()).into(),
                };
                (200, self.commit("MODIFIED", path, body))
            }
            _ => failure(404, path),
        }
    }

    fn watch(&mut self, request: Request) -> mpsc::UnboundedReceiver<String> {
        let from: usize = request.query["resourceVersion"].parse().unwrap();
        let (events, receiver) = mpsc::unbounded_channel();
        let watcher = Watcher { request, events };
        for change in &self.history[from - Self::FIRST_VERSION..] {
            watcher.tell(change);
        }
        self.watchers.push(watcher);
        receiver
    }
}

fn discovery(path: &str) -> Value {
    let resources = PLURALS.map(|(kind, name)| {
        let namespaced = kind != "CustomResourceDefinition";
        json!({"name": name, "singularName": "", "kind": kind, "namespaced": namespaced, "verbs": []})
    });
    let api_version = path.splitn(3, '/').last();
    json!({"groupVersion": api_version, "resources": resources})
}

impl FakeApiServer {
    pub(crate) fn client(&self) -> kube::Client {
        let server = self.clone();
        let service = tower::service_fn(move |request| server.clone().serve(request));
        kube::Client::new(service, "default")
    }

    async fn serve(self, request: http::Request<kube::client::Body>) -> http::Result<Response> {
        let (head, body) = request.into_parts();
        let request = Request::new(&head);
        if request.query.contains_key("watch") {
            let events = self.state.lock().watch(request);
            return respond(200, UnboundedReceiverStream::new(events).boxed());
        }
        let body = body.collect().await.unwrap().to_bytes();
        let body = serde_json::from_slice(&body).unwrap_or_default();
        self.state
            .lock()
            .log
            .push((request.clone(), Instant::now()));
        let delay = self.state.lock().delay_of(&request);
        if let Some(delay) = delay {
            tokio::time::sleep(delay).await;
        }
        let (code, answer) = self.state.lock().answer(&request, body);
        respond(code, stream::iter([answer.to_string()]).boxed())
    }

    pub(crate) fn get(&self, path: &str) -> Option<Value> {
        self.state.lock().objects.get(path).cloned()
    }

    pub(crate) fn paths(&self, prefix: &str) -> Vec<String> {
        let state = self.state.lock();
        state
            .objects
            .keys()
            .filter(|path| path.starts_with(prefix))
            .cloned()
            .collect()
    }

    pub(crate) fn create(&self, path: &str, object: Value) {
        self.state.lock().commit("ADDED", path, object);
    }

    /// Changes an object as somebody else would.
    pub(crate) fn edit(&self, path: &str, change: impl FnOnce(&mut Value)) {
        let mut object = self.get(path).unwrap();
        change(&mut object);
        self.state.lock().commit("MODIFIED", path, object);
    }

    pub(crate) fn delete(&self, path: &str) {
        let object = self.get(path).unwrap();
        self.state.lock().commit("DELETED", path, object);
    }

    /// Deletes an object and tells no watch.
    pub(crate) fn lose(&self, path: &str) {
        self.state.lock().objects.remove(path);
    }

    /// Tells every watch that it has fallen too far behind.
    pub(crate) fn expire_watches(&self) {
        let event = json!({"type": "ERROR", "object": {"code": 410}});
        for watcher in &self.state.lock().watchers {
            // A client that has gone needs no events.
            let _ = watcher.events.send(format!("{event}\n"));
        }
    }

    pub(crate) fn open_watches(&self) -> usize {
        let state = self.state.lock();
        state
            .watchers
            .iter()
            .filter(|it| !it.events.is_closed())
            .count()
    }

    /// Fails the requests that start with "METHOD /path", until `recover`.
    pub(crate) fn fail(&self, prefix: &str) {
        self.state.lock().outages.push(prefix.into());
    }

    /// Delays the answers to the requests that start with "METHOD /path".
    pub(crate) fn delay(&self, prefix: &str, delay: Duration) {
        self.state.lock().delays.push((prefix.into(), delay));
    }

    pub(crate) fn recover(&self) {
        self.state.lock().outages.clear();
    }

    /// When each request came that starts with "METHOD /path". Watches are left out.
    pub(crate) fn times_of(&self, prefix: &str) -> Vec<Instant> {
        let state = self.state.lock();
        let matching = state
            .log
            .iter()
            .filter(|(request, _)| request.starts_with(prefix));
        matching.map(|(_, at)| *at).collect()
    }
}

fn respond(code: u16, pieces: BoxStream<'static, String>) -> http::Result<Response> {
    let frames = pieces.map(|text| Ok(Frame::data(Bytes::from(text))));
    http::Response::builder()
        .status(code)
        .body(StreamBody::new(frames.boxed()))
}
