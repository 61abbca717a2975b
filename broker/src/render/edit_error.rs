//! Why an override cannot be read or applied.
//!
//! The fuzz target compiles this file without `thiserror`, so the messages are written out.

use std::{error::Error, fmt};

use json_patch::PatchErrorKind;
use towline_common::model::{
    evaluator::Panicked,
    manifest::{MAX_OBJECT_BYTES, MAX_OBJECT_DEPTH, SyntaxError},
    text::quote,
};

/// What is wrong with the text of a patch.
#[derive(Debug)]
pub(crate) enum PatchError {
    Syntax(SyntaxError),
    NotOneDocument,
    NotAMap,
    NotAList,
    Operation { index: usize, cause: OperationError },
}

/// What is wrong with the text of one operation of a JSON patch.
#[derive(Debug)]
pub(crate) enum OperationError {
    UnknownOp,
    MissingField(&'static str),
    UnknownField(String),
    NotAPointer,
}

/// Why a well-formed override fails on an object. No variant holds a value, which may be secret.
#[derive(Debug)]
pub(crate) enum EditError {
    OverBudget {
        limit_bytes: usize,
    },
    TooLarge,
    TooDeep,
    Patch(PatchErrorKind),
    Panicked(Panicked),
    Operation {
        index: usize,
        path: String,
        cause: Box<Self>,
    },
}

impl fmt::Display for PatchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syntax(cause) => cause.fmt(f),
            Self::NotOneDocument => f.write_str("it must be one YAML or JSON document"),
            Self::NotAMap => {
                f.write_str("it must be a map; a list of operations goes in jsonPatch")
            }
            Self::NotAList => {
                f.write_str("it must be a list of operations; a map goes in mergePatch")
            }
            Self::Operation { index, cause } => write!(f, "operation {index}: {cause}"),
        }
    }
}

impl fmt::Display for OperationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownOp => {
                f.write_str("op must be one of add, remove, replace, move, copy and test")
            }
            Self::MissingField(field) => write!(f, "{field} is required"),
            Self::UnknownField(field) => write!(f, "unknown field {}", quote(field)),
            Self::NotAPointer => {
                f.write_str("path and from must be JSON pointers, such as /spec/replicas")
            }
        }
    }
}

impl fmt::Display for EditError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OverBudget { limit_bytes } => write!(
                f,
                "the overrides handle more than the limit of {} MiB; narrow their `match`",
                limit_bytes >> 20
            ),
            Self::TooLarge => write!(
                f,
                "the result is over the limit of {} MiB for an object",
                MAX_OBJECT_BYTES >> 20
            ),
            Self::TooDeep => write!(f, "nesting is over the limit of {MAX_OBJECT_DEPTH} levels"),
            Self::Patch(PatchErrorKind::InvalidPointer) => {
                f.write_str("the object has no such path")
            }
            Self::Patch(PatchErrorKind::InvalidFromPointer) => {
                f.write_str("the object has nothing at `from`")
            }
            Self::Patch(other) => other.fmt(f),
            Self::Panicked(cause) => cause.fmt(f),
            Self::Operation { index, path, cause } => {
                write!(f, "operation {index} at {}: {cause}", quote(path))
            }
        }
    }
}

impl Error for PatchError {}
impl Error for OperationError {}
impl Error for EditError {}
