//! Exported Services as the records that travel between agents and brokers.

mod merge;

use bytes::Bytes;
pub use merge::{Conflict, Merged, merge};
use prost::Message;
use towline_proto::v1::ExportRecord;

use crate::model::{
    AtField, Invalid,
    bundle::Digest,
    names::{Name, NameError},
};

pub const CLUSTER_SET_IP: &str = "ClusterSetIP";
pub const HEADLESS: &str = "Headless";
/// Room for a slice of 1,000 endpoints, which is the most that Kubernetes allows.
pub const MAX_RECORD_BYTES: usize = 256 << 10;
/// Stands for a record's key and bookkeeping, so that a limit on bytes also bounds their number.
const RECORD_OVERHEAD_BYTES: usize = 512;
const MAX_MESSAGE_BYTES: usize = 32 << 10;

/// A Service, which has the same namespace and name in every cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServiceId {
    pub namespace: Name,
    pub name: Name,
}

impl std::fmt::Display for ServiceId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl std::str::FromStr for ServiceId {
    type Err = NameError;
    fn from_str(text: &str) -> Result<Self, NameError> {
        let (namespace, name) = text
            .split_once('/')
            .ok_or_else(|| NameError::NoNamespace(text.into()))?;
        Ok(Self {
            namespace: Name::label(namespace)?,
            name: Name::label(name)?,
        })
    }
}

/// Names one cluster's definition of a Service, or one of its endpoint slices. Sorts by Service,
/// then by cluster, with each cluster's definition before its slices.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordId {
    pub service: ServiceId,
    pub cluster: Name,
    /// None for the definition.
    pub slice: Option<Name>,
}

impl RecordId {
    /// Sorts before every record of `service`.
    pub fn lower_bound(service: &ServiceId) -> Self {
        Self {
            service: service.clone(),
            ..Self::default()
        }
    }

    pub fn of(record: &ExportRecord) -> Result<Self, Invalid> {
        Self::in_cluster(record, Name::label(&record.cluster).at("cluster")?)
    }

    /// Whatever cluster the record itself names.
    pub fn in_cluster(record: &ExportRecord, cluster: Name) -> Result<Self, Invalid> {
        let namespace = Name::label(&record.namespace).at("namespace")?;
        let service = ServiceId {
            namespace,
            name: Name::label(&record.service).at("service")?,
        };
        let slice = match record.slice.as_str() {
            "" => None,
            name => Some(Name::subdomain(name).at("slice")?),
        };
        Ok(Self {
            service,
            cluster,
            slice,
        })
    }

    /// The record that sets this content.
    pub fn with_content(&self, content: &Content) -> ExportRecord {
        self.record(content.bytes.clone())
    }

    /// An entry for the list of records that one side already has: the digest in place of the
    /// content.
    pub fn inventory_entry(&self, digest: &Digest) -> ExportRecord {
        self.record(Bytes::copy_from_slice(&digest.0))
    }

    /// The record that removes this one.
    pub fn withdrawal(&self) -> ExportRecord {
        self.record(Bytes::new())
    }

    fn record(&self, content: Bytes) -> ExportRecord {
        ExportRecord {
            namespace: self.service.namespace.to_string(),
            service: self.service.name.to_string(),
            cluster: self.cluster.to_string(),
            slice: self.slice.as_deref().unwrap_or_default().into(),
            content,
        }
    }
}

/// Reads an entry of a list of what is held.
pub fn parse_inventory_entry(record: &ExportRecord) -> Result<(RecordId, Digest), Invalid> {
    let digest = record.content[..]
        .try_into()
        .map_err(|_| Invalid::new("content", "this is not a SHA-256 digest"))?;
    Ok((RecordId::of(record)?, Digest(digest)))
}

/// An encoded definition or slice. Cheap to clone and to compare.
#[derive(Debug, Clone)]
pub struct Content {
    bytes: Bytes,
    pub digest: Digest,
}

impl Content {
    /// None if this withdraws the record.
    pub fn from_bytes(bytes: Bytes) -> Option<Self> {
        (!bytes.is_empty()).then(|| Self {
            digest: Digest::of(&bytes),
            bytes,
        })
    }

    pub fn of(message: &impl Message) -> Self {
        let bytes = Bytes::from(message.encode_to_vec());
        Self {
            digest: Digest::of(&bytes),
            bytes,
        }
    }

    pub fn decode<M: Message + Default>(&self) -> Result<M, prost::DecodeError> {
        M::decode(&self.bytes[..])
    }

    /// What it counts for against a cluster's limit.
    pub fn cost(&self) -> usize {
        self.bytes.len() + RECORD_OVERHEAD_BYTES
    }

    pub fn is_too_large(&self) -> bool {
        self.bytes.len() > MAX_RECORD_BYTES
    }
}

impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

/// Cuts a batch into messages' worth, because a stream keeps the memory of its largest message.
pub fn split_into_messages(
    records: impl IntoIterator<Item = ExportRecord>,
) -> Vec<Vec<ExportRecord>> {
    let mut messages: Vec<Vec<ExportRecord>> = Vec::new();
    let mut room = 0;
    for record in records {
        let bytes = record.encoded_len();
        match messages.last_mut() {
            Some(message) if bytes <= room => message.push(record),
            _ => {
                messages.push(vec![record]);
                room = MAX_MESSAGE_BYTES;
            }
        }
        room = room.saturating_sub(bytes);
    }
    messages
}
