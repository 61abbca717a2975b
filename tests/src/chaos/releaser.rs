//! A user who ships good and broken revisions of one Work through a canary stage, and undoes some.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tonic::Code;
use towline_proto::v1;

use super::{
    history::{History, Location, Stamp},
    members::{self, manifest},
    plan::MEMBERS,
    releases::{CANARIES, FOUND, FOUND_STAMP, Revision, SOAK, WORK},
    testbed::{Testbed, member_name, selector},
};
use crate::{Client, objects::work};

/// Every revision has the first, and it is the one that breaks.
const OBJECTS: [&str; 4] = ["a", "b", "c", "d"];
/// The key in a broken object's data. Its value is one of the two below.
pub(super) const BROKEN: &str = "broken";
/// A real member fails at once, and a simulated one is never Healthy.
const FATAL: &str = "fatal";
/// A real member is never Healthy, and so has time to prune before a simulated one fails.
pub(super) const SLOW: &str = "slow";

#[derive(Clone, Copy)]
enum Step {
    /// The next step follows once the rollout has completed.
    Complete,
    /// The next step follows while the rollout may still be under way.
    Hurry,
    /// With `waits`, the next step follows once the rollback has reached the canaries.
    Break {
        how: &'static str,
        waits: bool,
    },
    Undo {
        now: bool,
    },
}

/// These come first even in a short run, so that it has a rollback to a revision that never
/// completed.
const FIRST_STEPS: [Step; 4] = [
    Step::Hurry,
    Step::Break {
        how: SLOW,
        waits: true,
    },
    Step::Undo { now: true },
    Step::Break {
        how: FATAL,
        waits: false,
    },
];

pub(super) struct Releaser<'a> {
    testbed: &'a Testbed,
    history: &'a Mutex<History>,
    random: Rng,
    stamp: Stamp,
    version: String,
    /// Those of the last revision that was not broken.
    objects: BTreeSet<String>,
    /// Unset until the faults begin.
    faults_over: Option<CancellationToken>,
}

impl<'a> Releaser<'a> {
    /// Returns once a first revision has completed, so that there is one to roll back to.
    pub(super) async fn start(
        testbed: &'a Testbed,
        history: &'a Mutex<History>,
        seed: u64,
    ) -> Result<Self> {
        for canary in CANARIES {
            testbed
                .label(&member_name(canary), "ring", "canary")
                .await?;
        }
        history.lock().lasting_works.insert(WORK.into());
        let objects = OBJECTS.map(String::from).into();
        let mut releaser = Self {
            testbed,
            history,
            random: Rng::with_seed(seed),
            stamp: 0,
            version: "0".into(),
            objects,
            faults_over: None,
        };
        releaser.apply(releaser.objects.clone(), None).await?;
        releaser.wait_for("Completed").await?;
        Ok(releaser)
    }

    /// It ends with a good revision, which every member is then to run.
    pub(super) async fn run(mut self, over: &CancellationToken) -> Result<()> {
        self.faults_over = Some(over.clone());
        for step in FIRST_STEPS {
            self.take(step).await?;
        }
        while !over.is_cancelled() {
            let step = match self.random.u32(..100) {
                0..25 => Step::Complete,
                25..50 => Step::Hurry,
                50..65 => Step::Break {
                    how: FATAL,
                    waits: self.random.bool(),
                },
                65..80 => Step::Break {
                    how: SLOW,
                    waits: self.random.bool(),
                },
                _ => Step::Undo {
                    now: self.random.bool(),
                },
            };
            self.take(step).await?;
            over.run_until_cancelled(sleep(Duration::from_millis(self.random.u64(..2_000))))
                .await;
        }
        self.apply(self.objects.clone(), None).await?;
        for member in (0..MEMBERS).map(member_name) {
            let locations = self
                .objects
                .iter()
                .map(|object| (Location::new(&member, WORK, object), self.stamp));
            self.history.lock().expected.extend(locations);
        }
        Ok(())
    }

    async fn take(&mut self, step: Step) -> Result<()> {
        let other = OBJECTS[self.random.usize(1..OBJECTS.len())];
        let mut objects = self.objects.clone();
        match step {
            Step::Complete | Step::Hurry => {
                if self.random.u32(..3) == 0 && !objects.remove(other) {
                    objects.insert(other.into());
                }
                self.apply(objects, None).await?;
                if matches!(step, Step::Complete) {
                    self.wait_for("Completed").await
                } else {
                    self.wait_for_canary().await
                }
            }
            Step::Break { how, waits } => {
                // It drops an object, makes one, and adopts one that was on the real canary before
                // it.
                let found = format!("{FOUND}{}", self.stamp + 1);
                self.testbed.agents[CANARIES[0]]
                    .plane
                    .apply(&manifest(
                        &self.testbed.namespace,
                        WORK,
                        &found,
                        FOUND_STAMP,
                    ))
                    .await?;
                objects.remove(other);
                objects.extend([found, "new".into()]);
                self.apply(objects, Some(how)).await?;
                self.wait_for("RolledBack").await?;
                if waits {
                    self.wait_for_rollback().await
                } else {
                    Ok(())
                }
            }
            Step::Undo { now } => self.undo(now).await,
        }
    }

    async fn apply(&mut self, objects: BTreeSet<String>, broken: Option<&str>) -> Result<()> {
        self.stamp += 1;
        let mut manifests: Vec<_> = objects
            .iter()
            .map(|object| manifest(&self.testbed.namespace, WORK, object, self.stamp))
            .collect();
        if let Some(how) = broken {
            manifests[0]["data"][BROKEN] = how.into();
        }
        let request = v1::ApplyWorkRequest {
            work: Some(staged(&manifests)),
            expected_version: self.version.clone(),
            confirm: true,
            ..Default::default()
        };
        let made = self
            .revise(None, async |client| {
                client.works().apply_work(request.clone()).await.map(drop)
            })
            .await?;
        ensure!(made, "the brokers refused a revision of {WORK}");
        Ok(())
    }

    /// The brokers may refuse it, if they keep no revision to go back to.
    async fn undo(&mut self, now: bool) -> Result<()> {
        let request = v1::UndoRolloutRequest {
            name: WORK.into(),
            expected_version: self.version.clone(),
            confirm: true,
            now,
            ..Default::default()
        };
        self.revise(Some(now), async |client| {
            client.works().undo_rollout(request.clone()).await.map(drop)
        })
        .await
        .map(drop)
    }

    /// Sends a request until the Work has changed, and records what it now is. Returns false if it
    /// was refused.
    async fn revise(
        &mut self,
        undo_now: Option<bool>,
        send: impl AsyncFn(&Client) -> Result<(), tonic::Status>,
    ) -> Result<bool> {
        let sent = Instant::now();
        let changed = self.testbed.retry("a new revision", async |client| {
            let answer = send(client).await;
            let request = v1::GetWorkRequest {
                name: WORK.into(),
                ..Default::default()
            };
            let work = client
                .works()
                .get_work(request)
                .await?
                .into_inner()
                .work
                .unwrap_or_default();
            if work
                .metadata
                .as_ref()
                .is_some_and(|metadata| metadata.resource_version != self.version)
            {
                return Ok(Some(work));
            }
            let status = answer
                .err()
                .context("the request was acknowledged, and changed nothing")?;
            if status.code() == Code::FailedPrecondition {
                Ok(None)
            } else {
                Err(status.into())
            }
        });
        let Some(work) = changed.await? else {
            return Ok(false);
        };

        self.version = work.metadata.unwrap_or_default().resource_version;
        let mut revision = Revision {
            stamp: 0,
            objects: BTreeSet::new(),
            is_broken: false,
            is_undo: undo_now.is_some(),
            skips_soak: undo_now == Some(true),
            sent,
        };
        for text in work.spec.unwrap_or_default().manifests {
            let object: Value = serde_json::from_str(&text)?;
            let (location, stamp) =
                members::read("", &object)?.context("a manifest has no stamp")?;
            revision.stamp = stamp;
            revision.objects.insert(location.object);
            revision.is_broken |= object["data"][BROKEN].is_string();
        }
        if !revision.is_broken {
            self.objects.clone_from(&revision.objects);
        }
        self.history.lock().revisions.push(revision);
        Ok(true)
    }

    /// Soaks and deadlines stand still while brokers cannot hear or record, so their time starts
    /// with the last fault.
    async fn retry_past_faults(
        &self,
        what: &str,
        attempt: impl AsyncFn(&Client) -> Result<()>,
    ) -> Result<()> {
        loop {
            let are_faults_over = self
                .faults_over
                .as_ref()
                .is_none_or(CancellationToken::is_cancelled);
            let outcome = self.testbed.retry(what, &attempt).await;
            if outcome.is_ok() || are_faults_over {
                return outcome;
            }
        }
    }

    async fn wait_for(&self, state: &str) -> Result<()> {
        let what = format!("the rollout of stamp {} to be {state}", self.stamp);
        let reached = self.retry_past_faults(&what, async |client| {
            let rollout = client.work_status(WORK).await?.rollout.unwrap_or_default();
            ensure!(rollout.state == state, "{rollout:?}");
            Ok(())
        });
        reached.await
    }

    async fn wait_for_rollback(&self) -> Result<()> {
        let undone = self
            .testbed
            .retry("a rollback to reach the canaries", async |_| {
                let history = self.history.lock();
                let is_left = |location: &Location, stamp| {
                    location.work == WORK && stamp == self.stamp && !location.was_found()
                };
                match history
                    .held
                    .iter()
                    .find(|(location, stamp)| is_left(location, **stamp))
                {
                    Some((location, stamp)) => anyhow::bail!("{location} is still {stamp}"),
                    None => Ok(()),
                }
            });
        undone.await
    }

    async fn wait_for_canary(&self) -> Result<()> {
        let location = Location::new(&member_name(CANARIES[0]), WORK, OBJECTS[0]);
        let arrived = self
            .testbed
            .retry("a revision to reach the real canary", async |client| {
                if self.history.lock().held.get(&location) == Some(&self.stamp) {
                    return Ok(());
                }
                anyhow::bail!(
                    "stamp {} is not there: {:?}",
                    self.stamp,
                    client.assignment(WORK, &location.member).await?
                )
            });
        arrived.await
    }
}

fn staged(manifests: &[Value]) -> v1::Work {
    let members: Vec<_> = (0..MEMBERS).map(member_name).collect();
    let mut work = work(
        WORK,
        &members.iter().map(String::as_str).collect::<Vec<_>>(),
        manifests,
    );
    let spec = work.spec.get_or_insert_default();
    let health = v1::HealthCheck {
        healthy: format!("!has(object.data.{BROKEN})"),
        failed: format!("has(object.data.{BROKEN}) && object.data.{BROKEN} == '{FATAL}'"),
    };
    let config_maps = v1::Match {
        kind: "ConfigMap".into(),
        ..Default::default()
    };
    spec.rules = vec![v1::Rule {
        r#match: Some(config_maps),
        health: Some(health),
        ..Default::default()
    }];
    spec.policy = Some(v1::Policy {
        existing: "Adopt".into(),
        ..Default::default()
    });
    let canary = v1::Stage {
        name: "canary".into(),
        selector: Some(selector("ring", "canary")),
        soak: format!("{}s", SOAK.as_secs()),
        ..Default::default()
    };
    spec.rollout = Some(v1::Rollout {
        stages: vec![canary],
        on_failure: "Rollback".into(),
        ..Default::default()
    });
    work
}
