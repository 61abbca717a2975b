//! Gathers the chunks of one bundle, which may come whole or as a delta.

use bytes::Bytes;
use towline_common::model::{
    bundle::{Digest, MAX_BUNDLE_BYTES, PackedBundle},
    delta::Delta,
};
use towline_proto::v1::Chunk;

/// How much of a directive's bundle is here. It may hold Secrets, so it has no `Debug`.
#[derive(Default)]
pub(super) enum Transfer {
    #[default]
    NotBegun,
    Gathering {
        /// Set for a delta. It is held from the first chunk, as the Work may let go of it.
        base: Option<PackedBundle>,
        bytes: Vec<u8>,
    },
    /// The broker has been asked for the whole bundle, and what is left of the delta is ignored.
    AwaitingWhole,
    ApplyingDelta,
    Unpacking,
}

/// What a chunk calls for.
pub(super) enum Next {
    Wait,
    WantWhole,
    Unpack(Bytes),
    Apply { delta: Delta, base: PackedBundle },
}

impl Transfer {
    /// `find` looks among the bundles that the agent holds of the Work.
    pub(super) fn add(
        &mut self,
        chunk: &Chunk,
        find: impl FnOnce(Digest) -> Option<PackedBundle>,
    ) -> Next {
        let is_delta = !chunk.base.is_empty();
        let named_base: Option<Digest> = chunk.base.parse().ok();
        let (base, mut bytes) = match std::mem::take(self) {
            Self::Gathering { base, bytes }
                if base.is_some() == is_delta
                    && base.as_ref().map(|it| it.digest) == named_base =>
            {
                (base, bytes)
            }
            Self::Unpacking => return self.wait_in(Self::Unpacking),
            // Should the delta fail, the start of the whole bundle must not have been missed.
            _ if !is_delta => (None, Vec::new()),
            state @ (Self::AwaitingWhole | Self::ApplyingDelta) => return self.wait_in(state),
            Self::NotBegun | Self::Gathering { .. } => {
                let Some(base) = named_base.and_then(find) else {
                    *self = Self::AwaitingWhole;
                    return Next::WantWhole;
                };
                (Some(base), Vec::new())
            }
        };
        // What is cut off here fails its digest.
        if bytes.len() < MAX_BUNDLE_BYTES {
            bytes.extend_from_slice(&chunk.data);
        }
        if !chunk.last {
            return self.wait_in(Self::Gathering { base, bytes });
        }
        let bytes = bytes.into_boxed_slice().into();
        let Some(base) = base else {
            *self = Self::Unpacking;
            return Next::Unpack(bytes);
        };
        *self = Self::ApplyingDelta;
        let delta = Delta {
            base: base.digest,
            bytes,
        };
        Next::Apply { delta, base }
    }

    fn wait_in(&mut self, state: Self) -> Next {
        *self = state;
        Next::Wait
    }

    /// The delta did not give its bundle. Returns whether to ask for the whole, which is not so if
    /// another transfer has begun since.
    pub(super) fn give_up_delta(&mut self) -> bool {
        let is_current = matches!(self, Self::ApplyingDelta);
        if is_current {
            *self = Self::AwaitingWhole;
        }
        is_current
    }
}
