//! Simulated agents, as tasks of this process.

use std::{net::SocketAddr, time::Duration};

use tokio::task::JoinSet;
use towline_agent::{AgentError, simulated::Simulated};
use towline_tests::prelude::*;

use super::{SHARDS, until};

/// Agents join this many at a time, as joining is not what is measured.
const JOIN_BATCH: usize = 500;

/// Its agents stop when it is dropped.
#[derive(Default)]
pub(super) struct Swarm {
    pub(super) agents: Vec<Simulated>,
    tasks: JoinSet<Result<(), AgentError>>,
}

impl Swarm {
    /// Each agent tries the brokers in another order, so that they spread evenly.
    pub(super) async fn join(brokers: &[Broker], count: usize) -> Result<Self> {
        let client = brokers[0].client()?;
        let mut swarm = Self::default();
        let mut tokens = Vec::new();
        for shard in 0..SHARDS {
            let labels = [("shard".into(), shard.to_string())].into();
            tokens.push(
                client
                    .join_token(v1::JoinGrant {
                        labels,
                        uses: count as u32,
                        ..Default::default()
                    })
                    .await?,
            );
        }
        let mut addresses: Vec<_> = brokers.iter().map(Broker::address).collect();
        for index in 0..count {
            addresses.rotate_left(1);
            swarm.start(Simulated::joining(
                &name(index),
                &tokens[index % SHARDS],
                &addresses,
            )?);
            if (index + 1) % JOIN_BATCH == 0 || index + 1 == count {
                swarm.connected().await?;
            }
        }
        Ok(swarm)
    }

    /// Agents that already have their certificates, and do not run yet.
    pub(super) fn prepare(
        address: SocketAddr,
        ca: &str,
        identities: Vec<towline_tests::Identity>,
    ) -> Result<Vec<Simulated>> {
        let prepare = |(index, identity): (usize, towline_tests::Identity)| {
            Simulated::joined(
                &name(index),
                [&identity.certificate, &identity.key, ca],
                address,
            )
        };
        identities
            .into_iter()
            .enumerate()
            .map(prepare)
            .collect::<Result<_, _>>()
            .map_err(anyhow::Error::from)
    }

    pub(super) fn start(&mut self, agent: Simulated) {
        self.tasks.spawn(agent.clone().run());
        self.agents.push(agent);
    }

    pub(super) async fn connected(&mut self) -> Result<()> {
        if let Some(ended) = self.tasks.try_join_next() {
            bail!("a simulated agent ended: {ended:?}");
        }
        until("the agents", Duration::from_millis(10), async || {
            Ok(self.agents.iter().all(Simulated::is_connected))
        })
        .await
    }

    /// Closes their connections before another fleet needs the descriptors.
    pub(super) async fn stop(mut self) {
        self.tasks.shutdown().await;
    }
}

pub(super) fn name(index: usize) -> String {
    format!("simulated-{index}")
}
