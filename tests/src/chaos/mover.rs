//! A user who moves objects between Works, and Works between members. No move may leave a gap.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use towline_proto::v1;

use super::{
    history::{History, Place, Promise, Sighting, Stamp, Violation},
    members::manifest,
    plan::{AGENTS, MEMBERS},
    stage::{Stage, is_real, member_name, selector},
    writer::read,
};
use crate::{objects::work, secs};

/// Starts the names of the objects that pass between the Works of [`HANDS`], on the real members.
pub(super) const PASSED: &str = "passed";
const HANDS: [&str; 2] = ["left", "right"];
/// Each hand has one of these for good, so that it is never empty.
const OWN_OBJECTS: [&str; 2] = ["a", "b"];
const LOOSE_OBJECTS: [&str; 2] = ["c", "d"];
/// Starts the name of the object that both Works of [`SIDES`] want. A real member's label chooses between them.
const TWIN: &str = "twin";
const SIDES: [&str; 2] = ["blue", "green"];
/// Works that are on one member at a time, by its name and by its label.
const BY_NAME: &str = "by-name";
const BY_LABEL: &str = "by-label";
const OBJECT: &str = "a";

const PAUSE: Duration = Duration::from_millis(1500);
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
    stage: &'a Stage,
    history: &'a Mutex<History>,
    random: Rng,
    stamp: Stamp,
    /// By loose object, an index into [`HANDS`].
    hands: [usize; 2],
    /// By real member, an index into [`SIDES`].
    sides: [usize; AGENTS],
    named: usize,
    labelled: usize,
}

impl<'a> Mover<'a> {
    pub(super) async fn start(
        stage: &'a Stage,
        history: &'a Mutex<History>,
        seed: u64,
    ) -> Result<Self> {
        let random = Rng::with_seed(seed);
        let mut mover = Self {
            stage,
            history,
            random,
            stamp: 0,
            hands: [0, 1],
            sides: [0; AGENTS],
            named: 0,
            labelled: 1,
        };
        mover.apply_hands().await?;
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
            stage.label(&member_name(member), "side", SIDES[0]).await?;
        }
        stage
            .label(&member_name(mover.labelled), BY_LABEL, "here")
            .await?;
        for name in HANDS.into_iter().chain([SIDES[0], BY_NAME, BY_LABEL]) {
            stage
                .insist("the first delivery", async |client| {
                    client.work_is(name, "Healthy").await
                })
                .await?;
        }
        Ok(mover)
    }

    /// Each kind of move is made at least once.
    pub(super) async fn run(mut self, over: &CancellationToken) -> Result<()> {
        let mut opening = MOVES.into_iter();
        while let Some(next) = opening
            .next()
            .or_else(|| (!over.is_cancelled()).then(|| MOVES[self.random.usize(..MOVES.len())]))
        {
            self.make(next).await?;
            self.history.lock().moves += 1;
            over.run_until_cancelled(sleep(PAUSE)).await;
        }
        self.record_end();
        Ok(())
    }

    async fn make(&mut self, next: Move) -> Result<()> {
        match next {
            Move::Object => {
                self.hands[self.random.usize(..LOOSE_OBJECTS.len())] ^= 1;
                self.apply_hands().await
            }
            Move::Side => {
                let member = self.random.usize(..AGENTS);
                self.sides[member] ^= 1;
                self.stage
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
                self.stage.label(&new, BY_LABEL, "here").await?;
                let arrived = self
                    .stage
                    .insist("a Work to follow a label", async |client| {
                        let status = client.assignment(BY_LABEL, &new).await?;
                        ensure!(status.state == "Healthy", "on {new}: {status:?}");
                        Ok(())
                    });
                arrived.await?;
                self.stage.label(&old, BY_LABEL, "gone").await
            }
        }
    }

    fn another_member(&mut self, member: usize) -> usize {
        (member + self.random.usize(1..MEMBERS)) % MEMBERS
    }

    /// Either Work may be rendered or staged, and so reach a member later than the other.
    async fn apply_hands(&mut self) -> Result<()> {
        self.stamp += 1;
        let members: Vec<_> = (0..AGENTS).map(member_name).collect();
        let members: Vec<_> = members.iter().map(String::as_str).collect();
        let mut works = Vec::new();
        for (hand, name) in HANDS.into_iter().enumerate() {
            let loose = LOOSE_OBJECTS
                .into_iter()
                .zip(self.hands)
                .filter(|(_, holder)| *holder == hand);
            let objects = loose.map(|(object, _)| object).chain([OWN_OBJECTS[hand]]);
            let manifests: Vec<_> = objects
                .map(|object| manifest(&self.stage.namespace, PASSED, object, self.stamp))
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
        let manifests = [manifest(&self.stage.namespace, BY_NAME, OBJECT, 0)];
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
            &[manifest(&self.stage.namespace, prefix, OBJECT, stamp)],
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
        let applied = self.stage.insist("a move", async |client| {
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
            HANDS
                .into_iter()
                .chain([BY_NAME, BY_LABEL])
                .map(String::from),
        );
        for (member, side) in (0..).map(member_name).zip(self.sides) {
            lasting_works.insert(SIDES[side].into());
            expected.insert(Place::new(&member, TWIN, OBJECT), side as Stamp);
            let passed = OWN_OBJECTS.into_iter().chain(LOOSE_OBJECTS);
            expected.extend(passed.map(|object| (Place::new(&member, PASSED, object), self.stamp)));
        }
        expected.insert(Place::new(&member_name(self.named), BY_NAME, OBJECT), 0);
        expected.insert(Place::new(&member_name(self.labelled), BY_LABEL, OBJECT), 0);
    }
}

impl History {
    pub(super) fn gaps_in_moves(&self) -> Vec<Violation> {
        let mut found = Vec::new();
        let mut copies = BTreeSet::<&Place>::new();
        for (index, sighting) in self.sightings.iter().enumerate() {
            let place = &sighting.place;
            match (place.work.as_str(), sighting.stamp) {
                (PASSED | TWIN, None) => {
                    found.push(self.violation(
                        sighting,
                        Promise::MovesLeaveNoGap,
                        "was deleted, though a Work wanted it",
                    ));
                }
                (BY_NAME | BY_LABEL, Some(_)) => {
                    copies.insert(place);
                }
                (BY_NAME | BY_LABEL, None) => {
                    copies.remove(place);
                    let is_late_news = |next: &Sighting| {
                        next.place.work == place.work
                            && next.stamp.is_some()
                            && is_real(&next.place.member)
                    };
                    let mut soon = self.sightings[index..]
                        .iter()
                        .take_while(|next| next.time <= sighting.time + WATCH_LAG);
                    if !copies.iter().any(|copy| copy.work == place.work) && !soon.any(is_late_news)
                    {
                        found.push(self.violation(
                            sighting,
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
