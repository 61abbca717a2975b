//! A child process that runs simulated agents, for as long as the benchmark gives it orders.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::net::UnixStream;
use tokio_util::task::AbortOnDropHandle;
use towline_agent::{AgentError, simulated::Simulated};
use towline_tests::prelude::*;

use super::{
    order::{Answer, Line, Order, Pace, cluster_name},
    traffic::{self, Agents},
};
use crate::fleet::waits::until;

/// Enough to fill the broker's groups of commits, and well within its limit on handshakes.
const CONNECTING_AT_ONCE: usize = 200;
const SYNC_PAUSE: Duration = Duration::from_millis(20);
const FREEZE_PAUSE: Duration = Duration::from_millis(1);

type Task = AbortOnDropHandle<Result<(), AgentError>>;

#[derive(Default)]
struct Host {
    tokens: Vec<String>,
    brokers: Vec<SocketAddr>,
    has_one_platform: bool,
    agents: Agents,
    tasks: BTreeMap<usize, Task>,
    traffic: Option<AbortOnDropHandle<()>>,
}

pub(crate) async fn serve(socket: PathBuf) -> Result<()> {
    let mut line = Line::new(UnixStream::connect(socket).await?);
    let mut host = Host::default();
    while let Some(order) = line.receive().await? {
        let outcome = host.obey(order).await;
        let answer: Answer = outcome.map_err(|error| format!("{error:#}"));
        line.send(&answer).await?;
    }
    Ok(())
}

impl Host {
    async fn obey(&mut self, order: Order) -> Result<()> {
        match order {
            Order::Invite { tokens, brokers } => {
                self.tokens = tokens;
                self.brokers = brokers;
            }
            Order::OnePlatform => self.has_one_platform = true,
            Order::Join { serials, stays } => self.join(serials, stays).await?,
            Order::Prepare {
                serials,
                pems,
                servers,
            } => {
                let pems = pems.each_ref().map(String::as_str);
                for serial in serials {
                    let servers = in_order_for(serial, &servers);
                    let agent = Simulated::joined(&cluster_name(serial), pems, &servers)?;
                    self.agents.lock().insert(serial, agent);
                }
            }
            Order::Start(pace) => self.start(pace).await?,
            Order::Halt => {
                for task in std::mem::take(&mut self.tasks).into_values() {
                    task.abort();
                    // It says only that the task was aborted.
                    drop(task.await);
                }
            }
            Order::Remove(serial) => {
                self.tasks.remove(&serial);
                self.agents.lock().remove(&serial);
            }
            Order::Cut(serial) => {
                let agents = self.agents.lock();
                agents.get(&serial).context("no such agent")?.cut();
            }
            Order::AwaitSync => self.await_sync().await?,
            Order::AwaitFreeze(is_frozen) => {
                let has_it = |agent: &Simulated| agent.is_frozen() == is_frozen;
                self.until_all("the freezes", FREEZE_PAUSE, has_it).await?;
            }
            Order::Traffic(is_on) => {
                let start = || tokio::spawn(traffic::run(self.agents.clone()));
                self.traffic = is_on.then(start).map(AbortOnDropHandle::new);
            }
        }
        Ok(())
    }

    async fn join(&mut self, serials: Vec<usize>, stays: bool) -> Result<()> {
        let join = async |serial: usize| {
            let token = &self.tokens[serial % self.tokens.len()];
            let brokers = in_order_for(serial, &self.brokers);
            let agent = Simulated::joining(&cluster_name(serial), token, &brokers)?;
            if self.has_one_platform {
                agent.use_usual_platform();
            }
            let task = connect(&agent).await?;
            anyhow::Ok((serial, agent, task))
        };
        let joins = stream::iter(serials).map(join);
        let mut joins = joins.buffer_unordered(CONNECTING_AT_ONCE);
        while let Some((serial, agent, task)) = joins.try_next().await? {
            if stays {
                self.agents.lock().insert(serial, agent);
                self.tasks.insert(serial, task);
            }
        }
        Ok(())
    }

    async fn start(&mut self, pace: Pace) -> Result<()> {
        let agents = self.agents.lock().clone();
        match pace {
            Pace::AtOnce => {
                for (serial, agent) in agents {
                    self.tasks.insert(serial, spawn(&agent));
                }
            }
            Pace::InTurn => {
                let start = async |(serial, agent)| anyhow::Ok((serial, connect(&agent).await?));
                let starts = stream::iter(agents).map(start);
                let starts = starts.buffer_unordered(CONNECTING_AT_ONCE);
                self.tasks = starts.try_collect().await?;
            }
        }
        self.await_sync().await
    }

    async fn await_sync(&self) -> Result<()> {
        let wait = self.until_all("the agents' sessions", SYNC_PAUSE, Simulated::is_in_sync);
        wait.await.with_context(|| {
            let problem = self.agents.lock().values().find_map(Simulated::problem);
            problem.unwrap_or_else(|| "all are connected".into())
        })
    }

    async fn until_all(
        &self,
        what: &str,
        pause: Duration,
        is_so: impl Fn(&Simulated) -> bool,
    ) -> Result<()> {
        // Going on from the last straggler keeps the looking cheap beside what is timed.
        let mut straggler = 0;
        until(what, pause, async || {
            let agents = self.agents.lock();
            let mut round = agents.range(straggler..).chain(agents.range(..straggler));
            let Some((serial, _)) = round.find(|(_, agent)| !is_so(agent)) else {
                return Ok(true);
            };
            straggler = *serial;
            Ok(false)
        })
        .await
    }
}

fn spawn(agent: &Simulated) -> Task {
    AbortOnDropHandle::new(tokio::spawn(agent.clone().run()))
}

/// Runs the agent, and returns once it is in sync.
async fn connect(agent: &Simulated) -> Result<Task> {
    let task = spawn(agent);
    let is_over = async || Ok(agent.is_in_sync() || task.is_finished());
    let wait = until("an agent's session", SYNC_PAUSE, is_over);
    wait.await
        .with_context(|| agent.problem().unwrap_or_else(|| "it is connected".into()))?;
    if task.is_finished() {
        bail!("a simulated agent ended: {:?}", task.await);
    }
    Ok(task)
}

/// Agents spread evenly over the servers, and those of a lost one evenly over the others.
fn in_order_for(serial: usize, servers: &[SocketAddr]) -> Vec<SocketAddr> {
    let count = servers.len();
    let mut ordered = servers.to_vec();
    ordered.rotate_left(serial % count);
    if let Some(turn) = (serial / count).checked_rem(count - 1) {
        ordered[1..].rotate_left(turn);
    }
    ordered
}
