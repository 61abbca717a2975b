//! One session: `SyncWork` brings directives and bundles, and `ReportStatus` carries reports and
//! heartbeats.

use std::{convert::Infallible, time::Duration};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_stream::{Stream, StreamExt, wrappers::ReceiverStream};
use tonic::Status;
use towline_common::{
    VERSION,
    kubernetes::install::Controller,
    model::{clock::Time, states::Capability},
    runtime::net::{HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT},
};
use towline_proto::v1::{
    Directive, Hello, ReportStatusRequest, ReportStatusResponse, Summons, SyncWorkRequest,
    SyncWorkResponse, WantedBundle, WorkReport, agent_service_client::AgentServiceClient,
};

use super::{
    BrokerClient,
    error::{LinkError, with_timeout},
    interfaces::{Connection, SessionHandler},
};
use crate::{
    blockers,
    reports::{Reports, receiving},
    work::BatchKind,
};

const WORKS_PER_MESSAGE: usize = 200;
/// A tombstone for the largest Work names 10,000 places and as many objects.
const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// What the agent offers its broker, by the controller that must be running for it.
const CAPABILITIES: [(Controller, Capability); 12] = [
    (Controller::Execution, Capability::Work),
    (Controller::Execution, Capability::SafeChange),
    (Controller::Execution, Capability::Chart),
    (Controller::Execution, Capability::Query),
    (Controller::Execution, Capability::Hold),
    (Controller::Execution, Capability::Images),
    (Controller::Execution, Capability::Delta),
    (Controller::ClusterStatus, Capability::Fit),
    (Controller::WorkStatus, Capability::Status),
    (Controller::WorkStatus, Capability::Check),
    (Controller::ServiceExport, Capability::Services),
    (Controller::Tunnel, Capability::Tunnel),
];

/// When the broker wants the certificate renewed.
type Renewal = watch::Sender<Option<Instant>>;

/// What the two streams of a session share.
struct Session<'a> {
    /// From the broker's store. A higher one ends this session.
    number: u64,
    handler: &'a dyn SessionHandler,
    reports: &'a Reports,
    /// Reports that must be answered before their directives are acted on.
    acknowledgements: Mutex<Vec<WorkReport>>,
    acknowledged: Notify,
    last_heard: Mutex<Instant>,
    /// Whether the first whole batch of directives has come.
    synced: watch::Sender<bool>,
}

impl BrokerClient<'_> {
    /// Opens both streams, and runs them until one fails or the broker falls silent.
    pub(super) async fn run_session(
        &self,
        connection: Connection,
        handler: &dyn SessionHandler,
        renewal: &Renewal,
    ) -> Result<Infallible, LinkError> {
        let mut client = AgentServiceClient::new(connection.channel.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        self.reports.forget_wanted();
        // A channel has room for many items whatever its bound, so they are kept small.
        let (wanted, to_ask_for) = mpsc::channel(1);
        let later = ReceiverStream::new(to_ask_for).map(|wanted| SyncWorkRequest {
            wanted,
            ..Default::default()
        });
        // The stream stays open after the hello: its end is the end of the session.
        let requests = tokio_stream::iter(self.hello(handler)).chain(later);
        let (inbound, welcome) = with_timeout(async {
            let mut inbound = client.sync_work(requests).await?.into_inner();
            let first = inbound.message().await?.unwrap_or_default();
            Ok((inbound, first.welcome))
        })
        .await?;
        let number = welcome.ok_or(LinkError::Ended)?.session;
        self.metrics.sessions.inc();
        self.monitor.unblock(blockers::BROKER);
        tracing::info!(broker = %connection.address, "connected");

        let session = Session::new(number, handler, &self.reports);
        let answer = |summons| handler.answer_summons(summons, &connection);
        let report = async {
            self.reports.send_all_again();
            let (sender, outbound) = mpsc::channel(1);
            let response = client.report_status(ReceiverStream::new(outbound)).await?;
            session.report(sender, response.into_inner(), renewal).await
        };
        tokio::select! {
            never = handler.sync_services(connection.channel.clone(), number) => match never {},
            ended = session.receive(inbound, answer) => ended,
            ended = report => ended,
            never = session.ask_for_bundles(wanted) => match never {},
            () = session.wait_for_silence() => Err(LinkError::Silence),
        }
    }

    /// Who the agent is and which freezes it obeys, and then the Works that it holds.
    fn hello(&self, handler: &dyn SessionHandler) -> Vec<SyncWorkRequest> {
        let capabilities = CAPABILITIES
            .iter()
            .filter(|(controller, _)| self.options.controllers.contains(controller))
            .map(|(_, capability)| capability.to_string())
            .collect();
        let hello = Hello {
            agent_version: VERSION.into(),
            member_uid: self.member_uid.into(),
            capabilities,
        };
        let mut messages = vec![SyncWorkRequest {
            hello: Some(hello),
            freezes: handler.obeyed(),
            ..Default::default()
        }];
        for held in handler.held().chunks(WORKS_PER_MESSAGE) {
            messages.push(SyncWorkRequest {
                held: held.to_vec(),
                ..Default::default()
            });
        }
        if let Some(last) = messages.last_mut() {
            last.held_complete = true;
        }
        messages
    }
}

impl<'a> Session<'a> {
    fn new(number: u64, handler: &'a dyn SessionHandler, reports: &'a Reports) -> Self {
        Self {
            number,
            handler,
            reports,
            acknowledgements: Mutex::default(),
            acknowledged: Notify::new(),
            last_heard: Mutex::new(Instant::now()),
            synced: watch::Sender::new(false),
        }
    }

    /// Sends what is due, or an empty message as a heartbeat, and waits for each answer.
    async fn report(
        &self,
        sender: mpsc::Sender<ReportStatusRequest>,
        mut answers: impl Stream<Item = Result<ReportStatusResponse, Status>> + Unpin,
        renewal: &Renewal,
    ) -> Result<Infallible, LinkError> {
        let mut synced = self.synced.subscribe();
        let mut next_heartbeat = Instant::now();
        let mut has_said_caught_up = false;
        loop {
            let mut message = self.reports.take();
            let acknowledgements = std::mem::take(&mut *self.acknowledgements.lock());
            let acknowledges = !acknowledgements.is_empty();
            message.works.splice(..0, acknowledgements);
            let is_synced = *synced.borrow_and_update();
            message.caught_up = is_synced && !has_said_caught_up && self.reports.is_caught_up();
            if message == ReportStatusRequest::default() && Instant::now() < next_heartbeat {
                tokio::select! {
                    () = self.reports.changed.notified() => {}
                    _ = synced.changed() => {}
                    () = sleep_until(next_heartbeat) => {}
                }
                continue;
            }
            has_said_caught_up |= message.caught_up;
            next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
            message.session = self.number;
            message.send_time = Some(Time::now().into());
            let removals = message.works.iter().filter(|report| report.removed);
            let removals: Vec<_> = removals.cloned().collect();
            // If this fails, the answer says why.
            drop(sender.send(message).await);
            let answer = answers.try_next().await?.ok_or(LinkError::Ended)?;
            *self.last_heard.lock() = Instant::now();
            renewal.send_replace(renewal_time(&answer));
            self.handler.removals_recorded(&removals);
            if acknowledges {
                self.acknowledged.notify_one();
            }
        }
    }

    /// Passes on the handler's requests for whole bundles.
    async fn ask_for_bundles(&self, sender: mpsc::Sender<Vec<WantedBundle>>) -> Infallible {
        loop {
            let wanted = self.reports.take_wanted(WORKS_PER_MESSAGE);
            if wanted.is_empty() {
                self.reports.wanted_changed.notified().await;
            } else {
                // If this fails, the other half of the stream says why.
                drop(sender.send(wanted).await);
            }
        }
    }

    /// Hands freezes, whole batches and chunks to the handler, and summonses to `answer`.
    async fn receive(
        &self,
        mut inbound: impl Stream<Item = Result<SyncWorkResponse, Status>> + Unpin,
        answer: impl Fn(Summons) -> Option<BoxFuture<'static, ()>>,
    ) -> Result<Infallible, LinkError> {
        let mut batch = Vec::new();
        let mut tasks = JoinSet::new();
        loop {
            let message = inbound.try_next().await?.ok_or(LinkError::Ended)?;
            *self.last_heard.lock() = Instant::now();
            if let Some(freezes) = message.freezes {
                if batch.is_empty() && message.directives.is_empty() {
                    self.handler.obey(freezes.orders);
                } else {
                    self.handler.obey_with_batch(freezes.orders);
                }
            }
            for summons in message.summonses {
                if let Some(task) = answer(summons) {
                    // A finished task stays in the set until it is joined.
                    while tasks.try_join_next().is_some() {}
                    tasks.spawn(task);
                }
            }
            // Half a batch dies with the session, and so changes nothing.
            batch.extend(message.directives);
            if message.directives_complete {
                self.acknowledge(&batch).await;
                let kind = if *self.synced.borrow() {
                    BatchKind::Later
                } else {
                    BatchKind::First
                };
                self.handler.announce(std::mem::take(&mut batch), kind);
                if kind == BatchKind::First {
                    self.synced.send_replace(true);
                }
            }
            for chunk in message.chunks {
                self.handler.receive(chunk);
            }
        }
    }

    /// Returns once the broker has stored that this cluster has each directive which asks for that.
    async fn acknowledge(&self, batch: &[Directive]) {
        let asked: Vec<_> = batch
            .iter()
            .filter(|directive| directive.acknowledge)
            .map(receiving)
            .collect();
        if !asked.is_empty() {
            *self.acknowledgements.lock() = asked;
            self.reports.changed.notify_one();
            self.acknowledged.notified().await;
        }
    }

    /// Returns once neither stream has brought anything for [`HEARTBEAT_TIMEOUT`].
    async fn wait_for_silence(&self) {
        loop {
            let deadline = *self.last_heard.lock() + HEARTBEAT_TIMEOUT;
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }
}

fn renewal_time(answer: &ReportStatusResponse) -> Option<Instant> {
    let delay = Duration::try_from(answer.renew_after?).ok()?;
    Instant::now().checked_add(delay)
}

#[cfg(test)]
mod tests;
