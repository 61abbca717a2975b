//! How fields that hold protobuf messages, or nothing, are written as JSON.

use std::{cell::RefCell, collections::VecDeque, marker::PhantomData, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use prost::Message;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use towline_proto::v1::HealthRule;

/// Most records use few of their fields, and leave the others out of the store.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// One copy of `bytes`, if this thread has lately seen the same. Most clusters report the same of a
/// Work, and do so at about the same time.
fn shared(bytes: Vec<u8>) -> Arc<[u8]> {
    const KEPT: usize = 16;
    const MAX_BYTES: usize = 512;
    thread_local!(static RECENT: RefCell<VecDeque<Arc<[u8]>>> = RefCell::default());
    if bytes.len() > MAX_BYTES {
        return bytes.into();
    }
    RECENT.with_borrow_mut(|recent| {
        let known = recent.iter().position(|kept| **kept == *bytes);
        let known = known.and_then(|index| recent.remove(index));
        let shared = known.unwrap_or_else(|| bytes.into());
        recent.push_front(shared.clone());
        recent.truncate(KEPT);
        shared
    })
}

/// A message kept as its encoding, which takes a fraction of the memory.
#[derive(Clone, PartialEq)]
pub(crate) struct Encoded<M>(pub(super) Arc<[u8]>, pub(super) PhantomData<M>);

impl<M: Message + Default> Encoded<M> {
    pub(crate) fn new(message: &M) -> Self {
        Self(shared(message.encode_to_vec()), PhantomData)
    }

    /// Bytes that cannot be decoded give the default message.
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
        Ok(Self(shared(bytes), PhantomData))
    }
}

pub(super) mod as_protobuf {
    use super::{Arc, Deserialize, Deserializer, Encoded, Error, Message, Serialize, Serializer};

    pub(in crate::fleet::records) fn serialize<M: Message + Default, S: Serializer>(
        message: &Arc<M>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        Encoded::new(&**message).serialize(serializer)
    }

    pub(in crate::fleet::records) fn deserialize<
        'de,
        M: Message + Default,
        D: Deserializer<'de>,
    >(
        deserializer: D,
    ) -> Result<Arc<M>, D::Error> {
        let encoded = Encoded::<M>::deserialize(deserializer)?;
        M::decode(&encoded.0[..])
            .map(Arc::new)
            .map_err(D::Error::custom)
    }
}

pub(super) mod each_as_protobuf {
    use super::{Deserialize, Deserializer, Encoded, Error, HealthRule, Message, Serializer};

    pub(in crate::fleet::records) fn serialize<S: Serializer>(
        rules: &[HealthRule],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(rules.iter().map(Encoded::new))
    }

    pub(in crate::fleet::records) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<HealthRule>, D::Error> {
        let encoded = Vec::<Encoded<HealthRule>>::deserialize(deserializer)?;
        encoded
            .iter()
            .map(|rule| HealthRule::decode(&rule.0[..]).map_err(D::Error::custom))
            .collect()
    }
}
