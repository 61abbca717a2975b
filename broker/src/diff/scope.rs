//! Which clusters an apply of one Work bears on, and which of them are in the same situation.

use std::collections::BTreeMap;

use towline_common::model::{bundle::Digest, names::Name};
use towline_proto::v1::{Directive, Tombstone};

use super::neighbours::{ApplyObjects, Presence};
use crate::{
    fleet::{
        Fleet,
        assignment::{directive::directive, recipe::latest_recipes},
        records::{AssignmentKey, Key},
    },
    render::Recipe,
};

/// What the apply asks of a cluster.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Goal {
    /// Without a recipe, the revision's bundle goes as it is.
    Run(Option<Recipe>),
    Leave,
}

/// All that decides a cluster's differences, short of asking it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Situation {
    /// The bundle that it was last told to run.
    pub(crate) current: Option<Digest>,
    pub(crate) goal: Goal,
    /// The related Works of the same apply that are on it, before or after.
    pub(crate) others: Vec<(Key, Presence)>,
}

/// The clusters that an apply of one Work bears on.
pub(crate) struct Scope {
    /// Those that get the Work for the first time, or again.
    pub(crate) gained: Vec<Name>,
    /// Those that it is taken off.
    pub(crate) lost: Vec<Name>,
    pub(crate) situations: BTreeMap<Situation, Vec<Name>>,
}

fn is_assigned(fleet: &Fleet, work: &Key, cluster: &Name) -> bool {
    fleet
        .assignments
        .get(&AssignmentKey::new(work, cluster))
        .is_some_and(|assignment| !assignment.is_leaving())
}

impl Scope {
    pub(crate) fn of(work: &Key, before: &Fleet, after: &Fleet, inventory: &ApplyObjects) -> Self {
        let recipes = latest_recipes(after, work);
        let gained = recipes
            .keys()
            .filter(|cluster| !is_assigned(before, work, cluster))
            .cloned()
            .collect();
        // Old copies that wait for a successor go too, if the Work is taken off its last cluster.
        let placement = |fleet: &Fleet| {
            fleet
                .works
                .get(work)
                .map(|work| work.spec.placement.clone())
        };
        let is_emptied = recipes.is_empty() && placement(before) != placement(after);
        let lost: Vec<_> = before
            .assignments_of(work, Name::default())
            .filter(|(_, old)| !old.is_leaving() || old.retained && is_emptied)
            .map(|(key, _)| key.cluster.name.clone())
            .filter(|cluster| !recipes.contains_key(cluster))
            .collect();

        let related = inventory.related(work);
        let running = recipes
            .into_iter()
            .map(|(cluster, recipe)| (cluster, Goal::Run(recipe)));
        let leaving = lost.iter().map(|cluster| (cluster.clone(), Goal::Leave));
        let mut situations = BTreeMap::<_, Vec<_>>::new();
        for (cluster, goal) in running.chain(leaving) {
            let assignment = before.assignments.get(&AssignmentKey::new(work, &cluster));
            let current = assignment.and_then(|assignment| assignment.digest());
            let mut others = Vec::new();
            for &other in &related {
                let presence = Presence {
                    before: is_assigned(before, other, &cluster),
                    after: is_assigned(after, other, &cluster),
                };
                if presence.before || presence.after {
                    others.push((other.clone(), presence));
                }
            }
            situations
                .entry(Situation {
                    current,
                    goal,
                    others,
                })
                .or_default()
                .push(cluster);
        }
        Self {
            gained,
            lost,
            situations,
        }
    }
}

/// What a cluster is told in the end, when its content is rendered and its turn in the rollout has
/// come.
/// Without a digest, that is to leave.
pub(crate) fn eventual_directive(
    after: &Fleet,
    work: &Key,
    cluster: &Name,
    digest: Option<Digest>,
) -> Directive {
    let key = AssignmentKey::new(work, cluster);
    let share = after
        .clusters
        .get(&key.cluster)
        .and_then(|cluster| cluster.share.as_ref());
    let current = directive(after, &key).unwrap_or_default();
    // A cluster that keeps the Work until its successor is there has no tombstone yet.
    let eventual_tombstone = after.works.get(work).map(|work| Tombstone {
        policy: work.spec.policy.clone(),
        rules: work.spec.rules.clone(),
        service_account: work.spec.service_account.clone(),
        ..Tombstone::default()
    });
    let tombstone = match digest {
        Some(_) => None,
        None => current.tombstone.or(eventual_tombstone),
    };
    Directive {
        workspace: work.workspace.to_string(),
        name: work.name.to_string(),
        sequence: after.sequence,
        digest: digest.map(|digest| digest.to_string()).unwrap_or_default(),
        run_as: share
            .map(|share| share.account.to_string())
            .unwrap_or_default(),
        departures: current.departures,
        tombstone,
        ..Directive::default()
    }
}
