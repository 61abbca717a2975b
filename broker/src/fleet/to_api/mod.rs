//! Records and refusals as the API shows them, and all wording that names a CLI command.

pub(super) mod assignments;
pub(super) mod auth;
pub(super) mod clusters;
pub(super) mod directives;
pub(super) mod error;
pub(super) mod hints;
pub(super) mod metadata;
pub(super) mod works;
