//! What an apply would change on each cluster, and how two revisions differ. Nothing here does I/O,
//! and nothing that comes out holds a secret.

mod groups;
mod neighbours;
pub(crate) mod objects;
mod revisions;
mod scope;
mod settings;
#[cfg(test)]
mod tests;

pub(crate) use groups::{Findings, Groups, TooManyChanges};
pub(crate) use neighbours::{ApplyObjects, Neighbours};
pub(crate) use revisions::{RevisionContent, compare_revisions};
pub(crate) use scope::{Goal, Scope, Situation, eventual_directive};
pub(crate) use settings::{Settings, compare_settings};
