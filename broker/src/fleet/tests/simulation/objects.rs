//! Seeded histories of revisions, rollbacks and moves, with a model of each cluster's objects.
//!
//! The model obeys directives as an agent does. The checks are on what it deletes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;
use towline_common::model::states::{AssignmentState, RolloutState};
use towline_proto::v1::{self, WorkSpec};

use crate::{
    api::views::works::work_view,
    fleet::{
        assignment::directive::directive,
        records::AssignmentKey,
        rollout::commands::RolloutCommand,
        tests::world::{World, key, spec},
        work::control::control_rollout,
    },
};

const CLUSTERS: [&str; 4] = ["a", "b", "c", "d"];
/// The first is placed by the label `env` on `east` or `west`, and the second on `north`.
const WORKS: [&str; 2] = ["web", "next"];
/// Both Works always want it.
const SHARED: &str = "shared";
/// It gets a keep mark in one revision, and is dropped in a later one.
const PRECIOUS: &str = "precious";

#[derive(Default)]
struct Member {
    is_asleep: bool,
    /// By name: the Work that owns it, unless it has been released.
    objects: BTreeMap<String, Option<&'static str>>,
    /// Those that it has seen a keep mark on.
    marked: BTreeSet<String>,
    /// The revision of `web` that it last reported Healthy, unless it has said something else
    /// since.
    healthy_with: Option<u32>,
}

struct Run {
    rng: Rng,
    world: World,
    members: BTreeMap<&'static str, Member>,
    side: &'static str,
    version: u32,
    is_bad: bool,
    /// From this version on, [`PRECIOUS`] is marked, and two versions later it is dropped.
    marked_from: u32,
    /// The clusters that `web` has moved from, and to, in a move that has not ended.
    moved: Option<(BTreeSet<&'static str>, BTreeSet<&'static str>)>,
    seen: BTreeSet<&'static str>,
}

fn gated(spec: WorkSpec) -> WorkSpec {
    let gate = v1::Stage {
        name: "all".into(),
        manual_approval: true,
        ..Default::default()
    };
    let rollout = v1::Rollout {
        stages: vec![gate],
        on_failure: "Rollback".into(),
        ..Default::default()
    };
    WorkSpec {
        rollout: Some(rollout),
        ..spec
    }
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut run = Self {
            marked_from: rng.u32(2..6),
            rng,
            world: World::with_clusters(&CLUSTERS),
            members: CLUSTERS
                .into_iter()
                .map(|name| (name, Member::default()))
                .collect(),
            side: "east",
            version: 1,
            is_bad: false,
            moved: None,
            seen: BTreeSet::new(),
        };
        for (name, side) in CLUSTERS.into_iter().zip(["east", "east", "west", "west"]) {
            run.world.label(name, side, true).unwrap();
        }
        run.apply();
        run.world
            .apply_spec("next", gated(spec("env=north", &[SHARED])), true)
            .unwrap();
        run
    }

    fn apply(&mut self) {
        let own = format!("{}{}", if self.is_bad { "bad" } else { "v" }, self.version);
        let mut web = spec(&format!("env={}", self.side), &[SHARED, &own]);
        let mark = if self.version < self.marked_from {
            ""
        } else {
            "helm.sh/resource-policy: keep"
        };
        if self.version < self.marked_from + 2 {
            let metadata = format!("{{name: {PRECIOUS}, annotations: {{{mark}}}}}");
            web.manifests.push(format!(
                "{{apiVersion: v1, kind: ConfigMap, metadata: {metadata}}}"
            ));
        }
        self.world.apply_spec("web", gated(web), true).unwrap();
    }

    fn holders(&self, work: &str) -> BTreeSet<&'static str> {
        CLUSTERS
            .into_iter()
            .filter(|name| self.world.fleet.holds(&key(work), &key(name).name))
            .collect()
    }

    fn move_work(&mut self) {
        let is_running = |name: &&str| {
            self.members[name].healthy_with.is_some()
                && self
                    .directive(name, "web")
                    .is_some_and(|it| it.revision > 0)
        };
        let from = self.holders("web").into_iter().filter(is_running).collect();
        self.side = if self.side == "east" { "west" } else { "east" };
        self.apply();
        self.moved = Some((from, self.holders("web")));
    }

    fn directive(&self, name: &str, work: &str) -> Option<v1::Directive> {
        directive(
            &self.world.fleet,
            &AssignmentKey::new(&key(work), &key(name).name),
        )
    }

    /// By name: whether it has a keep mark.
    fn wanted(&self, directive: &v1::Directive) -> BTreeMap<String, bool> {
        let manifests = directive
            .digest
            .parse()
            .map(|digest| self.world.content(digest).manifests);
        let read = |text: &String| {
            let object: serde_json::Value = serde_json::from_str(text).unwrap();
            (
                object["metadata"]["name"].as_str().unwrap().to_owned(),
                text.contains("resource-policy"),
            )
        };
        manifests.unwrap_or_default().iter().map(read).collect()
    }

    fn obey(&mut self, name: &'static str, work: &'static str) {
        let Some(directive) = self
            .directive(name, work)
            .filter(|_| !self.members[name].is_asleep)
        else {
            return;
        };
        let wanted = self.wanted(&directive);
        let is_bad = wanted.keys().any(|object| object.starts_with("bad"));
        let owned = self.members[name]
            .objects
            .iter()
            .filter(|(_, owner)| **owner == Some(work));
        let dropped: Vec<_> = owned
            .map(|(object, _)| object.clone())
            .filter(|it| !wanted.contains_key(it))
            .collect();
        // Nothing is pruned for a revision that does not become Healthy.
        for object in dropped.iter().filter(|_| !is_bad) {
            self.drop_object(name, work, &directive, object);
        }
        let member = self.members.get_mut(name).unwrap();
        for (object, is_marked) in wanted {
            member
                .objects
                .entry(object.clone())
                .or_default()
                .get_or_insert(work);
            member.marked.extend(is_marked.then_some(object));
        }
        if work == "web" {
            member.healthy_with =
                (!is_bad && directive.tombstone.is_none()).then_some(directive.revision);
        }
        self.world.answer(
            name,
            work,
            if is_bad {
                AssignmentState::Failed
            } else {
                AssignmentState::Healthy
            },
        );
    }

    fn drop_object(
        &mut self,
        name: &'static str,
        work: &'static str,
        directive: &v1::Directive,
        object: &str,
    ) {
        let other = WORKS.into_iter().find(|other| *other != work).unwrap();
        let is_handed = self
            .directive(name, other)
            .is_some_and(|new_owner| self.wanted(&new_owner).contains_key(object));
        let is_told_to_keep = directive
            .departures
            .iter()
            .any(|left| left.name == object && left.deletion == "Keep");
        if is_handed || is_told_to_keep || self.members[name].marked.contains(object) {
            self.seen
                .insert(if is_handed { "handed over" } else { "kept" });
            self.members
                .get_mut(name)
                .unwrap()
                .objects
                .insert(object.into(), None);
            return;
        }
        assert!(
            object != PRECIOUS || self.version < self.marked_from,
            "{name} deleted an object with a keep mark"
        );
        if directive.rollback.is_some() {
            self.seen.insert("rolled back");
            assert!(
                object != SHARED,
                "a rollback on {name} removed what was there before"
            );
        }
        self.members.get_mut(name).unwrap().objects.remove(object);
    }

    /// The clusters that have been told to remove the Work.
    fn tombstones(&self, work: &str) -> BTreeSet<&'static str> {
        let is_told = |name: &&str| {
            self.directive(name, work)
                .is_some_and(|it| it.tombstone.is_some())
        };
        CLUSTERS.into_iter().filter(is_told).collect()
    }

    fn relabel(&mut self, name: &'static str) {
        let side = ["east", "west", "north"][self.rng.usize(..3)];
        // One that has been told to remove a Work, and has got it back only in name, is not kept
        // from that.
        let is_running = |work| {
            self.directive(name, work)
                .is_some_and(|directive| directive.revision > 0)
        };
        let held = WORKS.map(|work| self.holders(work).contains(name) && is_running(work));
        self.world.label(name, side, true).unwrap();
        self.moved = None;
        for (index, work) in WORKS.into_iter().enumerate() {
            let new_owner = WORKS[1 - index];
            let is_at_risk =
                held[index] && self.members[name].objects.get(SHARED) == Some(&Some(work));
            if is_at_risk
                && self.holders(new_owner).contains(name)
                && self.directive(name, new_owner).is_none()
            {
                self.seen.insert("awaited its new owner");
                assert!(
                    !self.tombstones(work).contains(name),
                    "{name} lost {work} before {new_owner} came"
                );
            }
        }
    }

    fn approve(&mut self, work: &str) {
        let status = work_view(
            &self.world.fleet,
            &key(work),
            &self.world.fleet.works[&key(work)],
        )
        .status
        .unwrap();
        if status.rollout.unwrap().state == RolloutState::AwaitingApproval {
            let promote = RolloutCommand::Promote {
                stage: "all".into(),
                revision: Some(status.revision),
                passes: false,
            };
            self.world
                .commit(|tx| control_rollout(tx, &key(work), &promote, ""))
                .unwrap();
        }
    }

    fn switch(&mut self, name: &'static str, is_asleep: bool) {
        if std::mem::replace(
            &mut self.members.get_mut(name).unwrap().is_asleep,
            is_asleep,
        ) == is_asleep
        {
            return;
        }
        if is_asleep {
            self.world.disconnect(name, self.world.agents[name].1);
        } else {
            self.world.connect(name);
        }
    }

    fn step(&mut self) {
        let name = CLUSTERS[self.rng.usize(..CLUSTERS.len())];
        let work = WORKS[self.rng.usize(..WORKS.len())];
        match self.rng.u32(..100) {
            0..60 => self.obey(name, work),
            60..70 => self.approve(work),
            70..80 => self.switch(name, false),
            80..83 => self.switch(name, true),
            83..88 => self.world.tick(Duration::from_secs(40)),
            88..91 => self.relabel(name),
            91..94 => self.move_work(),
            94 => self.world.outage(Duration::from_mins(11)),
            _ => {
                self.version += 1;
                self.is_bad = self.rng.bool();
                self.apply();
            }
        }
    }

    fn check(&mut self) {
        let rollout = self.world.fleet.works[&key("web")].rollout.as_ref();
        let has_stopped = rollout.is_some_and(|rollout| rollout.stopped().is_some());
        let has_arrived = |name: &str| {
            self.members[name]
                .healthy_with
                .is_some_and(|it| has_stopped || it == self.version)
        };
        if let Some((_, to)) = &mut self.moved {
            to.retain(|name| !has_arrived(name));
        }
        if let Some((from, _)) = self
            .moved
            .as_ref()
            .filter(|(from, to)| !from.is_empty() && !to.is_empty())
        {
            assert!(
                from.is_disjoint(&self.tombstones("web")),
                "an old copy went before the new ones were Healthy"
            );
            self.seen.insert("awaited its copies");
        }
    }

    /// With every cluster awake and a good revision approved, no copy is left where its Work does
    /// not belong.
    fn converge(&mut self) {
        self.version += 1;
        self.is_bad = false;
        self.apply();
        for _ in 0..6 {
            for (name, work) in CLUSTERS
                .into_iter()
                .flat_map(|name| WORKS.map(|work| (name, work)))
            {
                self.switch(name, false);
                self.approve(work);
                self.obey(name, work);
            }
            self.world.tick(Duration::from_secs(40));
        }
        assert!(
            self.world
                .fleet
                .assignments
                .values()
                .all(|assignment| !assignment.is_leaving())
        );
    }
}

#[test]
fn no_history_deletes_what_is_marked_moving_or_still_needed() {
    let mut seen = BTreeSet::new();
    for seed in 0..100 {
        println!("seed {seed}");
        let mut run = Run::new(seed);
        for _ in 0..300 {
            run.step();
            run.check();
        }
        run.converge();
        seen.extend(run.seen);
    }
    assert_eq!(
        Vec::from_iter(seen),
        [
            "awaited its copies",
            "awaited its new owner",
            "handed over",
            "kept",
            "rolled back"
        ]
    );
}
