//! Settles what agents hold beyond a rewound store: in their favour, or in the broker's.

use std::{collections::BTreeMap, sync::Arc};

use towline_common::model::{bundle::Digest, names::Name};
use towline_proto::v1::{Placement, WorkSpec};

use super::{
    Fleet, Result, Tx,
    draft::Draft,
    events::Event,
    new_uid,
    records::{
        Assignment, AssignmentKey, DeleteRequest, Desired, DivergedWork, Divergence, Key, Meta,
        RestoreHistory, Revision, Work,
    },
    status::Connectivity,
    works,
};

/// By Work: the clusters that hold it from a lost past, newest content first.
pub(crate) fn strays(fleet: &Fleet) -> BTreeMap<Key, Vec<(Name, DivergedWork)>> {
    let mut works = BTreeMap::<_, Vec<_>>::new();
    for (key, cluster) in &fleet.clusters {
        for (work, stray) in &cluster.diverged_works {
            works
                .entry(key.beside(work))
                .or_default()
                .push((key.name.clone(), *stray));
        }
    }
    for holders in works.values_mut() {
        holders.sort_by_key(|(_, stray)| std::cmp::Reverse((stray.revision, stray.sequence)));
    }
    works
}

/// The members that cannot say what they hold.
pub(crate) fn silent(fleet: &Fleet) -> impl Iterator<Item = &Key> {
    let members = fleet
        .clusters
        .iter()
        .filter(|(_, cluster)| cluster.member.is_some())
        .map(|(key, _)| key);
    members.filter(|key| Connectivity::of(fleet, key) == Connectivity::Silent)
}

/// The trusted clusters that hold the newest content, or why none can be believed. There is at least one.
pub(crate) fn sources(
    fleet: &Fleet,
    key: &Key,
    holders: &[(Name, DivergedWork)],
    trusted: &[String],
) -> Result<Vec<(Name, DivergedWork)>, &'static str> {
    let mut sources = holders.to_vec();
    sources.retain(|(name, _)| trusted.is_empty() || trusted.contains(&name.to_string()));
    let newest = sources.first().ok_or("no trusted cluster holds it")?.1;
    sources.retain(|(_, stray)| stray.digest == newest.digest);
    let work = fleet.work(key).ok();
    if work.is_some_and(|work| work.divides_replicas()) {
        return Err("each cluster holds only its share of the replicas");
    }
    let is_disputed = holders
        .iter()
        .any(|(_, it)| it.revision == newest.revision && it.digest != newest.digest);
    if trusted.is_empty() && (is_disputed || work.is_some_and(|work| work.is_rendered())) {
        return Err("its content may differ between clusters, and none was named as trusted");
    }
    Ok(sources)
}

/// A holder that would lose the Work if the fleet became `after`.
pub(crate) fn loser<'a>(
    after: &Fleet,
    key: &Key,
    holders: &'a [(Name, DivergedWork)],
) -> Option<&'a Name> {
    let is_leaving = |name: &&Name| {
        after
            .assignments
            .get(&AssignmentKey::new(key, name))
            .is_some_and(|it| it.is_leaving())
    };
    holders.iter().map(|(name, _)| name).find(is_leaving)
}

/// The spec under which content from agents goes back in. A placement that the store still has is kept.
pub(crate) fn rebuilt_spec(
    fleet: &Fleet,
    key: &Key,
    content: WorkSpec,
    holders: &[&Name],
) -> WorkSpec {
    let living = fleet.works.get(key).filter(|work| work.deletion.is_none());
    let mut placement = living
        .map(|work| work.placement().clone())
        .unwrap_or_default();
    if is_a_plain_list(&placement) {
        placement
            .clusters
            .extend(holders.iter().map(|name| name.to_string()));
    }
    WorkSpec {
        placement: Some(placement),
        rollout: living.and_then(|work| work.spec.rollout.clone()),
        ..content
    }
}

fn is_a_plain_list(placement: &Placement) -> bool {
    *placement
        == Placement {
            clusters: placement.clusters.clone(),
            ..Placement::default()
        }
}

/// Takes Works back from the agents.
pub(crate) fn accept_agents(tx: &mut Tx, drafts: &[Draft]) -> Result<()> {
    works::apply(tx, drafts, true)?;
    for Draft { key, .. } in drafts {
        let work = Work {
            rebuilt: true,
            decided: tx.sequence,
            ..(*tx.works[key]).clone()
        };
        tx.record(Event::new("WorkRecovered", &work.latest.note).on_work(key));
        tx.put_work(key, Some(work));
    }
    Ok(())
}

/// Without `only` this holds for every Work, also those that no cluster has yet shown.
pub(crate) fn accept_broker(tx: &mut Tx, only: &[Key]) {
    let mut lineage = RestoreHistory::clone(&tx.lineage);
    if only.is_empty() {
        (lineage.overruled, lineage.overruled_works) = (tx.sequence, BTreeMap::new());
    }
    for key in only {
        lineage
            .overruled_works
            .entry(key.workspace.clone())
            .or_default()
            .insert(key.name.clone(), tx.sequence);
    }
    tx.put_lineage(lineage);
    for (key, holders) in strays(tx)
        .iter()
        .filter(|(key, _)| only.is_empty() || only.contains(key))
    {
        for (cluster, _) in holders {
            tx.forget_stray(&AssignmentKey::new(key, cluster));
            tx.overrule(&AssignmentKey::new(key, cluster));
        }
        tx.put_work(
            key,
            Some(Work {
                decided: tx.sequence,
                ..(*tx.works[key]).clone()
            }),
        );
        tx.record(
            Event::new("WorkRecovered", "the broker's word overrules the agents").on_work(key),
        );
    }
    // An agent that has found newer objects than the store knows of goes ahead under a later sequence.
    let fleet = Fleet::clone(tx);
    for (key, assignment) in &fleet.assignments {
        let has_refused = assignment.divergence == Some(Divergence::Open);
        if has_refused && (only.is_empty() || only.contains(&key.work_key())) {
            tx.overrule(key);
        }
    }
}

impl Tx {
    /// The cluster gets what the store says: the Work as it has it, or a tombstone.
    pub(super) fn overrule(&mut self, key: &AssignmentKey) {
        if self.assignments.contains_key(key) {
            return self.set_divergence(key, None);
        }
        if !self.works.contains_key(&key.work_key()) {
            self.put_work(&key.work_key(), Some(self.blank_work()));
        }
        let order = Desired::Remove {
            keep_resources: false,
        };
        self.issue(
            key,
            Assignment {
                order,
                ..self.blank_assignment(true)
            },
            true,
        );
    }

    pub(super) fn blank_work(&self) -> Work {
        let meta = Meta {
            uid: new_uid(),
            version: self.sequence,
            created: self.now,
            labels: Default::default(),
        };
        let deletion = Some(DeleteRequest {
            keep_resources: false,
            forced: true,
        });
        Work {
            deletion,
            ..Work::new(meta, Arc::default(), Revision::blank(self.now))
        }
    }

    /// A cluster that slept through a recovery joins a rebuilt Work if it holds exactly that content.
    pub(super) fn take_in(&mut self, key: &AssignmentKey, held: Option<Digest>) {
        let takes = |work: &&Arc<Work>| {
            work.rebuilt && Some(work.latest.digest) == held && is_a_plain_list(work.placement())
        };
        let Some(mut work) = self
            .works
            .get(&key.work_key())
            .filter(takes)
            .map(|work| (**work).clone())
        else {
            return;
        };
        let named = &mut Arc::make_mut(&mut work.spec)
            .placement
            .get_or_insert_default()
            .clusters;
        if let Err(at) = named.binary_search(&key.cluster.name.to_string()) {
            named.insert(at, key.cluster.name.to_string());
            work.meta.version = self.sequence;
            self.put_work(&key.work_key(), Some(work));
            self.place_cluster(&key.cluster);
        }
    }
}

#[cfg(test)]
mod tests {
    use towline_proto::v1::DivideReplicas;

    use super::*;
    use crate::fleet::world::{World, key, spec};

    fn holding(cluster: &str, content: &str) -> (Name, DivergedWork) {
        (
            key(cluster).name,
            DivergedWork {
                sequence: 1,
                revision: 2,
                digest: Digest::of(content.as_bytes()),
            },
        )
    }

    #[test]
    fn content_is_believed_only_if_it_is_whole_and_undisputed_or_trusted() {
        let mut world = World::with_clusters(&["a", "b"]);
        let (alike, apart) = (
            [holding("a", "x"), holding("b", "x")],
            [holding("a", "x"), holding("b", "y")],
        );
        let believed = |world: &World, holders: &[(Name, DivergedWork)], trusted: &[String]| {
            let sources = sources(&world.fleet, &key("web"), holders, trusted);
            sources.map(|sources| {
                sources
                    .iter()
                    .map(|(name, _)| name.to_string())
                    .collect::<String>()
            })
        };
        assert_eq!(believed(&world, &alike, &[]).unwrap(), "ab");
        assert!(
            believed(&world, &apart, &[])
                .unwrap_err()
                .contains("none was named as trusted")
        );
        assert_eq!(believed(&world, &apart, &["b".into()]).unwrap(), "b");
        assert!(
            believed(&world, &alike, &["c".into()])
                .unwrap_err()
                .contains("no trusted cluster")
        );

        let mut divided = spec("", &["one"]);
        divided.placement.as_mut().unwrap().divide_replicas = Some(DivideReplicas::default());
        world.apply_spec("web", divided, false).unwrap();
        assert!(
            believed(&world, &alike, &["a".into()])
                .unwrap_err()
                .contains("share of the replicas")
        );
    }

    #[test]
    fn a_holder_that_the_stores_labels_do_not_choose_would_lose_the_work() {
        let (mut world, holders) = (
            World::with_clusters(&["a", "b"]),
            [holding("a", "x"), holding("b", "x")],
        );
        world.apply("web", "env!=off", &["one"], "", false).unwrap();
        assert_eq!(loser(&world.fleet, &key("web"), &holders), None);
        world.label("b", "off", false).unwrap();
        assert_eq!(
            loser(&world.fleet, &key("web"), &holders),
            Some(&key("b").name)
        );
    }
}
