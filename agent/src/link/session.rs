//! One session: `SyncWork` brings directives and bundles, and `ReportStatus` carries reports and heartbeats.

use std::{convert::Infallible, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Streaming, transport::Channel};
use towline_common::{
    VERSION,
    kubernetes::install::Controller,
    model::{clock::Time, states::Capability},
    runtime::net::{HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT},
};
use towline_proto::v1::{
    Directive, Hello, ReportStatusRequest, SyncWorkRequest, SyncWorkResponse, WorkReport,
    agent_service_client::AgentServiceClient,
};

use super::{
    BrokerClient,
    error::{LinkError, with_timeout},
    interfaces::{Connection, SessionHandler},
};
use crate::reports::{Reports, receiving};

const HELD_PER_MESSAGE: usize = 200;
/// A tombstone for the largest Work names 10,000 places and as many objects.
const MAX_MESSAGE_BYTES: usize = 32 << 20;

type Client = AgentServiceClient<Channel>;
/// When the broker wants the certificate renewed.
type Renewal = watch::Sender<Option<Instant>>;

/// What the two streams of a session share.
struct Session<'a> {
    number: u64,
    handler: &'a dyn SessionHandler,
    /// Reports that must be answered before their directives are acted on.
    acknowledgements: Mutex<Vec<WorkReport>>,
    acknowledged: Notify,
    last_heard: Mutex<Instant>,
    /// Whether the first whole batch of directives has come.
    synced: watch::Sender<bool>,
}

impl BrokerClient<'_> {
    pub(super) async fn run_session(
        &self,
        connection: Connection,
        handler: &dyn SessionHandler,
        renewal: &Renewal,
    ) -> Result<Infallible, LinkError> {
        let mut client =
            Client::new(connection.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        // The stream stays open after the hello: its end is the end of the session.
        let hello = tokio_stream::iter(self.hello(handler)).chain(tokio_stream::pending());
        let (inbound, welcome) = with_timeout(async {
            let mut inbound = client.sync_work(hello).await?.into_inner();
            let welcome = inbound.message().await?.and_then(|message| message.welcome);
            Ok((inbound, welcome))
        })
        .await?;
        let number = welcome.ok_or(LinkError::Ended)?.session;
        self.metrics.sessions.inc();
        self.monitor.unblock("broker");
        tracing::info!(broker = %connection.address, "connected");

        let session = Session {
            number,
            handler,
            acknowledgements: Mutex::default(),
            acknowledged: Notify::new(),
            last_heard: Mutex::new(Instant::now()),
            synced: watch::Sender::new(false),
        };
        tokio::select! {
            never = handler.sync_services(connection.channel.clone(), number) => match never {},
            ended = session.receive(inbound, &connection, &self.reports) => ended,
            ended = self.report(&session, client, renewal) => ended,
            () = session.wait_for_silence() => Err(LinkError::Silence),
        }
    }

    fn hello(&self, handler: &dyn SessionHandler) -> Vec<SyncWorkRequest> {
        let capabilities = [
            (Controller::Execution, Capability::Work),
            (Controller::Execution, Capability::SafeChange),
            (Controller::Execution, Capability::Errand),
            (Controller::WorkStatus, Capability::Status),
            (Controller::ServiceExport, Capability::Services),
            (Controller::Tunnel, Capability::Tunnel),
        ];
        let capabilities = capabilities
            .iter()
            .filter(|(controller, _)| self.options.controllers.contains(controller));
        let hello = Hello {
            agent_version: VERSION.into(),
            member_uid: self.member_uid.into(),
            capabilities: capabilities
                .map(|(_, capability)| capability.to_string())
                .collect(),
        };
        let mut messages = vec![SyncWorkRequest {
            hello: Some(hello),
            ..Default::default()
        }];
        let held = handler.held();
        messages.extend(held.chunks(HELD_PER_MESSAGE).map(|held| SyncWorkRequest {
            held: held.to_vec(),
            ..Default::default()
        }));
        messages
            .last_mut()
            .into_iter()
            .for_each(|last| last.held_complete = true);
        messages
    }

    async fn report(
        &self,
        session: &Session<'_>,
        mut client: Client,
        renewal: &Renewal,
    ) -> Result<Infallible, LinkError> {
        self.reports.send_all_again();
        let (sender, outbound) = mpsc::channel(1);
        let mut answers = client
            .report_status(ReceiverStream::new(outbound))
            .await?
            .into_inner();
        let (mut synced, mut next_heartbeat, mut is_caught_up) =
            (session.synced.subscribe(), Instant::now(), false);
        loop {
            let mut message = self.reports.take();
            let acknowledgements = std::mem::take(&mut *session.acknowledgements.lock());
            let acknowledges = !acknowledgements.is_empty();
            message.works.splice(..0, acknowledgements);
            message.caught_up =
                *synced.borrow_and_update() && !is_caught_up && self.reports.is_caught_up();
            if message == ReportStatusRequest::default() && Instant::now() < next_heartbeat {
                tokio::select! {
                    () = self.reports.changed.notified() => {}
                    _ = synced.changed() => {}
                    () = sleep_until(next_heartbeat) => {}
                }
                continue;
            }
            is_caught_up |= message.caught_up;
            next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
            (message.session, message.send_time) = (session.number, Some(Time::now().into()));
            let removed: Vec<_> = message
                .works
                .iter()
                .filter(|report| report.removed)
                .cloned()
                .collect();
            // If this fails, the answer says why.
            drop(sender.send(message).await);
            let answer = answers.message().await?.ok_or(LinkError::Ended)?;
            *session.last_heard.lock() = Instant::now();
            renewal.send_replace(
                answer
                    .renew_after
                    .and_then(|after| Instant::now().checked_add(Duration::try_from(after).ok()?)),
            );
            session.handler.removals_recorded(&removed);
            if acknowledges {
                session.acknowledged.notify_one();
            }
        }
    }
}

impl Session<'_> {
    async fn receive(
        &self,
        mut inbound: Streaming<SyncWorkResponse>,
        connection: &Connection,
        reports: &Reports,
    ) -> Result<Infallible, LinkError> {
        let (mut batch, mut answers) = (Vec::new(), JoinSet::new());
        loop {
            let message = inbound.message().await?.ok_or(LinkError::Ended)?;
            *self.last_heard.lock() = Instant::now();
            for answer in message
                .summonses
                .into_iter()
                .filter_map(|summons| self.handler.answer_summons(summons, connection))
            {
                while answers.try_join_next().is_some() {}
                answers.spawn(answer);
            }
            // Half a batch dies with the session, and so changes nothing.
            batch.extend(message.directives);
            if message.directives_complete {
                self.acknowledge(&batch, reports).await;
                let is_first = !*self.synced.borrow();
                self.handler.announce(std::mem::take(&mut batch), is_first);
                self.synced
                    .send_if_modified(|synced| !std::mem::replace(synced, true));
            }
            message
                .chunks
                .into_iter()
                .for_each(|chunk| self.handler.receive(chunk));
        }
    }

    /// Returns once the broker has stored that this cluster has each directive which asks for that.
    async fn acknowledge(&self, batch: &[Directive], reports: &Reports) {
        let asked: Vec<_> = batch
            .iter()
            .filter(|directive| directive.acknowledge)
            .map(receiving)
            .collect();
        if !asked.is_empty() {
            *self.acknowledgements.lock() = asked;
            reports.changed.notify_one();
            self.acknowledged.notified().await;
        }
    }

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
