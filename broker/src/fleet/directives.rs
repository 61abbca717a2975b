//! What an agent is told about one assignment.

use std::collections::BTreeMap;

use towline_common::{
    spec::{policy::Deletion, rules::DeletionChoice},
    states::Capability,
};
use towline_proto::v1::{self, Directive, Tombstone};

use super::{
    Fleet,
    records::{AssignmentKey, Order, Step},
};
use crate::render;

pub(crate) fn directive(fleet: &Fleet, key: &AssignmentKey) -> Option<Directive> {
    let (assignment, work) = (fleet.assignments.get(key)?, fleet.works.get(&key.work_key())?);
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
    let places = history.former_places.iter().filter(|(_, since)| *since > assignment.settled).map(|(place, _)| place);
    let places = places.chain(history.places.iter().filter(|_| may_hold_others));
    let departures = history.departures.iter().filter(|departure| departure.sequence > assignment.settled);
    let mut departures: BTreeMap<_, _> =
        departures.map(|departure| (&departure.object, (departure.choice, ""))).collect();
    let released = DeletionChoice { deletion: Deletion::Keep, by_rule: true };
    departures.extend(fleet.moving(key, assignment, history).map(|it| (&it.object, (released, &*it.heir))));
    let mut directive = Directive {
        workspace: key.cluster.workspace.to_string(),
        name: key.work.to_string(),
        uid: work.meta.uid.clone(),
        sequence: assignment.sequence,
        suspend: assignment.suspend,
        acknowledge: assignment.trial.is_some_and(|trial| matches!(trial.step, Step::Offered { .. })),
        run_as: share.map(|share| share.account.to_string()).unwrap_or_default(),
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
            .filter_map(|(object, (choice, heir))| {
                Some(v1::Departure {
                    group: object.group.clone(),
                    kind: object.kind.clone(),
                    namespace: fill(&object.namespace)?,
                    name: fill(&object.name)?,
                    deletion: choice.deletion.to_string(),
                    by_rule: choice.by_rule,
                    heir: heir.into(),
                })
            })
            .collect(),
        ..Directive::default()
    };
    match assignment.order {
        Order::Wait { .. } => return None,
        Order::Run { revision, digest } => (directive.revision, directive.digest) = (revision, digest.to_string()),
        Order::Remove { keep_resources } => {
            let spec = &work.spec;
            let service_account = spec.service_account.clone();
            directive.tombstone = Some(Tombstone {
                keep_resources,
                policy: spec.policy.clone(),
                rules: spec.rules.clone(),
                service_account,
                as_held: work.is_blank(),
                ..Tombstone::default()
            });
        }
    }
    Some(directive)
}
