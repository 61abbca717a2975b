//! What the benchmark asks of a process of simulated agents. An order and its answer are each one
//! line of JSON.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};
use towline_tests::prelude::*;

/// An agent is known by its serial number. The answer comes once the order is carried out.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::fleet) enum Order {
    /// Where later agents join. A serial number picks its token by the remainder.
    Invite {
        tokens: Vec<String>,
        brokers: Vec<SocketAddr>,
    },
    /// Agents that join later all have the same version of Kubernetes, and the same APIs.
    OnePlatform,
    /// Each agent registers and gets in sync. It then stays, or is switched off for good.
    Join {
        serials: Vec<usize>,
        stays: bool,
    },
    /// Makes agents that have a certificate already, and do not run yet.
    Prepare {
        serials: Vec<usize>,
        pems: [String; 3],
        servers: Vec<SocketAddr>,
    },
    /// Runs all agents, until they are in sync.
    Start(Pace),
    /// Closes all connections. The agents keep what they hold.
    Halt,
    Remove(usize),
    Cut(usize),
    AwaitSync,
    /// Waits until all agents have a freeze, or until none has.
    AwaitFreeze(bool),
    /// Whether facts and reports keep changing.
    Traffic(bool),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(in crate::fleet) enum Pace {
    AtOnce,
    /// Slowly enough that no handshake times out, however many agents there are.
    InTurn,
}

/// What a process of agents sends back for an order. An error is text, as it crosses to another
/// process that only prints it.
pub(super) type Answer = Result<(), String>;

pub(super) struct Line(BufReader<UnixStream>);

impl Line {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self(BufReader::new(socket))
    }

    pub(super) async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut text = serde_json::to_string(message)?;
        text.push('\n');
        Ok(self.0.write_all(text.as_bytes()).await?)
    }

    /// None once the other process has gone.
    pub(super) async fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let mut text = String::new();
        if self.0.read_line(&mut text).await? == 0 {
            return Ok(None);
        }
        Ok(Some(serde_json::from_str(&text)?))
    }
}

pub(in crate::fleet) fn cluster_name(serial: usize) -> String {
    format!("simulated-{serial}")
}
