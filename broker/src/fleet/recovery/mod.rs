//! Deals with a store, or a cluster, that has been restored to an earlier time.
//!
//! `gaps` tells which sequences the store has lost, `compare` finds them in an agent's hello, and
//! `resolve` carries out what an admin then decides.

pub(crate) mod compare;
pub(crate) mod gaps;
pub(crate) mod resolve;
pub(crate) mod revival;
pub(crate) mod sources;
