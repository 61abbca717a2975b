//! The freezes that the agent obeys, as they are stored. A field's number and meaning never change.

use std::sync::Arc;

use prost::Message;
use towline_common::model::clock::Time;
use towline_proto::v1::FreezeOrder;

use crate::{
    deadline::Deadline,
    freezes::{Freeze, Freezes},
};

#[derive(Message)]
pub(super) struct SavedFreezes {
    #[prost(message, repeated, tag = "1")]
    list: Vec<SavedFreeze>,
    #[prost(string, tag = "2")]
    identity: String,
}

#[derive(Message)]
struct SavedFreeze {
    #[prost(message, tag = "1")]
    order: Option<FreezeOrder>,
    /// In microseconds, by the agent's clock.
    #[prost(uint64, optional, tag = "2")]
    ends_at: Option<u64>,
}

impl SavedFreezes {
    /// None if there are none.
    pub(super) fn new(freezes: &Freezes) -> Option<Self> {
        let list = freezes.list.iter().map(|freeze| SavedFreeze {
            order: Some(freeze.order.clone()),
            ends_at: freeze.end.map(|end| end.wall_time.0),
        });
        (!freezes.list.is_empty()).then(|| Self {
            list: list.collect(),
            identity: freezes.identity.clone(),
        })
    }

    pub(super) fn restore(self) -> Freezes {
        let list = self.list.into_iter().map(|saved| Freeze {
            order: saved.order.unwrap_or_default(),
            end: saved.ends_at.map(Time).map(Deadline::restored),
        });
        Freezes {
            list: list.map(Arc::new).collect(),
            identity: self.identity,
        }
    }
}
