//! Decides whether one object that has left its Work may be deleted.

pub(crate) mod candidate;
pub(crate) mod mounts;
pub(crate) mod safeguards;
pub(crate) mod shortage;
pub(crate) mod volume_claims;
pub(crate) mod wait;
