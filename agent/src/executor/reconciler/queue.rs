//! One Work's requests: those that wait, and those in flight.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use tokio::task::JoinSet;
use towline_common::model::{
    manifest::ObjectId,
    spec::removal::{Disposition, RemovalTerms},
};

use crate::{
    executor::{
        client::{actions::ActionResult, remove::Removed},
        decide::{
            object::{finding::Finding, live::Live},
            pass::request::{ApplyRequest, Attempt},
            plan::ApplyPlan,
            prune::safeguards::Safeguards,
        },
        watches::Watch,
    },
    member::Resource,
};

/// Retries that one Work may have in flight, apart from its first attempts.
const RETRIES_IN_FLIGHT: usize = 2;

/// Where a request goes, and the watch that is told of its answer.
#[derive(Clone)]
pub(super) struct Destination {
    pub(super) resource: Arc<Resource>,
    pub(super) watch: Option<Arc<Watch>>,
}

impl Destination {
    /// The watch, if it covers this object.
    pub(super) fn watch_of(&self, live: &Live, broker: &str) -> Option<&Watch> {
        let watch = self.watch.as_deref()?;
        let is_covered = watch.key.name.is_some() || live.label.as_deref() == Some(broker);
        is_covered.then_some(watch)
    }
}

pub(super) enum Request {
    Apply(Box<ApplyRequest>),
    Remove(Box<Removal>),
}

impl Request {
    pub(super) fn id(&self) -> &Arc<ObjectId> {
        match self {
            Self::Apply(request) => &request.target().id,
            Self::Remove(removal) => &removal.id,
        }
    }

    pub(super) fn manifest_bytes(&self) -> usize {
        match self {
            Self::Apply(request) if request.action.writes() => request.target().text().plain_len(),
            Self::Apply(_) | Self::Remove(_) => 0,
        }
    }
}

/// A prune request, with all that its task needs.
pub(super) struct Removal {
    pub(super) id: Arc<ObjectId>,
    pub(super) was_ours: bool,
    pub(super) disposition: Disposition,
    pub(super) safeguards: Safeguards,
    pub(super) terms: Arc<RemovalTerms>,
    /// None under a tombstone, which has rules of its own.
    pub(super) plan: Option<Arc<ApplyPlan>>,
    pub(super) live: Option<Arc<Live>>,
}

pub(super) struct Queued {
    pub(super) request: Request,
    pub(super) destination: Destination,
}

/// A request's place among those in flight.
pub(super) struct InFlight {
    epoch: u32,
    pub(super) attempt: Attempt,
    pub(super) id: Arc<ObjectId>,
}

/// What a request's task returns.
pub(super) struct Done {
    pub(super) in_flight: InFlight,
    pub(super) destination: Destination,
    pub(super) response: Response,
}

pub(super) enum Response {
    /// A new directive or a hold came while it waited to be sent.
    Unsent(Request),
    Apply(Box<ApplyRequest>, Result<ActionResult, Finding>),
    Remove(Box<Removal>, Result<Removed, Finding>),
}

impl Response {
    pub(super) fn is_refusal(&self) -> bool {
        matches!(self, Self::Apply(_, Err(_)) | Self::Remove(_, Err(_)))
    }
}

#[derive(Default)]
struct Backlog {
    waiting: VecDeque<Queued>,
    /// Of the active revision.
    in_flight: usize,
}

#[derive(Default)]
pub(super) struct RequestQueue {
    first_attempts: Backlog,
    retries: Backlog,
    /// Counts changes of the active revision, so that the answers to an earlier one's requests are
    /// known.
    epoch: u32,
    from_earlier_epochs: usize,
    /// Requests in flight for each object, of any epoch. A new revision waits for them, or an older
    /// write could land last.
    by_object: BTreeMap<Arc<ObjectId>, u32>,
    pub(super) running: JoinSet<Done>,
}

impl RequestQueue {
    fn backlog(&mut self, attempt: Attempt) -> &mut Backlog {
        match attempt {
            Attempt::First => &mut self.first_attempts,
            Attempt::Retry => &mut self.retries,
        }
    }

    pub(super) fn push(&mut self, request: Request, destination: Destination, attempt: Attempt) {
        self.backlog(attempt).waiting.push_back(Queued {
            request,
            destination,
        });
    }

    /// Each pass decides afresh what is to be sent. The memory is given back too, as most Works are
    /// at rest.
    pub(super) fn clear_queued(&mut self) {
        self.first_attempts.waiting = VecDeque::new();
        self.retries.waiting = VecDeque::new();
        if self.by_object.is_empty() {
            self.by_object = BTreeMap::new();
        }
    }

    /// In a fixed order, a few retries that hang would starve the rest.
    pub(super) fn shuffle_retries(&mut self) {
        fastrand::shuffle(self.retries.waiting.make_contiguous());
    }

    pub(super) fn has_first_attempts(&self) -> bool {
        !self.first_attempts.waiting.is_empty()
    }

    pub(super) fn has_first_attempts_in_flight(&self) -> bool {
        self.first_attempts.in_flight > 0
    }

    pub(super) fn has_queued(&self) -> bool {
        self.has_first_attempts() || !self.retries.waiting.is_empty()
    }

    pub(super) fn is_busy(&self, id: &ObjectId) -> bool {
        self.by_object.contains_key(id)
    }

    pub(super) fn has_earlier_requests(&self) -> bool {
        self.from_earlier_epochs > 0
    }

    pub(super) fn begin_revision(&mut self) {
        self.epoch += 1;
        self.from_earlier_epochs += self.first_attempts.in_flight + self.retries.in_flight;
        self.first_attempts.in_flight = 0;
        self.retries.in_flight = 0;
    }

    /// The next request that there is room for. `concurrency` bounds the first attempts.
    pub(super) fn start_next(&mut self, concurrency: usize) -> Option<(Queued, InFlight)> {
        for (attempt, limit) in [
            (Attempt::First, concurrency),
            (Attempt::Retry, RETRIES_IN_FLIGHT),
        ] {
            let backlog = self.backlog(attempt);
            if backlog.in_flight < limit
                && let Some(queued) = backlog.waiting.pop_front()
            {
                backlog.in_flight += 1;
                let id = queued.request.id().clone();
                *self.by_object.entry(id.clone()).or_default() += 1;
                return Some((
                    queued,
                    InFlight {
                        epoch: self.epoch,
                        attempt,
                        id,
                    },
                ));
            }
        }
        None
    }

    /// Returns whether the request was made for the active revision.
    pub(super) fn finish(&mut self, request: &InFlight) -> bool {
        if let Some(count) = self.by_object.get_mut(&request.id) {
            *count -= 1;
            if *count == 0 {
                self.by_object.remove(&request.id);
            }
        }
        if request.epoch != self.epoch {
            self.from_earlier_epochs -= 1;
            return false;
        }
        self.backlog(request.attempt).in_flight -= 1;
        true
    }
}
