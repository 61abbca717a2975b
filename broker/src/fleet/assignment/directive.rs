//! What an agent is told about one assignment.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::{
    bundle::Digest,
    manifest::ObjectId,
    names::Name,
    spec::{
        marks::KeepMark,
        policy::Deletion,
        rules::{DeletionChoice, without_expressions},
    },
    states::Capability,
};
use towline_proto::v1::{self, Directive, Tombstone, WorkSpec};

use crate::fleet::{
    assignment::{
        handover::pending_moves, health_rules::health_rules_for, soak::checked_stage,
        variables::substitute,
    },
    model::fleet::Fleet,
    records::{
        Assignment, AssignmentKey, Desired, Encoded, History, KEEP_BY_RULE, Place, RemovalSpec,
        Revision, Step, Work,
    },
};

/// None while the agent is to be told nothing.
pub(crate) fn directive(fleet: &Fleet, key: &AssignmentKey) -> Option<Directive> {
    let assignment = fleet.assignments.get(key)?;
    let work = fleet.works.get(&key.work_key())?;
    let share = fleet.clusters.get(&key.cluster)?.share.as_ref();
    if assignment.divergence.is_some() || assignment.is_unsent() {
        return None;
    }
    let inputs = DirectiveInputs {
        fleet,
        key,
        assignment,
        work,
        is_template: work.revisions().any(|revision| revision.template.is_some()),
    };
    let step = assignment.progress.map(|progress| progress.step);
    let mut directive = Directive {
        workspace: key.cluster.workspace.to_string(),
        name: key.work.to_string(),
        uid: work.meta.uid.clone(),
        sequence: assignment.sequence,
        ordered_at: assignment.ordered_at.unwrap_or_default(),
        suspend: assignment.suspend,
        acknowledge: matches!(step, Some(Step::Sent { .. })),
        missed_rollback: assignment.missed_rollback_to.map(rollback),
        run_as: share.map(|it| it.account.to_string()).unwrap_or_default(),
        requires: vec![Capability::Work.to_string()],
        former_places: inputs.former_places(),
        departures: inputs.departures(),
        ..Directive::default()
    };
    match assignment.desired {
        Desired::Wait { .. } => return None,
        Desired::Run { revision, digest } => inputs.add_run(&mut directive, revision, digest),
        Desired::Remove { keep_resources } => {
            directive.dependencies = removal_dependencies(assignment, work);
            directive.tombstone = Some(tombstone(assignment, work, keep_resources));
        }
    }
    Some(directive)
}

/// All that one directive is made from.
struct DirectiveInputs<'a> {
    fleet: &'a Fleet,
    key: &'a AssignmentKey,
    assignment: &'a Assignment,
    work: &'a Work,
    /// Names and namespaces may be substituted.
    is_template: bool,
}

/// What is to become of an object that leaves.
struct Disposal<'a> {
    choice: DeletionChoice,
    mark: Option<KeepMark>,
    /// Empty unless another Work takes it over.
    new_owner: &'a str,
}

impl DirectiveInputs<'_> {
    /// None for a name whose variable is gone, which can no longer be told.
    fn fill(&self, text: &str) -> Option<String> {
        if self.is_template && text.contains("${") {
            substitute(self.fleet, &self.key.cluster, text)
        } else {
            Some(text.into())
        }
    }

    /// The chart's part of the Work's history on this cluster.
    fn chart_history(&self) -> Option<&History> {
        self.assignment.chart.as_ref().map(|chart| &chart.history)
    }

    fn former_places(&self) -> Vec<v1::Place> {
        let mut places = Vec::new();
        for place in self.places_to_search(&self.work.history) {
            if let Some(namespace) = self.fill(&place.namespace) {
                places.push(place_view(place, namespace));
            }
        }
        let of_chart = self.chart_history().map(|it| self.places_to_search(it));
        for place in of_chart.into_iter().flatten() {
            places.push(place_view(place, place.namespace.clone()));
        }
        places
    }

    fn places_to_search<'h>(&self, history: &'h History) -> Vec<&'h Place> {
        let left = history.places_left_since(self.assignment.pruned_through);
        let mut places: Vec<_> = left.collect();
        // A cluster that goes back to an earlier revision may hold objects of the latest.
        if self.assignment.is_leaving() || self.assignment.is_behind() {
            places.extend(&history.places);
        }
        places
    }

    /// Of several for one object, the last counts.
    fn departures(&self) -> Vec<v1::Departure> {
        let history = &self.work.history;
        let histories = [Some(&**history), self.chart_history()].into_iter();
        let mut departures: Vec<_> = histories
            .flatten()
            .flat_map(|history| history.departures_since(self.assignment.pruned_through))
            .collect();
        // Where the two histories disagree, the object is kept.
        departures.sort_by_key(|departure| departure.choice.deletion == Deletion::Keep);
        let mut disposals = BTreeMap::new();
        for departure in departures {
            let disposal = Disposal {
                choice: departure.choice,
                mark: departure.mark,
                new_owner: "",
            };
            disposals.insert(&departure.object, disposal);
        }
        let keep = |mark, new_owner| Disposal {
            choice: KEEP_BY_RULE,
            mark,
            new_owner,
        };
        if self.assignment.has_tombstone() {
            let of_manifests = self.work.latest.summary.iter().flat_map(|it| &it.marked);
            let of_chart = self.assignment.running_chart().map(|it| &it.marked);
            let all = of_manifests.chain(of_chart.into_iter().flatten());
            for marked in all.filter(|it| it.on_uninstall.is_some()) {
                disposals.insert(&marked.object, keep(marked.on_uninstall, ""));
            }
        }
        for moved in pending_moves(self.fleet, self.key, self.assignment, history) {
            disposals.insert(&moved.object, keep(None, &moved.new_owner));
        }
        disposals
            .into_iter()
            .filter_map(|(object, disposal)| self.departure(object, &disposal))
            .collect()
    }

    fn departure(&self, object: &ObjectId, disposal: &Disposal<'_>) -> Option<v1::Departure> {
        Some(v1::Departure {
            group: object.group.clone(),
            kind: object.kind.clone(),
            namespace: self.fill(&object.namespace)?,
            name: self.fill(&object.name)?,
            deletion: disposal.choice.deletion.to_string(),
            by_rule: disposal.choice.by_rule,
            heir: disposal.new_owner.into(),
            keep_mark: disposal.mark.map(|it| it.to_string()).unwrap_or_default(),
        })
    }

    fn add_run(&self, directive: &mut Directive, number: u32, digest: Digest) {
        let assignment = self.assignment;
        directive.revision = number;
        directive.digest = digest.to_string();
        directive.health_rules = health_rules_for(self.fleet, self.key, self.work, assignment);
        // While the rollback is being rendered, the desired state is still the one from before it.
        if assignment.revision() == Some(number) {
            directive.rollback = assignment.rollback_to.map(rollback);
        }
        let mut needs_safe_change =
            !directive.health_rules.is_empty() || assignment.ordered_at.is_some();
        if let Some(revision) = self.work.revision(number)
            && let Some(summary) = &revision.summary
        {
            directive.dependencies = dependencies(&summary.removal_spec, revision);
            needs_safe_change |=
                summary.removal_spec.needs_safe_change() || summary.has_extended_paths;
        }
        if assignment.running_chart().is_some() {
            directive.requires.push(Capability::Chart.to_string());
        }
        directive.soak = assignment.soak.as_ref().map(Encoded::decode);
        if checked_stage(self.work, assignment).is_some() {
            directive.requires.push(Capability::Check.to_string());
        }
        if needs_safe_change {
            directive.requires.push(Capability::SafeChange.to_string());
        }
    }
}

fn place_view(place: &Place, namespace: String) -> v1::Place {
    v1::Place {
        api_version: place.api_version.clone(),
        kind: place.kind.clone(),
        namespace,
    }
}

fn rollback(to_revision: u32) -> v1::Rollback {
    v1::Rollback { to_revision }
}

fn dependencies(spec: &RemovalSpec, revision: &Revision) -> Vec<v1::Dependency> {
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
    spec.0.depends_on.iter().map(dependency).collect()
}

/// Those of the revision that runs, and those of the latest.
fn removal_dependencies(assignment: &Assignment, work: &Work) -> Vec<v1::Dependency> {
    let mut names: BTreeSet<_> = work.spec.depends_on.iter().collect();
    if let Some(RemovalSpec(running)) = &assignment.running_removal_spec {
        names.extend(&running.depends_on);
    }
    let view = |name: &String| v1::Dependency {
        name: name.clone(),
        ..Default::default()
    };
    names.into_iter().map(view).collect()
}

fn tombstone(assignment: &Assignment, work: &Work, keep_resources: bool) -> Tombstone {
    let running = assignment
        .running_removal_spec
        .as_ref()
        .map(|RemovalSpec(spec)| spec);
    let spec = running.unwrap_or(&work.spec);
    let latest = running.map(|_| &*work.spec);
    // An older agent would refuse the whole tombstone over a path that it cannot read.
    let rules = |spec: &WorkSpec| spec.rules.iter().map(without_expressions).collect();
    Tombstone {
        keep_resources,
        policy: spec.policy.clone(),
        rules: rules(spec),
        service_account: spec.service_account.clone(),
        as_held: work.is_blank(),
        latest_policy: latest.map(|latest| latest.policy.clone().unwrap_or_default()),
        latest_rules: latest.map(rules).unwrap_or_default(),
    }
}
