//! The health of a custom resource, by the conventions that controllers follow in a status.
//!
//! It is Healthy only if its status says something good, and nothing bad.

mod conditions;
mod counts;
mod phases;
mod suggestion;
mod tone;

use serde_json::{Value, json};
use towline_common::model::{manifest::ObjectId, states::ObjectState};

use self::{
    phases::{ELSEWHERE, Field},
    tone::Words,
};
use crate::executor::decide::{health::status::generation, object::finding::Finding};

/// Bounds the work on a status that lists thousands of things.
const MAX_PARTS: usize = 256;
const MAX_FIELDS: usize = 128;

/// What one piece of a status says of the object's health.
enum Sign {
    /// The whole object is well.
    Proof,
    /// Enough, unless there is a doubt.
    Hint,
    /// Such as a phase that is not understood.
    Doubt,
    Bad(Finding),
}

/// The object that is judged.
pub(super) struct Subject<'a> {
    pub(super) id: &'a ObjectId,
    pub(super) object: &'a Value,
    /// It runs once, to an end.
    pub(super) is_task: bool,
}

impl<'a> Subject<'a> {
    pub(super) fn new(id: &'a ObjectId, object: &'a Value) -> Self {
        let kind = Words::of(&id.kind);
        let is_repeated = kind.has("cron periodic recurring scaled schedule scheduled session");
        let is_task = kind
            .ends_with("backup experiment job migration restore run snapshot workflow")
            && !is_repeated;
        Self {
            id,
            object,
            is_task,
        }
    }

    /// A failure halts a rollout, so one that may be left from before the latest change only holds
    /// it.
    pub(super) fn terminal(&self, failure: Finding, condition: &Value) -> Finding {
        let latest = self.object["metadata"]["generation"].as_i64().unwrap_or(1);
        // Without a status subresource, a task's own progress raises its generation.
        let is_current = self.is_current_by(condition) || latest == 1 || self.is_task;
        if is_current {
            failure
        } else {
            Finding {
                state: ObjectState::Progressing,
                ..failure
            }
        }
    }

    /// Whether the status, or this condition of it, names the latest generation.
    fn is_current_by(&self, condition: &Value) -> bool {
        let latest = self.object["metadata"]["generation"].as_i64().unwrap_or(1);
        let dates = [
            &self.object["status"]["observedGeneration"],
            &condition["observedGeneration"],
        ];
        dates
            .into_iter()
            .any(|observed| generation(observed) == Some(latest))
    }
}

/// What a controller says in words, beside a phase.
pub(super) fn status_message(holder: &Value) -> Option<&str> {
    let fields = [
        "message",
        "phaseReason",
        "errorMessage",
        "failureMessage",
        "failureReason",
        "error",
        "reason",
        "description",
    ];
    fields
        .into_iter()
        .find_map(|field| holder[field].as_str().filter(|words| !words.is_empty()))
}

/// None if the status says nothing that is understood.
pub(super) fn assess(subject: &Subject<'_>) -> Option<Finding> {
    let signs = signs(subject);
    let has = |wanted: fn(&Sign) -> bool| signs.iter().any(wanted);
    let is_good = has(|sign| matches!(sign, Sign::Proof))
        || has(|sign| matches!(sign, Sign::Hint)) && !has(|sign| matches!(sign, Sign::Doubt));
    let findings = signs.into_iter().filter_map(|sign| {
        if let Sign::Bad(finding) = sign {
            Some(finding)
        } else {
            None
        }
    });
    // The worst, and of those the first that explains itself.
    let worst = findings.min_by_key(|finding| {
        (
            finding.state != ObjectState::Failed,
            finding.message.is_empty(),
        )
    });
    worst.or(is_good.then_some(Finding::HEALTHY))
}

pub(super) fn no_status(id: &ObjectId) -> Finding {
    let rule = suggestion::rule(id, &Value::Null);
    let message = format!(
        "no controller has written its status yet; if none will, add to the Work's rules: {rule}"
    );
    Finding::progressing("NoStatus", message)
}

pub(super) fn unknown_status(id: &ObjectId, status: &Value) -> Finding {
    let rule = suggestion::rule(id, status);
    let message = format!(
        "its status does not say that it is ready in a way that Towline knows; if it is, \
         add to the Work's rules: {rule}"
    );
    Finding::progressing("UnknownStatus", message)
}

fn signs(subject: &Subject<'_>) -> Vec<Sign> {
    let status = &subject.object["status"];
    if status.is_string() {
        let holder = json!({"phase": status});
        return fields(&holder, "status")
            .filter_map(|field| field.sign(subject))
            .collect();
    }
    let mut conditions = conditions::current(status);
    conditions::drop_covered(&mut conditions, subject.object);
    let is_summed_up = conditions
        .iter()
        .any(|condition| condition.sums_up(subject));
    conditions.retain(|condition| !is_summed_up || condition.outranks_ready());
    conditions.sort_by_key(|condition| !condition.is_ready());

    let mut signs: Vec<_> = conditions
        .iter()
        .filter_map(|condition| condition.sign(subject))
        .collect();
    let counting =
        fields(status, "status").filter(|field| !is_summed_up || phases::is_main(&field.name));
    signs.extend(counting.filter_map(|field| field.sign(subject)));
    if !subject.is_task {
        signs.extend(counts::signs(subject.object));
    }
    if is_summed_up {
        // `health.status` speaks of the whole object, as `health` does.
        let health =
            fields(&status["health"], "status.health").filter(|field| phases::is_main(&field.name));
        signs.extend(
            health
                .filter_map(|field| field.sign(subject))
                .filter(|sign| matches!(sign, Sign::Bad(_))),
        );
    }
    // A task may succeed although some of its steps failed.
    let has_succeeded = subject.is_task && signs.iter().any(|sign| matches!(sign, Sign::Proof));
    if !is_summed_up && !has_succeeded {
        // With conditions of its own, the whole does not leave it to its parts to say that it is
        // well.
        let counts = |sign: &Sign| conditions.is_empty() || !matches!(sign, Sign::Hint);
        signs.extend(
            parts(status)
                .flat_map(|part| part.signs(subject))
                .filter(counts),
        );
    }
    signs
}

fn fields<'a>(holder: &'a Value, path: &'a str) -> impl Iterator<Item = Field<'a>> {
    let keys = holder
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys())
        .take(MAX_FIELDS);
    keys.map(move |key| Field {
        holder,
        path,
        key,
        name: Words::of(key),
    })
}

/// Something inside a status that may have conditions or a phase of its own, such as a route's
/// parent.
struct Part<'a> {
    path: String,
    holder: &'a Value,
}

fn parts(status: &Value) -> impl Iterator<Item = Part<'_>> {
    let fields = status.as_object().into_iter().flatten().filter(|(key, _)| {
        let name = Words::of(key);
        !name.has(ELSEWHERE) && !name.is("conditions") && *key != "atProvider"
    });
    let parts = fields.flat_map(|(key, value)| {
        let items = value.as_array().into_iter().flatten().enumerate();
        let items = items.map(move |(index, holder)| Part {
            path: format!("status.{key}[{index}]"),
            holder,
        });
        let members = value
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| !Words::of(name).has(ELSEWHERE));
        let members = members.map(move |(name, holder)| Part {
            path: format!("status.{key}.{name}"),
            holder,
        });
        std::iter::once(Part {
            path: format!("status.{key}"),
            holder: value,
        })
        .chain(items)
        .chain(members)
    });
    parts.filter(|part| part.holder.is_object()).take(MAX_PARTS)
}

impl Part<'_> {
    /// A part that is well is only a hint that the whole is.
    fn signs(&self, subject: &Subject<'_>) -> Vec<Sign> {
        let conditions = conditions::current(self.holder);
        let of_conditions = conditions
            .iter()
            .filter_map(|condition| condition.sign(subject));
        let of_fields = fields(self.holder, &self.path).filter_map(|field| field.sign(subject));
        let weaken = |sign| match sign {
            Sign::Proof => Sign::Hint,
            Sign::Bad(finding) => Sign::Bad(Finding {
                state: ObjectState::Progressing,
                ..finding
            }),
            other => other,
        };
        let of_counts = counts::pairs(self.holder, &self.path).filter(|_| !subject.is_task);
        of_conditions
            .chain(of_fields)
            .chain(of_counts)
            .map(weaken)
            .collect()
    }
}
