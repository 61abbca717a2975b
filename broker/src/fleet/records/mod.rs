//! What is stored. The serde names are the store's format: every field and variant states its own,
//! and `golden` pins them. A new field needs a default. It also raises the format, as a broker
//! drops the fields that it does not know.

// SHIM
pub(crate) use self::{ClusterSettings as Settings, Desired as Order, DivergedWork as Stray};

mod assignments;
mod clusters;
#[cfg(test)]
mod golden;
mod inventory;
mod works;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    marker::PhantomData,
    sync::Arc,
};

pub(crate) use assignments::*;
use base64::{Engine, engine::general_purpose::STANDARD};
pub(crate) use clusters::*;
pub(crate) use inventory::*;
use prost::Message;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use towline_common::model::{
    clock::Time,
    names::{Labels, Name},
    states::Role,
};
use towline_proto::v1::{HealthRule, WorkSpec};
pub(crate) use works::*;

use super::FleetError;

/// Names a Work or a cluster.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    pub(crate) workspace: Name,
    pub(crate) name: Name,
}

impl Key {
    pub(crate) fn beside(&self, name: &Name) -> Self {
        Self {
            workspace: self.workspace.clone(),
            name: name.clone(),
        }
    }

    /// The owner's record of a cluster: this one, unless it is a guest's.
    pub(crate) fn host(&self) -> Self {
        self.name.split_shared().map_or_else(
            || self.clone(),
            |(workspace, name)| Self { workspace, name },
        )
    }

    pub(in crate::fleet) fn as_guest_in(&self, workspace: &Name) -> Self {
        Self {
            workspace: workspace.clone(),
            name: Name::shared(&self.workspace, &self.name),
        }
    }

    pub(crate) fn work_named(workspace: &str, name: &str) -> Result<Self, String> {
        Ok(Self {
            workspace: Name::label(workspace).map_err(|error| error.to_string())?,
            name: Name::subdomain(name).map_err(|error| error.to_string())?,
        })
    }

    /// An owner's record of a cluster.
    pub(crate) fn host_named(workspace: &str, name: &str) -> Result<Self, String> {
        Ok(Self {
            workspace: Name::label(workspace).map_err(|error| error.to_string())?,
            name: Name::label(name).map_err(|error| error.to_string())?,
        })
    }

    /// `kind` is "work" or "cluster".
    pub(super) fn not_found(&self, kind: &'static str) -> FleetError {
        let Self { workspace, name } = self;
        let message = format!(
            "{kind} {name:?} not found in workspace {workspace:?}; see `towline get {kind}s`"
        );
        FleetError::NotFound {
            kind,
            name: self.to_string(),
            message,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.workspace, self.name)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AssignmentKey {
    /// In the Work's workspace.
    pub(crate) cluster: Key,
    pub(crate) work: Name,
}

impl AssignmentKey {
    pub(crate) fn new(work: &Key, cluster: &Name) -> Self {
        Self {
            cluster: work.beside(cluster),
            work: work.name.clone(),
        }
    }

    pub(crate) fn work_key(&self) -> Key {
        self.cluster.beside(&self.work)
    }
}

/// The broker's identity and its certificate authorities.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Authority {
    #[serde(rename = "broker_id")]
    pub(crate) broker_id: String,
    /// Oldest first. The last one signs.
    #[serde(rename = "generations")]
    pub(crate) generations: Vec<Generation>,
    /// PEM, of the last generation. Earlier keys are destroyed.
    #[serde(rename = "key")]
    pub(crate) key: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Generation {
    #[serde(rename = "number")]
    pub(crate) number: u32,
    /// PEM, signed by itself.
    #[serde(rename = "root")]
    pub(crate) root: String,
    /// PEM, signed by the generation before, so that whoever trusts only that one can still verify the broker.
    #[serde(rename = "bridge")]
    pub(crate) bridge: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Workspace {
    #[serde(rename = "uid")]
    pub(crate) uid: String,
    #[serde(rename = "created")]
    pub(crate) created: Time,
    #[serde(rename = "salt")]
    pub(crate) salt: [u8; 16],
    #[serde(rename = "health_rules")]
    #[serde(
        default,
        skip_serializing_if = "Vec::is_empty",
        with = "each_as_protobuf"
    )]
    pub(crate) health_rules: Vec<HealthRule>,
}

/// What Works and clusters have in common.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Meta {
    #[serde(rename = "uid")]
    pub(crate) uid: String,
    /// The sequence of the last change that a user made.
    #[serde(rename = "version")]
    pub(crate) version: u64,
    #[serde(rename = "created")]
    pub(crate) created: Time,
    #[serde(rename = "labels")]
    pub(crate) labels: Labels,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Token {
    /// None for the broker's admin.
    #[serde(rename = "workspace")]
    pub(crate) workspace: Option<Name>,
    #[serde(rename = "hash")]
    pub(crate) hash: String,
    #[serde(rename = "created")]
    pub(crate) created: Time,
    #[serde(rename = "expires")]
    pub(crate) expires: Option<Time>,
    #[serde(rename = "creator")]
    pub(crate) creator: String,
    #[serde(rename = "grant")]
    pub(crate) grant: Grant,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Grant {
    #[serde(rename = "Access")]
    Access {
        #[serde(rename = "user")]
        user: String,
        #[serde(rename = "role")]
        role: Role,
    },
    #[serde(rename = "Join")]
    Join(JoinGrant),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct JoinGrant {
    #[serde(rename = "cluster")]
    pub(crate) cluster: Option<Name>,
    #[serde(rename = "replace")]
    pub(crate) replace: bool,
    #[serde(rename = "labels")]
    pub(crate) labels: Labels,
    #[serde(rename = "manual_approval")]
    pub(crate) manual_approval: bool,
    #[serde(rename = "uses")]
    pub(crate) uses: u32,
    #[serde(rename = "used")]
    pub(crate) used: u32,
    /// Hashes of the keys whose requests were denied, so that their retries spend nothing.
    #[serde(rename = "denied")]
    pub(crate) denied: BTreeSet<String>,
}

/// Tells a certificate that was revoked from one that this store has never heard of.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Revocation {
    #[serde(rename = "time")]
    pub(crate) time: Time,
    #[serde(rename = "replaced")]
    pub(crate) replaced: bool,
}

/// What the store knows of its own past.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct RestoreHistory {
    /// Oldest first. No sequence strictly between a pair was ever committed to this store.
    #[serde(rename = "gaps")]
    pub(crate) gaps: Vec<(u64, u64)>,
    /// What agents hold from a lost past up to this sequence has been overruled.
    #[serde(rename = "overruled")]
    pub(crate) overruled: u64,
    /// The same for single Works, by workspace and name.
    #[serde(rename = "overruled_works")]
    pub(crate) overruled_works: BTreeMap<Name, BTreeMap<Name, u64>>,
}

/// A running broker of a shared store.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BrokerLease {
    /// Where the others reach it.
    #[serde(rename = "address")]
    pub(crate) address: String,
    #[serde(rename = "renewed")]
    pub(crate) renewed: Time,
}

/// Most records use few of their fields, and leave the others out of the store.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A message kept as its encoding, which takes a fraction of the memory.
#[derive(Clone, PartialEq)]
pub(crate) struct Encoded<M>(Arc<[u8]>, PhantomData<M>);

impl<M: Message + Default> Encoded<M> {
    pub(crate) fn new(message: &M) -> Self {
        Self(message.encode_to_vec().into(), PhantomData)
    }

    pub(crate) fn decode(&self) -> M {
        M::decode(&self.0[..]).unwrap_or_default()
    }
}

impl<M> Serialize for Encoded<M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de, M> Deserialize<'de> for Encoded<M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = STANDARD
            .decode(String::deserialize(deserializer)?)
            .map_err(D::Error::custom)?;
        Ok(Self(bytes.into(), PhantomData))
    }
}

mod as_protobuf {
    use super::{
        Arc, Deserialize, Deserializer, Encoded, Error, Message, Serialize, Serializer, WorkSpec,
    };

    pub(super) fn serialize<S: Serializer>(
        spec: &Arc<WorkSpec>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        Encoded::new(&**spec).serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Arc<WorkSpec>, D::Error> {
        let encoded = Encoded::<WorkSpec>::deserialize(deserializer)?;
        WorkSpec::decode(&encoded.0[..])
            .map(Arc::new)
            .map_err(D::Error::custom)
    }
}

mod each_as_protobuf {
    use super::{Deserialize, Deserializer, Encoded, Error, HealthRule, Message, Serializer};

    pub(super) fn serialize<S: Serializer>(
        rules: &[HealthRule],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(rules.iter().map(Encoded::new))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<HealthRule>, D::Error> {
        let encoded = Vec::<Encoded<HealthRule>>::deserialize(deserializer)?;
        encoded
            .iter()
            .map(|rule| HealthRule::decode(&rule.0[..]).map_err(D::Error::custom))
            .collect()
    }
}
