//! Bundles in memory: a cache of them, and ways to open them without holding up the runtime.

mod cache;
mod payload;
mod reading;
mod shared;

pub(crate) use cache::Bundles;
pub(crate) use payload::{Payload, Wanted};
pub(crate) use reading::{ReadError, SMALL_BYTES, spec_of};
