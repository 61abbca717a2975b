//! An agent with the real link and no cluster, for the benchmark. It checks each bundle and reports
//! it Healthy, with all of its checks passed. One process carries thousands, so each keeps little.

mod content;
mod facts;
mod handler;
mod outbox;
mod works;

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{Arc, LazyLock},
};

use clap::Parser;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use towline_common::runtime::server::Monitor;

use self::handler::Handler;
use crate::{
    blockers,
    error::AgentError,
    identity::{Credential, Identity, Membership},
    link::{BrokerClient, interfaces::IdentityStore},
    member::ApiError,
    metrics::Metrics,
    options::Options,
    reports::Reports,
};

/// Nobody reads them, so all agents share one set.
static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::new(&Monitor::default()));

/// A handle on one simulated agent. Its name decides the facts of its cluster.
#[derive(Clone)]
pub struct Simulated(Arc<State>);

struct State {
    name: String,
    options: Options,
    monitor: Monitor,
    identity: Mutex<Identity>,
    reports: Arc<Reports>,
    handler: Handler,
    cut: Notify,
}

impl Simulated {
    pub fn joining(name: &str, token: &str, brokers: &[SocketAddr]) -> Result<Self, AgentError> {
        Self::new(name, brokers, Some(token), Identity::default())
    }

    /// With a certificate, its key and the CA to trust, in PEM.
    pub fn joined(name: &str, pems: [&str; 3], brokers: &[SocketAddr]) -> Result<Self, AgentError> {
        let [certificate, key, ca_bundle] = pems.map(String::from);
        let credential = Credential {
            certificate,
            key,
            ca_bundle,
            fallback: None,
            membership: Membership::default(),
        };
        let identity = Identity {
            credential: Some(credential),
            request: None,
        };
        Self::new(name, brokers, None, identity)
    }

    fn new(
        name: &str,
        brokers: &[SocketAddr],
        token: Option<&str>,
        identity: Identity,
    ) -> Result<Self, AgentError> {
        let mut arguments = vec!["towline-agent".into(), format!("--cluster-name={name}")];
        for address in brokers {
            arguments.push(format!("--broker={address}"));
        }
        if let Some(token) = token {
            arguments.push(format!("--join-token={token}"));
        }
        let reports = Arc::new(Reports::default());
        Ok(Self(Arc::new(State {
            name: name.into(),
            options: Options::try_parse_from(arguments)?,
            monitor: Monitor::default(),
            identity: Mutex::new(identity),
            handler: Handler::new(name, reports.clone()),
            reports,
            cut: Notify::new(),
        })))
    }

    /// Before it runs: gives it the same version and APIs as all others for which this is called.
    pub fn use_usual_platform(&self) {
        self.0.handler.use_usual_platform();
    }

    /// Whether it has a session, in which the broker has answered a report of all that it holds.
    pub fn is_in_sync(&self) -> bool {
        self.0.monitor.is_ready() && self.0.handler.has_caught_up()
    }

    /// Why it has no session.
    pub fn problem(&self) -> Option<String> {
        self.0.monitor.blocker(blockers::BROKER)
    }

    /// Whether the last list of freezes that it got had any.
    pub fn is_frozen(&self) -> bool {
        self.0.handler.is_frozen()
    }

    /// Reports that pods and nodes have come or gone.
    pub fn change_facts(&self) {
        self.0.handler.change_facts();
    }

    /// Reports that a workload of one Work has been scaled. The Work stays Healthy.
    pub fn change_a_report(&self) {
        self.0.handler.change_a_report();
    }

    /// Drops its connection, and dials again at once.
    pub fn cut(&self) {
        self.0.cut.notify_one();
    }

    /// Ends only with an error that waiting cannot cure. If the future is dropped, the agent keeps
    /// what it holds, and can be run again.
    pub fn run(self) -> impl Future<Output = Result<(), AgentError>> {
        // Before the first poll, so that an earlier session does not count as this one.
        self.0.monitor.block(blockers::BROKER, "connecting");
        self.serve()
    }

    async fn serve(self) -> Result<(), AgentError> {
        let state = &*self.0;
        let identity = state.identity.lock().clone();
        let mut link = BrokerClient {
            options: &state.options,
            monitor: &state.monitor,
            identity_store: state,
            member_uid: &state.name,
            reports: state.reports.clone(),
            metrics: &METRICS,
            identity,
            local_address: some_loopback_address(),
        };
        loop {
            let credential = link.join().await?;
            tokio::select! {
                () = link.serve(credential, &state.handler) => {}
                () = state.cut.notified() => {}
            }
        }
    }
}

/// Linux takes milliseconds to find a free port once half of an address's are in use. Only there is
/// all of 127.0.0.0/8 at hand.
fn some_loopback_address() -> Option<IpAddr> {
    let address = Ipv4Addr::new(127, 1, fastrand::u8(..), fastrand::u8(1..255));
    cfg!(target_os = "linux").then_some(address.into())
}

impl IdentityStore for State {
    fn save<'a>(&'a self, identity: &'a Identity) -> BoxFuture<'a, Result<(), ApiError>> {
        *self.identity.lock() = identity.clone();
        Box::pin(std::future::ready(Ok(())))
    }

    fn is_leading(&self) -> bool {
        true
    }
}
