//! Queries: one question to an agent, and its answer. The broker cannot dial, so it has the agent
//! open a stream for it. On the wire and in metrics a query is an "errand".

mod answer;
mod error;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

pub(crate) use answer::AgentCopy;
use bytes::Bytes;
pub(crate) use error::{ClaimError, QueryError};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{Semaphore, oneshot},
    task::spawn_blocking,
    time::timeout,
};
use towline_common::{
    model::{states::Capability, text::clip},
    runtime::{
        net::HEARTBEAT_TIMEOUT,
        server::{CounterBy, Monitor},
    },
};
use towline_proto::v1::{self, Answer, Question, question::Errand};

use super::{
    peers::{Peers, Route},
    sessions::{Session, StreamRequests},
    stream_error::StreamError,
};
use crate::{fleet::records::Key, state::State};

/// For the agent to come for the question: as long as a silent connection counts as alive.
const CLAIM_TIMEOUT: Duration = HEARTBEAT_TIMEOUT;
/// For the whole query, with its wait for a turn.
const ANSWER_TIMEOUT: Duration = Duration::from_mins(10);
/// An agent holds each query's bundle in memory.
const MAX_CONCURRENT_PER_CLUSTER: usize = 2;

pub(crate) struct Queries {
    state: State,
    peers: Arc<Peers>,
    unclaimed: StreamRequests<Unclaimed>,
    /// By cluster, while it has a query.
    semaphores: Mutex<HashMap<Key, Weak<Semaphore>>>,
    outcomes: CounterBy,
}

/// A query whose agent has yet to come for it.
struct Unclaimed {
    claimed: oneshot::Sender<()>,
    query: Query,
}

/// An encoded question, and where its encoded answer goes.
pub(crate) struct Query {
    pub(crate) question: Bytes,
    /// It closes when the asker has gone.
    pub(crate) answer: oneshot::Sender<Result<Bytes, StreamError>>,
}

impl Queries {
    pub(crate) fn new(state: State, peers: Arc<Peers>, monitor: &Monitor) -> Self {
        let outcomes = monitor.metric(
            "errands",
            "Dry runs and other questions to agents, by outcome",
            CounterBy::default(),
        );
        Self {
            state,
            peers,
            unclaimed: StreamRequests::new(),
            semaphores: Mutex::default(),
            outcomes,
        }
    }

    /// Asks the agent of `host`, the owner's record of a cluster, whichever broker it is connected
    /// to.
    pub(crate) async fn ask(&self, host: &Key, question: Errand) -> Result<Answer, QueryError> {
        let fleet = self.state.fleet();
        let cluster = fleet.clusters.get(host);
        let has = |needed| cluster.is_some_and(|it| it.agent.capabilities.contains(&needed));
        let is_able = has(Capability::Query)
            && match question {
                Errand::ImageQuery(_) => has(Capability::Images),
                Errand::FitQuery(_) => has(Capability::Fit),
                _ => true,
            };
        let answer = match self.peers.route(host) {
            Route::Offline => return Err(QueryError::Offline),
            _ if !is_able => return Err(QueryError::Unsupported),
            Route::Local(session) => self.ask_local(&session, encode(question)).await?,
            Route::Peer(peer) => self.ask_through_peer(&peer, host, encode(question)).await?,
        };
        let answer = answer::decode_answer(answer)?;
        if !answer.error.is_empty() {
            return Err(QueryError::Declined(clip(&answer.error, 1024)));
        }
        Ok(answer)
    }

    /// Fetches what the agent of `host` holds of `work`.
    pub(crate) async fn fetch_held_work(
        &self,
        host: &Key,
        work: &Key,
    ) -> Result<AgentCopy, QueryError> {
        let asked = v1::Surrender {
            workspace: work.workspace.to_string(),
            name: work.name.to_string(),
        };
        let answer = self.ask(host, Errand::Surrender(asked.clone())).await?;
        Ok(spawn_blocking(move || AgentCopy::read(answer, &asked)).await??)
    }

    /// Asks an agent that is connected to this broker. Question and answer are encoded.
    pub(crate) async fn ask_local(
        &self,
        session: &Session,
        question: Bytes,
    ) -> Result<Bytes, QueryError> {
        let exchange = timeout(ANSWER_TIMEOUT, self.exchange(session, question));
        let outcome = tokio::select! {
            outcome = exchange => outcome.unwrap_or(Err(QueryError::NotAnswered(ANSWER_TIMEOUT))),
            _ = session.ended() => Err(QueryError::SessionEnded),
        };
        let label = if outcome.is_ok() {
            "answered"
        } else {
            "failed"
        };
        self.outcomes.get_or_create(&[("outcome", label)]).inc();
        outcome
    }

    /// Gives an agent the query that it was asked to come for.
    pub(crate) fn claim(&self, cluster: &Key, ticket: u64) -> Result<Query, ClaimError> {
        let unclaimed = self.unclaimed.claim(cluster, ticket);
        let Unclaimed { claimed, query } = unclaimed.ok_or(ClaimError::UnknownTicket)?;
        claimed.send(()).map_err(|()| ClaimError::Cancelled)?;
        Ok(query)
    }

    async fn exchange(&self, session: &Session, question: Bytes) -> Result<Bytes, QueryError> {
        let semaphore = self.semaphore_of(&session.identity().cluster);
        let _turn = semaphore.acquire().await;
        let (claimed, was_claimed) = oneshot::channel();
        let (answer, answered) = oneshot::channel();
        let unclaimed = Unclaimed {
            claimed,
            query: Query { question, answer },
        };
        let _request = self
            .unclaimed
            .request(session, Capability::Query, unclaimed);
        if timeout(CLAIM_TIMEOUT, was_claimed).await.is_err() {
            return Err(QueryError::NotClaimed(CLAIM_TIMEOUT));
        }
        Ok(answered.await.map_err(|_| QueryError::HungUp)??)
    }

    async fn ask_through_peer(
        &self,
        peer: &str,
        host: &Key,
        question: Bytes,
    ) -> Result<Bytes, QueryError> {
        let exchange = self.peers.relay_query(peer, host, question);
        // The other broker's own deadline says more, so it gets to pass first.
        let answered = timeout(ANSWER_TIMEOUT + CLAIM_TIMEOUT, exchange).await;
        Ok(answered.map_err(|_| QueryError::NotAnswered(ANSWER_TIMEOUT))??)
    }

    fn semaphore_of(&self, cluster: &Key) -> Arc<Semaphore> {
        let mut semaphores = self.semaphores.lock();
        semaphores.retain(|_, semaphore| semaphore.strong_count() > 0);
        if let Some(semaphore) = semaphores.get(cluster).and_then(Weak::upgrade) {
            return semaphore;
        }
        let semaphore = Arc::new(Semaphore::new(MAX_CONCURRENT_PER_CLUSTER));
        semaphores.insert(cluster.clone(), Arc::downgrade(&semaphore));
        semaphore
    }
}

fn encode(question: Errand) -> Bytes {
    let message = Question {
        errand: Some(question),
    };
    message.encode_to_vec().into()
}
