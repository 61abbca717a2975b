//! Which clusters an apply of one Work bears on, and which of them are in the same situation.

use std::collections::BTreeMap;

use towline_common::model::{bundle::Digest, names::Name};
use towline_proto::v1::{Directive, Tombstone};

use super::neighbours::{Inventory, Presence};
use crate::{
    fleet::{
        Fleet, directives,
        records::{AssignmentKey, Key},
    },
    render::Recipe,
};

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
    pub(crate) told: Option<Digest>,
    pub(crate) goal: Goal,
    pub(crate) others: Vec<(Key, Presence)>,
}

pub(crate) struct Scope {
    pub(crate) gained: Vec<Name>,
    pub(crate) lost: Vec<Name>,
    pub(crate) situations: BTreeMap<Situation, Vec<Name>>,
}

fn is_on(fleet: &Fleet, work: &Key, cluster: &Name) -> bool {
    fleet
        .assignments
        .get(&AssignmentKey::new(work, cluster))
        .is_some_and(|assignment| !assignment.is_leaving())
}

impl Scope {
    pub(crate) fn of(work: &Key, before: &Fleet, after: &Fleet, inventory: &Inventory) -> Self {
        let recipes = after.recipes(work);
        let gained = recipes
            .keys()
            .filter(|cluster| !is_on(before, work, cluster))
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
        let had = before
            .assignments_of(work, Name::default())
            .filter(|(_, old)| !old.is_leaving() || old.retained && is_emptied);
        let lost: Vec<_> = had
            .map(|(key, _)| key.cluster.name.clone())
            .filter(|cluster| !recipes.contains_key(cluster))
            .collect();

        let (related, mut situations) = (inventory.related(work), BTreeMap::<_, Vec<_>>::new());
        let goals = recipes
            .into_iter()
            .map(|(cluster, recipe)| (cluster, Goal::Run(recipe)));
        for (cluster, goal) in
            goals.chain(lost.iter().map(|cluster| (cluster.clone(), Goal::Leave)))
        {
            let told = before
                .assignments
                .get(&AssignmentKey::new(work, &cluster))
                .and_then(|it| it.digest());
            let presence = |other: &&Key| {
                (
                    (*other).clone(),
                    [before, after].map(|fleet| is_on(fleet, other, &cluster)),
                )
            };
            let others = related
                .iter()
                .map(presence)
                .filter(|(_, presence)| presence.contains(&true))
                .collect();
            situations
                .entry(Situation { told, goal, others })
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

/// What a cluster is told in the end, when its content is rendered and its turn in the rollout has come.
/// Without a digest, that is to leave.
pub(crate) fn directive(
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
    let now = directives::directive(after, &key).unwrap_or_default();
    // A cluster that keeps the Work until its successor is there has no tombstone yet.
    let foreseen = after.works.get(work).map(|work| Tombstone {
        policy: work.spec.policy.clone(),
        rules: work.spec.rules.clone(),
        service_account: work.spec.service_account.clone(),
        ..Tombstone::default()
    });
    Directive {
        workspace: work.workspace.to_string(),
        name: work.name.to_string(),
        sequence: after.sequence,
        digest: digest.map(|digest| digest.to_string()).unwrap_or_default(),
        run_as: share
            .map(|share| share.account.to_string())
            .unwrap_or_default(),
        departures: now.departures,
        tombstone: now.tombstone.or(foreseen).filter(|_| digest.is_none()),
        ..Directive::default()
    }
}
