//! Seeded histories of sleeping, waking, failing, relabelled and new clusters, with edits, undos,
//! restarts, outages of the store and steps of the clock.
//!
//! The checks rest on what the clusters were told and what they said, and not on the planner's own
//! books.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;
use towline_common::model::{
    selector,
    states::{AssignmentState, RolloutState, WorkState},
};
use towline_proto::v1::{self, WorkSpec};

use crate::{
    api::views::works::work_view,
    fleet::{
        assignment::directive::directive,
        model::{fleet::Fleet, held_work::HeldWork},
        records::AssignmentKey,
        rollout::commands::RolloutCommand,
        tests::world::{World, key},
        work::control::control_rollout,
    },
};

const WORK: &str = "web";
const SOAK: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Member {
    is_asleep: bool,
    is_canary: bool,
    /// The revision that it has got, and what it last said of that.
    has: Option<(u32, AssignmentState)>,
    /// The revision that it is meant to run.
    told: Option<u32>,
    /// What it ran before that, and what it was told in between without getting it.
    told_before: BTreeSet<Option<u32>>,
    /// In watched time: when it last said that it is Healthy at the latest revision.
    confirmed_at: Option<Duration>,
}

struct Run {
    rng: Rng,
    world: World,
    members: BTreeMap<String, Member>,
    max_concurrent: u32,
    rolls_back: bool,
    substitutes: bool,
    revision: u32,
    bad: BTreeSet<u32>,
    /// The time in which the broker could hear and record. The wall clock has no part in it.
    watched: Duration,
    is_urgent: bool,
    /// Of the latest revision: who has been given it, who has been Healthy with it, and when a
    /// canary first was.
    given: BTreeSet<String>,
    proved: BTreeSet<String>,
    canary_healthy_at: Option<Duration>,
    is_approved: bool,
    was_stopped: bool,
    seen: BTreeSet<RolloutState>,
}

fn status(fleet: &Fleet) -> v1::WorkStatus {
    work_view(fleet, &key(WORK), &fleet.works[&key(WORK)])
        .status
        .unwrap()
}

fn at(cluster: &str) -> AssignmentKey {
    AssignmentKey::new(&key(WORK), &key(cluster).name)
}

impl Member {
    fn has_got(&self, revision: Option<u32>) -> bool {
        self.has.map(|(had, _)| had) == revision
    }

    fn tell(&mut self, told: Option<u32>) {
        let is_forward = told > self.told;
        if self.has_got(self.told) {
            self.told_before.clear();
        }
        self.told_before.extend(is_forward.then_some(self.told));
        self.told = told;
    }

    /// Whether `told` is what it had before a revision that is rolled back, or that it never got.
    fn is_taken_back(&self, told: Option<u32>, is_rolled_back: bool) -> bool {
        self.told_before.contains(&told) && (is_rolled_back || !self.has_got(self.told))
    }

    /// Whether the last good revision is a step forward from what it runs, or would run without the
    /// `latest`.
    fn missed(&self, last_good: u32, latest: u32) -> bool {
        let may_be_withdrawn = self.told == Some(latest) || !self.has_got(self.told);
        self.told < Some(last_good)
            || may_be_withdrawn
                && self
                    .told_before
                    .iter()
                    .any(|before| *before < Some(last_good))
    }
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut run = Self {
            max_concurrent: rng.u32(1..4),
            rolls_back: rng.bool(),
            substitutes: rng.bool(),
            rng,
            world: World::with_clusters(&[]),
            members: BTreeMap::new(),
            revision: 0,
            bad: BTreeSet::new(),
            watched: Duration::ZERO,
            is_urgent: false,
            given: BTreeSet::new(),
            proved: BTreeSet::new(),
            canary_healthy_at: None,
            is_approved: false,
            was_stopped: false,
            seen: BTreeSet::new(),
        };
        for _ in 0..6 {
            run.join();
        }
        run.relabel("c0", true);
        run.edit(false);
        run
    }

    fn join(&mut self) {
        let name = format!("c{}", self.members.len());
        self.members.insert(name.clone(), Member::default());
        self.world.join(&name);
    }

    fn member(&mut self, name: &str) -> &mut Member {
        self.members.get_mut(name).unwrap()
    }

    fn relabel(&mut self, name: &str, is_canary: bool) {
        self.member(name).is_canary = is_canary;
        self.world
            .label(name, if is_canary { "canary" } else { "shop" }, false)
            .unwrap();
        // A cluster that is already Healthy counts for the stage that it moves into.
        if is_canary && self.proved.contains(name) {
            self.canary_healthy_at.get_or_insert(self.watched);
        }
    }

    fn begin_revision(&mut self) {
        self.revision += 1;
        (
            self.given,
            self.proved,
            self.canary_healthy_at,
            self.is_approved,
            self.was_stopped,
        ) = Default::default();
        self.is_urgent = false;
        for member in self.members.values_mut() {
            member.confirmed_at = None;
        }
    }

    fn undo(&mut self) {
        let is_urgent = self.rng.bool();
        if let Some(restored) = self.world.undo(WORK, is_urgent) {
            assert!(
                !self.bad.contains(&restored),
                "an undo went to a bad revision"
            );
            self.begin_revision();
            self.is_urgent = is_urgent;
        }
    }

    fn tick(&mut self, time: Duration) {
        self.watched += time;
        self.world.tick(time);
    }

    fn edit(&mut self, is_bad: bool) {
        self.begin_revision();
        self.bad.extend(is_bad.then_some(self.revision));
        let canary = v1::Stage {
            name: "canary".into(),
            selector: selector::parse("env=canary").ok(),
            soak: "60s".into(),
            ..Default::default()
        };
        let shops = v1::Stage {
            name: "shops".into(),
            manual_approval: true,
            min_healthy: "0".into(),
            ..Default::default()
        };
        let data = format!(
            "{{revision: '{}', place: '${{cluster.name}}'}}",
            self.revision
        );
        let spec = WorkSpec {
            manifests: vec![format!(
                "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: web}}, data: {data}}}"
            )],
            placement: Some(v1::Placement {
                selector: Some(Default::default()),
                ..Default::default()
            }),
            substitute: self.substitutes,
            rollout: Some(v1::Rollout {
                stages: vec![canary, shops],
                max_concurrent: self.max_concurrent.to_string(),
                on_failure: if self.rolls_back { "Rollback" } else { "Halt" }.into(),
                ..Default::default()
            }),
            ..WorkSpec::default()
        };
        self.world.apply_spec(WORK, spec, false).unwrap();
    }

    fn sleep(&mut self, name: &str) {
        self.member(name).is_asleep = true;
        self.world.disconnect(name, self.world.agents[name].1);
    }

    fn wake(&mut self, name: &str) {
        if std::mem::take(&mut self.member(name).is_asleep) {
            self.world.connect(name);
        }
    }

    /// The cluster takes its directive and reports: at first that it is at work, and later how that
    /// ended.
    fn work(&mut self, name: &str) {
        let Some(directive) = directive(&self.world.fleet, &at(name)) else {
            return;
        };
        if self.members[name].is_asleep {
            return;
        }
        let revision = directive.revision;
        let state = match self.members[name].has {
            Some((had, _)) if had == revision && self.bad.contains(&revision) => {
                AssignmentState::Failed
            }
            Some((had, _)) if had == revision => AssignmentState::Healthy,
            _ => AssignmentState::Progressing,
        };
        self.member(name).has = Some((revision, state));
        let held = HeldWork {
            sequence: directive.sequence,
            revision,
            digest: directive.digest.parse().ok(),
        };
        self.world
            .held
            .insert(name.into(), [(key(WORK), held)].into());
        if revision == self.revision && state == AssignmentState::Healthy {
            self.proved.insert(name.into());
            self.canary_healthy_at = self
                .canary_healthy_at
                .or(self.members[name].is_canary.then_some(self.watched));
            self.member(name).confirmed_at = Some(self.watched);
        }
        self.world.answer(name, WORK, state);
    }

    fn approve(&mut self) {
        if status(&self.world.fleet).rollout.unwrap().state == RolloutState::AwaitingApproval {
            self.is_approved = true;
            let promote = RolloutCommand::Promote {
                stage: "shops".into(),
                revision: Some(self.revision),
                passes: false,
            };
            self.world
                .commit(|tx| control_rollout(tx, &key(WORK), &promote, ""))
                .unwrap();
        }
    }

    fn step(&mut self) {
        let name = format!("c{}", self.rng.usize(..self.members.len()));
        match self.rng.u32(..207) {
            0..100 => self.work(&name),
            100..120 => self.world.render(),
            120..145 => {
                let time = Duration::from_secs(self.rng.u64(1..40));
                self.tick(time);
            }
            145..175 => self.wake(&name),
            175..183 => self.sleep(&name),
            183..193 => self.approve(),
            193..195 => {
                let is_canary = self.rng.bool();
                self.relabel(&name, is_canary);
            }
            195 => self.join(),
            196 => {
                for member in self.members.values_mut() {
                    member.is_asleep = true;
                }
                self.world.restart();
            }
            197 => self.tick(Duration::from_mins(11)),
            198..200 => self.world.outage(Duration::from_mins(11)),
            200..202 => self.world.now = self.world.now + Duration::from_hours(1),
            202..204 => self.world.now = self.world.now - Duration::from_hours(1),
            204 => self.undo(),
            _ => {
                let is_bad = self.rng.bool();
                self.edit(is_bad);
            }
        }
    }

    fn check(&mut self) {
        let fleet = &self.world.fleet;
        let shown = status(fleet);
        assert_eq!(
            shown,
            status(&self.world.follower),
            "another broker reads the same from the stored records"
        );
        assert!(
            fleet
                .assignments
                .values()
                .all(|assignment| !assignment.is_leaving()),
            "nothing is removed"
        );
        let rollout = shown.rollout.unwrap();
        let (state, last_good): (RolloutState, _) =
            (rollout.state.parse().unwrap(), rollout.last_good_revision);

        let has_latest =
            |name: &&String| fleet.assignments[&at(name)].revision() == Some(self.revision);
        let given: BTreeSet<_> = self.members.keys().filter(has_latest).cloned().collect();
        let is_in_flight = |name: &&String| {
            let (member, key) = (&self.members[*name], at(name));
            let may_have_it = !member.is_asleep
                || member
                    .has
                    .is_some_and(|(revision, _)| revision == self.revision);
            let has_failed = fleet.assignment_state(&key, &fleet.assignments[&key])
                == AssignmentState::Failed
                || member.has == Some((self.revision, AssignmentState::Failed));
            may_have_it && !has_failed && !self.proved.contains(*name)
        };
        assert!(
            given.iter().filter(is_in_flight).count() <= self.max_concurrent as usize,
            "too many are in flight"
        );
        for name in given.difference(&self.given) {
            assert!(!self.was_stopped, "{name} was given a revision past a halt");
            // A canary has said that it is Healthy at least a soak after the first did.
            let last_word = self
                .members
                .values()
                .filter_map(|member| member.confirmed_at)
                .max();
            let has_soaked = self
                .canary_healthy_at
                .is_some_and(|since| Some(since + SOAK) <= last_word);
            let is_open = has_soaked && self.is_approved
                || self.is_urgent && self.canary_healthy_at.is_some();
            assert!(
                self.members[name].is_canary || is_open,
                "{name} went before its stage"
            );
        }
        for (name, member) in &mut self.members {
            let told = fleet.assignments[&at(name)].revision();
            if told != member.told {
                let is_due = told == Some(self.revision)
                    || member.is_taken_back(
                        told,
                        state == RolloutState::RolledBack && self.given.contains(name),
                    )
                    || told == Some(last_good) && member.missed(last_good, self.revision);
                assert!(
                    is_due,
                    "{name} went from {:?} to {told:?}, which it was not due",
                    member.told
                );
                member.tell(told);
            }
            let has_way_back = member.told_before.iter().all(Option::is_some) || last_good > 0;
            let is_left =
                state == RolloutState::RolledBack && told == Some(self.revision) && has_way_back;
            assert!(
                !is_left,
                "{name} was left on a revision that was rolled back"
            );
        }
        assert!(
            state != RolloutState::Completed || !self.bad.contains(&self.revision),
            "a bad revision completed"
        );
        self.given = given;
        self.was_stopped = matches!(state, RolloutState::Halted | RolloutState::RolledBack);
        self.seen.insert(state);
    }

    fn converge(&mut self) {
        let names: Vec<_> = self.members.keys().cloned().collect();
        self.relabel("c0", true);
        self.edit(false);
        for _ in 0..10 + 3 * names.len() {
            for name in &names {
                for act in [Self::wake, Self::work] {
                    act(self, name);
                    self.check();
                }
            }
            self.world.render();
            self.tick(Duration::from_secs(20));
            self.approve();
            self.check();
        }
        assert_eq!(self.world.state(WORK), WorkState::Healthy);
        assert!(
            self.members
                .values()
                .all(|member| member.has == Some((self.revision, AssignmentState::Healthy)))
        );
    }
}

#[test]
fn a_rollout_keeps_its_promises_through_any_history() {
    let mut seen = BTreeSet::new();
    for seed in 0..60 {
        println!("seed {seed}");
        let mut run = Run::new(seed);
        for _ in 0..600 {
            run.check();
            run.step();
        }
        run.check();
        run.converge();
        seen.extend(run.seen);
    }
    let never_seen: Vec<_> = RolloutState::ALL
        .iter()
        .filter(|state| !seen.contains(state))
        .collect();
    assert_eq!(
        never_seen,
        [&RolloutState::Paused],
        "the histories reach every state but that"
    );
}
