//! Seeded histories of rollouts with checks, under windows, freezes and pins, on clusters that
//! sleep, change their variables, and leave and enter the placement.
//!
//! Each member is judged by what it is sent and what it starts, against holds that the run keeps
//! for itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;
use towline_common::model::{
    clock::Time,
    selector,
    states::{AssignmentState, CheckState, HELD, WorkState},
};
use towline_proto::v1::{self, Directive, WorkSpec};

use crate::fleet::{
    Fleet,
    assignment::{directive::directive, withheld_directive::add_start_terms},
    model::held_work::HeldWork,
    session::freeze_orders::freeze_orders,
    tests::{
        checks::{error_rate, results},
        operator::{OPEN_FOR, at},
        world::{World, key},
    },
};

const WORK: &str = "web";
const NAMES: [&str; 6] = ["c0", "c1", "c2", "c3", "c4", "c5"];
/// The first stage. The others may leave the placement.
const CANARY: &str = NAMES[0];

#[derive(Default)]
struct Member {
    is_asleep: bool,
    has_window: bool,
    is_placed: bool,
    pin: Option<u32>,
    /// Its last directive, and the time by which that must start.
    told: Option<(Directive, Option<Time>)>,
    /// The revision and the digest that it has started on.
    runs: Option<(u32, String)>,
}

/// What is wrong with a revision.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Crashes,
    /// It is Healthy, and only its error rate shows it.
    Errs,
}

struct Run {
    rng: Rng,
    world: World,
    members: BTreeMap<&'static str, Member>,
    /// By scope: when it ends.
    freezes: BTreeMap<String, Time>,
    is_staged: bool,
    revision: u32,
    faults: BTreeMap<u32, Fault>,
    urgent: BTreeSet<u32>,
    /// The revisions that somebody has pinned a cluster to, and so let past the canary.
    chosen: BTreeSet<u32>,
    prometheus_is_down: bool,
    seen: BTreeSet<&'static str>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let placed = || Member {
            is_placed: true,
            ..Member::default()
        };
        let mut run = Self {
            is_staged: rng.u32(..4) > 0,
            rng,
            world: World::with_clusters(&NAMES),
            members: NAMES.map(|name| (name, placed())).into(),
            freezes: BTreeMap::new(),
            revision: 0,
            faults: BTreeMap::new(),
            urgent: BTreeSet::new(),
            chosen: BTreeSet::new(),
            prometheus_is_down: false,
            seen: BTreeSet::new(),
        };
        run.world.label(CANARY, "canary", false).unwrap();
        run.edit(None);
        run
    }

    fn member(&mut self, name: &str) -> &mut Member {
        self.members.get_mut(name).unwrap()
    }

    fn edit(&mut self, fault: Option<Fault>) {
        self.revision += 1;
        self.faults.extend(fault.map(|it| (self.revision, it)));
        let canary = v1::Stage {
            name: "canary".into(),
            selector: selector::parse("env=canary").ok(),
            soak: "60s".into(),
            checks: vec![error_rate()],
            ..Default::default()
        };
        let rollout = v1::Rollout {
            stages: vec![canary],
            max_concurrent: "2".into(),
            on_failure: "Rollback".into(),
            ..Default::default()
        };
        let revision = self.revision;
        let spec = WorkSpec {
            manifests: vec![format!(
                "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: web}}, \
                 data: {{revision: '{revision}', size: '${{cluster.vars.size:-0}}'}}}}"
            )],
            placement: Some(v1::Placement {
                selector: selector::parse("env!=gone").ok(),
                ..Default::default()
            }),
            substitute: true,
            rollout: self.is_staged.then_some(rollout),
            ..WorkSpec::default()
        };
        self.world.apply_spec(WORK, spec, true).unwrap();
    }

    fn undo(&mut self) {
        let is_urgent = self.rng.bool();
        if let Some(restored) = self.world.undo(WORK, is_urgent) {
            self.revision += 1;
            self.urgent.extend(is_urgent.then_some(self.revision));
            let fault = self.faults.get(&restored).copied();
            self.faults.extend(fault.map(|it| (self.revision, it)));
        }
    }

    fn is_frozen(&self, name: &str) -> bool {
        let covers = |scope: &str| match scope {
            "all" | "work:web" => true,
            "env=canary" => name == CANARY,
            scope => scope.strip_prefix("cluster:") == Some(name),
        };
        let mut freezes = self.freezes.iter();
        freezes.any(|(scope, end)| self.world.now < *end && covers(scope))
    }

    fn is_closed(&self, name: &str) -> bool {
        let into_the_hour = self.world.now.seconds() as u64 % 3600;
        self.members[name].has_window && into_the_hour >= OPEN_FOR.as_secs()
    }

    /// What a session does for a member that is awake.
    fn deliver(&mut self, name: &'static str) {
        let member = &self.members[name];
        let key = at(name, WORK);
        let known = member.told.as_ref().map(|(told, _)| told);
        let sent = directive(&self.world.fleet, &key);
        let is_new = |sent: &Directive| known.is_none_or(|known| known.sequence != sent.sequence);
        let Some(mut sent) = sent.filter(|sent| !member.is_asleep && is_new(sent)) else {
            return;
        };
        add_start_terms(&self.world.fleet, &key, &mut sent, self.world.now);
        let is_known = known.is_some_and(|known| known.digest == sent.digest);
        let is_running = member.runs.as_ref().map(|(_, digest)| digest) == Some(&sent.digest);
        if !is_known && !is_running {
            self.check_arrival(name, &sent);
        }
        let within = sent.start_within.map(|it| Duration::try_from(it).unwrap());
        let start_by = within.map(|within| self.world.now + within);
        self.member(name).told = Some((sent, start_by));
        self.remember_held(name);
    }

    fn check_arrival(&mut self, name: &str, sent: &Directive) {
        let member = &self.members[name];
        let revision = sent.revision;
        assert!(
            !self.is_frozen(name),
            "{revision} reached {name} under a freeze"
        );
        if let Some(pinned) = member.pin {
            let had = member.told.as_ref().map(|(told, _)| told.revision);
            assert_eq!(revision, pinned, "{name} was moved off its pin");
            let runs = member.runs.as_ref().map(|(revision, _)| *revision);
            let may_start = sent.start_within != Some(Default::default());
            let is_anew = had == Some(pinned) && runs == had && may_start;
            assert!(!is_anew, "{name} was rendered anew under its pin");
        }
        let is_shielded = self.is_staged && name != CANARY && !self.chosen.contains(&revision);
        assert!(
            !is_shielded || !self.faults.contains_key(&revision) || self.urgent.contains(&revision),
            "the faulty {revision} got past the canary to {name}"
        );
        if self.is_closed(name) {
            let is_urgent = sent.rollback.is_some() || self.urgent.contains(&revision);
            assert!(
                is_urgent,
                "{revision} reached {name} through a closed window"
            );
            self.seen.insert("passed a closed window");
        }
    }

    fn remember_held(&mut self, name: &str) {
        let held = self.members[name].told.as_ref().map(|(told, _)| HeldWork {
            sequence: told.sequence,
            revision: told.revision,
            digest: told.digest.parse().ok(),
        });
        let held = held.map(|held| (key(WORK), held)).into_iter().collect();
        self.world.held.insert(name.into(), held);
    }

    /// The member takes a step with its directive, as an agent would, and reports.
    fn work(&mut self, name: &'static str) {
        let member = &self.members[name];
        let Some((told, start_by)) = member.told.clone().filter(|_| !member.is_asleep) else {
            return;
        };
        let stored = self.world.fleet.assignments.get(&at(name, WORK));
        if stored.is_none_or(|stored| stored.sequence != told.sequence) {
            return;
        }
        let has_started = member.runs.as_ref().map(|(_, digest)| digest) == Some(&told.digest);
        let is_late = start_by.is_some_and(|end| self.world.now >= end);
        let orders = freeze_orders(&self.world.fleet, &key(name), self.world.now);
        assert_eq!(!orders.is_empty(), self.is_frozen(name));
        if !has_started && (is_late || !orders.is_empty()) {
            self.seen.insert("was not started");
            return self
                .world
                .answer_because(name, WORK, AssignmentState::Pending, HELD);
        }
        if told.tombstone.is_some() {
            self.seen.insert("was removed");
            self.member(name).told = None;
            self.member(name).runs = None;
            self.remember_held(name);
            return self.world.answer(name, WORK, AssignmentState::Healthy);
        }
        self.member(name).runs = Some((told.revision, told.digest));
        let fault = self.faults.get(&told.revision).copied();
        let state = match fault {
            _ if !has_started => AssignmentState::Progressing,
            Some(Fault::Crashes) => AssignmentState::Failed,
            _ => AssignmentState::Healthy,
        };
        let found = match fault {
            _ if self.prometheus_is_down => CheckState::Error,
            Some(Fault::Errs) => CheckState::Breached,
            _ => CheckState::Passed,
        };
        let checks = told.soak.map(|_| results(found)).unwrap_or_default();
        if !checks.is_empty() {
            self.seen.insert(found.as_str());
        }
        let status = v1::AssignmentStatus {
            checks,
            ..Default::default()
        };
        self.world.answer_with(name, WORK, state, status);
    }

    fn wake(&mut self, name: &str) {
        if std::mem::take(&mut self.member(name).is_asleep) {
            self.world.connect(name);
        }
    }

    fn freeze(&mut self, name: &str) {
        let cluster = format!("cluster:{name}");
        let scopes = ["all", "work:web", "env=canary", &cluster, &cluster];
        let scope = scopes[self.rng.usize(..scopes.len())];
        let duration = Duration::from_mins(self.rng.u64(1..60));
        self.world.freeze(scope, Some(duration));
        self.freezes.insert(scope.into(), self.world.now + duration);
    }

    fn thaw(&mut self) {
        if let Some((scope, end)) = self.freezes.pop_first() {
            assert_eq!(self.world.thaw(&scope).is_ok(), self.world.now < end);
        }
    }

    fn pin(&mut self, name: &str) {
        let asked = self.rng.bool().then(|| self.rng.u32(1..=self.revision));
        if let Ok(pinned) = self.world.pin(name, WORK, asked) {
            self.member(name).pin = Some(pinned);
            self.chosen.insert(pinned);
        }
    }

    fn unpin(&mut self, name: &str) {
        let was_pinned = self.member(name).pin.take().is_some();
        assert_eq!(self.world.unpin(name, WORK).is_ok(), was_pinned);
    }

    fn set_window(&mut self, name: &str, has_window: bool) {
        self.member(name).has_window = has_window;
        self.world.set_hourly_window(name, has_window);
    }

    fn place(&mut self, name: &str, is_placed: bool) {
        if name != CANARY {
            self.member(name).is_placed = is_placed;
            let label = if is_placed { "shop" } else { "gone" };
            self.world.label(name, label, true).unwrap();
        }
        // A pin goes with an assignment that was never sent.
        let is_assigned = self.world.fleet.assignments.contains_key(&at(name, WORK));
        if !is_assigned && self.members[name].told.is_none() {
            self.member(name).pin = None;
        }
    }

    fn step(&mut self) {
        let name = NAMES[self.rng.usize(..NAMES.len())];
        match self.rng.u32(..300) {
            0..110 => self.work(name),
            110..140 => self.work(CANARY),
            140..170 => self.world.render(),
            170..200 => self.world.tick(Duration::from_secs(self.rng.u64(1..120))),
            200..204 => self.world.tick(Duration::from_mins(15)),
            204..234 => self.wake(name),
            234..241 => {
                self.member(name).is_asleep = true;
                self.world.disconnect(name, self.world.agents[name].1);
            }
            241..245 => self.freeze(name),
            245..255 => self.thaw(),
            255..258 => self.pin(name),
            258..270 => self.unpin(name),
            270..276 => {
                let has_window = self.rng.bool();
                self.set_window(name, has_window);
            }
            276..282 => self.world.set_size(name, self.rng.u32(..3)),
            282..288 => {
                let is_placed = self.rng.u32(..3) > 0;
                self.place(name, is_placed);
            }
            288..292 => self.prometheus_is_down = self.rng.u32(..3) == 0,
            292 => {
                for member in self.members.values_mut() {
                    member.is_asleep = true;
                }
                self.world.restart();
            }
            293..295 => self.undo(),
            _ => {
                let faults = [None, None, Some(Fault::Crashes), Some(Fault::Errs)];
                let fault = faults[self.rng.usize(..faults.len())];
                self.edit(fault);
            }
        }
    }

    fn settle(&mut self) {
        for name in NAMES {
            self.deliver(name);
        }
        let counts = |fleet: &Fleet| {
            (
                fleet.state_counts(&key(WORK)),
                fleet.withheld.clone(),
                fleet.reviews.clone(),
            )
        };
        assert_eq!(counts(&self.world.fleet), counts(&self.world.follower));
    }

    /// Windows stay, as they open by themselves.
    fn converge(&mut self, with_new_revision: bool) {
        while !self.freezes.is_empty() {
            self.thaw();
            self.settle();
        }
        self.prometheus_is_down = false;
        for name in NAMES {
            self.unpin(name);
            self.wake(name);
            self.settle();
        }
        if with_new_revision {
            self.edit(None);
        }
        for _ in 0..100 {
            for name in [NAMES, NAMES].concat() {
                self.world.render();
                self.settle();
                self.work(name);
            }
            self.settle();
            self.world.tick(Duration::from_mins(2));
        }
        assert!(
            self.world.fleet.withheld.is_empty(),
            "something is still withheld"
        );
    }

    fn check_converged(&self) {
        let status = self.world.work_status(WORK);
        assert_eq!(status.state, WorkState::Healthy, "{status:?}");
        for (name, member) in &self.members {
            let runs = member.runs.as_ref().map(|(revision, _)| *revision);
            assert_eq!(runs, member.is_placed.then_some(self.revision), "{name}");
        }
    }
}

#[test]
fn nothing_reaches_a_held_cluster_and_all_converges_once_holds_end() {
    let mut seen = BTreeSet::new();
    for seed in 0..100 {
        println!("seed {seed}");
        let mut run = Run::new(seed);
        for _ in 0..600 {
            run.settle();
            run.step();
        }
        run.settle();
        run.converge(false);
        if run.world.state(WORK) == WorkState::Failed || run.faults.contains_key(&run.revision) {
            run.converge(true);
        } else {
            run.seen.insert("converged unaided");
        }
        run.check_converged();
        seen.extend(run.seen);
    }
    let expected = [
        "Breached",
        "Error",
        "Passed",
        "converged unaided",
        "passed a closed window",
        "was not started",
        "was removed",
    ];
    assert_eq!(Vec::from_iter(seen), expected);
}
