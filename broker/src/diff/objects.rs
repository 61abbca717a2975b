//! Compares the objects of one cluster: two bundles with each other, or the two sides of an agent's dry run.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;
use towline_common::model::{
    manifest::{
        Differ, ObjectId,
        change::{Change, restarts},
        masking,
    },
    spec::{
        policy::Update,
        removal::{Disposition, RemovalContext, RemovalTerms, by_id, carried},
        rules::Rules,
    },
    text::clip,
};
use towline_proto::v1::{Directive, ObjectDiff, Prospect, WorkSpec};

use super::Neighbours;
use crate::render::read_object;

/// `told` is what the cluster was last told to run. Without `wanted`, the directive is a tombstone.
pub(crate) fn compare(
    told: Option<&WorkSpec>,
    wanted: Option<&WorkSpec>,
    directive: &Directive,
    neighbours: &Neighbours,
) -> Result<Vec<ObjectDiff>, String> {
    let none = WorkSpec::default();
    let (old, new) = (told.unwrap_or(&none), wanted.unwrap_or(&none));
    let compile = |policy, rules| {
        Rules::compile_policies(policy, rules).map_err(|invalid| invalid.to_string())
    };
    let old_rules = compile(old.policy.as_ref(), &old.rules[..])?;
    let (terms, new_rules) = (
        RemovalTerms::of(directive).map_err(|error| error.to_string())?,
        compile(new.policy.as_ref(), &new.rules[..])?,
    );
    let rules = terms.tombstone_rules().unwrap_or(&new_rules);
    let update = |rules: &Rules, id: &ObjectId| rules.settings(id).policy.update;
    let (released, new_owners) = (by_id(&neighbours.released), by_id(&neighbours.wanted));

    let (mut leaving, mut diffs) = (unlike(old, new, &old_rules, rules)?, Vec::new());
    let mut differ = Differ::default();
    for (id, text) in unlike(new, old, rules, &old_rules)? {
        let before = leaving
            .remove(&id)
            .filter(|_| update(&old_rules, &id) != Some(Update::Observe));
        let (change, message) = match (before, update(rules, &id), released.get(&id)) {
            (_, Some(Update::Observe), _) => continue,
            (Some(before), ..) if before == text => continue,
            (Some(_), Some(Update::CreateOnly), _) => (
                Change::Keep,
                "its manifest changes, but its policy is CreateOnly".into(),
            ),
            (Some(_), ..) => (Change::Change, String::new()),
            (None, _, Some(work)) => (Change::Move, format!("work {work:?} lets go of it")),
            (None, ..) => (Change::Create, String::new()),
        };
        let [mut before, mut after] =
            [before, Some(text)].map(|side| parse(side.unwrap_or_default()));
        let restarts = change == Change::Change && restarts(&id, &before, &after);
        masking::mask(&mut before, &mut after);
        diffs.push(ObjectDiff {
            diff: differ.unified(&before, &after),
            restarts,
            ..plain(id, change, message)
        });
    }

    for (id, text) in leaving
        .into_iter()
        .filter(|(id, _)| update(&old_rules, id) != Some(Update::Observe))
    {
        let deletion = terms.deletion(rules, &id, &id, carried(&old_rules, &id, wanted.is_none()));
        let around = RemovalContext {
            heir: new_owners.get(&id).cloned().or_else(|| terms.heir(&id)),
            ..RemovalContext::default()
        };
        let (change, message) = match terms.disposition(deletion, around) {
            Disposition::HandOver(work) => (Change::Move, format!("work {work:?} takes it over")),
            Disposition::Keep(why) => (Change::Keep, why.into()),
            Disposition::Delete if let Some(mark) = terms.keep_mark(rules, &id, &parse(text)) => {
                (Change::Keep, mark.reason().into())
            }
            Disposition::Delete => (Change::Prune, String::new()),
        };
        diffs.push(plain(id, change, message));
    }
    Ok(diffs)
}

/// The manifests of `one` that may mean something else in `other`. Most are the same in both, and need not be parsed.
fn unlike<'a>(
    one: &'a WorkSpec,
    other: &WorkSpec,
    rules: &Rules,
    other_rules: &Rules,
) -> Result<BTreeMap<ObjectId, &'a str>, String> {
    let may_observe = rules.choose_deletions() || other_rules.choose_deletions();
    let is_comparable = one.default_namespace == other.default_namespace && !may_observe;
    let same: HashSet<_> = other.manifests.iter().filter(|_| is_comparable).collect();
    let unlike = one.manifests.iter().filter(|text| !same.contains(text));
    unlike
        .map(|text| Ok((read_object(text, &one.default_namespace)?.0, text.as_str())))
        .collect()
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

fn plain(id: ObjectId, change: Change, message: String) -> ObjectDiff {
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

/// The agent has hidden the fields that hold secrets. `scrub` also finds the copies that a webhook has made of them.
pub(crate) fn from_prospects(
    prospects: Vec<Prospect>,
    scrub: &dyn Fn(&mut String),
) -> Vec<ObjectDiff> {
    let mut differ = Differ::default();
    prospects
        .into_iter()
        .map(|prospect| from_prospect(prospect, scrub, &mut differ))
        .collect()
}

fn from_prospect(
    prospect: Prospect,
    scrub: &dyn Fn(&mut String),
    differ: &mut Differ,
) -> ObjectDiff {
    fn scrub_all(value: &mut Value, scrub: &dyn Fn(&mut String)) {
        match value {
            Value::String(text) => scrub(text),
            Value::Array(items) => items.iter_mut().for_each(|item| scrub_all(item, scrub)),
            Value::Object(fields) => fields
                .values_mut()
                .for_each(|field| scrub_all(field, scrub)),
            _ => {}
        }
    }
    let Prospect {
        group,
        kind,
        namespace,
        name,
        action,
        message,
        before,
        after,
        restarts,
        drift,
    } = prospect;
    let [before, after] = [before, after].map(|side| {
        let mut side = parse(&side);
        scrub_all(&mut side, scrub);
        side
    });
    let [group, kind, namespace, name, action] =
        [group, kind, namespace, name, action].map(|text| clip(&text, 1024));
    let [message, drift] = [message, drift].map(|mut text| {
        scrub(&mut text);
        clip(&text, 2048)
    });
    ObjectDiff {
        group,
        kind,
        namespace,
        name,
        action,
        message,
        diff: differ.unified(&before, &after),
        restarts,
        drift,
    }
}
