//! One Work on one cluster. The layers above choose clusters and revisions, and this one makes the
//! assignment say so.

pub(super) mod content;
pub(super) mod divergence;
pub(super) mod handover;
pub(super) mod health_rules;
pub(super) mod issue;
pub(super) mod recipe;
pub(super) mod redaction;
pub(super) mod removal;
pub(super) mod status;
pub(super) mod variables;
