//! The chaos test: users write while faults strike, and afterwards the history is checked against
//! the promises.

mod clock;
mod history;
mod marks;
mod members;
mod mover;
mod plan;
mod planting;
mod releaser;
mod releases;
mod simulated;
mod testbed;
mod writer;

use std::{collections::BTreeMap, fmt, time::Duration};

use anyhow::{Result, ensure};
use futures::future::{join_all, try_join_all};
use history::{History, Outcome, Reading, time_of_day};
pub use history::{Promise, Violation};
use marks::Mark;
use mover::Mover;
use parking_lot::Mutex;
pub use plan::Kind;
use plan::{BROKERS, MEMBERS};
use planting::plant;
use releaser::Releaser;
use releases::Revision;
use testbed::{Testbed, member_name};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use writer::Writer;

use crate::{WAIT_TIMEOUT, eventually, secs, within};

const WRITE_INTERVAL: Duration = Duration::from_millis(400);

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
    /// Of the staged Work.
    pub revisions: usize,
    pub rollbacks: usize,
    pub undos: usize,
    pub moves: usize,
    pub objects_written: usize,
    pub objects_deleted: usize,
    pub duration: Duration,
    /// From the end of the last fault until members and brokers agreed.
    pub convergence: Duration,
    pub violations: Vec<Violation>,
    /// Each revision of the staged Work and each fault, in the order of their times, to explain a
    /// violation.
    pub timeline: Vec<String>,
    /// What the checker found after the planting.
    pub planted: Vec<Violation>,
}

pub async fn run(settings: &Settings) -> Result<Report> {
    let testbed = Testbed::start().await?;
    let history = Mutex::default();
    let observers = try_join_all(
        testbed
            .agents
            .iter()
            .map(|agent| members::observe(agent, &testbed.namespace, &history)),
    );
    tokio::select! {
        report = run_scenario(settings, &testbed, &history) => report,
        Err(error) = observers => Err(error.context("cannot follow a member")),
        _ = join_all(testbed.simulated.iter().map(|member| member.run(&history))) => unreachable!("members run for ever"),
    }
}

async fn run_scenario(
    settings: &Settings,
    testbed: &Testbed,
    history: &Mutex<History>,
) -> Result<Report> {
    let (releaser, mover) = tokio::try_join!(
        Releaser::start(testbed, history, settings.seed.wrapping_sub(1)),
        Mover::start(testbed, history, settings.seed.wrapping_sub(2)),
    )?;
    let start = Instant::now();
    let faults = Mutex::new(BTreeMap::new());
    let over = CancellationToken::new();
    let timeline = Mutex::new(Vec::new());
    let schedules = plan::plan(settings.seed, settings.faults, settings.interval);
    let inject_faults = try_join_all(schedules.iter().map(async |schedule| {
        for fault in schedule {
            sleep_until(start + fault.start).await;
            let began = time_of_day(std::time::Instant::now());
            testbed.inject(fault, history).await?;
            timeline.lock().push(format!(
                "{began} {:?} {} for {:.1?}",
                fault.kind, fault.target, fault.length
            ));
            *faults.lock().entry(fault.kind).or_default() += 1;
        }
        anyhow::Ok(())
    }));
    let write = join_all((0..).zip(Mark::ALL).map(async |(index, mark)| {
        let mut writer = Writer::new(
            &format!("work{index}"),
            mark,
            settings.seed.wrapping_add(index + 1),
        );
        while !over.is_cancelled() {
            writer.step(testbed, history).await;
            sleep(WRITE_INTERVAL).await;
        }
    }));
    let inject_faults = async {
        let _when_done = over.drop_guard_ref();
        inject_faults.await.map(|_| start.elapsed())
    };
    let (injected, _, released, moved) =
        tokio::join!(inject_faults, write, releaser.run(&over), mover.run(&over));
    let duration = injected?;

    let stuck = [released, moved].into_iter().filter_map(Result::err);
    let mut violations: Vec<_> = stuck.map(|error| Violation::stuck(&error)).collect();
    // A user who is stuck has not said what members are to end with, so there is nothing to wait
    // for.
    let limit = if violations.is_empty() {
        3 * WAIT_TIMEOUT
    } else {
        secs(2)
    };
    violations.extend(check(testbed, history, limit).await?);
    testbed.all_are_running()?;
    let count = |outcome| {
        history
            .lock()
            .writes
            .iter()
            .filter(|write| write.outcome == outcome)
            .count()
    };
    let revisions = |pick: fn(&Revision) -> bool| {
        history
            .lock()
            .revisions
            .iter()
            .filter(|it| pick(it))
            .count()
    };
    let (objects_written, objects_deleted) = history.lock().count_observations();
    let moves = history.lock().moves;
    let mut timeline = timeline.into_inner();
    timeline.extend(history.lock().revisions.iter().map(Revision::to_string));
    timeline.sort();
    Ok(Report {
        faults: faults.into_inner(),
        acknowledged: count(Outcome::Acknowledged),
        refused: count(Outcome::Refused),
        unanswered: count(Outcome::Unknown),
        revisions: revisions(|_| true),
        rollbacks: revisions(|revision| revision.is_broken),
        undos: revisions(|revision| revision.is_undo),
        moves,
        timeline,
        objects_written,
        objects_deleted,
        duration,
        convergence: start.elapsed() - duration,
        planted: if settings.plant && violations.is_empty() {
            plant(testbed, history).await?
        } else {
            Vec::new()
        },
        violations,
    })
}

/// What all brokers say, and which Works they do not call Healthy.
async fn read(testbed: &Testbed, history: &Mutex<History>) -> Result<(Reading, Vec<String>)> {
    let works = history.lock().works();
    let mut reading = Reading::new();
    let mut unhealthy = Vec::new();
    for work in works {
        for client in &testbed.clients[..BROKERS] {
            let found = writer::read(client, &work).await?;
            let first_stamp = *reading.entry(work.clone()).or_insert(found.stamp);
            ensure!(first_stamp == found.stamp, "the brokers disagree on {work}");
            if !matches!(found.state.as_str(), "Healthy" | "") {
                if let Err(error) = client.work_is(&work, "Healthy").await {
                    unhealthy.push(error.to_string());
                }
                break;
            }
        }
    }
    Ok((reading, unhealthy))
}

async fn converged(testbed: &Testbed, history: &Mutex<History>) -> Result<Reading> {
    for index in 0..MEMBERS {
        testbed.clients[index % BROKERS]
            .cluster_is(&member_name(index), "Ready")
            .await?;
    }
    let (reading, mut problems) = read(testbed, history).await?;
    let wait_out = history.lock().lasting_works.clone();
    for (work, client) in wait_out
        .iter()
        .zip(testbed.clients[..BROKERS].iter().cycle())
    {
        if let Err(error) = client.work_is(work, "Healthy").await {
            problems.push(error.to_string());
        }
    }
    problems.extend(history.lock().differences(&reading));
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(reading)
}

async fn check(
    testbed: &Testbed,
    history: &Mutex<History>,
    limit: Duration,
) -> Result<Vec<Violation>> {
    let (reading, stuck) = match within(limit, "convergence", async || {
        converged(testbed, history).await
    })
    .await
    {
        Ok(reading) => (reading, None),
        Err(error) => {
            let (reading, _) = eventually("the brokers' last word", async || {
                read(testbed, history).await
            })
            .await?;
            (reading, Some(Violation::stuck(&error)))
        }
    };
    Ok(history
        .lock()
        .violations(&reading)
        .into_iter()
        .chain(stuck)
        .collect())
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "{} faults in {:.0?}",
            self.faults.values().sum::<usize>(),
            self.duration
        )?;
        for (kind, count) in &self.faults {
            writeln!(out, "  {count:5} {kind:?}")?;
        }
        writeln!(
            out,
            "writes: {} acknowledged, {} refused, {} unanswered",
            self.acknowledged, self.refused, self.unanswered
        )?;
        writeln!(
            out,
            "staged: {} revisions, of which {} rolled back and {} undos",
            self.revisions, self.rollbacks, self.undos
        )?;
        writeln!(out, "moves: {}", self.moves)?;
        writeln!(
            out,
            "on members: {} objects written, {} deleted",
            self.objects_written, self.objects_deleted
        )?;
        writeln!(
            out,
            "checked {:.1?} after the last fault: {} violations",
            self.convergence,
            self.violations.len()
        )?;
        if !self.violations.is_empty() {
            for line in &self.timeline {
                writeln!(out, "  {line}")?;
            }
        }
        for (label, violations) in [
            ("broken", &self.violations),
            ("planted and found", &self.planted),
        ] {
            for Violation { promise, detail } in violations {
                writeln!(out, "{label}: {promise:?}: {detail}")?;
            }
        }
        Ok(())
    }
}
