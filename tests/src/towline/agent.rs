//! A real `towline-agent`, with a namespace and a Kubernetes user of its own, so that many can
//! share a control plane.
//!
//! `Agent::builder(&broker, &plane, "eu-1").via(&relay).join().await?` gives one that is Ready.

use std::{ops::Deref, sync::Arc};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use towline_proto::v1;

use crate::{
    Audit, Broker, ControlPlane, Identity, Options, Port, Process, Relay, Telemetry, executable,
    objects::{object, text},
    sandbox::unique,
};

/// It dereferences to its [`Process`], for `kill`, `start`, `terminate`, `logs`, `rss` and the
/// like.
pub struct Agent {
    process: Process,
    pub telemetry: Telemetry,
    pub cluster: String,
    /// Where it keeps its credential and its state.
    pub namespace: String,
    /// Its name in the audit log.
    pub user: String,
    pub plane: Arc<ControlPlane>,
}

#[must_use]
pub struct AgentBuilder<'a> {
    broker: &'a Broker,
    plane: Arc<ControlPlane>,
    cluster: String,
    namespace: String,
    token: Option<String>,
    account: Option<(String, String)>,
    relay: Option<String>,
    options: Options,
}

impl Agent {
    /// By default it is a cluster administrator, has a new join token, and does not wait for a
    /// Lease: pass `Options::new().without("--leader-elect")` for that.
    pub fn builder<'a>(
        broker: &'a Broker,
        plane: &Arc<ControlPlane>,
        cluster: &str,
    ) -> AgentBuilder<'a> {
        AgentBuilder {
            broker,
            plane: Arc::clone(plane),
            cluster: cluster.to_owned(),
            namespace: unique("towline"),
            token: None,
            account: None,
            relay: None,
            options: Options::new(),
        }
    }

    /// Kills it if it runs, and starts it. It has not yet connected when this returns.
    pub fn restart(&self) -> Result<()> {
        self.process.kill();
        self.process.start()
    }

    /// Its requests to the API server from now on.
    pub fn audit(&self) -> Result<Audit> {
        self.plane.audit_of(&self.user)
    }

    /// The certificate and key that it has saved on its cluster.
    pub async fn identity(&self) -> Result<Identity> {
        let secret = self
            .plane
            .get(&object(
                "v1",
                "Secret",
                &self.namespace,
                "towline-agent-identity",
            ))
            .await?;
        let read = |key| {
            anyhow::Ok(String::from_utf8(
                BASE64_STANDARD.decode(text(&secret["data"][key]))?,
            )?)
        };
        Ok(Identity {
            certificate: read("tls.crt")?,
            key: read("tls.key")?,
        })
    }
}

impl AgentBuilder<'_> {
    pub fn token(mut self, token: &str) -> Self {
        self.token = Some(token.to_owned());
        self
    }

    /// Another agent's namespace makes this one its replica.
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespace = namespace.to_owned();
        self
    }

    /// Runs it with a kubeconfig from the plane, in which it is `user`.
    pub fn kubeconfig(mut self, user: &str, path: &str) -> Self {
        self.account = Some((user.to_owned(), path.to_owned()));
        self
    }

    /// Makes it dial the broker through a relay.
    pub fn via(mut self, relay: &Relay) -> Self {
        self.relay = Some(relay.address().to_string());
        self
    }

    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// Starts it, and waits for nothing.
    pub async fn start(self) -> Result<Agent> {
        let Self {
            broker,
            plane,
            cluster,
            namespace,
            ..
        } = self;
        let token = match self.token {
            Some(token) => token,
            None => {
                broker
                    .client()?
                    .join_token(v1::JoinGrant::default())
                    .await?
            }
        };
        let (user, kubeconfig) = match self.account {
            Some(account) => account,
            None => {
                let user = unique("agent");
                let kubeconfig = plane.admin_kubeconfig(&user)?;
                (user, kubeconfig)
            }
        };
        let telemetry = Telemetry(Port::reserve()?);
        let mut flags = vec![
            ("--cluster-name", cluster.clone()),
            ("--join-token", token),
            ("--kubeconfig", kubeconfig),
            ("--namespace", namespace.clone()),
            ("--metrics-addr", telemetry.0.to_string()),
            ("--leader-elect", "false".into()),
        ];
        flags.extend(self.relay.map(|address| ("--broker", address)));
        let name = format!("the agent of {cluster}");
        // A simulated pod never crashes after it has started, so a test that wants it to settle
        // says so in its Work.
        let options = if plane.node().is_ok() {
            self.options.env("TOWLINE_DEFAULT_SETTLE", "0s")
        } else {
            self.options
        };
        let process = Process::new(&name, executable("towline-agent")?, flags, options)?;
        process.start()?;
        Ok(Agent {
            process,
            telemetry,
            cluster,
            namespace,
            user,
            plane,
        })
    }

    /// Starts it, and waits until its cluster is Ready in the default workspace.
    pub async fn join(self) -> Result<Agent> {
        let client = self.broker.client()?;
        let agent = self.start().await?;
        agent
            .wait_until_serving(async || client.cluster_is(&agent.cluster, "Ready").await.map(drop))
            .await?;
        Ok(agent)
    }
}

impl Deref for Agent {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
