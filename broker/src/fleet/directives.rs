//! What an agent is told about one assignment.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::{names::Name, spec::rules::without_expressions, states::Capability};
use towline_proto::v1::{self, Directive, Tombstone, WorkSpec};

use super::{
    Fleet, health_rules,
    history::KEPT,
    records::{Assignment, AssignmentKey, Desired, RemovalSpec, Revision, Step, Work},
};
use crate::render;

pub(crate) fn directive(fleet: &Fleet, key: &AssignmentKey) -> Option<Directive> {
    let (assignment, work) = (
        fleet.assignments.get(key)?,
        fleet.works.get(&key.work_key())?,
    );
    let share = fleet.clusters.get(&key.cluster)?.share.as_ref();
    if assignment.divergence.is_some() {
        return None;
    }
    let history = &work.history;
    // Names and namespaces may be substituted. One whose variable is gone can no longer be told.
    let is_template = work.revisions().any(|revision| revision.template.is_some());
    let fill = |text: &String| match is_template && text.contains("${") {
        true => render::fill(text, |variable| fleet.variable(&key.cluster, variable)),
        false => Some(text.clone()),
    };
    // A cluster that goes back to an earlier revision may hold objects of the latest.
    let may_hold_others = assignment.is_leaving() || assignment.is_behind();
    let places = history
        .former_places
        .iter()
        .filter(|(_, since)| *since > assignment.settled)
        .map(|(place, _)| place);
    let places = places.chain(history.places.iter().filter(|_| may_hold_others));
    let departures = history
        .departures
        .iter()
        .filter(|departure| departure.sequence > assignment.settled);
    let mut departures: BTreeMap<_, _> = departures
        .map(|departure| (&departure.object, (departure.choice, departure.mark, "")))
        .collect();
    if assignment.has_tombstone() {
        let marked = work
            .latest
            .summary
            .iter()
            .flat_map(|outline| &outline.marked);
        departures.extend(
            marked
                .filter(|it| it.on_uninstall.is_some())
                .map(|it| (&it.object, (KEPT, it.on_uninstall, ""))),
        );
    }
    departures.extend(
        fleet
            .moving(key, assignment, history)
            .map(|it| (&it.object, (KEPT, None, &*it.heir))),
    );
    let mut directive = Directive {
        workspace: key.cluster.workspace.to_string(),
        name: key.work.to_string(),
        uid: work.meta.uid.clone(),
        sequence: assignment.sequence,
        ordered_at: assignment.ordered_at.unwrap_or_default(),
        suspend: assignment.suspend,
        acknowledge: assignment
            .progress
            .is_some_and(|progress| matches!(progress.step, Step::Sent { .. })),
        missed_rollback: assignment
            .missed_rollback_to
            .map(|to_revision| v1::Rollback { to_revision }),
        run_as: share
            .map(|share| share.account.to_string())
            .unwrap_or_default(),
        requires: vec![Capability::Work.to_string()],
        former_places: places
            .filter_map(|place| {
                Some(v1::Place {
                    api_version: place.api_version.clone(),
                    kind: place.kind.clone(),
                    namespace: fill(&place.namespace)?,
                })
            })
            .collect(),
        departures: departures
            .into_iter()
            .filter_map(|(object, (choice, mark, heir))| {
                Some(v1::Departure {
                    group: object.group.clone(),
                    kind: object.kind.clone(),
                    namespace: fill(&object.namespace)?,
                    name: fill(&object.name)?,
                    deletion: choice.deletion.to_string(),
                    by_rule: choice.by_rule,
                    heir: heir.into(),
                    keep_mark: mark.map(|mark| mark.to_string()).unwrap_or_default(),
                })
            })
            .collect(),
        ..Directive::default()
    };
    match assignment.order {
        Desired::Wait { .. } => return None,
        Desired::Run { revision, digest } => {
            directive.revision = revision;
            directive.digest = digest.to_string();
            directive.health_rules = health_rules::of(fleet, key, work, assignment);
            // While the rollback is being rendered, the order is still the one from before it.
            let rollback_to = assignment
                .rollback_to
                .filter(|_| assignment.revision() == Some(revision));
            directive.rollback = rollback_to.map(|to_revision| v1::Rollback { to_revision });
            let mut needs_safe_change =
                !directive.health_rules.is_empty() || assignment.ordered_at.is_some();
            if let Some(revision) = work.revision(revision)
                && let Some(outline) = &revision.summary
            {
                directive.dependencies = dependencies(&outline.removal_spec, revision);
                needs_safe_change |=
                    outline.removal_spec.need_safe_change() || outline.has_extended_paths;
            }
            if needs_safe_change {
                directive.requires.push(Capability::SafeChange.to_string());
            }
        }
        Desired::Remove { keep_resources } => {
            let running = assignment
                .running_removal_spec
                .iter()
                .flat_map(|RemovalSpec(terms)| &terms.depends_on);
            let names: BTreeSet<_> = running.chain(&work.spec.depends_on).cloned().collect();
            directive.dependencies = names
                .into_iter()
                .map(|name| v1::Dependency {
                    name,
                    ..Default::default()
                })
                .collect();
            directive.tombstone = Some(tombstone(assignment, work, keep_resources));
        }
    }
    Some(directive)
}

fn dependencies(terms: &RemovalSpec, revision: &Revision) -> Vec<v1::Dependency> {
    let dependency = |name: &String| {
        let known = Name::subdomain(name)
            .ok()
            .and_then(|name| revision.dependencies.get(&name));
        v1::Dependency {
            name: name.clone(),
            uid: known.map(|known| known.uid.clone()).unwrap_or_default(),
            revision: known.map_or(0, |known| known.revision),
        }
    };
    terms.0.depends_on.iter().map(dependency).collect()
}

fn tombstone(assignment: &Assignment, work: &Work, keep_resources: bool) -> Tombstone {
    let running = assignment
        .running_removal_spec
        .as_ref()
        .map(|RemovalSpec(terms)| terms);
    let terms = running.unwrap_or(&work.spec);
    let latest = running.map(|_| &*work.spec);
    // An older agent would refuse the whole tombstone over a path that it cannot read.
    let rules = |spec: &WorkSpec| spec.rules.iter().map(without_expressions).collect();
    Tombstone {
        keep_resources,
        policy: terms.policy.clone(),
        rules: rules(terms),
        service_account: terms.service_account.clone(),
        as_held: work.is_blank(),
        latest_policy: latest.map(|latest| latest.policy.clone().unwrap_or_default()),
        latest_rules: latest.map(rules).unwrap_or_default(),
    }
}
