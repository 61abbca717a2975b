//! One agent's connection, from its hello until one of its streams ends.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;
use towline_common::model::{clock::Time, states::Capability};
use towline_proto::v1::Summons;

use super::error::{EndReason, SessionError};
use crate::{
    fleet::{
        Fleet,
        auth::identity::{Identity, authenticate},
        model::error::DecisionError,
        records::AssignmentKey,
    },
    pki::AgentCertificate,
};

/// An agent that reads nothing misses those past this, and their askers time out.
const MAX_STREAM_REQUESTS: usize = 1024;

/// Which assignments changed. It is state, not a queue: it cannot outgrow the cluster.
struct Pending {
    /// Of the last commit that added to it.
    sequence: u64,
    /// That commit's. An agent that reads nothing must not keep a copy of the fleet alive.
    fleet: Weak<Fleet>,
    changed: BTreeSet<AssignmentKey>,
}

/// The changes up to `sequence` that a session has yet to send.
pub(crate) struct PendingDirectives {
    pub(super) sequence: u64,
    /// It may be later, but no other assignment of the cluster has changed in it.
    pub(super) fleet: Arc<Fleet>,
    pub(super) changed: BTreeSet<AssignmentKey>,
}

/// When the agent last said something.
#[derive(Clone, Copy)]
pub(crate) struct LastHeard {
    /// For timeouts.
    pub(crate) instant: Instant,
    /// For the store, and for users.
    pub(crate) time: Time,
}

impl LastHeard {
    fn now() -> Self {
        Self {
            instant: Instant::now(),
            time: Time::now(),
        }
    }
}

pub(crate) struct Session {
    /// The sequence at which it was recorded, so a newer session has a higher one.
    pub(crate) number: u64,
    pub(crate) certificate: Arc<AgentCertificate>,
    /// Notified when there are pending directives or stream requests.
    pub(crate) has_pending: Notify,
    directives: Mutex<Option<Pending>>,
    stream_requests: Mutex<Vec<Summons>>,
    is_reporting: AtomicBool,
    last_heard: Mutex<LastHeard>,
    /// Boxed, so that an open session does not hold room for it.
    end_reason: OnceLock<Box<EndReason>>,
    ended: CancellationToken,
}

impl Session {
    /// It ends with `stop` at the latest.
    pub(super) fn new(
        number: u64,
        certificate: Arc<AgentCertificate>,
        stop: &CancellationToken,
    ) -> Self {
        Self {
            number,
            certificate,
            has_pending: Notify::new(),
            directives: Mutex::default(),
            stream_requests: Mutex::default(),
            is_reporting: AtomicBool::new(false),
            last_heard: Mutex::new(LastHeard::now()),
            end_reason: OnceLock::new(),
            ended: stop.child_token(),
        }
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.certificate.identity
    }

    /// Merges a commit's changes with those that have not been taken yet.
    pub(crate) fn add_directives(&self, fleet: &Arc<Fleet>, keys: Vec<AssignmentKey>) {
        let mut pending = self.directives.lock();
        let pending = pending.get_or_insert_with(|| Pending {
            sequence: 0,
            fleet: Weak::new(),
            changed: BTreeSet::new(),
        });
        if fleet.sequence > pending.sequence {
            pending.sequence = fleet.sequence;
            pending.fleet = Arc::downgrade(fleet);
        }
        pending.changed.extend(keys);
        self.has_pending.notify_one();
    }

    /// `announced` gives the last fleet of whose changes every session has heard. No more can be
    /// added while it runs.
    pub(super) fn take_directives(
        &self,
        announced: impl FnOnce() -> Arc<Fleet>,
    ) -> Option<PendingDirectives> {
        let mut directives = self.directives.lock();
        let pending = directives.take()?;
        Some(PendingDirectives {
            sequence: pending.sequence,
            fleet: pending.fleet.upgrade().unwrap_or_else(announced),
            changed: pending.changed,
        })
    }

    /// Asks the agent to open the stream that needs `capability`, and to name `ticket` in it.
    pub(super) fn request_stream(&self, capability: Capability, ticket: u64) {
        let mut requests = self.stream_requests.lock();
        if requests.len() < MAX_STREAM_REQUESTS {
            requests.push(Summons {
                capability: capability.to_string(),
                ticket,
            });
            self.has_pending.notify_one();
        }
    }

    pub(crate) fn take_stream_requests(&self) -> Vec<Summons> {
        std::mem::take(&mut self.stream_requests.lock())
    }

    /// A session has one stream of reports, and so one budget for them.
    pub(crate) fn start_reporting(&self) -> Result<(), SessionError> {
        let was_reporting = self.is_reporting.swap(true, Ordering::Relaxed);
        if was_reporting {
            return Err(SessionError::AlreadyReporting);
        }
        Ok(())
    }

    pub(crate) fn mark_heard(&self) {
        *self.last_heard.lock() = LastHeard::now();
    }

    pub(crate) fn last_heard(&self) -> LastHeard {
        *self.last_heard.lock()
    }

    /// Ends all of its streams. The first reason given is the one that the agent gets.
    pub(crate) fn end(&self, reason: EndReason) {
        self.end_reason.get_or_init(|| Box::new(reason));
        self.ended.cancel();
    }

    pub(crate) async fn ended(&self) -> &EndReason {
        self.ended.cancelled().await;
        // Only a stop of the broker cancels it without a reason.
        self.end_reason
            .get_or_init(|| Box::new(EndReason::Stopping))
    }

    /// Revocation and fencing both come from the store, so they work whichever broker made the
    /// change.
    pub(crate) fn end_if_fenced(&self, fleet: &Fleet) {
        match authenticate(fleet, self.identity(), None) {
            Err(refusal) => self.end(EndReason::Fenced(refusal.into())),
            Ok(cluster) if cluster.agent.session > self.number => self.end_as_superseded(),
            Ok(_) => {}
        }
    }

    pub(super) fn end_as_superseded(&self) {
        self.end(EndReason::Fenced(DecisionError::SessionSuperseded));
    }
}
