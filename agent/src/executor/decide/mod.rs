//! The executor's decisions, as pure functions over manifests and live objects.

pub(super) mod adoption;
mod convention;
mod custom;
pub(super) mod drift;
pub(super) mod examine;
mod fields;
pub(super) mod finding;
pub(super) mod health;
pub(super) mod jobs;
pub(super) mod live;
pub(super) mod mounts;
mod operators;
pub(super) mod ownership;
pub(super) mod plan;
pub(super) mod settling;
pub(super) mod shortage;
pub(super) mod sparing;
pub(super) mod stalls;
pub(super) mod step;
pub(super) mod summary;
#[cfg(test)]
mod tests;
pub(super) mod wait;
mod yielding;
