//! Simulated agents in child processes, so that no process runs out of descriptors, and no task of
//! theirs delays a measurement.

pub(crate) mod host;
mod order;
mod traffic;

use std::{net::SocketAddr, ops::Range};

use futures::future::try_join_all;
use tokio::{net::UnixListener, sync::Mutex, time::timeout};
use towline_tests::{Process, prelude::*};

use self::order::{Answer, Line};
pub(super) use self::order::{Order, Pace, cluster_name};
use super::labels::{POOLS, labels_of};
use crate::sizes::Sizes;

/// Its agents stop when it is dropped.
pub(super) struct Swarm {
    children: Vec<Child>,
}

struct Child {
    process: Process,
    line: Mutex<Line>,
}

impl Swarm {
    /// With processes enough for `agents`, and no agent yet.
    pub(super) async fn start(agents: usize, sizes: &Sizes) -> Result<Self> {
        let count = agents.div_ceil(sizes.agents_per_process.get());
        let children = try_join_all((0..count).map(|_| Child::spawn())).await?;
        Ok(Self { children })
    }

    /// Returns once `count` agents have joined these brokers, and are in sync.
    pub(super) async fn joined(brokers: &[Broker], count: usize, sizes: &Sizes) -> Result<Self> {
        let swarm = Self::start(count, sizes).await?;
        swarm.invite(brokers).await?;
        swarm.join(0..count).await?;
        Ok(swarm)
    }

    /// Makes the tokens that give the agents their labels.
    pub(super) async fn invite(&self, brokers: &[Broker]) -> Result<()> {
        let client = brokers[0].client()?;
        let create = |pool| {
            client.join_token(v1::JoinGrant {
                labels: labels_of(pool),
                uses: u32::MAX,
                ..Default::default()
            })
        };
        let tokens = try_join_all((0..POOLS).map(create)).await?;
        let brokers = brokers.iter().map(Broker::address).collect();
        self.ask_all(Order::Invite { tokens, brokers }).await
    }

    pub(super) async fn join(&self, serials: Range<usize>) -> Result<()> {
        let stays = true;
        self.share_out(serials, |serials| Order::Join { serials, stays })
            .await
    }

    /// Each of these agents joins, sends its facts, and is switched off.
    pub(super) async fn join_and_go(&self, serials: Range<usize>) -> Result<()> {
        let stays = false;
        self.share_out(serials, |serials| Order::Join { serials, stays })
            .await
    }

    /// Agents with this certificate, key and CA, which wait for [`Order::Start`].
    pub(super) async fn prepare(
        &self,
        count: usize,
        pems: [String; 3],
        servers: &[SocketAddr],
    ) -> Result<()> {
        let order = |serials| Order::Prepare {
            serials,
            pems: pems.clone(),
            servers: servers.to_vec(),
        };
        self.share_out(0..count, order).await
    }

    pub(super) async fn remove(&self, serial: usize) -> Result<()> {
        self.child_of(serial).ask(&Order::Remove(serial)).await
    }

    /// Has one agent drop its connection, and dial again.
    pub(super) async fn cut(&self, serial: usize) -> Result<()> {
        self.child_of(serial).ask(&Order::Cut(serial)).await
    }

    pub(super) async fn ask_all(&self, order: Order) -> Result<()> {
        try_join_all(self.children.iter().map(|child| child.ask(&order))).await?;
        Ok(())
    }

    /// Runs `job` while the agents' facts and reports keep changing.
    pub(super) async fn with_traffic<T>(&self, job: impl Future<Output = Result<T>>) -> Result<T> {
        self.ask_all(Order::Traffic(true)).await?;
        let value = Box::pin(job).await?;
        self.ask_all(Order::Traffic(false)).await?;
        Ok(value)
    }

    pub(super) fn processes(&self) -> Vec<&Process> {
        self.children.iter().map(|child| &child.process).collect()
    }

    fn child_of(&self, serial: usize) -> &Child {
        &self.children[serial % self.children.len()]
    }

    /// Gives each child one order, for its share of `serials`.
    async fn share_out(
        &self,
        serials: Range<usize>,
        order: impl Fn(Vec<usize>) -> Order,
    ) -> Result<()> {
        let mut shares = vec![Vec::new(); self.children.len()];
        for serial in serials {
            shares[serial % self.children.len()].push(serial);
        }
        let shares = self.children.iter().zip(shares);
        let shares = shares.filter(|(_, share)| !share.is_empty());
        try_join_all(shares.map(async |(child, share)| child.ask(&order(share)).await)).await?;
        Ok(())
    }
}

impl Child {
    /// Like every process of the rig, it dies with this one.
    async fn spawn() -> Result<Self> {
        let folder = Folder::new("swarm")?;
        let socket = folder.file("socket");
        let listener = UnixListener::bind(&socket)?;
        let options = Options::new().args([format!("--swarm-socket={socket}")]);
        let process = Process::spawn("simulated agents", std::env::current_exe()?, options)?;
        let accepted = timeout(WAIT_TIMEOUT, listener.accept()).await;
        let (stream, _) = accepted.context("a process for simulated agents did not start")??;
        let line = Mutex::new(Line::new(stream));
        Ok(Self { process, line })
    }

    /// The child bounds each of its waits.
    async fn ask(&self, order: &Order) -> Result<()> {
        let mut line = self.line.lock().await;
        line.send(order).await?;
        let answer: Option<Answer> = line.receive().await?;
        let answer = answer.context("a process of simulated agents has ended")?;
        answer.map_err(anyhow::Error::msg)
    }
}
