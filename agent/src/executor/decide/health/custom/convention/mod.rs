//! The health of a custom resource, by the conventions that controllers follow in a status.
//!
//! It is Healthy only if its status says something good, and nothing bad.

mod conditions;
mod counts;
mod fields;
mod parts;
mod suggestion;
mod words;

use serde_json::{Value, json};
use towline_common::model::{manifest::ObjectId, states::ObjectState};

use self::{
    fields::{fields_of, is_main},
    words::{Lifecycle, Words},
};
use crate::executor::decide::{
    health::status::generation,
    object::finding::{Finding, NO_STATUS},
};

/// What one piece of a status says of the object's health.
enum Signal {
    /// The whole object is well.
    Healthy,
    /// Enough, unless another signal is unclear.
    LikelyHealthy,
    /// Such as a phase that is not understood.
    Unclear,
    Unhealthy(Finding),
}

/// The object that is judged.
pub(super) struct Subject<'a> {
    pub(super) id: &'a ObjectId,
    pub(super) object: &'a Value,
    /// As the name of its kind suggests.
    lifecycle: Lifecycle,
}

impl<'a> Subject<'a> {
    pub(super) fn new(id: &'a ObjectId, object: &'a Value) -> Self {
        let kind = Words::of(&id.kind);
        let is_repeated = kind.has("cron periodic recurring scaled schedule scheduled session");
        let is_run =
            kind.ends_with("backup experiment job migration restore run snapshot workflow");
        let lifecycle = if is_run && !is_repeated {
            Lifecycle::RunsOnce
        } else {
            Lifecycle::LongRunning
        };
        Self {
            id,
            object,
            lifecycle,
        }
    }

    pub(super) fn runs_once(&self) -> bool {
        self.lifecycle == Lifecycle::RunsOnce
    }

    fn generation(&self) -> i64 {
        self.object["metadata"]["generation"].as_i64().unwrap_or(1)
    }

    /// A failure halts a rollout, so one that may be left from before the latest change only holds
    /// it.
    pub(super) fn failure_if_current(&self, failure: Finding, condition: &Value) -> Finding {
        // Without a status subresource, a run's own progress raises its generation.
        let is_current =
            self.is_current_by(condition) || self.generation() == 1 || self.runs_once();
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
        let latest = Some(self.generation());
        generation(&self.object["status"]["observedGeneration"]) == latest
            || generation(&condition["observedGeneration"]) == latest
    }
}

/// What a controller says in words, beside a phase.
pub(super) fn status_message(parent: &Value) -> Option<&str> {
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
        .find_map(|field| parent[field].as_str().filter(|words| !words.is_empty()))
}

/// None if the status says nothing that is understood.
pub(super) fn assess(subject: &Subject<'_>) -> Option<Finding> {
    let mut is_healthy = false;
    let mut is_likely_healthy = false;
    let mut is_unclear = false;
    let mut findings = Vec::new();
    for signal in signals(subject) {
        match signal {
            Signal::Healthy => is_healthy = true,
            Signal::LikelyHealthy => is_likely_healthy = true,
            Signal::Unclear => is_unclear = true,
            Signal::Unhealthy(finding) => findings.push(finding),
        }
    }
    // The worst, and of those the first that explains itself.
    let worst = findings.into_iter().min_by_key(|finding| {
        let is_recoverable = finding.state != ObjectState::Failed;
        (is_recoverable, finding.message.is_empty())
    });
    if worst.is_some() {
        return worst;
    }
    let is_good = is_healthy || (is_likely_healthy && !is_unclear);
    is_good.then_some(Finding::HEALTHY)
}

pub(super) fn no_status(id: &ObjectId) -> Finding {
    let rule = suggestion::rule(id, &Value::Null);
    let message = format!(
        "no controller has written its status yet; if none will, add to the Work's rules: {rule}"
    );
    Finding::progressing(NO_STATUS, message)
}

pub(super) fn unknown_status(id: &ObjectId, status: &Value) -> Finding {
    let rule = suggestion::rule(id, status);
    let message = format!(
        "its status does not say that it is ready in a way that Towline knows; if it is, \
         add to the Work's rules: {rule}"
    );
    Finding::progressing("UnknownStatus", message)
}

/// In the order in which their findings are preferred.
fn signals(subject: &Subject<'_>) -> Vec<Signal> {
    let status = &subject.object["status"];
    if status.is_string() {
        let as_phase = json!({"phase": status});
        return fields_of(&as_phase, "status")
            .filter_map(|field| field.signal(subject))
            .collect();
    }
    let mut conditions = conditions::current(status);
    conditions::drop_outdated_successes(&mut conditions, subject.object);
    let has_summary = conditions
        .iter()
        .any(|condition| condition.summarizes(subject));
    if has_summary {
        conditions.retain(|condition| condition.outranks_ready());
    }
    conditions.sort_by_key(|condition| !condition.is_ready());

    let mut signals: Vec<_> = conditions
        .iter()
        .filter_map(|condition| condition.signal(subject))
        .collect();
    for field in fields_of(status, "status") {
        if !has_summary || is_main(&field.name) {
            signals.extend(field.signal(subject));
        }
    }
    if !subject.runs_once() {
        signals.extend(counts::signals(subject.object));
    }
    if has_summary {
        // `health.status` speaks of the whole object, as `health` does.
        for field in fields_of(&status["health"], "status.health") {
            if is_main(&field.name)
                && let Some(signal @ Signal::Unhealthy(_)) = field.signal(subject)
            {
                signals.push(signal);
            }
        }
        return signals;
    }
    // A run may succeed although some of its steps failed.
    let is_healthy = |signal: &Signal| matches!(signal, Signal::Healthy);
    if subject.runs_once() && signals.iter().any(is_healthy) {
        return signals;
    }
    for signal in parts::signals(status, subject) {
        // With conditions of its own, the whole does not leave it to its parts to say that it is
        // well.
        if conditions.is_empty() || !matches!(signal, Signal::LikelyHealthy) {
            signals.push(signal);
        }
    }
    signals
}
