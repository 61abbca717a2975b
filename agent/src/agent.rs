//! All of the agent's wiring: it reaches its member, waits for the Lease, and runs the link and
//! the controllers for as long as it leads.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Namespace;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::transport::Channel;
use towline_common::{
    VERSION,
    kubernetes::install::{CONNECTED, Controller, LINK_ANNOTATION},
    model::{states::Capability, token::JoinToken},
    runtime::{backoff::Backoff, server::Monitor},
};
use towline_proto::v1::{Chunk, Directive, FreezeOrder, HeldWork, Summons, WorkReport};

use crate::{
    api_health::Health,
    blockers,
    error::AgentError,
    executor::{Context, Executor, Running, Saved},
    exports::Exports,
    facts::FactsCollector,
    identity::{Credential, Membership},
    link::{
        BrokerClient,
        interfaces::{Connection, SessionHandler},
    },
    member::{ApiError, Call, Member, secrets::Secrets},
    metrics::Metrics,
    options::Options,
    own_state::OwnState,
    reports::Reports,
    tunnel::Tunnel,
    work::BatchKind,
};

/// What a replica keeps whether it leads or stands by.
struct Agent<'a> {
    options: &'a Options,
    monitor: Monitor,
    own_state: OwnState,
    /// The UID of the member's kube-system namespace, which tells one cluster from another.
    member_uid: String,
    collector: FactsCollector,
    metrics: Metrics,
}

/// Runs until `stop`. `enrol` is given the member's UID, and may supply a join token for it.
pub(crate) async fn run<E: From<AgentError>>(
    mut options: Options,
    enrol: impl AsyncFn(&str) -> Result<Option<JoinToken>, E>,
    monitor: Monitor,
    stop: CancellationToken,
) -> Result<(), E> {
    tracing::info!(version = VERSION, "starting");
    let member = Member::new(options.kubeconfig.as_deref(), options.load, &monitor)
        .await
        .map_err(AgentError::Kubeconfig)?;
    let collector = FactsCollector::new(member.clone(), &options).map_err(AgentError::Facts)?;
    let secrets = Secrets::new(member, options.namespace.clone());
    let prepare = retry_until_answered(&monitor, "prepare the agent's namespace", async || {
        let call = Call::get("/api/v1/namespaces/kube-system");
        let system: Namespace = secrets.member.fetch(call).await?;
        secrets.ensure_namespace().await?;
        Ok(system.metadata.uid.unwrap_or_default())
    });
    let Some(member_uid) = stop.run_until_cancelled(prepare).await else {
        return Ok(());
    };
    if let Some(token) = enrol(&member_uid).await? {
        options.join_token = Some(token.reveal());
    }
    let agent = Agent {
        options: &options,
        monitor: monitor.clone(),
        own_state: OwnState::new(secrets, monitor.clone(), options.facts.api_probe_interval),
        member_uid,
        collector,
        metrics: Metrics::new(&monitor),
    };
    monitor.unblock(blockers::START);
    if options.leader_elect {
        agent.lead_when_elected(&stop).await?;
    } else {
        agent.lead(&stop).await?;
    }
    Ok(())
}

/// Retries until the member answers, saying once what it waits for.
async fn retry_until_answered<T>(
    monitor: &Monitor,
    purpose: &str,
    attempt: impl AsyncFn() -> Result<T, ApiError>,
) -> T {
    const RETRY: Backoff = Backoff {
        first: Duration::from_millis(200),
        most: Duration::from_secs(3),
    };
    let mut failures = 0;
    loop {
        match attempt().await {
            Ok(value) => {
                monitor.unblock(blockers::MEMBER);
                return value;
            }
            Err(error) => {
                let is_new = monitor.block(blockers::MEMBER, error.to_string());
                if is_new {
                    tracing::warn!("waiting for the API server, to {purpose}: {error}");
                }
            }
        }
        failures += 1;
        tokio::time::sleep(RETRY.half_jitter(failures)).await;
    }
}

impl Agent<'_> {
    /// Stands by until it wins the Lease, leads until it loses it, and begins again.
    async fn lead_when_elected(&self, stop: &CancellationToken) -> Result<(), AgentError> {
        let options = self.options;
        let member = &self.own_state.secrets.member;
        let mut election = member
            .election(
                self.monitor.clone(),
                &options.namespace,
                options.lease_duration,
            )
            .with_annotation(LINK_ANNOTATION, self.link_status());
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(()),
                () = election.win() => {}
                never = self.own_state.stand_by() => match never {},
            }
            let outcome = tokio::select! {
                () = election.hold() => None,
                outcome = self.lead(stop) => Some(outcome),
            };
            if let Some(outcome) = outcome {
                election.resign().await;
                return outcome;
            }
            for blocker in blockers::OF_LEADER {
                self.monitor.unblock(blocker);
            }
        }
    }

    /// Says whether the leader is connected, or why not. The operator reads it on the Lease.
    fn link_status(&self) -> impl Fn() -> String + use<> {
        let monitor = self.monitor.clone();
        let sessions = self.metrics.sessions.clone();
        move || match monitor.blocker(blockers::BROKER) {
            Some(reason) => reason,
            None if sessions.get() > 0 => CONNECTED.into(),
            None => "connecting".into(),
        }
    }

    /// All that the leading replica does. Dropping this stops all of it.
    async fn lead(&self, stop: &CancellationToken) -> Result<(), AgentError> {
        let Self {
            options,
            monitor,
            own_state,
            ..
        } = self;
        monitor.block(blockers::BROKER, "connecting");
        let reports = Arc::new(Reports::default());
        self.metrics.lead(&reports);
        let health = Arc::new(Health::new(reports.clone()));
        let facts = self
            .collector
            .clone()
            .run(reports.clone(), health.clone(), monitor.clone());
        let _facts = AbortOnDropHandle::new(tokio::spawn(facts));
        let load = retry_until_answered(monitor, "read the agent's identity", async || {
            own_state.load_identity().await
        });
        let Some(identity) = stop.run_until_cancelled(load).await else {
            return Ok(());
        };
        let runs = |controller| options.controllers.contains(&controller);
        let exports = runs(Controller::ServiceExport)
            .then(|| Exports::start(own_state.secrets.member.clone(), options));
        let tunnel = runs(Controller::Tunnel)
            .then(|| Tunnel::new(options, self.metrics.tunnel_requests.clone()));
        let mut link = BrokerClient {
            local_address: None,
            options,
            monitor,
            identity_store: own_state,
            member_uid: &self.member_uid,
            reports: reports.clone(),
            metrics: &self.metrics,
            identity,
        };

        loop {
            let credential = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                joined = link.join() => joined?,
                never = own_state.keep_restored(None, &health) => match never {},
            };
            let start = self.start_executor(&credential.membership, &reports);
            let Some(started) = stop.run_until_cancelled(start).await else {
                break;
            };
            let running = started?;
            let executor = running.as_ref().map(Running::executor);
            let controllers = Controllers {
                executor,
                exports: exports.as_ref(),
                tunnel: tunnel.as_ref(),
            };
            let serve = self.serve(&mut link, credential, &controllers);
            tokio::select! {
                biased;
                () = stop.cancelled() => {}
                () = serve => {}
                never = own_state.keep_restored(running.as_ref(), &health) => match never {},
            }
            if let Some(running) = running {
                running.finish().await;
            }
        }
        Ok(())
    }

    /// Keeps a session open until the agent has another identity. When a restore brings Works
    /// back it opens a new one, as only a hello tells the broker of them.
    async fn serve(
        &self,
        link: &mut BrokerClient<'_>,
        mut credential: Credential,
        controllers: &Controllers<'_>,
    ) {
        loop {
            tokio::select! {
                () = link.serve(credential.clone(), controllers) => return,
                () = self.own_state.works_restored.notified() => {}
            }
            if let Some(latest) = &link.identity.credential {
                credential.clone_from(latest);
            }
        }
    }

    /// None if this agent is not to apply Works.
    async fn start_executor(
        &self,
        membership: &Membership,
        reports: &Arc<Reports>,
    ) -> Result<Option<Running>, AgentError> {
        // An identity that was copied from another cluster must not bring that cluster's Works with
        // it.
        if !self.options.controllers.contains(&Controller::Execution)
            || membership.member_uid != self.member_uid
        {
            return Ok(None);
        }
        let secrets = &self.own_state.secrets;
        let saved = retry_until_answered(&self.monitor, "read the saved Works", async || {
            Saved::load(secrets).await
        })
        .await;
        let context = Context {
            census: self.collector.census.clone(),
            secrets: secrets.clone(),
            membership: membership.clone(),
            load: self.options.load,
            default_settle: self.options.default_settle,
            reports: reports.clone(),
            reports_status: self.options.controllers.contains(&Controller::WorkStatus),
            monitor: self.monitor.clone(),
            repairs: self.metrics.repairs.clone(),
        };
        Ok(Some(Running::resume(context, saved)?))
    }
}

/// Passes what the broker sends to the controllers. Each is None if it has been switched off.
struct Controllers<'a> {
    executor: Option<&'a Arc<Executor>>,
    exports: Option<&'a Exports>,
    tunnel: Option<&'a Tunnel>,
}

impl SessionHandler for Controllers<'_> {
    fn held(&self) -> Vec<HeldWork> {
        self.executor
            .map(|executor| executor.held())
            .unwrap_or_default()
    }

    fn obeyed(&self) -> Vec<FreezeOrder> {
        self.executor
            .map(|executor| executor.obeyed())
            .unwrap_or_default()
    }

    fn obey(&self, orders: Vec<FreezeOrder>) {
        if let Some(executor) = self.executor {
            executor.obey(orders);
        }
    }

    fn obey_with_batch(&self, orders: Vec<FreezeOrder>) {
        if let Some(executor) = self.executor {
            executor.obey_with_batch(orders);
        }
    }

    fn announce(&self, directives: Vec<Directive>, kind: BatchKind) {
        if let Some(executor) = self.executor {
            executor.announce(directives, kind);
        }
    }

    fn receive(&self, chunk: Chunk) {
        if let Some(executor) = self.executor {
            executor.receive(chunk);
        }
    }

    fn removals_recorded(&self, reports: &[WorkReport]) {
        if let Some(executor) = self.executor {
            executor.removals_recorded(reports);
        }
    }

    fn answer_summons(
        &self,
        summons: Summons,
        connection: &Connection,
    ) -> Option<BoxFuture<'static, ()>> {
        let Summons { capability, ticket } = summons;
        match capability.parse().ok()? {
            Capability::Query => {
                let executor = self.executor?.clone();
                let query = executor.run_query(connection.channel.clone(), ticket);
                Some(Box::pin(query))
            }
            Capability::Tunnel => {
                self.tunnel?
                    .open(&connection.dialer, &connection.address, ticket);
                None
            }
            _ => None,
        }
    }

    fn sync_services(&self, channel: Channel, session: u64) -> BoxFuture<'_, Infallible> {
        match self.exports {
            Some(exports) => Box::pin(exports.sync(channel, session)),
            None => Box::pin(std::future::pending()),
        }
    }
}
