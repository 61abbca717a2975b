//! What passes between this broker and its agents without being stored.

pub(crate) mod exports;
pub(crate) mod peers;
pub(crate) mod queries;
pub(crate) mod sessions;
pub(crate) mod tunnel;
