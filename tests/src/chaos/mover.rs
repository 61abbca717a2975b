//! A user who moves objects between Works, and Works between members. No move may leave a gap.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use towline_proto::v1;

use super::{
    history::{History, Location, Observation, Promise, Stamp, Violation},
    members::manifest,
    plan::{AGENTS, MEMBERS},
    testbed::{Testbed, is_real, member_name, selector},
    writer::read,
};
use crate::{objects::work, secs};

/// Starts the names of the objects that pass between the Works of [`OWNERS`], on the real members.
pub(super) const PASSED: &str = "passed";
const OWNERS: [&str; 2] = ["left", "right"];
/// Each owner has one of these for good, so that it is never empty.
const OWN_OBJECTS: [&str; 2] = ["a", "b"];
const LOOSE_OBJECTS: [&str; 2] = ["c", "d"];
/// Starts the name of the object that both Works of [`SIDES`] want. A real member's label chooses
/// between them.
const TWIN: &str = "twin";
const SIDES: [&str; 2] = ["blue", "green"];
/// Works that are on one member at a time, by its name and by its label.
const BY_NAME: &str = "by-name";
const BY_LABEL: &str = "by-label";
const OBJECT: &str = "a";

const MOVE_INTERVAL: Duration = Duration::from_millis(1500);
/// How much later than a deletion the rig may hear of an earlier write, from another API server.
const WATCH_LAG: Duration = secs(3);

#[derive(Clone, Copy)]
enum Move {
    Object,
    Side,
    ByName,
    ByLabel,
}

const MOVES: [Move; 4] = [Move::Object, Move::Side, Move::ByName, Move::ByLabel];

pub(super) struct Mover<'a> {
    testbed: &'a Testbed,
    history: &'a Mutex<History>,
    random: Rng,
    stamp: Stamp,
    /// By loose object, an index into [`OWNERS`].
    owners: [usize; 2],
    /// By real member, an index into [`SIDES`].
    sides: [usize; AGENTS],
    named: usize,
    labelled: usize,
}

impl<'a> Mover<'a> {
    pub(super) async fn start(
        testbed: &'a Testbed,
        history: &'a Mutex<History>,
        seed: u64,
    ) -> Result<Self> {
        let random = Rng::with_seed(seed);
        let mut mover = Self {
            testbed,
            history,
            random,
            stamp: 0,
            owners: [0, 1],
            sides: [0; AGENTS],
            named: 0,
            labelled: 1,
        };
        mover.apply_owners().await?;
        mover.apply_by_name().await?;
        let twins = (0..)
            .zip(SIDES)
            .map(|(index, side)| mover.selected(side, TWIN, index, selector("side", side)));
        mover
            .apply(
                twins
                    .chain([mover.selected(BY_LABEL, BY_LABEL, 0, selector(BY_LABEL, "here"))])
                    .collect(),
            )
            .await?;
        for member in 0..AGENTS {
            testbed
                .label(&member_name(member), "side", SIDES[0])
                .await?;
        }
        testbed
            .label(&member_name(mover.labelled), BY_LABEL, "here")
            .await?;
        for name in OWNERS.into_iter().chain([SIDES[0], BY_NAME, BY_LABEL]) {
            testbed
                .retry("the first delivery", async |client| {
                    client.work_is(name, "Healthy").await
                })
                .await?;
        }
        Ok(mover)
    }

    /// Each kind of move is made at least once.
    pub(super) async fn run(mut self, over: &CancellationToken) -> Result<()> {
        let mut first_ones = MOVES.into_iter();
        loop {
            let next = match first_ones.next() {
                Some(next) => next,
                None if over.is_cancelled() => break,
                None => MOVES[self.random.usize(..MOVES.len())],
            };
            self.make(next).await?;
            self.history.lock().moves += 1;
            over.run_until_cancelled(sleep(MOVE_INTERVAL)).await;
        }
        self.record_end();
        Ok(())
    }

    async fn make(&mut self, next: Move) -> Result<()> {
        match next {
            Move::Object => {
                self.owners[self.random.usize(..LOOSE_OBJECTS.len())] ^= 1;
                self.apply_owners().await
            }
            Move::Side => {
                let member = self.random.usize(..AGENTS);
                self.sides[member] ^= 1;
                self.testbed
                    .label(&member_name(member), "side", SIDES[self.sides[member]])
                    .await
            }
            Move::ByName => {
                self.named = self.another_member(self.named);
                self.apply_by_name().await
            }
            // These are two edits, so it is for the user to wait between them.
            Move::ByLabel => {
                let old = member_name(self.labelled);
                self.labelled = self.another_member(self.labelled);
                let new = member_name(self.labelled);
                self.testbed.label(&new, BY_LABEL, "here").await?;
                let arrived = self
                    .testbed
                    .retry("a Work to follow a label", async |client| {
                        let status = client.assignment(BY_LABEL, &new).await?;
                        ensure!(status.state == "Healthy", "on {new}: {status:?}");
                        Ok(())
                    });
                arrived.await?;
                self.testbed.label(&old, BY_LABEL, "gone").await
            }
        }
    }

    fn another_member(&mut self, member: usize) -> usize {
        (member + self.random.usize(1..MEMBERS)) % MEMBERS
    }

    /// Either Work may be rendered or staged, and so reach a member later than the other.
    async fn apply_owners(&mut self) -> Result<()> {
        self.stamp += 1;
        let members: Vec<_> = (0..AGENTS).map(member_name).collect();
        let members: Vec<_> = members.iter().map(String::as_str).collect();
        let mut works = Vec::new();
        for (owner, name) in OWNERS.into_iter().enumerate() {
            let loose = LOOSE_OBJECTS
                .into_iter()
                .zip(self.owners)
                .filter(|(_, holder)| *holder == owner);
            let objects = loose.map(|(object, _)| object).chain([OWN_OBJECTS[owner]]);
            let manifests: Vec<_> = objects
                .map(|object| manifest(&self.testbed.namespace, PASSED, object, self.stamp))
                .collect();
            let mut work = work(name, &members, &manifests);
            let spec = work.spec.get_or_insert_default();
            spec.substitute = self.random.u32(..4) == 0;
            spec.rollout = (self.random.u32(..4) == 0).then(v1::Rollout::default);
            works.push(work);
        }
        self.apply(works).await
    }

    async fn apply_by_name(&self) -> Result<()> {
        let manifests = [manifest(&self.testbed.namespace, BY_NAME, OBJECT, 0)];
        self.apply(vec![work(BY_NAME, &[&member_name(self.named)], &manifests)])
            .await
    }

    fn selected(
        &self,
        name: &str,
        prefix: &str,
        stamp: Stamp,
        selector: v1::LabelSelector,
    ) -> v1::Work {
        let mut work = work(
            name,
            &[],
            &[manifest(&self.testbed.namespace, prefix, OBJECT, stamp)],
        );
        work.spec
            .get_or_insert_default()
            .placement
            .get_or_insert_default()
            .selector = Some(selector);
        work
    }

    /// The versions keep an attempt that was given up from landing after a later move.
    async fn apply(&self, works: Vec<v1::Work>) -> Result<()> {
        let applied = self.testbed.retry("a move", async |client| {
            let mut request = v1::ApplyWorksRequest {
                works: works.clone(),
                confirm: true,
                ..Default::default()
            };
            for metadata in works.iter().flat_map(|work| &work.metadata) {
                request
                    .expected_versions
                    .push(read(client, &metadata.name).await?.version);
            }
            Ok(client.works().apply_works(request).await.map(drop)?)
        });
        applied.await
    }

    fn record_end(&self) {
        let History {
            expected,
            lasting_works,
            ..
        } = &mut *self.history.lock();
        lasting_works.extend(
            OWNERS
                .into_iter()
                .chain([BY_NAME, BY_LABEL])
                .map(String::from),
        );
        for (member, side) in (0..).map(member_name).zip(self.sides) {
            lasting_works.insert(SIDES[side].into());
            expected.insert(Location::new(&member, TWIN, OBJECT), side as Stamp);
            let passed = OWN_OBJECTS.into_iter().chain(LOOSE_OBJECTS);
            expected
                .extend(passed.map(|object| (Location::new(&member, PASSED, object), self.stamp)));
        }
        expected.insert(Location::new(&member_name(self.named), BY_NAME, OBJECT), 0);
        expected.insert(
            Location::new(&member_name(self.labelled), BY_LABEL, OBJECT),
            0,
        );
    }
}

impl History {
    pub(super) fn gaps_in_moves(&self) -> Vec<Violation> {
        let mut found = Vec::new();
        let mut copies = BTreeSet::<&Location>::new();
        for (index, observation) in self.observations.iter().enumerate() {
            let location = &observation.location;
            match (location.work.as_str(), observation.stamp) {
                (PASSED | TWIN, None) => {
                    found.push(self.violation(
                        observation,
                        Promise::MovesLeaveNoGap,
                        "was deleted, though a Work wanted it",
                    ));
                }
                (BY_NAME | BY_LABEL, Some(_)) => {
                    copies.insert(location);
                }
                (BY_NAME | BY_LABEL, None) => {
                    copies.remove(location);
                    let is_late_news = |next: &Observation| {
                        next.location.work == location.work
                            && next.stamp.is_some()
                            && is_real(&next.location.member)
                    };
                    let mut soon = self.observations[index..]
                        .iter()
                        .take_while(|next| next.time <= observation.time + WATCH_LAG);
                    if !copies.iter().any(|copy| copy.work == location.work)
                        && !soon.any(is_late_news)
                    {
                        found.push(self.violation(
                            observation,
                            Promise::MovesLeaveNoGap,
                            "was deleted, and was the last copy",
                        ));
                    }
                }
                _ => {}
            }
        }
        found
    }
}
