//! Reads conditions: of both polarities, as a list or a map, and as a history of which only the end
//! counts.

use serde_json::Value;

use super::{
    Signal, Subject,
    words::{BUSY, GOOD, INTERMEDIATE, NEGATIONS, PAUSED, PROBLEM, Sentiment, Words},
};
use crate::executor::decide::{
    health::status::{explanation, failed, generation, is_behind, not_observed, progressing, text},
    object::finding::Finding,
};

/// A history may be thousands long, and only its end matters.
const MAX_CONDITIONS: usize = 128;
/// Each of these speaks of the whole object, so it counts even beside `Ready`.
const SUMMARIES: &str =
    "accepted available healthy programmed ready reconciled succeeded synced synchronized valid";

/// What it means for a condition of some type to be true.
#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    /// It should be true, and speaks for health when it is.
    Good,
    /// It should be true, and proves nothing.
    Required,
    Problem,
    Busy,
    Paused,
    Unknown,
}

/// One condition of a status.
pub(super) struct Condition<'a> {
    /// Its `type`.
    kind: &'a str,
    /// Of its type.
    words: Words,
    meaning: Meaning,
    /// None for `Unknown` and the like.
    status: Option<bool>,
    source: &'a Value,
}

pub(super) fn parse_bool(value: &Value) -> Option<bool> {
    value
        .as_bool()
        .or_else(|| value.as_str()?.to_ascii_lowercase().parse().ok())
}

fn meaning(words: &Words) -> Meaning {
    let is_negated = words.has(NEGATIONS);
    let is_problem = words.has(PROBLEM)
        || words.has("partially pressure recoverable")
        || words.ends_with("full");
    if words.announces_upgrade() || words.has("deletion") {
        Meaning::Unknown
    } else if (is_problem && is_negated) || words.ends_with("free") {
        Meaning::Required
    } else if is_negated {
        if words.ends_with(GOOD) || words.ends_with(INTERMEDIATE) || words.ends_with("found") {
            Meaning::Problem
        } else {
            Meaning::Unknown
        }
    } else if words.ends_with("active attached enabled running stable up") {
        // An idle autoscaler or a feature that is off has these false.
        Meaning::Unknown
    } else if words.ends_with(GOOD) && !words.has("partially") {
        Meaning::Good
    } else if is_problem {
        Meaning::Problem
    } else if words.ends_with(INTERMEDIATE) || words.starts_with("resolved") {
        Meaning::Required
    } else if words.ends_with(PAUSED) {
        Meaning::Paused
    } else if words.ends_with(BUSY) || words.starts_with("awaiting pending waiting") {
        Meaning::Busy
    } else {
        Meaning::Unknown
    }
}

impl<'a> Condition<'a> {
    fn new(kind: &'a str, source: &'a Value) -> Self {
        let words = Words::of(kind);
        let status = match source.get("status") {
            Some(status) => parse_bool(status),
            // An entry of a history holds by being there.
            None if source.is_object() => source.get("state").map_or(Some(true), parse_bool),
            None => parse_bool(source),
        };
        Self {
            kind,
            meaning: meaning(&words),
            words,
            status,
            source,
        }
    }

    fn is_true(&self) -> bool {
        self.status == Some(true)
    }

    pub(super) fn is_ready(&self) -> bool {
        self.words.is("ready")
    }

    /// Whether it says that all is well, or for a run that all is done, whatever else is not.
    pub(super) fn summarizes(&self, subject: &Subject<'_>) -> bool {
        // The Gateway API has set the word aside.
        let is_ready = self.is_ready() && subject.id.group != "gateway.networking.k8s.io";
        let is_done = subject.runs_once() && self.words.is("complete completed succeeded");
        self.is_true() && (is_ready || is_done)
    }

    fn time(&self) -> &'a str {
        let fields = ["lastTransitionTime", "lastUpdateTime"];
        fields
            .into_iter()
            .find_map(|field| self.source[field].as_str())
            .unwrap_or_default()
    }

    fn is_success(&self) -> bool {
        self.is_true() && (self.meaning == Meaning::Good || self.words.is("running"))
    }

    /// Whether it still counts when `Ready` is true.
    pub(super) fn outranks_ready(&self) -> bool {
        match self.meaning {
            Meaning::Good if self.is_true() => self.words.len() == 1,
            Meaning::Good => {
                let is_outcome = self.words.len() == 2
                    && self.words.starts_with("reconcile reconciliation sync");
                is_outcome || self.words.is(SUMMARIES) || self.words.ends_with("synced")
            }
            Meaning::Problem => {
                let is_denial = self.words.len() == 2
                    && self.words.starts_with(NEGATIONS)
                    && self.words.ends_with(SUMMARIES);
                is_denial
                    || self.words.len() == 1
                    || self
                        .words
                        .ends_with("degraded error errors failed failure invalid terminal")
            }
            Meaning::Busy | Meaning::Paused => self.words.len() == 1,
            Meaning::Required | Meaning::Unknown => false,
        }
    }

    pub(super) fn signal(&self, subject: &Subject<'_>) -> Option<Signal> {
        let signal = self.signal_of_any_generation(subject)?;
        if !is_behind(subject.object, &self.source["observedGeneration"]) {
            return Some(signal);
        }
        // Controllers often leave a condition that is false as it was.
        if !self.is_true() && !matches!(signal, Signal::Unhealthy(_)) {
            return None;
        }
        Some(Signal::Unhealthy(not_observed()))
    }

    fn signal_of_any_generation(&self, subject: &Subject<'_>) -> Option<Signal> {
        match self.meaning {
            Meaning::Good | Meaning::Required if !self.is_true() => Some(self.unmet()),
            Meaning::Good => self.good_signal(subject),
            Meaning::Problem => self.problem_signal(subject),
            Meaning::Busy => self.busy_signal(subject),
            Meaning::Paused if self.is_true() => {
                let message = explanation(self.source, "").message;
                Some(Signal::Unhealthy(Finding::progressing("Paused", message)))
            }
            Meaning::Unknown if self.words.is("active running") => self.running_signal(subject),
            Meaning::Required | Meaning::Paused | Meaning::Unknown => None,
        }
    }

    /// With the condition's own reason, or else its type.
    fn unhealthy(&self) -> Signal {
        Signal::Unhealthy(progressing(explanation(self.source, self.kind)))
    }

    /// For one that should be true, and is not.
    fn unmet(&self) -> Signal {
        let fallback = format!("Not{}", self.kind);
        Signal::Unhealthy(progressing(explanation(self.source, &fallback)))
    }

    fn reason_sentiment(&self, subject: &Subject<'_>) -> Sentiment {
        Sentiment::of(text(&self.source["reason"]), subject.lifecycle)
    }

    /// For one that is true.
    fn good_signal(&self, subject: &Subject<'_>) -> Option<Signal> {
        // Some are `Complete` for the reason that they have failed.
        if self.words.has("complete completed done finished") && self.has_bad_reason() {
            return Some(self.unhealthy());
        }
        self.success_signal(subject)
    }

    fn problem_signal(&self, subject: &Subject<'_>) -> Option<Signal> {
        if !self.is_true() {
            return self.at_rest_signal(subject);
        }
        if self.words.is("stalled") {
            let failure = failed(explanation(self.source, "Stalled"));
            return Some(Signal::Unhealthy(
                subject.failure_if_current(failure, self.source),
            ));
        }
        Some(self.unhealthy())
    }

    fn busy_signal(&self, subject: &Subject<'_>) -> Option<Signal> {
        // Kinds that copy the Deployment leave this true when they have finished, and false when
        // they give up.
        if self.words.is("progressing") {
            if self.is_true() && self.reason_sentiment(subject) == Sentiment::Good {
                return None;
            }
            if self.has_bad_reason() {
                return Some(self.unhealthy());
            }
        }
        match self.status {
            Some(true) => Some(self.unhealthy()),
            None if self.words.is("progressing reconciling") => Some(Signal::Unclear),
            _ => self.at_rest_signal(subject),
        }
    }

    /// What it says that a problem or an activity is absent.
    fn at_rest_signal(&self, subject: &Subject<'_>) -> Option<Signal> {
        if self.status != Some(false) {
            return None;
        }
        // A controller that has not begun is not reconciling either.
        let has_reconciled = self.words.is("reconciling")
            && (self.reason_sentiment(subject) == Sentiment::Good
                || subject.is_current_by(self.source));
        (self.words.is("degraded") || has_reconciled).then_some(Signal::LikelyHealthy)
    }

    /// For the types `Active` and `Running`.
    fn running_signal(&self, subject: &Subject<'_>) -> Option<Signal> {
        let is_running_type = self.words.is("running");
        if self.is_true() {
            // Operators made with Ansible are `Running` for the reason `Running` until they have
            // finished.
            let is_underway = is_running_type && self.source["reason"] == "Running";
            let is_unclear = subject.runs_once()
                || is_underway
                || self.reason_sentiment(subject) == Sentiment::Bad;
            return Some(if is_unclear {
                Signal::Unclear
            } else {
                Signal::LikelyHealthy
            });
        }
        if subject.runs_once() {
            return None;
        }
        if self.has_stopped(subject) {
            return Some(self.unmet());
        }
        is_running_type.then_some(Signal::Unclear)
    }

    fn has_bad_reason(&self) -> bool {
        let reason = Words::of(text(&self.source["reason"]));
        reason.has(PROBLEM) && !reason.has(NEGATIONS)
    }

    /// Whether it is false for a bad reason, or against a phase of the same name. Otherwise it may
    /// only be idle.
    fn has_stopped(&self, subject: &Subject<'_>) -> bool {
        let is_claimed =
            |field| text(&subject.object["status"][field]).eq_ignore_ascii_case(self.kind);
        self.status == Some(false)
            && (self.has_bad_reason() || ["phase", "state", "status"].into_iter().any(is_claimed))
    }

    fn success_signal(&self, subject: &Subject<'_>) -> Option<Signal> {
        // Only a definition's default is dated so.
        let is_default = self.time().starts_with("1970-");
        // Crossplane says `Synced` as soon as it has asked for a resource, and `Ready` when that is
        // there.
        let is_early =
            self.words.is("synced") && subject.object["status"].get("atProvider").is_some();
        let is_final = self
            .words
            .ends_with("complete completed done finished ready succeeded success successful");
        if is_default || is_early || (subject.runs_once() && !is_final) {
            return None;
        }
        Some(if self.words.len() == 1 {
            Signal::Healthy
        } else {
            Signal::LikelyHealthy
        })
    }
}

/// Drops each success of an earlier generation that one of the latest covers. Some controllers
/// write it only once.
pub(super) fn drop_outdated_successes(all: &mut Vec<Condition<'_>>, object: &Value) {
    let observed = |condition: &Condition<'_>| generation(&condition.source["observedGeneration"]);
    let Some(latest) = object["metadata"]["generation"].as_i64() else {
        return;
    };
    let fresh = || {
        all.iter()
            .filter(|condition| condition.is_success() && observed(condition) == Some(latest))
    };
    let covers_all = fresh().any(Condition::is_ready);
    let covers_details = fresh().any(|condition| condition.words.len() == 1);
    all.retain(|condition| {
        let is_old = observed(condition).is_some_and(|observed| observed < latest);
        let is_covered = covers_all || (covers_details && condition.words.len() > 1);
        !(condition.is_success() && is_old && is_covered)
    });
}

/// The conditions that `parent` has now.
pub(super) fn current(parent: &Value) -> Vec<Condition<'_>> {
    let written = parent
        .get("conditions")
        .or_else(|| parent.get("Conditions"));
    match written {
        Some(Value::Array(entries)) => without_superseded(oldest_first(entries)),
        Some(Value::Object(entries)) => {
            let entries = entries.iter().take(MAX_CONDITIONS);
            entries
                .map(|(key, entry)| Condition::new(entry["type"].as_str().unwrap_or(key), entry))
                .collect()
        }
        _ => Vec::new(),
    }
}

fn oldest_first(entries: &[Value]) -> Vec<Condition<'_>> {
    let latest = &entries[entries.len().saturating_sub(MAX_CONDITIONS)..];
    let mut all = Vec::new();
    for entry in latest {
        if let Some(kind) = entry["type"].as_str() {
            all.push(Condition::new(kind, entry));
        }
    }
    if all.iter().all(|condition| !condition.time().is_empty()) {
        all.sort_by_key(Condition::time);
    }
    all
}

/// How a controller keeps its list of conditions.
#[derive(Clone, Copy)]
enum ListStyle {
    /// It appends an entry for each step that it takes.
    History,
    /// It may never set a condition to false.
    AllTrue,
    Current,
}

impl ListStyle {
    fn of(all: &[Condition<'_>]) -> Self {
        let repeats_step = all.iter().enumerate().any(|(index, condition)| {
            let is_step = condition.meaning == Meaning::Busy || condition.is_success();
            is_step && condition.is_repeated_in(&all[index + 1..])
        });
        let has_statuses = all.iter().any(|it| it.source.get("status").is_some());
        if repeats_step || !has_statuses {
            Self::History
        } else if all.iter().all(Condition::is_true) {
            Self::AllTrue
        } else {
            Self::Current
        }
    }
}

/// Some controllers only ever append, so that what was once true stays in the list as true.
fn without_superseded(all: Vec<Condition<'_>>) -> Vec<Condition<'_>> {
    let style = ListStyle::of(&all);
    let mut current = Vec::new();
    let mut later = all.into_iter();
    while let Some(condition) = later.next() {
        if !condition.is_superseded(later.as_slice(), style) {
            current.push(condition);
        }
    }
    current
}

impl Condition<'_> {
    fn is_repeated_in(&self, later: &[Condition<'_>]) -> bool {
        later.iter().any(|other| other.kind == self.kind)
    }

    fn is_superseded(&self, later: &[Condition<'_>], style: ListStyle) -> bool {
        if self.is_repeated_in(later) {
            return true;
        }
        let is_negative = matches!(
            self.meaning,
            Meaning::Problem | Meaning::Busy | Meaning::Paused
        );
        if !self.is_true() || !is_negative {
            return false;
        }
        let mut successes = later.iter().filter(|other| other.is_success());
        successes.any(|success| match style {
            ListStyle::History => true,
            ListStyle::AllTrue => self.is_first_step() || success.is_outcome_of(self),
            ListStyle::Current => false,
        })
    }

    fn is_first_step(&self) -> bool {
        self.words
            .is("creating deploying initializing installing pending provisioning starting")
    }

    /// As `ReconcileSuccess` follows `ReconcileError`.
    fn is_outcome_of(&self, earlier: &Condition<'_>) -> bool {
        self.words.len() > 1
            && self.words.first() == earlier.words.first()
            && self.time() > earlier.time()
    }
}
