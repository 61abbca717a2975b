//! Bundles in memory: a cache of them, and ways to open them without holding up the runtime.

mod cache;
mod reading;

pub(crate) use cache::{Bundles, SharedBundle};
pub(crate) use reading::{ReadError, SMALL_BYTES, spec_of};
