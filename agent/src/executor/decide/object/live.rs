//! An object as the member has it: its text, and the little that is needed without parsing that.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_common::model::{
    manifest::{ObjectId, masking, split_api_version},
    names::Name,
};

use super::text::JsonText;
use crate::{member::Resource, work::WorkKey};

/// What Towline writes on an object, in the same request as its content. The object is thus its own
/// record.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Stamp {
    pub(crate) broker: Box<str>,
    /// The namespace of the agent that wrote it.
    pub(crate) agent: Box<str>,
    pub(crate) workspace: Name,
    pub(crate) work: Name,
    /// The object's own identity, so that a copy of it is not taken for ours.
    pub(crate) object: Box<str>,
    /// Of the directive under which its content was written or it was released, so that an older
    /// saved bundle never rolls it back.
    pub(crate) sequence: u64,
    pub(crate) hash: Box<str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) released: bool,
    /// The revision that adopted it or was handed it. Zero if the Work made it.
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) taken: u32,
    /// It was released because another Work wanted it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) handed: bool,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

impl Stamp {
    /// Anybody can write a stamp, so these names may not be valid. They are then no Work's.
    pub(crate) fn work_key(&self) -> WorkKey {
        WorkKey {
            workspace: self.workspace.clone(),
            name: self.work.clone(),
        }
    }
}

/// One version of an object on the member. No `Debug`: it may be a Secret.
pub(crate) struct Live {
    json: JsonText,
    /// A watch's indexes share these two.
    pub(crate) namespace: Arc<str>,
    pub(crate) name: Arc<str>,
    pub(crate) uid: Box<str>,
    pub(crate) version: Box<str>,
    pub(crate) stamp: Option<Stamp>,
    /// The broker that its label names.
    pub(crate) label: Option<Box<str>>,
    /// Set once it is being deleted.
    pub(crate) finalizers: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Head {
    metadata: Metadata,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    deletion_timestamp: Option<String>,
    finalizers: Option<Vec<String>>,
    labels: Option<Marks>,
    annotations: Option<Marks>,
}

#[derive(Deserialize)]
struct Marks {
    #[serde(rename = "towline.dev/broker")]
    broker: Option<Box<str>>,
    #[serde(rename = "towline.dev/owner")]
    owner: Option<String>,
}

impl Live {
    pub(crate) fn parse(json: &str) -> Option<Self> {
        let metadata = serde_json::from_str::<Head>(json).ok()?.metadata;
        Some(Self {
            json: JsonText::new(json),
            namespace: metadata.namespace.into(),
            name: metadata.name.into(),
            uid: metadata.uid.into(),
            version: metadata.resource_version.into(),
            stamp: metadata
                .annotations
                .and_then(|marks| serde_json::from_str(&marks.owner?).ok()),
            label: metadata.labels.and_then(|marks| marks.broker),
            finalizers: metadata
                .deletion_timestamp
                .map(|_| metadata.finalizers.unwrap_or_default()),
        })
    }

    pub(crate) fn value(&self) -> Value {
        self.json.value()
    }

    /// Whether only its status and its metadata differ.
    pub(crate) fn has_content_of(&self, other: &Self) -> bool {
        let content = |live: &Self| {
            let mut object = live.value();
            object["status"].take();
            object["metadata"].take();
            object
        };
        self.uid == other.uid && content(self) == content(other)
    }

    /// Whether it was rendered with one of its cluster's secrets.
    pub(crate) fn holds_secrets(&self) -> bool {
        masking::holds_secrets(&self.value())
    }
}

/// The identity of an object that was listed as `resource`. The items of a list do not say their
/// kind.
pub(crate) fn identify(resource: &Resource, live: &Live) -> ObjectId {
    ObjectId {
        group: split_api_version(&resource.api_version).0.into(),
        kind: resource.kind.clone(),
        name: live.name.to_string(),
        namespace: live.namespace.to_string(),
    }
}
