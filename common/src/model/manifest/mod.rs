//! Reads Kubernetes manifests as kubectl does, within limits, and without ever quoting their values.

pub mod change;
mod diff;
mod duplicates;
mod exported;
pub mod hook;
mod json;
pub mod masking;
mod object;
mod scalar;
pub mod secret;
mod set;
#[cfg(test)]
mod tests;
mod value;
pub mod variable;
mod yaml;

pub use diff::Differ;
pub use object::{IdentityError, OWNER_ANNOTATION, OWNER_LABEL, ObjectId, split_api_version};
use serde_json::Value;
pub use set::{Manifest, ManifestSet, unwrap_lists};
pub use value::{depth, drop_nulls, items};

pub const MAX_WORK_BYTES: usize = 64 << 20;
pub const MAX_WORK_OBJECTS: usize = 10_000;
pub const MAX_OBJECT_BYTES: usize = 3 << 20;
pub const MAX_OBJECT_DEPTH: usize = 120;
/// Indentation and comments make a text larger than what it holds.
pub const MAX_TEXT_BYTES: usize = 2 * MAX_WORK_BYTES;
pub const MAX_WARNINGS: usize = 100;

/// One YAML document or JSON value that is not empty.
pub struct Document {
    pub value: Value,
    pub line: usize,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct SyntaxError {
    pub line: usize,
    pub problem: String,
}

/// The documents of a text, one at a time, so that only one is in memory. It ends after the first error.
pub fn documents(text: &str) -> Box<dyn Iterator<Item = Result<Document, SyntaxError>> + '_> {
    let text = text.trim_start_matches('\u{feff}');
    // YAML in flow style also starts with a brace, so JSON is tried and not assumed.
    let all: Box<dyn Iterator<Item = _>> = match json::check(text) {
        Some(Ok(())) => Box::new(json::documents(text)),
        Some(Err(error))
            if json::looks_strict(text)
                && yaml::documents(text).any(|document| document.is_err()) =>
        {
            Box::new(std::iter::once(Err(error)))
        }
        _ => Box::new(yaml::documents(text)),
    };
    let mut failed = false;
    let until_error =
        all.take_while(move |document| !std::mem::replace(&mut failed, document.is_err()));
    Box::new(until_error.filter(|document| {
        !matches!(
            document,
            Ok(Document {
                value: Value::Null,
                ..
            })
        )
    }))
}

#[derive(Debug, thiserror::Error)]
pub enum ToYamlError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Yaml(#[from] serde_saphyr::ser::Error),
}

/// Writes YAML that [`documents`] and kubectl read back as the same value.
pub fn to_yaml(value: &impl serde::Serialize) -> Result<String, ToYamlError> {
    let meaning = serde_json::to_value(value)?;
    // Folding would break long tokens over lines.
    let options =
        serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX, min_fold_chars: usize::MAX };
    let yaml = serde_saphyr::to_string_with_options(value, options)?;
    // The writer's idea of what needs quotes is not kubectl's in every corner. JSON is YAML too, and has no corners.
    let reads_back = documents(&yaml)
        .next()
        .is_some_and(|document| document.is_ok_and(|read| read.value == meaning));
    Ok(if reads_back {
        yaml
    } else {
        format!("{meaning:#}\n")
    })
}
