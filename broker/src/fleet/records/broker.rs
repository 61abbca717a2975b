//! The records that concern a store as a whole.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towline_common::model::{clock::Time, names::Name};

use super::encoding::is_default;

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

/// One certificate authority. Each rotation adds one.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Generation {
    #[serde(rename = "number")]
    pub(crate) number: u32,
    /// PEM, signed by itself.
    #[serde(rename = "root")]
    pub(crate) root: String,
    /// PEM, signed by the generation before, so that whoever trusts only that one can still verify
    /// the broker.
    #[serde(rename = "bridge")]
    pub(crate) bridge: Option<String>,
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
    /// Revocations from before this time have been removed.
    #[serde(
        rename = "revocations_since",
        default,
        skip_serializing_if = "is_default"
    )]
    pub(crate) revocations_since: Time,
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
