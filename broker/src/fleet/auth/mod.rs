//! Who may do what: workspaces, their tokens, and the identities of the clusters that join them.

pub(super) mod approval;
pub(super) mod identity;
pub(super) mod joining;
pub(super) mod self_join;
pub(super) mod tokens;
pub(super) mod workspaces;
