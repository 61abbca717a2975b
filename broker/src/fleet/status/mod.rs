//! The states of clusters, rollouts and Works. None is stored: each follows from the records.

pub(crate) mod cluster;
pub(crate) mod rollout;
pub(crate) mod work;
