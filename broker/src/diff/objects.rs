//! Compares the objects of one cluster: two bundles with each other, or the two sides of an agent's
//! dry run.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_common::model::{
    Invalid,
    manifest::{
        Differ, ObjectId,
        change::{Change, restarts},
        hook::Hook,
        masking,
    },
    spec::{
        policy::Update,
        removal::{
            Disposition, RemovalContext, RemovalTerms, RemovalTermsError, carried_choice,
            neighbours_by_id,
        },
        rules::Rules,
    },
    text::clip,
};
use towline_proto::v1::{Bundle, Directive, ObjectDiff, Prospect, WorkSpec};

use super::neighbours::Neighbours;
use crate::{fleet::work::changes::manifests_by_id, render::ManifestError};

/// Bounds on the texts that an agent sends.
const MAX_NAME_LENGTH: usize = 1024;
const MAX_MESSAGE_LENGTH: usize = 2048;

/// Both sides were checked when they were applied, so each of these is a fault of the broker's.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CompareError {
    #[error(transparent)]
    Policies(#[from] Invalid),
    #[error(transparent)]
    Terms(#[from] RemovalTermsError),
    #[error(transparent)]
    Manifest(#[from] ManifestError),
}

/// `current` is what the cluster was last told to run. Without `desired`, the directive is a
/// tombstone.
pub(crate) fn compare(
    current: Option<&Bundle>,
    desired: Option<&Bundle>,
    directive: &Directive,
    neighbours: &Neighbours,
) -> Result<Vec<ObjectDiff>, CompareError> {
    let empty = WorkSpec::default();
    let old = current.and_then(|it| it.spec.as_ref()).unwrap_or(&empty);
    let new = desired.and_then(|it| it.spec.as_ref()).unwrap_or(&empty);
    let keeps_hooks = desired.is_some_and(|it| it.release.is_some());
    let old_rules = Rules::compile_policies(old.policy.as_ref(), &old.rules)?;
    let terms = RemovalTerms::of(directive)?;
    let new_rules = Rules::compile_policies(new.policy.as_ref(), &new.rules)?;
    let rules = terms.tombstone_rules().unwrap_or(&new_rules);
    let released = neighbours_by_id(&neighbours.released);
    let new_owners = neighbours_by_id(&neighbours.wanted);

    let mut old_manifests = differing_manifests(old, new, &old_rules, rules)?;
    // The Work never wrote what it only observed.
    old_manifests.retain(|id, _| update_policy(&old_rules, id) != Some(Update::Observe));
    let mut diffs = Vec::new();
    let mut differ = Differ::default();
    for (id, text) in differing_manifests(new, old, rules, &old_rules)? {
        let old_text = old_manifests.remove(&id);
        let update = update_policy(rules, &id);
        if update == Some(Update::Observe) || old_text == Some(text) {
            continue;
        }
        let (change, message) = match (old_text, released.get(&id)) {
            (Some(_), _) if update == Some(Update::CreateOnly) => (
                Change::Keep,
                "its manifest changes, but its policy is CreateOnly".into(),
            ),
            (Some(_), _) => (Change::Change, String::new()),
            (None, Some(work)) => (Change::Move, format!("work {work:?} lets go of it")),
            (None, None) => (Change::Create, String::new()),
        };
        let mut before = parse_or_null(old_text.unwrap_or_default());
        let mut after = parse_or_null(text);
        let restarts = change == Change::Change && restarts(&id, &before, &after);
        masking::mask(&mut before, &mut after);
        diffs.push(ObjectDiff {
            diff: differ.unified(&before, &after),
            restarts,
            ..without_text(id, change, message)
        });
    }

    // The manifests that remain are those that the Work drops.
    for (id, text) in old_manifests {
        let carried = carried_choice(&old_rules, &id, desired.is_none());
        let deletion = terms.deletion(rules, &id, &id, carried);
        let context = RemovalContext {
            new_owner: new_owners
                .get(&id)
                .cloned()
                .or_else(|| terms.new_owner(&id)),
            ..RemovalContext::default()
        };
        let (change, message) = match terms.disposition(deletion, context) {
            Disposition::HandOver(work) => (Change::Move, format!("work {work:?} takes it over")),
            Disposition::Keep(why) => (Change::Keep, why.into()),
            Disposition::Delete if keeps_hooks && is_lasting_hook(&id, text) => (
                Change::Keep,
                "as with Helm, a hook stays when its chart drops it".into(),
            ),
            Disposition::Delete => match terms.keep_mark(rules, &id, &parse_or_null(text)) {
                Some(mark) => (Change::Keep, mark.reason().into()),
                None => (Change::Prune, String::new()),
            },
        };
        diffs.push(without_text(id, change, message));
    }
    Ok(diffs)
}

fn is_lasting_hook(id: &ObjectId, text: &str) -> bool {
    Hook::of(&parse_or_null(text)).is_some_and(|hook| hook.is_lasting(id))
}

fn update_policy(rules: &Rules, id: &ObjectId) -> Option<Update> {
    rules.settings(id).policy.update
}

/// The manifests of `one` that may mean something else in `other`. Most are the same in both, and
/// need not be parsed.
fn differing_manifests<'a>(
    one: &'a WorkSpec,
    other: &WorkSpec,
    rules: &Rules,
    other_rules: &Rules,
) -> Result<BTreeMap<ObjectId, &'a str>, ManifestError> {
    let may_observe = rules.has_deletion_choices() || other_rules.has_deletion_choices();
    manifests_by_id(one, (!may_observe).then_some(other))
}

/// An absent side of a diff is an empty text.
pub(super) fn parse_or_null(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

pub(super) fn without_text(id: ObjectId, change: Change, message: String) -> ObjectDiff {
    let ObjectId {
        group,
        kind,
        name,
        namespace,
    } = id;
    ObjectDiff {
        group,
        kind,
        namespace,
        name,
        action: change.to_string(),
        message,
        ..ObjectDiff::default()
    }
}

/// The agent has hidden the fields that hold secrets. `redact` also finds the copies that a webhook
/// has made of them.
pub(crate) fn from_prospects(
    prospects: Vec<Prospect>,
    redact: &dyn Fn(&mut String),
) -> Vec<ObjectDiff> {
    let mut differ = Differ::default();
    prospects
        .into_iter()
        .map(|prospect| from_prospect(prospect, redact, &mut differ))
        .collect()
}

fn redact_strings(value: &mut Value, redact: &dyn Fn(&mut String)) {
    match value {
        Value::String(text) => redact(text),
        Value::Array(items) => {
            for item in items {
                redact_strings(item, redact);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                redact_strings(field, redact);
            }
        }
        _ => {}
    }
}

fn from_prospect(
    mut prospect: Prospect,
    redact: &dyn Fn(&mut String),
    differ: &mut Differ,
) -> ObjectDiff {
    let mut before = parse_or_null(&std::mem::take(&mut prospect.before));
    let mut after = parse_or_null(&std::mem::take(&mut prospect.after));
    redact_strings(&mut before, redact);
    redact_strings(&mut after, redact);
    redact(&mut prospect.message);
    redact(&mut prospect.drift);
    ObjectDiff {
        group: clip(&prospect.group, MAX_NAME_LENGTH),
        kind: clip(&prospect.kind, MAX_NAME_LENGTH),
        namespace: clip(&prospect.namespace, MAX_NAME_LENGTH),
        name: clip(&prospect.name, MAX_NAME_LENGTH),
        action: clip(&prospect.action, MAX_NAME_LENGTH),
        message: clip(&prospect.message, MAX_MESSAGE_LENGTH),
        diff: differ.unified(&before, &after),
        restarts: prospect.restarts,
        drift: clip(&prospect.drift, MAX_MESSAGE_LENGTH),
    }
}
