//! Health rules for well-known operators, where the conventions would not be enough. They are data,
//! in CEL.
//!
//! The files are read when the first custom resource is judged, and an expression is compiled when
//! its kind first is.
//!
//! To add an operator, write a [`Rule`] in a file under `rules/` that [`FILES`] lists. In
//! `examples.yaml`, give it a Healthy example, an unhealthy one, and one that each check decides.
//! Then list it in `docs/health.md`.

#[cfg(test)]
pub(super) mod tests;

use std::sync::{LazyLock, OnceLock};

use serde::Deserialize;
use serde_json::Value;
use towline_common::model::{
    manifest::{self, ObjectId},
    spec::cel::{Condition, EvaluationError},
    text::glob,
};

use super::convention::{Subject, status_message};
use crate::executor::decide::{
    health::status::{condition, explanation, is_behind, not_observed},
    object::finding::Finding,
};

const FILES: &[&str] = &[
    include_str!("rules/argo.yaml"),
    include_str!("rules/data.yaml"),
    include_str!("rules/delivery.yaml"),
    include_str!("rules/infrastructure.yaml"),
    include_str!("rules/platform.yaml"),
    include_str!("rules/settings.yaml"),
];

static RULES: LazyLock<Vec<Rule>> =
    LazyLock::new(|| FILES.iter().flat_map(|file| read(file)).flatten().collect());

/// One document of a rules file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    /// Each is `group/Kind`, in which `*` stands for anything.
    kinds: Vec<String>,
    #[serde(default)]
    except: Vec<String>,
    status: Option<StatusNeed>,
    /// `status` holds only for the objects of which this is true.
    only: Option<Expression>,
    /// The first that is true decides. If none is, the conventions do.
    #[serde(default)]
    checks: Vec<Check>,
}

/// Whether a kind must have a status to be Healthy, where its definition would mislead.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub(super) enum StatusNeed {
    /// A usual install writes none, or none that tells of health. The object is Healthy unless it
    /// says otherwise.
    Optional,
    /// Its controller writes one, although the kind has no status subresource.
    Required,
}

/// A test of an object, and the finding if it is true.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Check {
    when: Expression,
    then: CheckResult,
    /// Needed unless the result is Healthy, which shows neither a reason nor a message.
    #[serde(default)]
    reason: String,
    #[serde(default)]
    message: String,
    /// The type of the condition whose own reason and message are shown.
    condition: Option<String>,
    /// Points to a value that ends the message.
    show: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
enum CheckResult {
    Healthy,
    Progressing,
    /// Counts as Progressing if the status may be from before the latest change.
    Failed,
}

/// CEL, which is compiled when it is first needed.
#[derive(Deserialize)]
#[serde(transparent)]
struct Expression {
    source: String,
    #[serde(skip)]
    compiled: OnceLock<Option<Condition>>,
}

#[derive(Debug, thiserror::Error)]
enum RuleFileError {
    #[error(transparent)]
    Syntax(#[from] manifest::SyntaxError),
    #[error(transparent)]
    Shape(#[from] serde_json::Error),
}

/// The tests read every file and compile every expression, so no error of either sort reaches an
/// agent.
fn read<T: serde::de::DeserializeOwned>(
    file: &str,
) -> impl Iterator<Item = Result<T, RuleFileError>> {
    manifest::documents(file).map(|document| Ok(serde_json::from_value(document?.value)?))
}

fn rules_for(id: &ObjectId) -> impl Iterator<Item = &'static Rule> {
    let name = format!("{}/{}", id.group, id.kind);
    let fits = move |patterns: &[String]| patterns.iter().any(|pattern| glob(pattern, &name));
    RULES
        .iter()
        .filter(move |rule| fits(&rule.kinds) && !fits(&rule.except))
}

pub(super) fn status_need(subject: &Subject<'_>) -> Option<StatusNeed> {
    let applies = |rule: &&Rule| {
        rule.only
            .as_ref()
            .is_none_or(|only| only.evaluate(subject.object) == Ok(true))
    };
    rules_for(subject.id)
        .filter(applies)
        .find_map(|rule| rule.status)
}

/// None if no rule has anything to say.
pub(super) fn assess(subject: &Subject<'_>) -> Option<Finding> {
    rules_for(subject.id)
        .flat_map(|rule| &rule.checks)
        .find_map(|check| check.apply(subject))
}

impl Expression {
    fn evaluate(&self, object: &Value) -> Result<bool, EvaluationError> {
        let compiled = self
            .compiled
            .get_or_init(|| Condition::compile(&self.source).ok());
        compiled
            .as_ref()
            .map_or(Ok(false), |condition| condition.evaluate(object))
    }
}

impl Check {
    fn apply(&self, subject: &Subject<'_>) -> Option<Finding> {
        match self.when.evaluate(subject.object) {
            Ok(true) => Some(self.finding(subject)),
            Err(EvaluationError::TooCostly) => {
                let message =
                    "its status is too large for the built-in rule; give it a health rule";
                Some(Finding::progressing("HealthTooCostly", message))
            }
            // An error is a field that is not there, so the check is not about this object.
            _ => None,
        }
    }

    fn finding(&self, subject: &Subject<'_>) -> Finding {
        let object = subject.object;
        let source = self
            .condition
            .as_ref()
            .and_then(|kind| condition(object, kind))
            .unwrap_or(&Value::Null);
        if is_behind(object, &source["observedGeneration"]) {
            return not_observed();
        }
        // The operator's reason for a pause need not say that it is one.
        let reason = if self.reason == "Paused" {
            self.reason.clone()
        } else {
            explanation(source, &self.reason).reason
        };
        let message = self.message(object, source);
        match self.then {
            CheckResult::Healthy => Finding::HEALTHY,
            CheckResult::Progressing => Finding::progressing(reason, message),
            CheckResult::Failed => {
                subject.failure_if_current(Finding::failed(reason, message), source)
            }
        }
    }

    /// The rule's words, and then the operator's.
    fn message(&self, object: &Value, condition: &Value) -> String {
        let shown = self
            .show
            .as_ref()
            .and_then(|path| object.pointer(path)?.as_str());
        let ours = format!("{} {}", self.message, shown.unwrap_or_default());
        let theirs = condition["message"]
            .as_str()
            .or_else(|| status_message(&object["status"]))
            .unwrap_or_default();
        match (ours.trim(), theirs) {
            ("", only) | (only, "") => only.to_owned(),
            (ours, theirs) => format!("{ours}: {theirs}"),
        }
    }
}
