//! The fields that a spec does not declare. The API server keeps them, so that a condition can name
//! a misspelling.

use serde_json::{Map, Value};
use towline_common::model::{Invalid, text::quote};

pub(crate) type Undeclared = Map<String, Value>;

/// `parent` is the path of the object that has the `fields`.
pub(crate) fn refuse_undeclared(parent: &str, fields: &Undeclared) -> Result<(), Invalid> {
    match fields.keys().next() {
        Some(field) => Err(Invalid::new(
            parent,
            format!("unknown field {}", quote(field)),
        )),
        None => Ok(()),
    }
}
