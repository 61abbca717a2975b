//! Errands: one question to an agent, and its answer. The broker cannot dial, so it summons the agent to ask for it.

mod answer;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{Semaphore, oneshot},
    time::timeout,
};
use tokio_stream::StreamExt;
use tonic::Status;
use towline_common::{
    model::{bundle::Packed, states::Capability, text::clip},
    runtime::{
        net::pieces::{gather, split},
        server::{CounterBy, Monitor},
    },
};
use towline_proto::v1::{
    self, Answer, Directive, Question, RelayErrandRequest,
    peer_errand_service_client::PeerErrandServiceClient, question::Errand,
};

use crate::{
    Broker,
    agents::{
        peers::Route,
        sessions::{Session, Summonses},
    },
    fleet::records::Key,
};

/// As long as a silent link counts as alive.
const TO_APPEAR: Duration = towline_common::runtime::net::HEARTBEAT_TIMEOUT;
/// For the whole errand, with its wait for a turn.
const DEADLINE: Duration = Duration::from_mins(10);
/// An agent holds each errand's bundle in memory.
const AT_ONCE_A_CLUSTER: usize = 2;

pub(crate) struct Errands {
    summoned: Summonses<Summoned>,
    turns: Mutex<HashMap<Key, Weak<Semaphore>>>,
    ended: CounterBy,
}

struct Summoned {
    appeared: oneshot::Sender<()>,
    task: Task,
}

/// An errand whose agent has come for it.
pub(crate) struct Task {
    pub(crate) question: Bytes,
    /// It closes when the asker has gone.
    pub(crate) answer: oneshot::Sender<Result<Bytes, Status>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ErrandError {
    #[error("its agent is not connected")]
    Offline,
    #[error("its agent cannot be asked: it is too old, or runs without the execution controller")]
    Unsupported,
    #[error("{}", .0.message())]
    Failed(#[from] Status),
}

impl From<ErrandError> for Status {
    fn from(error: ErrandError) -> Self {
        match error {
            ErrandError::Offline => Self::unavailable(error.to_string()),
            ErrandError::Unsupported => Self::failed_precondition(error.to_string()),
            ErrandError::Failed(status) => status,
        }
    }
}

impl Errands {
    pub(crate) fn new(monitor: &Monitor) -> Self {
        let ended = monitor.metric(
            "errands",
            "Dry runs and other questions to agents, by outcome",
            CounterBy::default(),
        );
        Self {
            summoned: Summonses::new(),
            turns: Mutex::default(),
            ended,
        }
    }

    pub(crate) fn claim(&self, cluster: &Key, ticket: u64) -> Result<Task, Status> {
        let Summoned { appeared, task } = self
            .summoned
            .claim(cluster, ticket)
            .ok_or_else(|| Status::not_found("this cluster has no errand with that ticket"))?;
        appeared
            .send(())
            .map(|()| task)
            .map_err(|()| Status::cancelled("the errand was called off"))
    }

    fn turns_of(&self, cluster: &Key) -> Arc<Semaphore> {
        let mut all = self.turns.lock();
        all.retain(|_, turns| turns.strong_count() > 0);
        all.get(cluster).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turns = Arc::new(Semaphore::new(AT_ONCE_A_CLUSTER));
            all.insert(cluster.clone(), Arc::downgrade(&turns));
            turns
        })
    }

    /// Asks an agent that is connected to this broker. Question and answer are encoded.
    pub(crate) async fn ask(&self, session: &Session, question: Bytes) -> Result<Bytes, Status> {
        let exchange = async {
            let _turn = self
                .turns_of(&session.identity().cluster)
                .acquire_owned()
                .await;
            let ((appeared, appearance), (answer, answered)) =
                (oneshot::channel(), oneshot::channel());
            let summoned = Summoned {
                appeared,
                task: Task { question, answer },
            };
            let _ticket = self.summoned.summon(session, Capability::Errand, summoned);
            drop(
                timeout(TO_APPEAR, appearance)
                    .await
                    .map_err(|_| late("come for the question", TO_APPEAR))?,
            );
            answered.await.unwrap_or_else(|_| {
                Err(Status::unavailable(
                    "its agent hung up before it had answered",
                ))
            })
        };
        let outcome = tokio::select! {
            outcome = timeout(DEADLINE, exchange) => outcome.unwrap_or_else(|_| Err(late("answer", DEADLINE))),
            _ = session.ended() => Err(Status::unavailable("its agent lost the link before it had answered")),
        };
        self.ended
            .get_or_create(&[(
                "outcome",
                if outcome.is_ok() {
                    "answered"
                } else {
                    "failed"
                },
            )])
            .inc();
        outcome
    }
}

fn late(step: &str, deadline: Duration) -> Status {
    Status::deadline_exceeded(format!(
        "its agent did not {step} within {} s",
        deadline.as_secs()
    ))
}

async fn relay(broker: &Broker, peer: &str, host: &Key, question: Bytes) -> Result<Bytes, Status> {
    let first = RelayErrandRequest {
        workspace: host.workspace.to_string(),
        cluster: host.name.to_string(),
        question: None,
    };
    let rest = split(question).map(|piece| RelayErrandRequest {
        question: Some(piece),
        ..Default::default()
    });
    let exchange = async {
        let mut client = PeerErrandServiceClient::new(broker.dial_peer(peer).await?);
        let inbound = client
            .relay_errand(tokio_stream::once(first).chain(tokio_stream::iter(rest)))
            .await?;
        gather(
            &mut inbound.into_inner(),
            |message| message.answer,
            Duration::MAX,
        )
        .await
    };
    // The other broker's own deadline says more, so it gets to pass first.
    timeout(DEADLINE + TO_APPEAR, exchange)
        .await
        .unwrap_or_else(|_| Err(late("answer", DEADLINE)))
}

/// Asks the agent of `host`, the owner's record of a cluster, whichever broker it is connected to.
pub(crate) async fn run(
    broker: &Broker,
    host: &Key,
    errand: Errand,
) -> Result<Answer, ErrandError> {
    let fleet = broker.ledger.fleet();
    let is_able = fleet
        .clusters
        .get(host)
        .is_some_and(|cluster| cluster.link.capabilities.contains(&Capability::Errand));
    let question = || {
        Question {
            errand: Some(errand),
        }
        .encode_to_vec()
        .into()
    };
    let answer = match broker.route(host) {
        Route::Offline => return Err(ErrandError::Offline),
        _ if !is_able => return Err(ErrandError::Unsupported),
        Route::Here(session) => broker.errands.ask(&session, question()).await?,
        Route::There(peer) => relay(broker, &peer, host, question()).await?,
    };
    let answer = answer::decode_answer(answer)?;
    if answer.error.is_empty() {
        Ok(answer)
    } else {
        Err(Status::failed_precondition(clip(&answer.error, 1024)).into())
    }
}

/// Fetches what the agent of `host` holds of `work`: its directive, and its bundle checked against the digest there.
pub(crate) async fn surrender(
    broker: &Broker,
    host: &Key,
    work: &Key,
) -> Result<(Directive, Packed), Status> {
    let asked = v1::Surrender {
        workspace: work.workspace.to_string(),
        name: work.name.to_string(),
    };
    let answer = run(broker, host, Errand::Surrender(asked.clone())).await?;
    let check = move || {
        let directive = Directive::decode(answer.directive).map_err(|error| error.to_string())?;
        if (&directive.workspace, &directive.name) != (&asked.workspace, &asked.name) {
            return Err("it is of another Work".into());
        }
        let packed = directive.digest.parse().map(|digest| Packed {
            digest,
            bytes: answer.bundle,
        });
        let packed = packed
            .and_then(|packed| packed.open().map(|_| packed))
            .map_err(|error| error.to_string())?;
        Ok((directive, packed))
    };
    let checked = tokio::task::spawn_blocking(check)
        .await
        .map_err(|error| Status::internal(error.to_string()))?;
    checked.map_err(|problem: String| {
        Status::data_loss(format!("its agent's answer cannot be used: {problem}"))
    })
}
