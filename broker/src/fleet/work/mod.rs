//! What users do to Works. A spec becomes a `draft` outside the writer, and `apply` stores that.

pub(super) mod apply;
pub(super) mod control;
pub(super) mod delete;
pub(super) mod dependencies;
pub(super) mod draft;
pub(super) mod history;
pub(super) mod migration;
pub(super) mod moves;
pub(super) mod revisions;
pub(super) mod summary;
