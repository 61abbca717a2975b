//! Deals with a store, or a cluster, that has been restored to an earlier time.
//!
//! `gaps` tells which sequences the store has lost, `compare` finds them in an agent's hello, and
//! `resolve` carries out what an admin then decides.

pub(super) mod compare;
pub(super) mod gaps;
pub(super) mod resolve;
pub(super) mod revival;
pub(super) mod sources;

// SHIM
pub(crate) use crate::fleet::shim::recovery::*;
