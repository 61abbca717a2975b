//! Holds back a change that would destroy much, until somebody confirms it.

pub(super) mod checks;
pub(super) mod evacuation;
pub(super) mod pruning;

// SHIM
pub(crate) use crate::fleet::shim::{check_deletion, check_works};
