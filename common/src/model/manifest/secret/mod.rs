//! The values of Secrets: checked here so that no API server has to quote a bad one, and hidden
//! from viewers.
//!
//! A Secret with a typo in it holds real values too. So whatever was meant as one counts as one,
//! and all of it is hidden but the few fields that are known to be harmless.

mod detect;
mod paths;
mod redact;
mod validate;

pub use detect::{
    is_data_field, is_hidden, is_secret, is_secret_kind, is_string_data_field, may_reach_secret,
};
pub use paths::Path;
pub(super) use paths::{hidden_paths, item_step};
pub(super) use redact::stringify_hidden;
pub use redact::{REDACTED, redact, redact_all, redact_embedded, redact_keys_with_values};
pub use validate::decode_base64;
pub(super) use validate::{SecretError, check, mistake_warning};
