//! What passes between this broker and its agents without being stored.

pub(crate) mod errands;
pub(crate) mod exports;
pub(crate) mod peers;
pub(crate) mod sessions;
pub(crate) mod tunnel;
