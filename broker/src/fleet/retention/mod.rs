//! Keeps a Work running on a cluster that it has left, until whatever takes its place is there.

pub(super) mod awaited;
pub(super) mod review;
pub(super) mod successors;
