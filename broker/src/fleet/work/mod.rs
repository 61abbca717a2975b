//! What users do to Works. A spec becomes a `draft` outside the writer, and `apply` stores that.

pub(crate) mod apply;
pub(crate) mod changes;
pub(crate) mod control;
pub(crate) mod delete;
pub(crate) mod dependencies;
mod describe;
pub(crate) mod draft;
pub(crate) mod history;
pub(crate) mod migration;
pub(crate) mod moves;
pub(crate) mod rendered;
pub(crate) mod retained;
pub(crate) mod revisions;
pub(crate) mod settings;
pub(crate) mod summary;
pub(crate) mod trial;
