//! Reads conditions: of both polarities, as a list or a map, and as a history of which only the end
//! counts.

use serde_json::Value;

use super::{
    Sign, Subject,
    tone::{BUSY, EARLY, GOOD, NEGATIONS, PAUSED, TROUBLE, Tone, Words},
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

#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    /// It should be true, and is evidence when it is.
    Good,
    /// It should be true, and proves nothing.
    Needed,
    Trouble,
    Busy,
    Paused,
    Unknown,
}

pub(super) struct Condition<'a> {
    kind: &'a str,
    words: Words,
    meaning: Meaning,
    /// None for `Unknown` and the like.
    truth: Option<bool>,
    source: &'a Value,
}

pub(super) fn truth(value: &Value) -> Option<bool> {
    value
        .as_bool()
        .or_else(|| value.as_str()?.to_ascii_lowercase().parse().ok())
}

fn meaning(words: &Words) -> Meaning {
    let is_negated = words.has(NEGATIONS);
    let is_trouble = words.has(TROUBLE)
        || words.has("partially pressure recoverable")
        || words.ends_with("full");
    if words.is_offer() || words.has("deletion") {
        Meaning::Unknown
    } else if is_trouble && is_negated || words.ends_with("free") {
        Meaning::Needed
    } else if is_negated {
        if words.ends_with(GOOD) || words.ends_with(EARLY) || words.ends_with("found") {
            Meaning::Trouble
        } else {
            Meaning::Unknown
        }
    } else if words.ends_with("active attached enabled running stable up") {
        // An idle autoscaler or a feature that is off has these false.
        Meaning::Unknown
    } else if words.ends_with(GOOD) && !words.has("partially") {
        Meaning::Good
    } else if is_trouble {
        Meaning::Trouble
    } else if words.ends_with(EARLY) || words.starts_with("resolved") {
        Meaning::Needed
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
        let truth = match source.get("status") {
            Some(status) => truth(status),
            // An entry of a history holds by being there.
            None if source.is_object() => source.get("state").map_or(Some(true), truth),
            None => truth(source),
        };
        Self {
            kind,
            meaning: meaning(&words),
            words,
            truth,
            source,
        }
    }

    fn is_true(&self) -> bool {
        self.truth == Some(true)
    }

    pub(super) fn is_ready(&self) -> bool {
        self.words.is("ready")
    }

    /// Whether it says that all is well, or for a task that all is done, whatever else is not.
    pub(super) fn sums_up(&self, subject: &Subject<'_>) -> bool {
        // The Gateway API has set the word aside.
        let is_ready = self.is_ready() && subject.id.group != "gateway.networking.k8s.io";
        self.is_true()
            && (is_ready || subject.is_task && self.words.is("complete completed succeeded"))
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
            Meaning::Trouble => {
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
            Meaning::Needed | Meaning::Unknown => false,
        }
    }

    pub(super) fn sign(&self, subject: &Subject<'_>) -> Option<Sign> {
        let sign = self.undated_sign(subject)?;
        let is_old = is_behind(subject.object, &self.source["observedGeneration"]);
        // Controllers often leave a condition that is false as it was.
        let is_stale = !matches!(sign, Sign::Bad(_)) && !self.is_true();
        if !is_old {
            Some(sign)
        } else if is_stale {
            None
        } else {
            Some(Sign::Bad(not_observed()))
        }
    }

    fn undated_sign(&self, subject: &Subject<'_>) -> Option<Sign> {
        let reason = Tone::of(text(&self.source["reason"]), subject.is_task);
        let bad = |fallback: &str| Some(Sign::Bad(progressing(explanation(self.source, fallback))));
        match self.meaning {
            Meaning::Good | Meaning::Needed if !self.is_true() => bad(&format!("Not{}", self.kind)),
            // Some are `Complete` for the reason that they have failed.
            Meaning::Good
                if self.words.has("complete completed done finished") && self.has_given_up() =>
            {
                bad(self.kind)
            }
            Meaning::Good => self.evidence(subject),
            Meaning::Trouble if self.is_true() && self.words.is("stalled") => Some(Sign::Bad(
                subject.terminal(failed(explanation(self.source, "Stalled")), self.source),
            )),
            Meaning::Trouble if self.is_true() => bad(self.kind),
            // Kinds that copy the Deployment leave this true when they have finished, and false
            // when they give up.
            Meaning::Busy
                if self.words.is("progressing") && self.is_true() && reason == Tone::Good =>
            {
                None
            }
            Meaning::Busy if self.words.is("progressing") && self.has_given_up() => bad(self.kind),
            Meaning::Busy if self.is_true() => bad(self.kind),
            Meaning::Paused if self.is_true() => Some(Sign::Bad(Finding::progressing(
                "Paused",
                explanation(self.source, "").message,
            ))),
            Meaning::Busy if self.truth.is_none() && self.words.is("progressing reconciling") => {
                Some(Sign::Doubt)
            }
            Meaning::Trouble | Meaning::Busy => {
                // A controller that has not begun is not reconciling either.
                let has_reconciled = self.words.is("reconciling")
                    && (reason == Tone::Good || subject.is_current_by(self.source));
                let is_calm =
                    self.truth == Some(false) && (self.words.is("degraded") || has_reconciled);
                is_calm.then_some(Sign::Hint)
            }
            Meaning::Unknown if self.words.is("active running") && self.is_true() => {
                // Operators made with Ansible are `Running` for the reason `Running` until they
                // have finished.
                let is_underway = self.words.is("running") && self.source["reason"] == "Running";
                Some(if subject.is_task || is_underway || reason == Tone::Bad {
                    Sign::Doubt
                } else {
                    Sign::Hint
                })
            }
            Meaning::Unknown
                if self.words.is("active running")
                    && !subject.is_task
                    && self.has_stopped(subject) =>
            {
                bad(&format!("Not{}", self.kind))
            }
            Meaning::Unknown if self.words.is("running") && !subject.is_task => Some(Sign::Doubt),
            Meaning::Needed | Meaning::Paused | Meaning::Unknown => None,
        }
    }

    fn has_given_up(&self) -> bool {
        let reason = Words::of(text(&self.source["reason"]));
        reason.has(TROUBLE) && !reason.has(NEGATIONS)
    }

    /// Whether it is false for a bad reason, or against a phase of the same name. Otherwise it may
    /// only be idle.
    fn has_stopped(&self, subject: &Subject<'_>) -> bool {
        let is_claimed =
            |field| text(&subject.object["status"][field]).eq_ignore_ascii_case(self.kind);
        self.truth == Some(false)
            && (self.has_given_up() || ["phase", "state", "status"].into_iter().any(is_claimed))
    }

    fn evidence(&self, subject: &Subject<'_>) -> Option<Sign> {
        // Only a definition's default is dated so.
        let is_default = self.time().starts_with("1970-");
        // Crossplane says `Synced` as soon as it has asked for a resource, and `Ready` when that is
        // there.
        let is_early =
            self.words.is("synced") && subject.object["status"].get("atProvider").is_some();
        let is_final = self
            .words
            .ends_with("complete completed done finished ready succeeded success successful");
        if is_default || is_early || subject.is_task && !is_final {
            return None;
        }
        Some(if self.words.len() == 1 {
            Sign::Proof
        } else {
            Sign::Hint
        })
    }
}

/// Drops each success of an earlier generation that one of the latest covers. Some controllers
/// write it only once.
pub(super) fn drop_covered(all: &mut Vec<Condition<'_>>, object: &Value) {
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
        let is_covered = covers_all || covers_details && condition.words.len() > 1;
        !(condition.is_success() && is_old && is_covered)
    });
}

/// The conditions that `holder` has now.
pub(super) fn current(holder: &Value) -> Vec<Condition<'_>> {
    match holder
        .get("conditions")
        .or_else(|| holder.get("Conditions"))
    {
        Some(Value::Array(entries)) => without_past(in_order(entries)),
        Some(Value::Object(entries)) => {
            let entries = entries.iter().take(MAX_CONDITIONS);
            entries
                .map(|(key, entry)| Condition::new(entry["type"].as_str().unwrap_or(key), entry))
                .collect()
        }
        _ => Vec::new(),
    }
}

/// The oldest first.
fn in_order(entries: &[Value]) -> Vec<Condition<'_>> {
    let read = |entry| {
        Some(Condition::new(
            Value::as_str(Value::get(entry, "type")?)?,
            entry,
        ))
    };
    let mut all: Vec<_> = entries
        .iter()
        .rev()
        .take(MAX_CONDITIONS)
        .filter_map(read)
        .collect();
    all.reverse();
    if all.iter().all(|condition| !condition.time().is_empty()) {
        all.sort_by_key(Condition::time);
    }
    all
}

/// Some controllers only ever append, so that what was once true stays in the list as true.
fn without_past(all: Vec<Condition<'_>>) -> Vec<Condition<'_>> {
    let is_repeated = |index: usize| {
        all[index + 1..]
            .iter()
            .any(|later| later.kind == all[index].kind)
    };
    let is_stage = |index: &usize| all[*index].meaning == Meaning::Busy || all[*index].is_success();
    let is_history = (0..all.len()).filter(is_stage).any(is_repeated)
        || all
            .iter()
            .all(|condition| condition.source.get("status").is_none());
    let is_all_true = all.iter().all(Condition::is_true);
    let is_past = |index: usize| {
        let condition = &all[index];
        let is_start = condition
            .words
            .is("creating deploying initializing installing pending provisioning starting");
        // As `ReconcileSuccess` follows `ReconcileError`.
        let is_outcome_of = |later: &Condition<'_>| {
            later.words.len() > 1
                && later.words.first() == condition.words.first()
                && later.time() > condition.time()
        };
        let is_ended_by =
            |later: &Condition<'_>| is_history || is_all_true && (is_start || is_outcome_of(later));
        let is_setback = condition.is_true()
            && matches!(
                condition.meaning,
                Meaning::Trouble | Meaning::Busy | Meaning::Paused
            );
        is_repeated(index)
            || is_setback
                && all[index + 1..]
                    .iter()
                    .any(|later| later.is_success() && is_ended_by(later))
    };
    let past: Vec<bool> = (0..all.len()).map(is_past).collect();
    all.into_iter()
        .zip(past)
        .filter_map(|(condition, is_past)| (!is_past).then_some(condition))
        .collect()
}
