//! Compares one object with its manifest, and decides what to write.

pub(crate) mod adoption;
pub(crate) mod cleanup;
pub(crate) mod defaults;
pub(crate) mod drift;
pub(crate) mod examine;
pub(crate) mod install;
pub(crate) mod manifest;
pub(crate) mod namespaces;
pub(crate) mod obstacles;
pub(crate) mod patches;
pub(crate) mod step;
pub(crate) mod tolerated;
pub(crate) mod yielding;
