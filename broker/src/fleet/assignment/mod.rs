//! One Work on one cluster. The layers above choose clusters and revisions, and this one makes the
//! assignment say so.

pub(crate) mod chart_facts;
pub(crate) mod content;
pub(crate) mod directive;
pub(crate) mod divergence;
pub(crate) mod handover;
pub(crate) mod health_rules;
pub(crate) mod holdings;
pub(crate) mod issue;
pub(crate) mod recipe;
pub(crate) mod redaction;
pub(crate) mod removal;
pub(crate) mod render_request;
pub(crate) mod soak;
pub(crate) mod stalled;
pub(crate) mod status;
pub(crate) mod variables;
pub(crate) mod withheld_change;
pub(crate) mod withheld_directive;
