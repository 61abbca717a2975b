//! Asks agents about their room. The questions that wait for one cluster go in one query.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, oneshot},
    time::timeout,
};
use towline_common::model::{clock::Time, text::clip};
use towline_proto::v1::{FitQuery, FitQuestion, PodGroup, Room, question::Errand};

use super::demands::Demands;
use crate::{
    agents::queries::{Queries, QueryError},
    content::{ContentError, Purpose},
    fleet::{
        Fleet,
        model::stopwatch::Stopwatch,
        records::Key,
        schedule::{NoEstimate, Scope, Situation, reserved_groups},
    },
    state::State,
};

const MAX_QUERIES: usize = 128;
const MAX_QUESTIONS_A_QUERY: usize = 64;

/// A cluster that takes longer is passed over.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// A query that takes longer no longer counts towards [`MAX_QUERIES`], so that slow clusters hold up no others.
const PROMPT: Duration = Duration::from_millis(500);

/// With the sequence whose reservations they allow for.
type Answer = Result<(Vec<Room>, u64), NoEstimate>;

struct Waiting {
    question: FitQuestion,
    answer: oneshot::Sender<Answer>,
}

pub(super) struct Estimates {
    state: State,
    queries: Arc<Queries>,
    demands: Arc<Demands>,
    /// By the owner's record. A cluster is here for as long as a task asks it.
    waiting: Mutex<HashMap<Key, Vec<Waiting>>>,
    turns: Semaphore,
}

#[derive(Debug, thiserror::Error)]
enum AskError {
    #[error(
        "its agent cannot say how much room there is: it is too old, or runs without the clusterStatus controller"
    )]
    Unsupported,
    #[error("its agent's answer is not to what it was asked")]
    Mismatch,
    #[error(transparent)]
    Query(QueryError),
    #[error(transparent)]
    Content(ContentError),
}

impl Estimates {
    pub(super) fn new(state: State, queries: Arc<Queries>, demands: Arc<Demands>) -> Self {
        Self {
            state,
            queries,
            demands,
            waiting: Mutex::default(),
            turns: Semaphore::new(MAX_QUERIES),
        }
    }

    /// The rooms are in the order of the question's groups.
    pub(super) async fn ask(self: &Arc<Self>, host: Key, question: FitQuestion) -> Answer {
        let (answer, answered) = oneshot::channel();
        let start = || {
            // It ends when no question waits, and each of its queries has a deadline.
            tokio::spawn(self.clone().keep_asking(host.clone()));
            Vec::new()
        };
        self.waiting
            .lock()
            .entry(host.clone())
            .or_insert_with(start)
            .push(Waiting { question, answer });
        answered
            .await
            .unwrap_or_else(|_| Err(NoEstimate::Unanswered(QueryError::HungUp.to_string())))
    }

    /// None once there are no more.
    fn next_batch(&self, host: &Key) -> Option<Vec<Waiting>> {
        let mut waiting = self.waiting.lock();
        let queue = waiting.get_mut(host)?;
        queue.retain(|it| !it.answer.is_closed());
        if queue.is_empty() {
            waiting.remove(host);
            return None;
        }
        Some(
            queue
                .drain(..queue.len().min(MAX_QUESTIONS_A_QUERY))
                .collect(),
        )
    }

    async fn keep_asking(self: Arc<Self>, host: Key) {
        loop {
            let turn = self.turns.acquire().await;
            let Some(mut batch) = self.next_batch(&host) else {
                return;
            };
            let sizes: Vec<_> = batch.iter().map(|it| it.question.groups.len()).collect();
            let questions = batch
                .iter_mut()
                .map(|it| std::mem::take(&mut it.question))
                .collect();
            let mut query = std::pin::pin!(timeout(ANSWER_TIMEOUT, self.query(&host, questions)));
            let early = timeout(PROMPT, &mut query).await;
            drop(turn);
            let outcome = match early {
                Ok(outcome) => outcome,
                Err(_) => query.await,
            };
            let mut outcome = outcome.unwrap_or(Err(AskError::Query(QueryError::NotAnswered(
                ANSWER_TIMEOUT,
            ))));
            if outcome.is_err() {
                // Those behind it would each wait as long.
                batch.extend(
                    self.waiting
                        .lock()
                        .get_mut(&host)
                        .map(std::mem::take)
                        .unwrap_or_default(),
                );
            }
            for (index, waiting) in batch.into_iter().enumerate() {
                let answer = match &mut outcome {
                    Ok((rooms, sequence)) => Ok((rooms.drain(..sizes[index]).collect(), *sequence)),
                    Err(error) => Err(NoEstimate::Unanswered(error.to_string())),
                };
                // Whoever asked may have gone.
                drop(waiting.answer.send(answer));
            }
        }
    }

    async fn query(
        &self,
        host: &Key,
        questions: Vec<FitQuestion>,
    ) -> Result<(Vec<Room>, u64), AskError> {
        let fleet = self.state.fleet();
        let wanted: Vec<_> = questions
            .iter()
            .flat_map(|it| &it.groups)
            .map(|it| it.wanted)
            .collect();
        let query = FitQuery {
            reserved: self
                .reserved(&fleet, host)
                .await
                .map_err(AskError::Content)?,
            headroom: fleet
                .clusters
                .get(host)
                .map(|it| it.settings.headroom.clone())
                .unwrap_or_default(),
            questions,
        };
        let sequence = fleet.sequence;
        drop(fleet);
        let mut rooms = match self.queries.ask(host, Errand::FitQuery(query)).await {
            Ok(answer) if answer.rooms.len() == wanted.len() => answer.rooms,
            Ok(_) => return Err(AskError::Mismatch),
            Err(QueryError::Unsupported) => return Err(AskError::Unsupported),
            Err(error) => return Err(AskError::Query(error)),
        };
        for (room, wanted) in rooms.iter_mut().zip(wanted) {
            room.fits = room.fits.min(wanted);
            room.bound = clip(&room.bound, 128);
            room.requests = clip(&room.requests, 512);
        }
        Ok((rooms, sequence))
    }

    /// Of every workspace that uses the cluster.
    async fn reserved(&self, fleet: &Fleet, host: &Key) -> Result<Vec<PodGroup>, ContentError> {
        let mut groups = Vec::new();
        for record in fleet.records_of(host) {
            let reserved = fleet
                .assignments_on(&record)
                .filter(|(_, it)| it.reservation().is_some() && !it.is_leaving());
            for at in reserved.map(|(at, _)| at).collect::<Vec<_>>() {
                let key = at.work_key();
                let Some(work) = fleet.live_work(&key) else {
                    continue;
                };
                let situation = Situation::new(
                    fleet,
                    &key,
                    work,
                    Scope::Whole,
                    Time::now(),
                    Stopwatch::default(),
                );
                match self
                    .demands
                    .of(fleet, at, work.goal_revision(), None, Purpose::Preview)
                    .await
                {
                    Ok(demand) => groups.extend(reserved_groups(&situation, &record.name, &demand)),
                    Err(error @ ContentError::Interrupted(_)) => return Err(error),
                    // What cannot be rendered brings no pods.
                    Err(_) => {}
                }
            }
        }
        Ok(groups)
    }
}
