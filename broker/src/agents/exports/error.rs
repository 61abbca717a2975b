//! Why what an agent says of its Services is refused.

use towline_common::model::{
    Invalid,
    exports::{MAX_RECORD_BYTES, ServiceId},
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ExportError {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("a record of {0} is over the limit of {limit} KiB", limit = MAX_RECORD_BYTES >> 10)]
    RecordTooLarge(ServiceId),
    #[error("the cluster's exports are over the limit of {limit} bytes (--max-export-bytes)")]
    TooManyBytes { limit: usize },
    #[error("the agent holds more than the limit of {limit} records")]
    TooManyHeld { limit: usize },
}
