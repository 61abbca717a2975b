//! The states of clusters, rollouts and Works. None is stored: each follows from the records.

pub(super) mod cluster;
pub(super) mod rollout;
pub(super) mod work;
