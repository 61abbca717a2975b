//! Works out what a retained copy waits for.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::{names::Name, text::list_some};

use crate::fleet::{
    assignment::{
        handover::pending_moves,
        holdings::{sent_holdings, wanted_objects},
    },
    model::fleet::Fleet,
    records::{
        Assignment, AssignmentKey, Chart, ContentSummary, Desired, Fingerprint, Fingerprints, Key,
    },
};

/// What a retained copy waits for.
pub(crate) enum Successor<'a> {
    /// A Work that wants some of its objects, and has yet to be given to the cluster.
    NewOwner(&'a Name),
    /// The same Work, on the clusters that it has moved to.
    Copies,
    /// A Work that depends on it, and is itself retained there.
    Dependent(&'a Name),
}

/// The other Works of one cluster, as they bear on its retained copies.
pub(crate) struct ClusterContents<'a> {
    fleet: &'a Fleet,
    /// The objects of the revisions that the cluster has been given.
    given: Fingerprints,
    /// Those that it has yet to be given, unscoped, with the Works that want them.
    awaited: BTreeMap<Fingerprint, Vec<&'a Name>>,
    /// A Work that is on its way here, with a chart whose objects are not known yet.
    unrendered: Option<&'a Name>,
    /// By Work: the retained copies that depend on it.
    dependents: BTreeMap<&'a str, Vec<&'a Name>>,
}

impl<'a> ClusterContents<'a> {
    pub(crate) fn of(fleet: &'a Fleet, cluster: &Key) -> Self {
        let mut contents = Self {
            fleet,
            given: Fingerprints::new(),
            awaited: BTreeMap::new(),
            unrendered: None,
            dependents: BTreeMap::new(),
        };
        for (key, assignment) in fleet.assignments_on(cluster) {
            if assignment.retained {
                contents.add_retained(key);
            } else if !assignment.is_leaving() {
                contents.add_staying(key, assignment);
            }
        }
        let scheduled = fleet
            .scheduled
            .iter()
            .filter(|it| it.workspace == cluster.workspace);
        for work in scheduled.filter(|it| {
            fleet.assignment(it, &cluster.name).is_none() && fleet.may_get(it, &cluster.name)
        }) {
            contents.add_possible(work, cluster);
        }
        contents
    }

    /// For a Work that the scheduler may yet place on the cluster.
    fn add_possible(&mut self, key: &'a Key, cluster: &Key) {
        let latest = &self.fleet.works[key].latest;
        let unassigned = Assignment::new(0, Desired::UNSENT);
        for object in wanted_objects(self.fleet, cluster, &unassigned, latest) {
            self.awaited
                .entry(object.unscoped())
                .or_default()
                .push(&key.name);
        }
    }

    fn add_retained(&mut self, key: &'a AssignmentKey) {
        let Some(summary) = assigned_summary(self.fleet, key) else {
            return;
        };
        for dependency in &summary.removal_spec.0.depends_on {
            let dependents = self.dependents.entry(dependency).or_default();
            dependents.push(&key.work);
        }
    }

    fn add_staying(&mut self, key: &'a AssignmentKey, assignment: &Assignment) {
        let Some(work) = self.fleet.works.get(&key.work_key()) else {
            return;
        };
        let given = sent_holdings(self.fleet, key).all;
        if !assignment.is_current() {
            let is_coming = assignment.digest().is_none() && assignment.rendering.is_some();
            let may_take_long =
                assignment.render_failure().is_some() || assignment.render_awaits_dependency();
            // What was seen on other clusters must do, if it may be long until this one's is known.
            let is_unknown = |chart: &Chart| chart.expected.is_empty() || !may_take_long;
            if is_coming && work.latest.chart().is_some_and(is_unknown) {
                self.unrendered = Some(&key.work);
            }
            let latest = wanted_objects(self.fleet, &key.cluster, assignment, &work.latest);
            for object in latest.difference(&given) {
                let wanting = self.awaited.entry(object.unscoped()).or_default();
                wanting.push(&key.work);
            }
        }
        self.given.extend(given);
    }

    /// None once the retained copy may go.
    pub(crate) fn successor(&self, key: &AssignmentKey) -> Option<Successor<'a>> {
        if let Some(new_owner) = self.new_owner(key) {
            return Some(Successor::NewOwner(new_owner));
        }
        let awaited = if self.fleet.is_moving(&key.work_key()) {
            Successor::Copies
        } else {
            Successor::Dependent(self.dependent(key)?)
        };
        (!self.is_in_the_way(key)).then_some(awaited)
    }

    fn new_owner(&self, key: &AssignmentKey) -> Option<&'a Name> {
        let fleet = self.fleet;
        let at_risk = sent_holdings(fleet, key).deletable;
        // The tombstone itself releases what one apply has moved.
        let history = &fleet.works.get(&key.work_key())?.history;
        let moves = pending_moves(fleet, key, fleet.assignments.get(key)?, history);
        let told: BTreeSet<_> = moves.map(|moved| &moved.new_owner).collect();
        let wanting = at_risk
            .iter()
            .filter_map(|object| self.awaited.get(&object.unscoped()));
        let known = wanting.flatten().copied().find(|work| !told.contains(work));
        let may_wait = || !at_risk.is_empty() && !self.is_in_the_way(key);
        known.or(self.unrendered.filter(|_| may_wait()))
    }

    fn dependent(&self, key: &AssignmentKey) -> Option<&'a Name> {
        // Two that depend on each other, in different revisions, must not wait for ever.
        let is_mutual = |other: &Name| {
            self.dependents
                .get(&**other)
                .is_some_and(|theirs| theirs.contains(&&key.work))
        };
        self.dependents
            .get(&*key.work)?
            .iter()
            .copied()
            .find(|other| !is_mutual(other))
    }

    /// Whether a Work that the cluster has been given wants some of the same objects, and would
    /// conflict.
    fn is_in_the_way(&self, key: &AssignmentKey) -> bool {
        !sent_holdings(self.fleet, key).all.is_disjoint(&self.given)
    }
}

/// Of the revision that an assignment is at.
fn assigned_summary<'a>(fleet: &'a Fleet, key: &AssignmentKey) -> Option<&'a ContentSummary> {
    let number = fleet.assignments.get(key)?.revision()?;
    let work = fleet.works.get(&key.work_key())?;
    work.revision(number)?.summary.as_deref()
}

pub(crate) fn describe_retention(fleet: &Fleet, key: &AssignmentKey) -> String {
    let until = match ClusterContents::of(fleet, &key.cluster).successor(key) {
        Some(Successor::NewOwner(work)) => {
            format!("Work {work:?}, which wants some of its objects, gets there")
        }
        Some(Successor::Dependent(work)) => format!("Work {work:?}, which depends on it, goes"),
        Some(Successor::Copies) | None => {
            let clusters = list_some(fleet.arrivals_of(&key.work_key()));
            match clusters.as_str() {
                "" => "another cluster has room for it".into(),
                _ => format!("it is Healthy on {clusters}"),
            }
        }
    };
    format!(
        "the placement no longer chooses this cluster; the Work keeps running there until {until}"
    )
}
