//! The executor's decisions, as pure functions over manifests and live objects.

pub(super) mod adoption;
mod convention;
mod custom;
pub(super) mod defaults;
pub(super) mod deliveries;
pub(super) mod drift;
pub(super) mod examine;
mod fields;
pub(super) mod finding;
pub(super) mod health;
pub(super) mod hooks;
mod immutable;
pub(super) mod jobs;
pub(super) mod live;
mod managers;
pub(super) mod mounts;
pub(super) mod namespaces;
pub(super) mod obstacles;
mod operators;
pub(super) mod ownership;
pub(super) mod patches;
pub(super) mod plan;
pub(super) mod settling;
pub(super) mod shortage;
pub(super) mod sparing;
pub(super) mod stalls;
pub(super) mod step;
pub(super) mod summary;
pub(super) mod sweep;
#[cfg(test)]
mod tests;
pub(super) mod tolerated;
pub(super) mod wait;
pub(super) mod waves;
mod yielding;
