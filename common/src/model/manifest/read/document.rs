//! What reading gives: a document, or the reason why there is none.

use serde_json::Value;

use crate::model::{manifest::limits::LimitError, text::quote};

/// One YAML document or JSON value that is not empty.
pub struct Document {
    pub value: Value,
    /// Where it starts in its text, counted from 1.
    pub line: usize,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct SyntaxError {
    pub line: usize,
    pub problem: SyntaxProblem,
}

/// Why a text cannot be read. No variant carries a value from it, which may be a Secret's.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxProblem {
    #[error("invalid JSON: {reason}")]
    InvalidJson { reason: String },
    #[error("invalid YAML at column {column}: {reason}")]
    InvalidYaml { column: usize, reason: String },
    #[error("the document ends too early")]
    UnexpectedEnd,
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error(
        "the key {} is given twice with different values; keep one",
        quote(key)
    )]
    DuplicateKey { key: String },
    #[error(
        "the key {} is given twice with different values; is a '---' missing between two objects?",
        quote(key)
    )]
    MissingSeparator { key: String },
    #[error("a key is empty or null; quote it if it is text")]
    NullKey,
    #[error("a key is a list or a map; if this is a {{{{ template }}}}, render it first")]
    CollectionKey,
    #[error("this key reads as a number that cannot be kept exactly; quote it")]
    InexactKey,
    #[error("a number is out of range")]
    NumberOutOfRange,
    #[error("JSON has no infinity or NaN; quote the value if it is text")]
    NotFinite,
    #[error("the value does not fit its tag !!{tag}")]
    TagMismatch { tag: &'static str },
    #[error("a !!binary value is not text in base64")]
    BinaryNotText,
    #[error("an alias refers to a value that holds it, or to another document")]
    UnresolvedAlias,
    #[error("'<<' needs a map or a list of maps")]
    MergeOfNonMap,
}

impl SyntaxProblem {
    pub(super) fn on_line(self, line: usize) -> SyntaxError {
        SyntaxError {
            line,
            problem: self,
        }
    }
}
