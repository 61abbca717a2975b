//! The agent's own Secrets, which are all the storage that it has.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::{
    ByteString, List,
    api::core::v1::{Namespace, Secret},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use parking_lot::Mutex;
use serde::Deserialize;
use towline_common::{
    kubernetes::install::{FIELD_MANAGER, STATE_LABEL},
    model::names::Name,
};

use super::{ApiError, Call, Member, REQUEST_TIMEOUT, escape, version_number};

/// Or the answer to a write would repeat all of its data.
const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

/// A Secret's content, by key.
pub(crate) type Data = BTreeMap<String, Vec<u8>>;

/// Reads and writes the Secrets in the agent's namespace, and notices when others remove them.
#[derive(Clone)]
pub(crate) struct Secrets {
    pub(crate) member: Member,
    pub(crate) namespace: Name,
    /// Those that the agent has read or written, and not deleted, each with the version that it
    /// then had.
    known: Arc<Mutex<BTreeMap<String, u64>>>,
}

#[derive(Deserialize)]
struct MetadataList {
    items: Option<Vec<MetadataOnly>>,
}

#[derive(Deserialize)]
struct MetadataOnly {
    metadata: ObjectMeta,
}

fn version_of(metadata: &ObjectMeta) -> u64 {
    metadata
        .resource_version
        .as_deref()
        .map_or(0, version_number)
}

fn data_of(secret: Secret) -> Data {
    secret
        .data
        .into_iter()
        .flatten()
        .map(|(key, value)| (key, value.0))
        .collect()
}

fn secret(name: &str, role: &str, data: Data) -> Secret {
    let labels = [(STATE_LABEL.to_owned(), role.to_owned())];
    let data = data
        .into_iter()
        .map(|(key, value)| (key, ByteString(value)));
    Secret {
        metadata: ObjectMeta {
            name: Some(name.into()),
            labels: Some(labels.into()),
            ..ObjectMeta::default()
        },
        data: Some(data.collect()),
        ..Secret::default()
    }
}

fn redacted(error: ApiError) -> ApiError {
    ApiError {
        message: error.without_values(),
        ..error
    }
}

impl Secrets {
    pub(crate) fn new(member: Member, namespace: Name) -> Self {
        Self {
            member,
            namespace,
            known: Arc::default(),
        }
    }

    fn collection(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets", self.namespace)
    }

    /// An agent that may not look assumes that whoever installed it made the namespace.
    pub(crate) async fn ensure_namespace(&self) -> Result<(), ApiError> {
        let call = Call::get(format!("/api/v1/namespaces/{}", self.namespace));
        match self.member.send(call).await {
            Err(error) if error.code == 404 => self.create_namespace().await,
            Err(error) if error.code != 403 => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) async fn create_namespace(&self) -> Result<(), ApiError> {
        let metadata = ObjectMeta {
            name: Some(self.namespace.to_string()),
            ..ObjectMeta::default()
        };
        let call = Call::post(
            "/api/v1/namespaces".into(),
            &Namespace {
                metadata,
                ..Namespace::default()
            },
        );
        match self.member.send(call.urgent(REQUEST_TIMEOUT)).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) async fn get(&self, name: &str) -> Result<Option<Data>, ApiError> {
        let call = Call::get(format!("{}/{name}", self.collection()));
        match self.member.fetch::<Secret>(call).await {
            Err(error) if error.is_absence_of(name) => Ok(None),
            Err(error) => Err(error),
            Ok(secret) => {
                self.remember(&secret.metadata);
                Ok(Some(data_of(secret)))
            }
        }
    }

    /// By name, those whose [`STATE_LABEL`] is `role`.
    pub(crate) async fn list(&self, role: &str) -> Result<BTreeMap<String, Data>, ApiError> {
        let mut all = BTreeMap::new();
        let mut next = String::new();
        loop {
            let path = format!(
                "{}?labelSelector={STATE_LABEL}%3D{role}&limit=16&continue={}",
                self.collection(),
                escape(&next)
            );
            let page: List<Secret> = self.member.fetch(Call::get(path)).await?;
            for secret in page.items {
                self.remember(&secret.metadata);
                let name = secret.metadata.name.clone().unwrap_or_default();
                all.insert(name, data_of(secret));
            }
            next = page.metadata.continue_.unwrap_or_default();
            if next.is_empty() {
                return Ok(all);
            }
        }
    }

    pub(crate) async fn put(&self, name: &str, role: &str, data: Data) -> Result<(), ApiError> {
        self.apply(name, &secret(name, role, data)).await
    }

    /// As `put`, for a large Secret that is not expected to exist. The API server reads an apply as
    /// YAML, which takes it several times as long.
    pub(crate) async fn put_new(&self, name: &str, role: &str, data: Data) -> Result<(), ApiError> {
        let secret = secret(name, role, data);
        let path = format!("{}?fieldManager={FIELD_MANAGER}", self.collection());
        match self.write(Call::post(path, &secret)).await {
            Err(error) if error.is_conflict() => self.apply(name, &secret).await,
            outcome => outcome,
        }
    }

    async fn apply(&self, name: &str, secret: &Secret) -> Result<(), ApiError> {
        let path = format!("{}/{name}", self.collection());
        self.write(Call::apply(&path, secret)).await
    }

    async fn write(&self, call: Call) -> Result<(), ApiError> {
        let call = call.accepting(METADATA_ONLY);
        let written: MetadataOnly = self.member.fetch(call).await.map_err(redacted)?;
        self.remember(&written.metadata);
        Ok(())
    }

    fn remember(&self, metadata: &ObjectMeta) {
        self.known.lock().insert(
            metadata.name.clone().unwrap_or_default(),
            version_of(metadata),
        );
    }

    /// The names of those that somebody else has deleted, or that a restore of etcd has put back.
    /// Each loss is told once.
    pub(crate) async fn take_lost(&self) -> Result<BTreeSet<String>, ApiError> {
        let mut lost = self.known.lock().clone();
        // The server's cache answers cheaply, but may not yet have what was just written.
        for freshness in ["&resourceVersion=0", ""] {
            if lost.is_empty() {
                break;
            }
            let call = Call::get(format!(
                "{}?labelSelector={STATE_LABEL}{freshness}",
                self.collection()
            ))
            .accepting("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1");
            let listing: MetadataList = self.member.fetch(call.urgent(REQUEST_TIMEOUT)).await?;
            for MetadataOnly { metadata } in listing.items.into_iter().flatten() {
                let name = metadata.name.as_deref().unwrap_or_default();
                if lost
                    .get(name)
                    .is_some_and(|known| version_of(&metadata) >= *known)
                {
                    lost.remove(name);
                }
            }
        }
        let mut known = self.known.lock();
        // One that the agent has itself deleted meanwhile is no loss.
        lost.retain(|name, _| known.remove(name).is_some());
        if !lost.is_empty() {
            self.member.relist_all();
        }
        Ok(lost.into_keys().collect())
    }

    /// None of those seen so far will count as lost.
    pub(crate) fn forget_all(&self) {
        self.known.lock().clear();
    }

    pub(crate) async fn delete(&self, name: &str) -> Result<(), ApiError> {
        self.known.lock().remove(name);
        let path = format!("{}/{name}", self.collection());
        let call = Call::delete(path, &serde_json::json!({}));
        match self.member.send(call).await {
            Err(error) if !error.is_absence_of(name) => Err(redacted(error)),
            _ => Ok(()),
        }
    }
}
