//! The `SyncWork` stream, which is the life of a session.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until, timeout};
use tonic::{Code, Status, Streaming};
use towline_common::{
    model::{AtField, Invalid, names::check_label_value, text::clip},
    runtime::net::HEARTBEAT_TIMEOUT,
};
use towline_proto::v1::{Hello, SyncWorkRequest, SyncWorkResponse, Welcome};

use super::work_key;
use crate::{
    Broker,
    agents::sessions::{Outbox, Session},
    api::Sink,
    auth::check_agent,
    fleet::{
        joining,
        links::{self, Greeting},
        records::Key,
        rewinds::Held,
    },
    pki::AgentCertificate,
    state::Intent,
};

const MAX_HELD: usize = 50_000;
/// An agent that renews its certificate or hands over to its standby is back within this, and never shows as Unknown.
const RETURN_WITHIN: Duration = Duration::from_secs(3);

pub(super) async fn run(
    broker: Arc<Broker>,
    certificate: Arc<AgentCertificate>,
    mut inbound: Streaming<SyncWorkRequest>,
    sink: Sink<SyncWorkResponse>,
) -> Result<(), Status> {
    let late = |_| Status::deadline_exceeded("the hello did not end in time");
    let (hello, held) = timeout(HEARTBEAT_TIMEOUT, read_hello(&mut inbound))
        .await
        .map_err(late)??;
    let held = Arc::new(held);
    // In its own task, so that a session that was recorded is closed even if this stream is dropped meanwhile.
    let opening = tokio::spawn(open(broker.clone(), certificate, hello, held.clone()));
    let Opened { session, .. } = &opening.await.map_err(crate::api::internal)??;

    let fleet = broker.ledger.fleet();
    session.end_if_fenced(&fleet);
    let outbox = Outbox::new(&fleet, &session.identity().cluster, &held);
    drop((fleet, held));
    let (cause, reason) = tokio::select! {
        biased;
        reason = session.ended() => (cause_of(&reason), reason),
        Err(reason) = deliver(&broker, session, outbox, &sink) => ("closed", reason),
        reason = drain(&mut inbound) => ("closed", reason),
        reason = silence(session) => ("silence", reason),
    };
    broker.metrics.session_ended(cause);
    session.end(reason);
    Err(session.ended().await)
}

fn cause_of(reason: &Status) -> &'static str {
    match reason.code() {
        Code::Aborted => "superseded",
        Code::Unauthenticated | Code::PermissionDenied => "refused",
        Code::ResourceExhausted | Code::InvalidArgument => "limit",
        Code::Unavailable => "broker",
        _ => "closed",
    }
}

async fn read_hello(
    inbound: &mut Streaming<SyncWorkRequest>,
) -> Result<(Hello, HashMap<Key, Held>), Status> {
    let (mut hello, mut held) = (None, HashMap::new());
    loop {
        let message = inbound
            .message()
            .await?
            .ok_or_else(|| Status::cancelled("the stream ended inside the hello"))?;
        hello = hello.or(message.hello);
        for work in message.held {
            held.insert(
                work_key(&work.workspace, &work.name)?,
                Held {
                    sequence: work.sequence,
                    revision: work.revision,
                    digest: work.digest.parse().ok(),
                },
            );
        }
        if held.len() > MAX_HELD {
            return Err(Status::resource_exhausted(format!(
                "the agent holds more than the limit of {MAX_HELD} Works"
            )));
        }
        if message.held_complete {
            return Ok((
                hello.ok_or_else(|| Invalid::new("hello", "the first message must have one"))?,
                held,
            ));
        }
    }
}

/// Closes the session when it is dropped.
struct Opened {
    broker: Arc<Broker>,
    session: Arc<Session>,
}

async fn open(
    broker: Arc<Broker>,
    certificate: Arc<AgentCertificate>,
    hello: Hello,
    held: Arc<HashMap<Key, Held>>,
) -> Result<Opened, Status> {
    broker
        .session_limit
        .check(&certificate.identity.cluster)
        .inspect_err(|_| broker.metrics.refused("sessions"))?;
    if broker.ledger.fleet().is_unrecorded(&certificate.identity) {
        check_label_value(&hello.member_uid).at("hello.memberUid")?;
        let (identity, member_uid) = (certificate.identity.clone(), hello.member_uid.clone());
        broker
            .ledger
            .write(Intent::default(), move |tx| {
                joining::reapply(tx, &identity, &member_uid)
            })
            .await?;
    }
    check_agent(&broker.ledger.fleet(), &certificate, None)?;
    let greeting = Greeting {
        broker: broker.lease.id().into(),
        member_uid: hello.member_uid,
        agent_version: clip(&hello.agent_version, 64),
        capabilities: hello
            .capabilities
            .iter()
            .filter_map(|name| name.parse().ok())
            .collect(),
        certificate_expiry: certificate.expires,
    };
    let identity = certificate.identity.clone();
    let number = broker
        .ledger
        .write(Intent::default(), move |tx| {
            links::open(tx, &identity, greeting, &held)
        })
        .await?;
    let cluster = &certificate.identity.cluster;
    tracing::debug!(workspace = %cluster.workspace, cluster = %cluster.name, "a session opened");
    broker.metrics.sessions.inc();
    Ok(Opened {
        session: broker.sessions.open(number, certificate, &broker.stop),
        broker,
    })
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.session
            .end(Status::cancelled("the session's other stream has ended"));
        self.broker.sessions.close(&self.session);
        let (broker, session) = (self.broker.clone(), self.session.clone());
        // A start marks every cluster as silent, so a stop need not.
        tokio::spawn(
            self.broker
                .stop
                .clone()
                .run_until_cancelled_owned(async move {
                    let (heard, heard_at) = session.last_heard();
                    sleep_until((Instant::now() + RETURN_WITHIN).min(heard + HEARTBEAT_TIMEOUT))
                        .await;
                    let close = || {
                        let (cluster, number) =
                            (session.identity().cluster.clone(), session.number);
                        broker
                            .ledger
                            .chore(move |tx| links::close(tx, &cluster, number, heard_at))
                    };
                    while close().await.is_err() {
                        broker.sessions.mark_end(session.number, false);
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                    broker.sessions.mark_end(session.number, true);
                }),
        );
    }
}

async fn deliver(
    broker: &Broker,
    session: &Session,
    mut outbox: Outbox,
    sink: &Sink<SyncWorkResponse>,
) -> Result<(), Status> {
    sink.send(SyncWorkResponse {
        welcome: Some(Welcome {
            session: session.number,
        }),
        ..Default::default()
    })
    .await?;
    loop {
        tokio::select! {
            () = outbox.ready() => {}
            () = session.has_mail.notified() => {}
        }
        // The message is put together only when there is room for it, so that it holds the latest.
        let permit = sink.reserve().await?;
        if let Some(mail) = outbox.takes_mail().then(|| session.take_mail()).flatten() {
            outbox.add(&mail);
        } else if !outbox.takes_mail() {
            session.has_mail.notify_one();
        }
        permit.send(Ok(SyncWorkResponse {
            summonses: session.take_summonses(),
            ..outbox.next(&broker.bundles, &broker.metrics).await
        }));
    }
}

/// Nothing more is expected, but a stream that is not read would end the whole connection.
async fn drain(inbound: &mut Streaming<SyncWorkRequest>) -> Status {
    while let Ok(Some(_)) = inbound.message().await {}
    Status::cancelled("the agent ended the session")
}

async fn silence(session: &Session) -> Status {
    while session.last_heard().0.elapsed() < HEARTBEAT_TIMEOUT {
        sleep_until(session.last_heard().0 + HEARTBEAT_TIMEOUT).await;
    }
    Status::unavailable(format!(
        "nothing was heard from the agent for {} s",
        HEARTBEAT_TIMEOUT.as_secs()
    ))
}
