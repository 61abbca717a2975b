//! Keeps an object that one apply moves between Works, where its new Work may reach a cluster later than its old one.
//!
//! An agent hands an object over by itself when both directives come together. A Work that is rendered or has a rollout
//! may come much later, so the old Work is told to release the object instead, and the new one takes it when it comes.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use towline_common::{manifest::ObjectId, names::Name};

use super::{
    Fleet, Tx,
    brake::lost_clusters,
    draft::Draft,
    records::{Assignment, AssignmentKey, History, Key, Move, Work},
};

impl Draft {
    fn may_come_late(&self) -> bool {
        self.is_rendered() || self.spec.rollout.is_some()
    }

    /// Makes each draft of one apply ask for the objects that it replaces, if any of those could move.
    pub(crate) fn acquaint(drafts: &mut [Self]) {
        let late = drafts.iter().filter(|draft| draft.may_come_late()).count();
        drafts.iter_mut().for_each(|draft| draft.may_give = late > usize::from(draft.may_come_late()));
    }
}

impl Tx {
    /// For drafts that have just been applied to `before`.
    pub(super) fn record_moves(&mut self, before: &Fleet, drafts: &[Draft]) {
        if !drafts.iter().any(|draft| draft.may_give) {
            return;
        }
        let mut heirs = BTreeMap::<_, Vec<_>>::new();
        for Draft { key, objects, .. } in drafts.iter().filter(|draft| draft.may_come_late()) {
            objects.iter().for_each(|object| heirs.entry((&key.workspace, object)).or_default().push(key));
        }
        for giver in drafts.iter().filter(|draft| draft.may_give) {
            let mut meets = HashMap::new();
            let mut moves = Vec::new();
            for object in self.leaving(before, giver) {
                for heir in heirs.get(&(&giver.key.workspace, object)).into_iter().flatten() {
                    if **heir != giver.key && *meets.entry(heir).or_insert_with(|| self.meets(&giver.key, heir)) {
                        moves.push(Move { object: object.clone(), heir: heir.name.clone(), sequence: self.sequence });
                    }
                }
            }
            if !moves.is_empty() {
                let work = &self.works[&giver.key];
                moves.extend(work.history.moves.iter().cloned());
                let history = Arc::new(History { moves, ..History::clone(&work.history) });
                self.put_work(&giver.key, Some(Work { history, ..Work::clone(work) }));
            }
        }
    }

    /// The objects that the apply takes off at least one cluster.
    fn leaving<'a>(&self, before: &Fleet, draft: &'a Draft) -> Vec<&'a ObjectId> {
        let had = draft.replaced.as_ref().map_or(&draft.objects, |(_, objects)| objects);
        if lost_clusters(before, self, &draft.key).is_empty() {
            had.difference(&draft.objects).collect()
        } else {
            had.iter().collect()
        }
    }

    fn meets(&self, giver: &Key, heir: &Key) -> bool {
        self.assignments_of(giver, Name::default()).any(|(key, _)| self.holds(heir, &key.cluster.name))
    }
}

impl Fleet {
    /// The objects that this cluster must release rather than delete.
    pub(super) fn moving<'a>(
        &'a self,
        key: &'a AssignmentKey,
        assignment: &'a Assignment,
        history: &'a History,
    ) -> impl Iterator<Item = &'a Move> {
        let open = history.moves.iter().filter(|it| it.sequence > assignment.settled);
        open.filter(|it| self.holds(&key.cluster.beside(&it.heir), &key.cluster.name))
    }
}

#[cfg(test)]
mod tests {
    use towline_common::states::AssignmentState;
    use towline_proto::v1::{Rollout, WorkSpec};

    use crate::fleet::world::{World, spec};

    fn kept(world: &World, cluster: &str) -> Vec<String> {
        let departures = world.directive(cluster, "old").departures.into_iter();
        departures.filter(|left| left.heir == "new").map(|left| left.name).collect()
    }

    fn world() -> World {
        let mut world = World::with_clusters(&["a", "b"]);
        world.label("a", "on", false).unwrap();
        world.apply("old", "", &["stays", "moves", "goes"], "", false).unwrap();
        world
    }

    #[test]
    fn an_object_is_released_only_where_its_new_work_goes() {
        let heir = spec("env=on", &["moves"]);
        let staged = WorkSpec { rollout: Some(Rollout::default()), ..heir.clone() };
        for heir in [WorkSpec { substitute: true, ..heir }, staged] {
            let mut world = world();
            world.apply_all([("old", spec("", &["stays"])), ("new", heir)], false).unwrap();
            world.render();
            assert_eq!((kept(&world, "a"), kept(&world, "b")), (vec!["moves".into()], vec![]));
            world.answer("a", "old", AssignmentState::Healthy);
            assert!(kept(&world, "a").is_empty(), "once it is released, nothing more needs saying");
        }
    }

    #[test]
    fn a_tombstone_that_goes_out_before_the_new_work_releases_what_that_wants() {
        let mut world = world();
        let heir = WorkSpec { substitute: true, ..spec("env=on", &["moves"]) };
        world.apply_all([("old", spec("env!=on", &["stays", "moves", "goes"])), ("new", heir)], false).unwrap();
        assert!(world.directive("a", "old").tombstone.is_some());
        assert_eq!(kept(&world, "a"), ["moves"]);
    }
}
