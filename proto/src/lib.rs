//! Towline's gRPC protocol, generated from `towline/v1/*.proto`.

mod codec;

use std::sync::LazyLock;

pub use codec::decode_strictly;
use prost_reflect::{DescriptorPool, MessageDescriptor};

#[allow(clippy::all, unreachable_pub)]
pub mod v1 {
    tonic::include_proto!("towline.v1");
}

impl v1::Directive {
    /// The sequence at which its desired state was set. New health rules raise only `sequence`.
    pub fn desired_sequence(&self) -> u64 {
        if self.ordered_at == 0 {
            self.sequence
        } else {
            self.ordered_at
        }
    }
}

/// The encoded `FileDescriptorSet` of the protocol, comments included.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The schema of a message in [`v1`].
pub fn descriptor<M: prost::Name>() -> Option<MessageDescriptor> {
    static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
        DescriptorPool::decode(DESCRIPTORS).expect("the build script wrote these descriptors")
    });
    POOL.get_message_by_name(&M::full_name())
}
