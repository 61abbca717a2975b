//! What operators do to a cluster's record: make it, label it, configure it, share it, remove it.

pub(crate) mod apply;
pub(crate) mod describe;
pub(crate) mod record;
pub(crate) mod remove;
pub(crate) mod settings;
pub(crate) mod sharing;
pub(crate) mod target;
