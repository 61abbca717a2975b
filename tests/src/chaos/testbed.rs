//! The processes of a chaos run, and what each fault does to them.
//!
//! ```text
//! member -> relay -> haproxy -> broker -> relay -> PostgreSQL
//! ```

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use towline_proto::v1;

use super::{
    clock::Clock,
    history::History,
    plan::{AGENTS, BROKERS, Fault, Kind, MEMBERS},
    simulated::SimulatedMember,
};
use crate::{
    Agent, Broker, Client, ControlPlane, Direction, Proxy, Relay, WAIT_TIMEOUT, postgres::Postgres,
    sandbox::unique, secs, within,
};

/// Longer than a rollout's deadline, and less than the hour by which certificates are backdated.
const CLOCK_STEP_SECONDS: i64 = 15 * 60;
/// For one attempt of a request that is retried.
const ATTEMPT_TIMEOUT: Duration = secs(5);

pub(super) fn is_real(member: &str) -> bool {
    member.starts_with("real")
}

pub(super) fn selector(key: &str, value: &str) -> v1::LabelSelector {
    v1::LabelSelector {
        match_labels: [(key.into(), value.into())].into(),
        ..Default::default()
    }
}

pub(super) fn member_name(index: usize) -> String {
    format!(
        "{}-{index}",
        if index < AGENTS { "real" } else { "gullible" }
    )
}

/// Everything that runs: brokers, their database, members, and the relays between them.
pub(super) struct Testbed {
    pub(super) agents: Vec<Agent>,
    pub(super) simulated: Vec<SimulatedMember>,
    /// Where the Works put their objects.
    pub(super) namespace: String,
    /// One for each broker, and a last one through the balancer.
    pub(super) clients: Vec<Client>,
    member_links: Vec<Relay>,
    _balancer: Proxy,
    brokers: Vec<Broker>,
    clocks: Vec<Clock>,
    database_links: Vec<Relay>,
    pub(super) postgres: Postgres,
}

impl Testbed {
    pub(super) async fn start() -> Result<Self> {
        let (postgres, first, second) = tokio::try_join!(
            Postgres::start(),
            ControlPlane::shared(0),
            ControlPlane::shared(1)
        )?;
        let planes: [_; AGENTS] = [first, second];
        let database_links = (0..BROKERS)
            .map(|_| Relay::start(postgres.address()))
            .collect::<Result<Vec<_>>>()?;
        let mut brokers = Vec::new();
        let clocks = (0..BROKERS)
            .map(|_| Clock::new())
            .collect::<Result<Vec<_>>>()?;
        for (link, clock) in database_links.iter().zip(&clocks) {
            let flags = [
                "--database-url",
                &Postgres::url_at(link.address()),
                "--drain",
                "1s",
            ];
            let broker = postgres.broker(clock.options()?.args(flags)).await?;
            Clock::unlink_memory_of(broker.pid()?);
            brokers.push(broker);
        }
        let balancer = Proxy::balancer(&brokers).await?;
        let broker = &brokers[0];
        let mut clients = brokers
            .iter()
            .map(Broker::client)
            .collect::<Result<Vec<_>>>()?;
        clients.push(Client::new(
            balancer.address(),
            &broker.ca()?,
            Some(&broker.admin_token()?),
            None,
        )?);

        let member_links = (0..MEMBERS)
            .map(|_| Relay::start(balancer.address()))
            .collect::<Result<Vec<_>>>()?;
        let namespace = unique("chaos");
        let mut agents = Vec::new();
        let mut simulated = Vec::new();
        for (index, link) in member_links.iter().enumerate() {
            let name = member_name(index);
            if let Some(plane) = planes.get(index) {
                plane.create_namespace(&namespace).await?;
                agents.push(
                    Agent::builder(broker, plane, &name)
                        .via(link)
                        .join()
                        .await?,
                );
            } else {
                simulated.push(SimulatedMember::join(broker, &name, link.address()).await?);
            }
        }
        Ok(Self {
            agents,
            simulated,
            namespace,
            clients,
            member_links,
            _balancer: balancer,
            brokers,
            clocks,
            database_links,
            postgres,
        })
    }

    /// Repeats `attempt`, each time through any broker, until it succeeds. No fault lasts as long
    /// as this goes on.
    pub(super) async fn retry<T>(
        &self,
        what: &str,
        attempt: impl AsyncFn(&Client) -> Result<T>,
    ) -> Result<T> {
        let any_client = || &self.clients[fastrand::usize(..self.clients.len())];
        within(3 * WAIT_TIMEOUT, what, async || {
            timeout(ATTEMPT_TIMEOUT, attempt(any_client())).await?
        })
        .await
    }

    /// The version keeps an attempt that was given up from landing after a later edit.
    pub(super) async fn label(&self, member: &str, key: &str, value: &str) -> Result<()> {
        let labelled = self.retry("a label", async |client| {
            let request = v1::LabelClusterRequest {
                name: member.into(),
                set: [(key.into(), value.into())].into(),
                expected_version: client.cluster_metadata(member).await?.resource_version,
                confirm: true,
                ..Default::default()
            };
            Ok(client.clusters().label_cluster(request).await.map(drop)?)
        });
        labelled.await
    }

    /// Fails if a broker or an agent has ended by itself.
    pub(super) fn all_are_running(&self) -> Result<()> {
        for broker in &self.brokers {
            broker.pid()?;
        }
        for agent in &self.agents {
            agent.pid()?;
        }
        Ok(())
    }

    /// Returns when the fault is over. A process that is found dead is an error.
    pub(super) async fn inject(&self, fault: &Fault, history: &Mutex<History>) -> Result<()> {
        let target = fault.target;
        let wait_out = || sleep(fault.length);
        match fault.kind {
            Kind::KillBroker | Kind::StopBroker => {
                let broker = &self.brokers[target];
                broker.pid()?;
                if fault.kind == Kind::StopBroker {
                    let status = broker.terminate().await?;
                    ensure!(
                        status.success(),
                        "a broker that was told to stop ended with {status}"
                    );
                }
                broker.kill();
                wait_out().await;
                // It refuses to start while its database is away, and a supervisor would try again.
                within(3 * WAIT_TIMEOUT, "a broker to start", async || {
                    broker.restart().await
                })
                .await?;
                broker.pid().map(Clock::unlink_memory_of)
            }
            Kind::KillAgent => {
                self.agents[target].pid()?;
                self.agents[target].kill();
                wait_out().await;
                self.agents[target].start()
            }
            Kind::FreezeBroker | Kind::FreezeAgent => {
                let process = if fault.kind == Kind::FreezeBroker {
                    &*self.brokers[target]
                } else {
                    &*self.agents[target]
                };
                process.pause()?;
                wait_out().await;
                process.resume()
            }
            Kind::CrashDatabase => {
                self.postgres.crash().await?;
                wait_out().await;
                self.postgres.restart().await
            }
            Kind::StopDatabase => {
                self.postgres.stop().await?;
                let start = Instant::now();
                wait_out().await;
                history.lock().outages.push(start..Instant::now());
                self.postgres.restart().await
            }
            Kind::StepClockAhead | Kind::StepClockBack => {
                let is_ahead = fault.kind == Kind::StepClockAhead;
                self.clocks[target].set(if is_ahead {
                    CLOCK_STEP_SECONDS
                } else {
                    -CLOCK_STEP_SECONDS
                })?;
                wait_out().await;
                self.clocks[target].set(0)
            }
            Kind::CutDatabaseLink | Kind::StallDatabaseLink => {
                disturb(&self.database_links[target], fault).await
            }
            Kind::CutMemberLink | Kind::StallMemberLink => {
                disturb(&self.member_links[target], fault).await
            }
        }
        .with_context(|| format!("during {:?} {target}", fault.kind))
    }
}

/// Half of the stalls hold back only the answers, and half of those then lose them.
async fn disturb(link: &Relay, fault: &Fault) -> Result<()> {
    let variant = fault.length.as_millis() % 4;
    match fault.kind {
        Kind::CutDatabaseLink | Kind::CutMemberLink => link.refuse(),
        _ => link.stall(if variant < 2 {
            Direction::Down
        } else {
            Direction::Both
        }),
    }
    sleep(fault.length).await;
    if variant == 0 {
        link.cut();
    }
    link.restore();
    Ok(())
}
