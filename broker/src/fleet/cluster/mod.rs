//! What operators do to a cluster's record: make it, label it, configure it, share it, remove it.

pub(super) mod apply;
pub(super) mod describe;
pub(super) mod record;
pub(super) mod remove;
pub(super) mod settings;
pub(super) mod sharing;
