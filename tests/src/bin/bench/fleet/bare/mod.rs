//! The bare transport: the same agents, connections, streams, payload and answers, with nothing
//! behind them.
//!
//! It runs as a second process of this program. An `ApplyWork` call, from a client of its own,
//! makes it send.

mod server;

use std::time::{Duration, Instant};

use towline_tests::{Authority, Port, Process, prelude::*};

pub(crate) use self::server::Role;
use super::{ROUNDS, cpu_share, small_work, swarm::Swarm, until};
use crate::report;

pub(super) struct Baseline {
    /// From all agents starting at once until each has had a report answered.
    pub(super) connecting: Duration,
    pub(super) fan_out: Duration,
    pub(super) memory: u64,
    /// In percent of a core.
    pub(super) idle: f64,
}

/// `reached` of the `agents` get each Work.
pub(super) async fn measure(
    agents: usize,
    reached: usize,
    work: Option<v1::Work>,
    rest: Duration,
) -> Result<Baseline> {
    let authority = Authority::new("bare")?;
    let folder = Folder::new("bare")?;
    let port = Port::reserve()?;
    let serving = authority.server()?;
    let ca = authority.pem();
    for (name, content) in [
        ("ca", &ca),
        ("certificate", &serving.certificate),
        ("key", &serving.key),
    ] {
        folder.write(name, content)?;
    }
    let options = Options::new().args([
        format!("--bare-folder={}", folder.file("")),
        format!("--bare-address={port}"),
    ]);
    let server = Process::spawn("the bare server", std::env::current_exe()?, options)?;
    server.wait_for_log("listening").await?;
    let identities = (0..agents)
        .map(|_| authority.client("agent", None))
        .collect::<Result<_>>()?;
    let prepared = Swarm::prepare(port.address(), &ca, identities)?;
    let mut swarm = Swarm::default();
    let client = Client::new(
        port.address(),
        &ca,
        None,
        Some(&authority.client("driver", None)?),
    )?;
    // `expected_version` carries how many agents get the Work, and `outcome` how many are
    // connected.
    let drive = async |work: Option<v1::Work>| {
        let request = v1::ApplyWorkRequest {
            work,
            expected_version: reached.to_string(),
            ..Default::default()
        };
        anyhow::Ok(
            client
                .works()
                .apply_work(request)
                .await?
                .into_inner()
                .outcome
                .parse::<usize>()?,
        )
    };

    let start = Instant::now();
    for agent in prepared {
        swarm.start(agent);
    }
    until(
        "the bare connections",
        Duration::from_millis(10),
        async || Ok(drive(None).await? == agents),
    )
    .await?;
    let connecting = start.elapsed();
    let mut samples = Vec::new();
    for round in 0..ROUNDS {
        let work = work
            .clone()
            .map_or_else(|| small_work(&format!("fan-{round}"), ""), Ok)?;
        let start = Instant::now();
        drive(Some(work)).await?;
        samples.push(start.elapsed());
    }
    let idle = if rest.is_zero() {
        0.0
    } else {
        cpu_share(&server, rest).await?
    };
    let baseline = Baseline {
        connecting,
        fan_out: report::percentile(&samples, 50),
        memory: server.rss()?,
        idle,
    };
    drop(server);
    swarm.stop().await;
    Ok(baseline)
}
