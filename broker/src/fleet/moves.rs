//! Keeps an object that one apply moves between Works, where its new Work may reach a cluster later than its old one.
//!
//! An agent hands an object over by itself when both directives come together. A Work that is rendered or has a rollout
//! may come much later, so the old Work is told to release the object instead, and the new one takes it when it comes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use towline_common::model::{manifest::ObjectId, names::Name, spec::policy::Update};

use super::{
    Fleet, Tx,
    brake::lost_clusters,
    draft::Draft,
    records::{Assignment, AssignmentKey, History, Key, ObjectMove, Work},
};

/// Whether the apply's plain Works wait for the renderer too, so that a cluster gets them all together.
pub(super) fn defers_content(drafts: &[Draft]) -> bool {
    drafts.len() > 1 && drafts.iter().any(Draft::is_rendered)
}

/// Tells the drafts that may reach a cluster after another's directive.
fn lateness(drafts: &[Draft]) -> impl Fn(&Draft) -> bool + use<> {
    let all = defers_content(drafts);
    move |draft| all || draft.spec.rollout.is_some()
}

/// How a custom object is named if its kind has no namespaces, which only a cluster knows.
fn unscoped(object: &ObjectId) -> Option<ObjectId> {
    object.group.contains('.').then(|| ObjectId {
        namespace: String::new(),
        ..object.clone()
    })
}

impl Draft {
    /// Makes each draft of one apply ask for the objects that it replaces, if any of those could move.
    pub(crate) fn acquaint(drafts: &mut [Self]) {
        let is_late = lateness(drafts);
        let late = drafts.iter().filter(|draft| is_late(draft)).count();
        drafts
            .iter_mut()
            .for_each(|draft| draft.may_lose_objects = late > usize::from(is_late(draft)));
    }

    fn written(&self) -> impl Iterator<Item = &ObjectId> {
        self.objects
            .iter()
            .filter(|object| self.rules.settings(object).policy.update != Some(Update::Observe))
    }
}

impl Tx {
    /// For drafts that have just been applied to `before`.
    pub(super) fn record_moves(&mut self, before: &Fleet, drafts: &[Draft]) {
        let leaving = drafts
            .iter()
            .filter(|draft| draft.may_lose_objects)
            .map(|draft| (&draft.key, self.leaving(before, draft)));
        let leaving: Vec<_> = leaving.filter(|(_, objects)| !objects.is_empty()).collect();
        if leaving.is_empty() {
            return;
        }
        let (is_late, mut heirs) = (lateness(drafts), BTreeMap::<_, BTreeSet<_>>::new());
        for draft in drafts.iter().filter(|draft| is_late(draft)) {
            for object in draft
                .written()
                .flat_map(|object| unscoped(object).into_iter().chain([object.clone()]))
            {
                heirs
                    .entry((&draft.key.workspace, object))
                    .or_default()
                    .insert(&draft.key);
            }
        }
        for (giver, objects) in leaving {
            let (mut meets, mut moves) = (HashMap::new(), BTreeMap::new());
            for object in objects {
                let names = [object.clone()].into_iter().chain(unscoped(object));
                let mut found =
                    names.filter_map(|name| heirs.get_key_value(&(&giver.workspace, name)));
                let Some(((_, object), wanting)) =
                    found.find(|(_, wanting)| wanting.iter().any(|key| *key != giver))
                else {
                    continue;
                };
                for heir in wanting.iter().filter(|heir| **heir != giver) {
                    if *meets.entry(heir).or_insert_with(|| self.meets(giver, heir)) {
                        moves.insert((object.clone(), heir.name.clone()), self.sequence);
                    }
                }
            }
            let heirs: BTreeSet<_> = moves.keys().map(|(_, heir)| heir.clone()).collect();
            for heir in heirs {
                let coming = moves.iter().filter(|((_, to), _)| *to == heir);
                self.add_moves(
                    &giver.beside(&heir),
                    coming
                        .map(|(key, sequence)| (key.clone(), *sequence))
                        .collect(),
                );
            }
            if !moves.is_empty() {
                self.add_moves(giver, moves);
            }
        }
    }

    fn add_moves(&mut self, key: &Key, mut moves: BTreeMap<(ObjectId, Name), u64>) {
        let work = &self.works[key];
        for ObjectMove {
            object,
            heir,
            sequence,
        } in work.history.moves.iter().cloned()
        {
            moves.entry((object, heir)).or_insert(sequence);
        }
        let moves = moves
            .into_iter()
            .map(|((object, heir), sequence)| ObjectMove {
                object,
                heir,
                sequence,
            })
            .collect();
        let history = Arc::new(History {
            moves,
            ..History::clone(&work.history)
        });
        self.put_work(
            key,
            Some(Work {
                history,
                ..Work::clone(work)
            }),
        );
    }

    /// The objects that the apply takes off at least one cluster.
    fn leaving<'a>(&self, before: &Fleet, draft: &'a Draft) -> Vec<&'a ObjectId> {
        let had = draft
            .replaced
            .as_ref()
            .map_or(&draft.objects, |(_, objects)| objects);
        if lost_clusters(before, self, &draft.key).is_empty() {
            had.difference(&draft.objects).collect()
        } else {
            had.iter().collect()
        }
    }

    fn meets(&self, giver: &Key, heir: &Key) -> bool {
        self.assignments_of(giver, Name::default())
            .any(|(key, _)| self.holds(heir, &key.cluster.name))
    }
}

impl Fleet {
    /// The objects that this cluster must release rather than delete.
    pub(super) fn moving<'a>(
        &'a self,
        key: &'a AssignmentKey,
        assignment: &'a Assignment,
        history: &'a History,
    ) -> impl Iterator<Item = &'a ObjectMove> {
        let open = history
            .moves
            .iter()
            .filter(|it| it.sequence > assignment.settled);
        // An earlier revision of the heir itself must not prune what the latest is about to take back.
        let open = open.filter(|it| it.heir != key.work || !assignment.is_current());
        open.filter(|it| self.holds(&key.cluster.beside(&it.heir), &key.cluster.name))
    }
}

#[cfg(test)]
mod tests {
    use towline_common::model::states::AssignmentState;
    use towline_proto::v1::{Policy, Rollout, WorkSpec};

    use crate::fleet::world::{World, key, spec};

    fn kept(world: &World, cluster: &str) -> Vec<String> {
        let departures = world.directive(cluster, "old").departures.into_iter();
        departures
            .filter(|left| left.heir == "new")
            .map(|left| left.name)
            .collect()
    }

    fn world() -> World {
        let mut world = World::with_clusters(&["a", "b"]);
        world.label("a", "on", false).unwrap();
        world
            .apply("old", "", &["stays", "moves", "goes"], "", false)
            .unwrap();
        world
    }

    #[test]
    fn an_object_is_released_only_where_its_new_work_goes() {
        let heir = spec("env=on", &["moves"]);
        for heir in [
            staged(heir.clone()),
            WorkSpec {
                substitute: true,
                ..heir
            },
        ] {
            let mut world = world();
            world
                .apply_all([("old", spec("", &["stays"])), ("new", heir)], false)
                .unwrap();
            world.render();
            assert_eq!(
                (kept(&world, "a"), kept(&world, "b")),
                (vec!["moves".into()], vec![])
            );
            world.answer("a", "old", AssignmentState::Healthy);
            assert!(
                kept(&world, "a").is_empty(),
                "once it is released, nothing more needs saying"
            );
        }
    }

    #[test]
    fn a_tombstone_that_goes_out_before_the_new_work_releases_what_that_wants() {
        let mut world = world();
        let heir = WorkSpec {
            substitute: true,
            ..spec("env=on", &["moves"])
        };
        world
            .apply_all(
                [
                    ("old", spec("env!=on", &["stays", "moves", "goes"])),
                    ("new", heir),
                ],
                false,
            )
            .unwrap();
        assert!(world.directive("a", "old").tombstone.is_some());
        assert_eq!(kept(&world, "a"), ["moves"]);
    }

    fn staged(spec: WorkSpec) -> WorkSpec {
        WorkSpec {
            rollout: Some(Rollout::default()),
            ..spec
        }
    }

    #[test]
    fn a_plain_work_that_waits_for_the_rendering_of_another_is_late_too() {
        let mut world = world();
        let old = WorkSpec {
            substitute: true,
            ..spec("env!=on", &["stays", "moves", "goes"])
        };
        world
            .apply_all([("old", old), ("new", spec("env=on", &["moves"]))], false)
            .unwrap();
        assert_eq!(kept(&world, "a"), ["moves"]);
    }

    #[test]
    fn a_work_that_only_observes_an_object_is_not_its_heir() {
        let mut world = world();
        let policy = Some(Policy {
            update: "Observe".into(),
            ..Policy::default()
        });
        let observer = staged(WorkSpec {
            policy,
            ..spec("", &["moves"])
        });
        world
            .apply_all([("old", spec("", &["stays"])), ("new", observer)], false)
            .unwrap();
        assert!(kept(&world, "a").is_empty());
    }

    #[test]
    fn a_move_is_forgotten_when_the_object_comes_back() {
        let mut world = world();
        world
            .apply_all(
                [
                    ("old", spec("", &["stays"])),
                    ("new", staged(spec("", &["moves"]))),
                ],
                false,
            )
            .unwrap();
        assert_eq!(kept(&world, "a"), ["moves"]);
        world
            .apply("old", "", &["stays", "moves"], "", false)
            .unwrap();
        assert!(kept(&world, "a").is_empty());
    }

    #[test]
    fn an_object_that_is_moved_back_late_is_not_pruned_by_the_revision_in_between() {
        let mut world = world();
        world
            .apply_all(
                [
                    ("old", spec("", &["stays"])),
                    ("new", spec("", &["own", "moves"])),
                ],
                false,
            )
            .unwrap();
        world.disconnect("a", world.agents["a"].1);
        world
            .apply_all(
                [
                    ("old", staged(spec("", &["stays", "moves"]))),
                    ("new", spec("", &["own"])),
                ],
                false,
            )
            .unwrap();
        let between = world.directive("a", "old");
        let released: Vec<_> = between
            .departures
            .iter()
            .map(|left| [&*left.name, &left.heir])
            .collect();
        assert_eq!((between.revision, released), (2, vec![["moves", "old"]]));
        assert!(
            world.directive("b", "old").departures.is_empty(),
            "the latest revision wants it itself"
        );
    }

    #[test]
    fn a_move_made_cluster_by_cluster_is_recorded_once() {
        let mut world = world();
        for selector in ["env!=on", "env=none"] {
            let old = spec(selector, &["stays", "moves", "goes"]);
            world
                .apply_all([("old", old), ("new", staged(spec("", &["moves"])))], true)
                .unwrap();
        }
        assert_eq!(world.fleet.works[&key("old")].history.moves.len(), 1);
        assert_eq!(
            (kept(&world, "a"), kept(&world, "b")),
            (vec!["moves".into()], vec!["moves".into()])
        );
    }

    #[test]
    fn a_custom_object_that_may_have_no_namespace_moves_between_default_namespaces() {
        let issuer = |namespace: &str| WorkSpec {
            manifests: vec![
                "{apiVersion: x.io/v1, kind: ClusterIssuer, metadata: {name: main}}".into(),
            ],
            default_namespace: namespace.into(),
            ..spec("", &[])
        };
        let mut world = World::with_clusters(&["a"]);
        world.apply_all([("old", issuer("one"))], false).unwrap();
        world
            .apply_all(
                [
                    ("old", spec("", &["stays"])),
                    ("new", staged(issuer("two"))),
                ],
                false,
            )
            .unwrap();
        let told = world.directive("a", "old").departures;
        assert_eq!(
            told.iter()
                .map(|it| [&*it.name, &it.namespace, &it.heir])
                .collect::<Vec<_>>(),
            [["main", "", "new"]]
        );
    }
}
