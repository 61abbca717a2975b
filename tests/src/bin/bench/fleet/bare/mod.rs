//! The bare transport: the same agents, connections, streams, payload and answers, with nothing
//! behind them.
//!
//! Each server is another process of this program. An `ApplyWork` call, from a client of its own,
//! makes it send.

mod server;

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use tokio::time::{sleep, timeout};
use towline_tests::{Authority, Port, Process, prelude::*};

pub(crate) use self::server::Role;
use super::{
    ROUNDS,
    swarm::{Order, Pace, Swarm},
};
use crate::{report, sizes::Sizes, testbed::STEP_TIMEOUT};

/// For the servers to close their ends, which is no part of connecting.
const CLOSING_TIME: Duration = secs(1);

pub(super) struct Bare {
    servers: Vec<Server>,
    pub(super) swarm: Swarm,
}

struct Server {
    process: Process,
    port: Port,
    client: Client,
}

impl Bare {
    /// The agents do not run yet. They share a certificate, as each handshake checks it afresh.
    pub(super) async fn start(agents: usize, servers: usize, sizes: &Sizes) -> Result<Self> {
        let authority = Authority::new("bare")?;
        let servers = try_join_all((0..servers).map(|_| Server::start(&authority))).await?;
        let addresses: Vec<_> = servers.iter().map(|it| it.port.address()).collect();
        let identity = authority.client("agent", None)?;
        let pems = [identity.certificate, identity.key, authority.pem()];
        let swarm = Swarm::start(agents, sizes).await?;
        swarm.prepare(agents, pems, &addresses).await?;
        Ok(Self { servers, swarm })
    }

    pub(super) fn processes(&self) -> Vec<&Process> {
        self.servers.iter().map(|server| &server.process).collect()
    }

    /// The time from starting the agents until each has had all its reports answered.
    pub(super) async fn connect(&self, pace: Pace) -> Result<Duration> {
        let start = Instant::now();
        self.swarm.ask_all(Order::Start(pace)).await?;
        Ok(start.elapsed())
    }

    pub(super) async fn disconnect(&self) -> Result<()> {
        self.swarm.ask_all(Order::Halt).await?;
        sleep(CLOSING_TIME).await;
        Ok(())
    }

    /// The time until every agent, or `reached` of each server's, has reported on the Work.
    pub(super) async fn fan_out(&self, work: v1::Work, reached: Option<usize>) -> Result<Duration> {
        let request = v1::ApplyWorkRequest {
            work: Some(work),
            expected_version: reached.map(|count| count.to_string()).unwrap_or_default(),
            ..Default::default()
        };
        let send = async |server: &Server| server.client.works().apply_work(request.clone()).await;
        let start = Instant::now();
        let all = timeout(STEP_TIMEOUT, try_join_all(self.servers.iter().map(send))).await;
        all.context("waited in vain for the bare transport's agents")??;
        Ok(start.elapsed())
    }

    pub(super) async fn median_fan_out(
        &self,
        work: impl Fn(usize) -> Result<v1::Work>,
        reached: Option<usize>,
    ) -> Result<Duration> {
        let mut samples = Vec::new();
        for round in 0..ROUNDS {
            samples.push(self.fan_out(work(round)?, reached).await?);
        }
        report::progress(format!("bare fan-outs took {samples:.2?}"));
        Ok(report::percentile(&samples, 50))
    }
}

impl Server {
    async fn start(authority: &Authority) -> Result<Self> {
        let folder = Folder::new("bare")?;
        let port = Port::reserve()?;
        let serving = authority.server()?;
        let ca = authority.pem();
        folder.write("ca", &ca)?;
        folder.write("certificate", &serving.certificate)?;
        folder.write("key", &serving.key)?;
        let options = Options::new().args([
            format!("--bare-folder={}", folder.file("")),
            format!("--bare-address={port}"),
        ]);
        let process = Process::spawn("the bare server", std::env::current_exe()?, options)?;
        process.wait_for_log("listening").await?;
        let driver = authority.client("driver", None)?;
        let client = Client::new(port.address(), &ca, None, Some(&driver))?;
        Ok(Self {
            process,
            port,
            client,
        })
    }
}
