//! The agent's life: it meets its member, waits for the Lease, and runs the controllers for as long as it leads.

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
use towline_proto::v1::{Chunk, Directive, HeldWork, Summons, WorkReport};

use crate::{
    executor::{Context, Executor, Running, Saved},
    exports::Exports,
    facts::FactsCollector,
    health::Health,
    identity::Membership,
    link::{
        BrokerClient,
        interfaces::{Connection, SessionHandler},
    },
    member::{ApiError, Call, Member, secrets::Secrets},
    metrics::Metrics,
    options::Options,
    own_state::{self, OwnState},
    reports::Reports,
    tunnel::Tunnel,
};

struct Agent<'a> {
    options: &'a Options,
    monitor: Monitor,
    own_state: OwnState,
    member_uid: String,
    collector: FactsCollector,
    metrics: Metrics,
}

pub(crate) async fn run(
    mut options: Options,
    enrol: impl AsyncFn(&str) -> Result<Option<JoinToken>, String>,
    monitor: Monitor,
    stop: CancellationToken,
) -> Result<(), String> {
    tracing::info!(version = VERSION, "starting");
    let member = Member::new(options.kubeconfig.as_deref(), options.pace, &monitor).await?;
    let collector = FactsCollector::new(member.clone(), &options)?;
    let secrets = Secrets::new(member.clone(), options.namespace.clone());
    let prepare = retry_until_answered(&monitor, "prepare the agent's namespace", async || {
        let system: Namespace = member
            .fetch(Call::get("/api/v1/namespaces/kube-system"))
            .await?;
        secrets
            .ensure_namespace()
            .await
            .map(|()| system.metadata.uid.unwrap_or_default())
    });
    let Some(member_uid) = stop.run_until_cancelled(prepare).await else {
        return Ok(());
    };
    if let Some(token) = enrol(&member_uid).await? {
        options.join_token = Some(token.reveal());
    }
    let options = &options;
    let metrics = Metrics::new(&monitor);
    let own_state = OwnState::new(secrets, monitor.clone(), options.facts.api_probe_interval);
    let agent = Agent {
        options,
        monitor: monitor.clone(),
        own_state,
        member_uid,
        collector,
        metrics,
    };
    monitor.unblock("start");
    if !options.leader_elect {
        return agent.lead(&stop).await;
    }

    let (watched, sessions) = (monitor.clone(), agent.metrics.sessions.clone());
    let link = move || {
        watched.blocker("broker").unwrap_or_else(|| {
            if sessions.get() > 0 {
                CONNECTED
            } else {
                "connecting"
            }
            .into()
        })
    };
    let mut election = member
        .election(monitor.clone(), &options.namespace, options.lease_duration)
        .with_annotation(LINK_ANNOTATION, link);
    loop {
        tokio::select! {
            biased;
            () = stop.cancelled() => return Ok(()),
            () = election.win() => {}
            never = agent.own_state.stand_by() => match never {},
        }
        let outcome = tokio::select! {
            () = election.hold() => None,
            outcome = agent.lead(&stop) => Some(outcome),
        };
        if let Some(outcome) = outcome {
            election.resign().await;
            return outcome;
        }
        for leaders_blocker in ["broker", "member", "state", own_state::BLOCKER] {
            monitor.unblock(leaders_blocker);
        }
    }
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
                monitor.unblock("member");
                return value;
            }
            Err(error) if monitor.block("member", error.to_string()) => {
                tracing::warn!("waiting for the API server, to {purpose}: {error}")
            }
            Err(_) => {}
        }
        failures += 1;
        tokio::time::sleep(RETRY.half_jitter(failures)).await;
    }
}

impl Agent<'_> {
    /// All that the leading replica does. Dropping this stops all of it.
    async fn lead(&self, stop: &CancellationToken) -> Result<(), String> {
        let Self {
            options,
            monitor,
            own_state,
            ..
        } = self;
        monitor.block("broker", "connecting");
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
        let (member_uid, metrics) = (&*self.member_uid, &self.metrics);
        let runs = |controller| options.controllers.contains(&controller);
        let exports = runs(Controller::ServiceExport)
            .then(|| Exports::start(own_state.secrets.member.clone(), options));
        let tunnel =
            runs(Controller::Tunnel).then(|| Tunnel::new(options, metrics.tunnel_requests.clone()));
        let mut link = BrokerClient {
            options,
            monitor,
            identity_store: own_state,
            member_uid,
            reports: reports.clone(),
            metrics,
            identity,
        };

        loop {
            let mut credential = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                joined = link.join() => joined?,
                never = own_state.keep_restored(None, &health) => match never {},
            };
            let Some(running) = stop
                .run_until_cancelled(self.start_executor(&credential.membership, &reports))
                .await
                .transpose()?
            else {
                break;
            };
            let executor = running.as_ref().map(Running::executor);
            let controllers = Controllers {
                executor,
                exports: exports.as_ref(),
                tunnel: tunnel.as_ref(),
            };
            let serve = async {
                loop {
                    tokio::select! {
                        () = link.serve(credential.clone(), &controllers) => return,
                        () = own_state.revived.notified() => {}
                    }
                    if let Some(latest) = &link.identity.credential {
                        credential.clone_from(latest);
                    }
                }
            };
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

    async fn start_executor(
        &self,
        membership: &Membership,
        reports: &Arc<Reports>,
    ) -> Result<Option<Running>, String> {
        // An identity that was copied from another cluster must not bring that cluster's Works with it.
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
            secrets: secrets.clone(),
            membership: membership.clone(),
            pace: self.options.pace,
            default_settle: self.options.default_settle,
            reports: reports.clone(),
            reports_status: self.options.controllers.contains(&Controller::WorkStatus),
            monitor: self.monitor.clone(),
            repairs: self.metrics.repairs.clone(),
        };
        Running::start(context, saved).map(Some)
    }
}

/// Each is None if it has been switched off.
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

    fn announce(&self, directives: Vec<Directive>, is_first: bool) {
        if let Some(executor) = self.executor {
            executor.announce(directives, is_first);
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
        Summons { capability, ticket }: Summons,
        connection: &Connection,
    ) -> Option<BoxFuture<'static, ()>> {
        match capability.parse().ok()? {
            Capability::Errand => {
                return Some(Box::pin(
                    self.executor?
                        .clone()
                        .run_errand(connection.channel.clone(), ticket),
                ));
            }
            Capability::Tunnel => {
                self.tunnel?
                    .open(&connection.dialer, &connection.address, ticket)
            }
            _ => {}
        }
        None
    }

    fn sync_services(&self, channel: Channel, session: u64) -> BoxFuture<'_, Infallible> {
        match self.exports {
            Some(exports) => Box::pin(exports.sync(channel, session)),
            None => Box::pin(std::future::pending()),
        }
    }
}
