//! Keeps a Work running on a cluster that it has left, until whatever takes its place is there.

pub(crate) mod awaited;
pub(crate) mod review;
pub(crate) mod successors;
