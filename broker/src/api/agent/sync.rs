//! The `SyncWork` stream, which is the life of a session.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};
use towline_common::{
    model::{AtField, Invalid, bundle::Digest, clock::Time, names::check_label_value, text::clip},
    runtime::net::HEARTBEAT_TIMEOUT,
};
use towline_proto::v1::{self, SyncWorkRequest, SyncWorkResponse, Welcome};
use tracing::{Instrument, Span};

use super::framing::{FramedSink, Inbound};
use crate::{
    agents::sessions::{EndReason, Outbox, Session, SessionLimit, Sessions},
    api::{status::internal, streams::Messages},
    auth::{Expiry, check_agent},
    fleet::{
        auth::{identity::is_unrecorded, joining::register_returning},
        model::held_work::HeldWork,
        records::Key,
        session::{
            freeze_orders::read_freeze_orders,
            lifecycle::{Hello, close_session, open_session},
        },
    },
    metrics::Metrics,
    pki::AgentCertificate,
    state::State,
    store::bundles::Bundles,
};

const MAX_HELD: usize = 50_000;
/// An agent that renews its certificate or hands over to its standby is back within this, and never
/// shows as Unknown.
const RECONNECT_GRACE: Duration = Duration::from_secs(3);
const RENDERING_POLL: Duration = Duration::from_secs(1);
const RECORD_END_RETRY_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct SyncWork {
    pub(crate) state: State,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) session_limit: Arc<SessionLimit>,
    pub(crate) bundles: Arc<Bundles>,
    pub(crate) metrics: Metrics,
    pub(crate) stop: CancellationToken,
    /// The id of this broker's lease, which is stored with each session.
    pub(crate) lease_id: String,
}

/// Closes the session when it is dropped.
struct SessionGuard {
    handler: Arc<SyncWork>,
    session: Arc<Session>,
    _place: OwnedSemaphorePermit,
}

/// By Work: the bundles that the agent has asked to be sent whole.
type WantedWhole = Mutex<HashMap<Key, Digest>>;

impl Drop for SessionGuard {
    fn drop(&mut self) {
        let status = Status::cancelled("the session's other stream has ended");
        self.session.end(EndReason::Stream(status.into()));
        self.handler.sessions.close(&self.session);
        let record = self.handler.clone().record_end(self.session.clone());
        // A start marks every cluster as silent, so a stop need not.
        tokio::spawn(self.handler.stop.clone().run_until_cancelled_owned(record));
    }
}

impl SyncWork {
    pub(super) fn serve(
        self: Arc<Self>,
        certificate: Arc<AgentCertificate>,
        inbound: Inbound<SyncWorkRequest>,
        sink: FramedSink<SyncWorkResponse>,
    ) -> impl Future<Output = Result<(), Status>> {
        let cluster = &certificate.identity.cluster;
        let span = tracing::debug_span!(
            parent: None,
            "session",
            workspace = &*cluster.workspace,
            cluster = &*cluster.name,
            reason = tracing::field::Empty,
        );
        self.run_session(certificate, inbound, sink)
            .instrument(span)
    }

    async fn run_session(
        self: Arc<Self>,
        certificate: Arc<AgentCertificate>,
        mut inbound: Inbound<SyncWorkRequest>,
        sink: FramedSink<SyncWorkResponse>,
    ) -> Result<(), Status> {
        // Boxed, so that the session holds no room for it afterwards.
        let (guard, outbox) = Box::pin(self.greet(certificate, &mut inbound)).await?;
        let session = &guard.session;
        let wanted = WantedWhole::default();
        let (label, status) = tokio::select! {
            biased;
            reason = session.ended() => {
                let status = Status::from(reason);
                (metric_label(&status), status)
            }
            Err(status) = self.deliver(session, outbox, &wanted, &sink) => ("closed", status),
            status = listen(&mut inbound, session, &wanted) => ("closed", status),
            status = silence(session) => ("silence", status),
        };
        self.metrics.session_ended(label);
        Span::current().record("reason", label);
        session.end(EndReason::Stream(status.into()));
        Err(session.ended().await.into())
    }

    /// Reads the hello, opens the session, and queues what the agent lacks.
    async fn greet(
        self: &Arc<Self>,
        certificate: Arc<AgentCertificate>,
        inbound: &mut Inbound<SyncWorkRequest>,
    ) -> Result<(SessionGuard, Box<Outbox>), Status> {
        let late = |_| Status::deadline_exceeded("the hello did not end in time");
        let (hello, freezes, held) = timeout(HEARTBEAT_TIMEOUT, read_hello(inbound))
            .await
            .map_err(late)??;
        let held = Arc::new(held);
        // In its own task, so that a session that was recorded is closed even if this stream is
        // dropped meanwhile.
        let opening = self.clone().open(certificate, hello, freezes, held.clone());
        let opening = tokio::spawn(opening.in_current_span());
        let guard = opening.await.map_err(internal)??;
        let fleet = self.state.fleet();
        guard.session.end_if_fenced(&fleet);
        let outbox = Outbox::new(&fleet, &guard.session.identity().cluster, &held);
        Ok((guard, Box::new(outbox)))
    }

    /// Stores the new session, which ends any older one at whichever broker.
    async fn open(
        self: Arc<Self>,
        certificate: Arc<AgentCertificate>,
        hello: v1::Hello,
        freezes: Vec<v1::FreezeOrder>,
        held: Arc<HashMap<Key, HeldWork>>,
    ) -> Result<SessionGuard, Status> {
        let limit = &self.session_limit;
        let allowed = limit.check(&certificate.identity.cluster);
        let place = allowed.and_then(|()| limit.take_place());
        let place = place.inspect_err(|_| self.metrics.refused("sessions"))?;
        if is_unrecorded(&self.state.fleet(), &certificate.identity) {
            check_label_value(&hello.member_uid).at("hello.memberUid")?;
            let identity = certificate.identity.clone();
            let member_uid = hello.member_uid.clone();
            self.state
                .write_behind_agents(move |tx| register_returning(tx, &identity, &member_uid))
                .await?;
        }
        check_agent(&self.state.fleet(), &certificate, Expiry::Strict)?;
        // Those of a later release are left out.
        let capabilities = hello
            .capabilities
            .iter()
            .filter_map(|name| name.parse().ok());
        let checked_hello = Hello {
            broker: self.lease_id.clone(),
            member_uid: hello.member_uid,
            agent_version: clip(&hello.agent_version, 64),
            capabilities: capabilities.collect(),
            certificate_expiry: certificate.expires,
            freezes: read_freeze_orders(freezes, Time::now()),
        };
        let identity = certificate.identity.clone();
        let number = self
            .state
            .write_behind_agents(move |tx| open_session(tx, &identity, checked_hello, &held))
            .await?;
        let cluster = &certificate.identity.cluster;
        tracing::debug!(
            workspace = %cluster.workspace,
            cluster = %cluster.name,
            "a session opened"
        );
        self.metrics.session_opened();
        Ok(SessionGuard {
            session: self.sessions.open(number, certificate, &self.stop),
            handler: self,
            _place: place,
        })
    }

    /// Tells the store that the agent has gone, once it has had time to come back.
    async fn record_end(self: Arc<Self>, session: Arc<Session>) {
        let heard = session.last_heard();
        let number = session.number;
        let grace_ends = Instant::now() + RECONNECT_GRACE;
        sleep_until(grace_ends.min(heard.instant + HEARTBEAT_TIMEOUT)).await;
        loop {
            let cluster = session.identity().cluster.clone();
            let closed = self.state.write_behind_agents(move |tx| {
                close_session(tx, &cluster, number, heard.time);
                Ok(())
            });
            if closed.await.is_ok() {
                break;
            }
            self.sessions.mark_end_unrecorded(number);
            sleep(RECORD_END_RETRY_DELAY).await;
        }
        self.sessions.mark_end_recorded(number);
    }

    async fn deliver(
        &self,
        session: &Session,
        mut outbox: Box<Outbox>,
        wanted: &WantedWhole,
        sink: &FramedSink<SyncWorkResponse>,
    ) -> Result<(), Status> {
        sink.send(&SyncWorkResponse {
            welcome: Some(Welcome {
                session: session.number,
            }),
            ..Default::default()
        })
        .await?;
        loop {
            let awaits_rendering = outbox.awaits_rendering();
            tokio::select! {
                () = outbox.ready() => {}
                () = session.has_pending.notified() => {}
                () = sleep(RENDERING_POLL), if awaits_rendering => {
                    session.add_directives(&self.state.fleet(), Vec::new());
                }
            }
            // The message is put together only when there is room for it, so that it holds the
            // latest.
            let permit = sink.reserve().await?;
            if !outbox.accepts_directives() {
                // What is pending must wake this loop again once the open batch is sent.
                session.has_pending.notify_one();
            } else if let Some(pending) = self.sessions.take_directives(session) {
                outbox.add(&pending);
            }
            for (work, digest) in std::mem::take(&mut *wanted.lock()) {
                outbox.send_whole(&work, digest);
            }
            let message = SyncWorkResponse {
                summonses: session.take_stream_requests(),
                ..outbox.next_message(&self.bundles, &self.metrics)
            };
            if message != SyncWorkResponse::default() {
                permit.send(&message);
            }
        }
    }
}

/// The `reason` label of `sessions_ended`, which classes the code that the agent gets.
fn metric_label(reason: &Status) -> &'static str {
    match reason.code() {
        Code::Aborted => "superseded",
        Code::Unauthenticated | Code::PermissionDenied => "refused",
        Code::ResourceExhausted | Code::InvalidArgument => "limit",
        Code::Unavailable => "broker",
        _ => "closed",
    }
}

/// Returns the hello, the freezes that the agent obeys, and what it holds of each Work.
async fn read_hello(
    inbound: &mut Inbound<SyncWorkRequest>,
) -> Result<(v1::Hello, Vec<v1::FreezeOrder>, HashMap<Key, HeldWork>), Status> {
    let mut hello = None;
    let mut freezes = Vec::new();
    let mut held = HashMap::new();
    loop {
        let message = inbound
            .message()
            .await?
            .ok_or_else(|| Status::cancelled("the stream ended inside the hello"))?;
        if hello.is_none() {
            hello = message.hello;
            freezes = message.freezes;
        }
        for work in message.held {
            let key = Key::parse_work(&work.workspace, &work.name).at("work")?;
            let version = HeldWork {
                sequence: work.sequence,
                revision: work.revision,
                digest: work.digest.parse().ok(),
            };
            held.insert(key, version);
        }
        if held.len() > MAX_HELD {
            return Err(Status::resource_exhausted(format!(
                "the agent holds more than the limit of {MAX_HELD} Works"
            )));
        }
        if message.held_complete {
            let hello =
                hello.ok_or_else(|| Invalid::new("hello", "the first message must have one"))?;
            return Ok((hello, freezes, held));
        }
    }
}

/// Reads what comes after the hello.
async fn listen(
    inbound: &mut Inbound<SyncWorkRequest>,
    session: &Session,
    wanted: &WantedWhole,
) -> Status {
    while let Ok(Some(message)) = inbound.message().await {
        let mut wanted = wanted.lock();
        for bundle in message.wanted {
            if let Ok(work) = Key::parse_work(&bundle.workspace, &bundle.name)
                && let Ok(digest) = bundle.digest.parse()
                && wanted.len() < MAX_HELD
            {
                wanted.insert(work, digest);
                session.has_pending.notify_one();
            }
        }
    }
    Status::cancelled("the agent ended the session")
}

async fn silence(session: &Session) -> Status {
    while session.last_heard().instant.elapsed() < HEARTBEAT_TIMEOUT {
        sleep_until(session.last_heard().instant + HEARTBEAT_TIMEOUT).await;
    }
    Status::unavailable(format!(
        "nothing was heard from the agent for {} s",
        HEARTBEAT_TIMEOUT.as_secs()
    ))
}
