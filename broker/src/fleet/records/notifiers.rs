//! The stored form of a notifier.

use serde::{Deserialize, Serialize};

use super::meta::Meta;

/// The record is encrypted.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Notifier {
    #[serde(rename = "meta")]
    pub(crate) meta: Meta,
}
