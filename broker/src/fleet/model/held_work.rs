//! What an agent says that it holds, when it connects.

use towline_common::model::bundle::Digest;

/// What an agent said it holds of one Work.
#[derive(Clone)]
pub(crate) struct HeldWork {
    pub(crate) sequence: u64,
    pub(crate) revision: u32,
    /// None for a tombstone.
    pub(crate) digest: Option<Digest>,
}
