//! Replaces `${cluster.X}` inside the strings of an object that is already parsed, so a value is
//! never read as syntax.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use towline_common::model::{
    manifest::{
        MAX_OBJECT_BYTES,
        masking::{ANY_ITEM, MAX_ANNOTATION_BYTES, SECRET_FIELDS_ANNOTATION},
        secret::Path,
        variable::{Part, parts},
    },
    names::check_label_key,
    text::quote,
};

const USAGE: &str = "use ${cluster.name}, ${cluster.labels.K}, .claims.K, .vars.K or .secrets.K, or write $${ for ${";
/// Each path holds its own copy of every key above it.
const MAX_PATH_BYTES: usize = 1 << 20;
const UNCLOSED: &str = "a ${cluster. has no closing }";

/// Whether an error may repeat the text that it is about, which in a Secret it may not.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quoting {
    Allowed,
    Forbidden,
}

/// A `${cluster.` in a Work that no cluster could fill.
#[derive(Debug, thiserror::Error)]
#[error("{}{problem}; {USAGE}", location(pointer))]
pub(super) struct BadVariable {
    /// The way to its string, such as `/data/k`.
    pointer: String,
    problem: VariableProblem,
}

#[derive(Debug, thiserror::Error)]
enum VariableProblem {
    #[error("{} is not a variable", quote(.0))]
    Unknown(String),
    #[error("a ${{cluster...}} is not a variable")]
    UnknownUnquoted,
    #[error("{UNCLOSED}")]
    Unclosed,
}

impl BadVariable {
    fn under(self, step: impl std::fmt::Display) -> Self {
        Self {
            pointer: format!("/{step}{}", self.pointer),
            ..self
        }
    }
}

fn location(pointer: &str) -> String {
    if pointer.is_empty() {
        String::new()
    } else {
        format!("at {}, ", quote(pointer))
    }
}

/// Why an object's variables cannot be replaced for one cluster.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SubstituteError {
    #[error(
        "the cluster has no value for ${{cluster.{variable}}}{}",
        how_to_set(variable)
    )]
    Missing { variable: String },
    #[error("{UNCLOSED}")]
    Unclosed,
    #[error("the result is over the limit of {} MiB for an object", MAX_OBJECT_BYTES >> 20)]
    TooLarge,
}

pub(super) fn is_secret(variable: &str) -> bool {
    variable.starts_with("secrets.")
}

pub(super) fn takes_secret(text: &str) -> bool {
    parts(text).any(|part| matches!(part, Part::Variable(variable) if is_secret(variable)))
}

pub(super) fn has_variable(text: &str) -> bool {
    parts(text).any(|part| matches!(part, Part::Variable(variable) if is_known(variable)))
}

fn is_known(variable: &str) -> bool {
    match variable.split_once('.') {
        Some(("labels" | "claims" | "vars" | "secrets", key)) => check_label_key(key).is_ok(),
        _ => variable == "name",
    }
}

/// Adds the variables that `value` uses to `found`.
pub(super) fn collect_variables(
    value: &Value,
    quoting: Quoting,
    found: &mut BTreeSet<String>,
) -> Result<(), BadVariable> {
    match value {
        Value::String(text) => {
            collect_from_text(text, quoting, found).map_err(|problem| BadVariable {
                pointer: String::new(),
                problem,
            })?;
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                collect_variables(item, quoting, found).map_err(|bad| bad.under(index))?;
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                collect_variables(field, quoting, found).map_err(|bad| bad.under(key))?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn collect_from_text(
    text: &str,
    quoting: Quoting,
    found: &mut BTreeSet<String>,
) -> Result<(), VariableProblem> {
    for part in parts(text) {
        match part {
            Part::Text(_) => {}
            Part::Variable(variable) if is_known(variable) => {
                found.insert(variable.into());
            }
            Part::Variable(variable) if quoting == Quoting::Allowed => {
                return Err(VariableProblem::Unknown(format!("${{cluster.{variable}}}")));
            }
            Part::Variable(_) => return Err(VariableProblem::UnknownUnquoted),
            Part::Unclosed => return Err(VariableProblem::Unclosed),
        }
    }
    Ok(())
}

/// One name or namespace as a cluster gets it. None if the cluster lacks a variable.
pub(crate) fn fill<'a>(
    text: &'a str,
    value_of: impl Fn(&str) -> Option<&'a str>,
) -> Option<String> {
    parts(text)
        .map(|part| resolve(part, &value_of).ok())
        .collect()
}

fn resolve<'a>(
    part: Part<'a>,
    value_of: impl Fn(&str) -> Option<&'a str>,
) -> Result<&'a str, SubstituteError> {
    match part {
        Part::Text(text) => Ok(text),
        Part::Variable(variable) => value_of(variable).ok_or_else(|| SubstituteError::Missing {
            variable: variable.into(),
        }),
        Part::Unclosed => Err(SubstituteError::Unclosed),
    }
}

fn how_to_set(variable: &str) -> String {
    match variable.split_once('.') {
        Some(("labels", key)) => format!("; set it with `towline label cluster NAME {key}=VALUE`"),
        Some(("claims", key)) => format!("; start its agent with --claim {key}=VALUE"),
        Some(("vars", key)) => {
            format!("; set it with `towline cluster set NAME --var {key}=VALUE`")
        }
        Some(("secrets", key)) => {
            format!("; set it with `towline cluster set NAME --secret-file {key}=FILE`")
        }
        _ => String::new(),
    }
}

/// An object that takes a secret also gets the annotation which says where.
pub(super) fn substitute(
    object: &mut Value,
    values: &BTreeMap<String, String>,
) -> Result<(), SubstituteError> {
    let mut substitution = Substitution {
        values,
        written_bytes: 0,
        path_bytes: 0,
    };
    let paths = substitution.visit(object)?;
    if paths.is_empty() {
        return Ok(());
    }
    let mut annotation = json!(paths).to_string();
    if annotation.len() > MAX_ANNOTATION_BYTES {
        // The empty path makes the whole object secret.
        annotation = json!([Path::new()]).to_string();
    }
    let annotations = &mut object["metadata"]["annotations"];
    // Anything else is refused with the rest of the metadata.
    if annotations.is_null() || annotations.is_object() {
        annotations[SECRET_FIELDS_ANNOTATION] = annotation.into();
    }
    Ok(())
}

/// One walk over one object.
struct Substitution<'a> {
    values: &'a BTreeMap<String, String>,
    written_bytes: usize,
    /// Roughly what the paths to secrets have cost so far.
    path_bytes: usize,
}

impl Substitution<'_> {
    /// Returns the paths, from `value` down, of the strings that took a secret.
    fn visit(&mut self, value: &mut Value) -> Result<BTreeSet<Path>, SubstituteError> {
        let mut paths = BTreeSet::new();
        match value {
            Value::String(text) if text.contains("${") => {
                if takes_secret(text) {
                    paths.insert(Path::new());
                }
                *text = self.expand(text)?;
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    let below = self.visit(field)?;
                    paths.extend(self.prefixed(key, below));
                }
            }
            Value::Array(items) => {
                for item in items {
                    let below = self.visit(item)?;
                    let is_name_secret = below.iter().any(|path| *path == ["name"]);
                    let step = match item["name"].as_str() {
                        Some(name) if !is_name_secret => name,
                        _ => ANY_ITEM,
                    };
                    paths.extend(self.prefixed(step, below));
                }
            }
            _ => {}
        }
        Ok(paths)
    }

    /// Once the paths have grown too large, all below `step` counts as secret.
    fn prefixed(&mut self, step: &str, below: BTreeSet<Path>) -> Vec<Path> {
        self.path_bytes = self
            .path_bytes
            .saturating_add(below.len() * (step.len() + size_of::<String>()));
        if self.path_bytes > MAX_PATH_BYTES && !below.is_empty() {
            return vec![vec![step.into()]];
        }
        below
            .into_iter()
            .map(|path| [step.to_owned()].into_iter().chain(path).collect())
            .collect()
    }

    fn expand(&mut self, text: &str) -> Result<String, SubstituteError> {
        let mut expanded = String::with_capacity(text.len());
        for part in parts(text) {
            let piece = resolve(part, |variable| {
                self.values.get(variable).map(String::as_str)
            })?;
            self.written_bytes += piece.len();
            if self.written_bytes > MAX_OBJECT_BYTES {
                return Err(SubstituteError::TooLarge);
            }
            expanded.push_str(piece);
        }
        Ok(expanded)
    }
}
