//! Which fault strikes what, when and for how long. The seed alone decides it.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

pub(super) const BROKERS: usize = 3;
/// The first members have real agents and control planes; the others are simulated.
pub(super) const AGENTS: usize = 2;
pub(super) const MEMBERS: usize = 8;

/// One fault in this many outlasts a broker's lease and the database's lock timeout.
const LONG_ONE_IN: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillBroker,
    StopBroker,
    FreezeBroker,
    StepClockAhead,
    StepClockBack,
    KillAgent,
    FreezeAgent,
    CrashDatabase,
    StopDatabase,
    CutDatabaseLink,
    StallDatabaseLink,
    CutMemberLink,
    StallMemberLink,
}

/// A thing that has one fault at a time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Component {
    Broker,
    Clock,
    Agent,
    Database,
    DatabaseLink,
    MemberLink,
}

impl Component {
    /// How many of it a run has.
    fn instances(self) -> usize {
        match self {
            Self::Broker | Self::Clock | Self::DatabaseLink => BROKERS,
            Self::Agent => AGENTS,
            Self::Database => 1,
            Self::MemberLink => MEMBERS,
        }
    }
}

impl Kind {
    fn component(self) -> Component {
        match self {
            Self::KillBroker | Self::StopBroker | Self::FreezeBroker => Component::Broker,
            Self::StepClockAhead | Self::StepClockBack => Component::Clock,
            Self::KillAgent | Self::FreezeAgent => Component::Agent,
            Self::CrashDatabase | Self::StopDatabase => Component::Database,
            Self::CutDatabaseLink | Self::StallDatabaseLink => Component::DatabaseLink,
            Self::CutMemberLink | Self::StallMemberLink => Component::MemberLink,
        }
    }
}

/// How often each kind is drawn, beside the others.
const WEIGHTS: [(Kind, usize); 13] = [
    (Kind::KillBroker, 10),
    (Kind::StopBroker, 2),
    (Kind::FreezeBroker, 12),
    (Kind::StepClockAhead, 2),
    (Kind::StepClockBack, 2),
    (Kind::KillAgent, 8),
    (Kind::FreezeAgent, 8),
    (Kind::CrashDatabase, 2),
    (Kind::StopDatabase, 1),
    (Kind::CutDatabaseLink, 10),
    (Kind::StallDatabaseLink, 8),
    (Kind::CutMemberLink, 25),
    (Kind::StallMemberLink, 15),
];

pub(super) struct Fault {
    pub(super) kind: Kind,
    pub(super) target: usize,
    /// From the start of the run. A component that still has its last fault gets this one later.
    pub(super) start: Duration,
    pub(super) length: Duration,
}

/// One list for each component. Every kind comes once before chance takes over, so that a short run
/// has them all.
pub(super) fn plan(seed: u64, count: usize, interval: Duration) -> Vec<Vec<Fault>> {
    let mut random = Rng::with_seed(seed);
    let weighted: Vec<_> = WEIGHTS
        .into_iter()
        .flat_map(|(kind, weight)| std::iter::repeat_n(kind, weight))
        .collect();
    let mut first_ones = WEIGHTS.map(|(kind, _)| kind).to_vec();
    random.shuffle(&mut first_ones);
    let mut schedules = BTreeMap::<_, Vec<_>>::new();
    for index in 0..count {
        let kind = first_ones
            .pop()
            .unwrap_or_else(|| weighted[random.usize(..weighted.len())]);
        let component = kind.component();
        let milliseconds = match kind {
            // Longer than a soak.
            Kind::StopDatabase => 6_000..12_000,
            // Long enough for the broker to read its clock's file.
            Kind::StepClockAhead | Kind::StepClockBack => 2_000..6_000,
            _ if component != Component::Database && random.u32(..LONG_ONE_IN) == 0 => {
                4_000..20_000
            }
            _ => 0..1_200,
        };
        let length = Duration::from_millis(random.u64(milliseconds));
        let target = random.usize(..component.instances());
        let start = interval.mul_f64(index as f64 + random.f64());
        schedules
            .entry((component, target))
            .or_default()
            .push(Fault {
                kind,
                target,
                start,
                length,
            });
    }
    schedules.into_values().collect()
}
