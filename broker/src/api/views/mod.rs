//! The fleet's records as the API shows them.

pub(crate) mod assignments;
pub(crate) mod auth;
pub(crate) mod clusters;
pub(crate) mod holds;
pub(crate) mod metadata;
pub(crate) mod sources;
pub(crate) mod works;
