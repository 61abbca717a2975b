//! Replaces `${cluster.X}` inside the strings of an object that is already parsed, so a value is never read as syntax.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use towline_common::model::{
    manifest::{
        MAX_OBJECT_BYTES,
        masking::{ANY_ITEM, MAX_ANNOTATION_BYTES, Path, SECRET_FIELDS_ANNOTATION},
        variable::{Part, parts},
    },
    names::check_label_key,
    text::quote,
};

const KNOWN: &str = "use ${cluster.name}, ${cluster.labels.K}, .claims.K, .vars.K or .secrets.K, or write $${ for ${";
/// Each path holds its own copy of every key above it.
const MAX_PATH_BYTES: usize = 1 << 20;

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

/// Adds the variables that `value` uses to `found`. An unknown one is quoted only if `may_quote`.
pub(super) fn variables(
    value: &Value,
    may_quote: bool,
    found: &mut BTreeSet<String>,
) -> Result<(), String> {
    fn walk(
        value: &Value,
        may_quote: bool,
        found: &mut BTreeSet<String>,
    ) -> Result<(), (String, String)> {
        let below = |step: &dyn std::fmt::Display, (at, problem)| (format!("/{step}{at}"), problem);
        match value {
            Value::String(text) => parts(text).try_for_each(|part| {
                let problem = match part {
                    Part::Text(_) => return Ok(()),
                    Part::Variable(variable) if is_known(variable) => {
                        found.insert(variable.into());
                        return Ok(());
                    }
                    Part::Variable(variable) if may_quote => {
                        format!(
                            "{} is not a variable",
                            quote(&format!("${{cluster.{variable}}}"))
                        )
                    }
                    Part::Variable(_) => "a ${cluster...} is not a variable".into(),
                    Part::Unclosed => "a ${cluster. has no closing }".into(),
                };
                Err((String::new(), problem))
            }),
            Value::Array(items) => (items.iter().enumerate()).try_for_each(|(index, item)| {
                walk(item, may_quote, found).map_err(|error| below(&index, error))
            }),
            Value::Object(fields) => (fields.iter()).try_for_each(|(key, field)| {
                walk(field, may_quote, found).map_err(|error| below(key, error))
            }),
            _ => Ok(()),
        }
    }
    walk(value, may_quote, found).map_err(|(at, problem)| match at.as_str() {
        "" => format!("{problem}; {KNOWN}"),
        at => format!("at {}, {problem}; {KNOWN}", quote(at)),
    })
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
) -> Result<&'a str, String> {
    match part {
        Part::Text(text) => Ok(text),
        Part::Variable(variable) => value_of(variable).ok_or_else(|| missing(variable)),
        Part::Unclosed => Err("a ${cluster. has no closing }".into()),
    }
}

fn missing(variable: &str) -> String {
    let cure = match variable.split_once('.') {
        Some(("labels", key)) => format!("; set it with `towline label cluster NAME {key}=VALUE`"),
        Some(("claims", key)) => format!("; start its agent with --claim {key}=VALUE"),
        Some(("vars", key)) => {
            format!("; set it with `towline cluster set NAME --var {key}=VALUE`")
        }
        Some(("secrets", key)) => {
            format!("; set it with `towline cluster set NAME --secret-file {key}=FILE`")
        }
        _ => String::new(),
    };
    format!("the cluster has no value for ${{cluster.{variable}}}{cure}")
}

/// An object that takes a secret also gets the annotation which says where.
pub(super) fn substitute(
    object: &mut Value,
    values: &BTreeMap<String, String>,
) -> Result<(), String> {
    let paths = Substitution {
        values,
        written: 0,
        path_bytes: 0,
    }
    .visit(object)?;
    if paths.is_empty() {
        return Ok(());
    }
    let paths = Some(json!(paths).to_string()).filter(|text| text.len() <= MAX_ANNOTATION_BYTES);
    let annotations = &mut object["metadata"]["annotations"];
    // Anything else is refused with the rest of the metadata.
    if annotations.is_null() || annotations.is_object() {
        annotations[SECRET_FIELDS_ANNOTATION] = paths
            .unwrap_or_else(|| json!([Path::new()]).to_string())
            .into();
    }
    Ok(())
}

struct Substitution<'a> {
    values: &'a BTreeMap<String, String>,
    written: usize,
    path_bytes: usize,
}

impl Substitution<'_> {
    /// Returns the paths, from `value` down, of the strings that took a secret.
    fn visit(&mut self, value: &mut Value) -> Result<BTreeSet<Path>, String> {
        let mut paths = BTreeSet::new();
        match value {
            Value::String(text) if text.contains("${") => {
                let path = takes_secret(text).then(Path::new);
                *text = self.expand(text)?;
                return Ok(path.into_iter().collect());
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
                    let step = item["name"]
                        .as_str()
                        .filter(|_| !is_name_secret)
                        .unwrap_or(ANY_ITEM);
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

    fn expand(&mut self, text: &str) -> Result<String, String> {
        let mut expanded = String::with_capacity(text.len());
        for part in parts(text) {
            let piece = resolve(part, |variable| {
                self.values.get(variable).map(String::as_str)
            })?;
            self.written += piece.len();
            if self.written > MAX_OBJECT_BYTES {
                return Err(format!(
                    "the result is over the limit of {} MiB for an object",
                    MAX_OBJECT_BYTES >> 20
                ));
            }
            expanded.push_str(piece);
        }
        Ok(expanded)
    }
}
