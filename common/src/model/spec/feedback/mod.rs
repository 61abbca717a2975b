//! Feedback: values picked from a live object by a JSONPath, as RFC 9535 or kubectl writes it.

mod kubectl_syntax;
#[cfg(test)]
mod properties;
mod select;
#[cfg(test)]
mod tests;

use std::io;

use jsonpath_rust::parser::{model::JpQuery, parse_json_path};
use serde::Serialize;
use serde_json::Value;

use self::select::{Dialect, Selection};
use crate::model::{
    evaluator::{self, Budget, OverBudget, Panicked},
    text::{clip, quote},
};

const MAX_PATH_BYTES: usize = 256;
const MAX_VALUE_BYTES: usize = 1024;
/// The parser backtracks at each `(` and `?`.
const MAX_NESTING: usize = 6;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    #[error("the path is over the limit of {MAX_PATH_BYTES} bytes")]
    TooLong,
    #[error("{} is too costly: it has over {MAX_NESTING} of '(' and '?'", quote(.0))]
    TooNested(String),
    #[error("{} is a template; give one path, such as {{.status.phase}}", quote(.0))]
    Template(String),
    #[error("{} is not a JSONPath such as $.status.phase", quote(.0))]
    Malformed(String),
    #[error("{} calls a function other than length, count and value", quote(.0))]
    UnknownFunction(String),
    #[error(transparent)]
    Panicked(#[from] Panicked),
}

/// A compiled path.
pub struct JsonPath {
    query: JpQuery,
    dialect: Dialect,
    is_extended: bool,
}

impl JsonPath {
    pub fn compile(text: &str) -> Result<Self, PathError> {
        evaluator::compile(|| Self::parse(text))
    }

    /// Whether an agent without `work.v2` would refuse it.
    pub fn is_extended(&self) -> bool {
        self.is_extended
    }

    /// A string as it is, anything else as JSON, and several matches as a list. None also if it
    /// costs too much.
    pub fn read(&self, object: &Value) -> Option<String> {
        evaluator::run(|budget| self.read_within(object, budget)).ok()?
    }

    fn parse(text: &str) -> Result<Self, PathError> {
        let bare = text
            .strip_prefix('{')
            .and_then(|text| text.strip_suffix('}'))
            .unwrap_or(text);
        if bare.len() > MAX_PATH_BYTES {
            return Err(PathError::TooLong);
        }
        let syntax = kubectl_syntax::outside_quotes(bare);
        if syntax.matches(['(', '?']).count() > MAX_NESTING {
            return Err(PathError::TooNested(text.into()));
        }
        if syntax.contains(['{', '}']) {
            return Err(PathError::Template(text.into()));
        }
        let written = if bare.starts_with('.') {
            format!("${bare}")
        } else {
            bare.to_owned()
        };
        let as_written = parse_json_path(&written).ok();
        let is_extended = as_written.is_none()
            || written.len() > MAX_PATH_BYTES
            || syntax.contains("..")
            || syntax.contains(',')
            || syntax.trim_start_matches('$').contains('$');
        let rewritten = || parse_json_path(&kubectl_syntax::to_standard(bare)?).ok();
        let Some(query) = as_written.or_else(rewritten) else {
            return Err(PathError::Malformed(text.into()));
        };
        if !select::supports(&query.segments) {
            return Err(PathError::UnknownFunction(text.into()));
        }
        let dialect = if text.starts_with('$') {
            Dialect::Standard
        } else {
            Dialect::Kubectl
        };
        Ok(Self {
            query,
            dialect,
            is_extended,
        })
    }

    fn read_within(&self, object: &Value, budget: Budget) -> Result<Option<String>, OverBudget> {
        let mut selection = Selection {
            root: object,
            dialect: self.dialect,
            budget,
        };
        let found = selection.follow(&self.query.segments, object)?;
        Ok(match found[..] {
            [] => None,
            [Value::String(text)] => Some(clip(text, MAX_VALUE_BYTES)),
            [value] => Some(clipped_json(value)),
            _ => Some(clipped_json(&found)),
        })
    }
}

/// Stops writing at the limit, as matches may hold each other and so be far larger than the object.
fn clipped_json(value: &impl Serialize) -> String {
    let mut buffer = io::Cursor::new([0; MAX_VALUE_BYTES + 4]);
    // Writing fails once the buffer is full, and what fits is all that is wanted.
    let _ = serde_json::to_writer(&mut buffer, value);
    let written = &buffer.get_ref()[..buffer.position() as usize];
    clip(&String::from_utf8_lossy(written), MAX_VALUE_BYTES)
}
