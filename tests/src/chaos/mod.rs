//! The chaos test: users write while faults strike, and afterwards the history is checked against the promises.

mod gullible;
mod history;
mod members;
mod plan;
mod stage;
mod writer;

use std::{collections::BTreeMap, fmt, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use history::{History, Outcome, Reading};
pub use history::{Promise, Violation};
use parking_lot::Mutex;
pub use plan::Kind;
use plan::{BROKERS, MEMBERS};
use stage::{Stage, member_name};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use writer::Writer;

use crate::{PATIENCE, eventually, secs, within};

const WRITERS: u64 = 4;
const WRITERS_PAUSE: Duration = Duration::from_millis(400);

pub struct Settings {
    /// It fixes the faults and the writers' choices, but not how the processes' steps interleave.
    pub seed: u64,
    pub faults: usize,
    /// The mean time from the start of one fault to that of the next.
    pub interval: Duration,
    /// Once the run is over, breaks the promises behind the brokers' back, and checks again.
    pub plant: bool,
}

pub struct Report {
    pub faults: BTreeMap<Kind, usize>,
    pub acknowledged: usize,
    pub refused: usize,
    pub unanswered: usize,
    pub objects_written: usize,
    pub objects_deleted: usize,
    pub duration: Duration,
    /// From the end of the last fault until members and brokers agreed.
    pub convergence: Duration,
    pub violations: Vec<Violation>,
    /// What the checker found after the planting.
    pub planted: Vec<Violation>,
}

pub async fn run(settings: &Settings) -> Result<Report> {
    let (stage, history) = (Stage::start().await?, Mutex::default());
    let observers = try_join_all(stage.agents.iter().map(|agent| members::observe(agent, &stage.namespace, &history)));
    tokio::select! {
        report = direct(settings, &stage, &history) => report,
        Err(error) = observers => Err(error.context("cannot follow a member")),
        _ = join_all(stage.gullible.iter().map(|member| member.run(&history))) => unreachable!("members run for ever"),
    }
}

async fn direct(settings: &Settings, stage: &Stage, history: &Mutex<History>) -> Result<Report> {
    let (start, faults, over) = (Instant::now(), Mutex::new(BTreeMap::new()), CancellationToken::new());
    let lanes = plan::plan(settings.seed, settings.faults, settings.interval);
    let strike = try_join_all(lanes.iter().map(async |lane| {
        for fault in lane {
            sleep_until(start + fault.start).await;
            stage.suffer(fault).await?;
            *faults.lock().entry(fault.kind).or_default() += 1;
        }
        anyhow::Ok(())
    }));
    let write = join_all((0..WRITERS).map(async |index| {
        let mut writer = Writer::new(&format!("work{index}"), settings.seed.wrapping_add(index + 1));
        while !over.is_cancelled() {
            writer.step(stage, history).await;
            sleep(WRITERS_PAUSE).await;
        }
    }));
    let strike = async {
        let _when_done = over.drop_guard_ref();
        strike.await
    };
    tokio::join!(strike, write).0?;

    let duration = start.elapsed();
    let violations = check(stage, history, 3 * PATIENCE).await?;
    stage.all_are_running()?;
    let count = |outcome| history.lock().writes.iter().filter(|write| write.outcome == outcome).count();
    let (objects_written, objects_deleted) = history.lock().sightings();
    Ok(Report {
        faults: faults.into_inner(),
        acknowledged: count(Outcome::Acknowledged),
        refused: count(Outcome::Refused),
        unanswered: count(Outcome::Unknown),
        objects_written,
        objects_deleted,
        duration,
        convergence: start.elapsed() - duration,
        planted: if settings.plant && violations.is_empty() { plant(stage, history).await? } else { Vec::new() },
        violations,
    })
}

/// What all brokers say, and which Works they do not call Healthy.
async fn read(stage: &Stage, history: &Mutex<History>) -> Result<(Reading, Vec<String>)> {
    let (works, mut reading, mut unhealthy) = (history.lock().works(), Reading::new(), Vec::new());
    for work in works {
        for client in &stage.clients[..BROKERS] {
            let found = writer::read(client, &work).await?;
            ensure!(
                *reading.entry(work.clone()).or_insert(found.stamp) == found.stamp,
                "the brokers disagree on {work}"
            );
            if !matches!(found.state.as_str(), "Healthy" | "") {
                unhealthy.extend(client.work_is(&work, "Healthy").await.err().map(|error| error.to_string()));
                break;
            }
        }
    }
    Ok((reading, unhealthy))
}

async fn converged(stage: &Stage, history: &Mutex<History>) -> Result<Reading> {
    for index in 0..MEMBERS {
        stage.clients[index % BROKERS].cluster_is(&member_name(index), "Ready").await?;
    }
    let (reading, mut problems) = read(stage, history).await?;
    problems.extend(history.lock().differences(&reading));
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(reading)
}

async fn check(stage: &Stage, history: &Mutex<History>, patience: Duration) -> Result<Vec<Violation>> {
    let (reading, stuck) = match within(patience, "convergence", async || converged(stage, history).await).await {
        Ok(reading) => (reading, None),
        Err(error) => {
            let (reading, _) = eventually("the brokers' last word", async || read(stage, history).await).await?;
            (reading, Some(Violation { promise: Promise::AllConverges, detail: format!("{error:#}") }))
        }
    };
    Ok(history.lock().violations(&reading).into_iter().chain(stuck).collect())
}

/// Makes the database forget an acknowledged write, and tampers with a member whose agent cannot repair it.
async fn plant(stage: &Stage, history: &Mutex<History>) -> Result<Vec<Violation>> {
    let mut writer = Writer::new("planted", 0);
    let mut write = async || {
        let stamp =
            eventually("a write", async || writer.write(stage, history, false).await.context("it failed")).await?;
        eventually("its delivery", async || converged(stage, history).await).await.map(|_| stamp)
    };
    let older = write().await?;
    stage.postgres.save().await?;
    let newer = write().await?;
    stage.postgres.rewind().await?;

    let (agent, object) = (&stage.agents[0], |name, stamp| members::manifest(&stage.namespace, "planted", name, stamp));
    agent.kill();
    let seen = history.lock().sightings().1;
    agent.plane.apply(&object("a", older)).await?;
    agent.plane.apply(&object("b", newer + 1)).await?;
    agent.plane.delete(&object("c", newer)).await?;
    eventually("the watch", async || (history.lock().sightings().1 > seen).then_some(()).context("it is behind"))
        .await?;
    check(stage, history, secs(2)).await
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{} faults in {:.0?}", self.faults.values().sum::<usize>(), self.duration)?;
        self.faults.iter().try_for_each(|(kind, count)| writeln!(out, "  {count:5} {kind:?}"))?;
        writeln!(
            out,
            "writes: {} acknowledged, {} refused, {} unanswered",
            self.acknowledged, self.refused, self.unanswered
        )?;
        writeln!(out, "on members: {} objects written, {} deleted", self.objects_written, self.objects_deleted)?;
        writeln!(out, "checked {:.1?} after the last fault: {} violations", self.convergence, self.violations.len())?;
        for (label, violations) in [("broken", &self.violations), ("planted and found", &self.planted)] {
            for Violation { promise, detail } in violations {
                writeln!(out, "{label}: {promise:?}: {detail}")?;
            }
        }
        Ok(())
    }
}
