//! What is still to be sent to one agent, cut into small messages. Directives go first; bundles
//! take turns.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use prost::Message;
use tokio::time::Instant;
use towline_common::{
    model::{bundle::Digest, clock::Time},
    runtime::trace_context,
};
use towline_proto::v1::{Chunk, Directive, SyncWorkResponse};

use super::{freezes::KnownFreezes, session::PendingDirectives};
use crate::{
    fleet::{
        Fleet,
        assignment::{directive::directive, withheld_directive::add_start_terms},
        model::held_work::HeldWork,
        records::{AssignmentKey, Desired, Key},
    },
    metrics::Metrics,
    store::bundles::{Bundles, SharedBundle},
};

/// A stream keeps the memory of its largest message, at both ends.
const MESSAGE_BYTES: usize = 32 << 10;
const UNREADABLE_RETRY_DELAY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Outbox {
    /// Everything up to here is covered by what was queued at the start.
    started_at: u64,
    freezes: KnownFreezes,
    /// By Work: the bundle that the agent has, or is being sent.
    bundles: HashMap<Key, Digest>,
    directives: VecDeque<Directive>,
    /// The end of a batch has yet to be sent, even if the batch is empty.
    batch_open: bool,
    /// By Work.
    transfers: HashMap<Key, Transfer>,
    /// The Works whose transfers send a chunk next, in that order.
    turns: VecDeque<Key>,
    postponed: VecDeque<Postponed>,
}

/// A transfer whose bundle the store could not give.
struct Postponed {
    work: Key,
    until: Instant,
}

/// A bundle on its way to the agent.
struct Transfer {
    digest: Digest,
    /// None until it has been loaded.
    bundle: Option<SharedBundle>,
    sent: usize,
    state: TransferState,
}

#[derive(PartialEq)]
enum TransferState {
    Wanted,
    /// The directive has been taken back with none in its place. The agent deletes nothing until it
    /// is told.
    Withdrawn,
}

impl Outbox {
    /// Queues only what differs from what the agent holds. What it holds beyond that is left alone.
    pub(crate) fn new(fleet: &Fleet, cluster: &Key, held: &HashMap<Key, HeldWork>) -> Self {
        let mut outbox = Self {
            started_at: fleet.sequence,
            freezes: KnownFreezes::of(cluster),
            batch_open: true,
            ..Self::default()
        };
        outbox.queue_freezes(fleet);
        for (work, held) in held {
            if let Some(digest) = held.digest {
                outbox.bundles.insert(work.clone(), digest);
            }
        }
        for record in fleet.records_of(cluster) {
            for (key, assignment) in fleet.assignments_on(&record) {
                let held = held.get(&key.work_key());
                if held.is_none_or(|held| held.sequence != assignment.sequence) {
                    outbox.queue(fleet, key);
                }
            }
        }
        outbox
    }

    /// Directives wait in the session while this is false, where later changes merge with them.
    pub(crate) fn accepts_directives(&self) -> bool {
        !self.batch_open
    }

    pub(crate) fn add(&mut self, pending: &PendingDirectives) {
        if pending.fleet.sequence <= self.started_at {
            return;
        }
        self.queue_freezes(&pending.fleet);
        for key in &pending.changed {
            self.queue(&pending.fleet, key);
        }
    }

    /// A rendering that fails, or comes out the same, brings no directive. So while this is true,
    /// the session must look at the fleet now and then.
    pub(crate) fn awaits_rendering(&self) -> bool {
        self.freezes.awaits_rendering()
    }

    fn queue_freezes(&mut self, fleet: &Fleet) {
        for rendered in self.freezes.update(fleet) {
            self.queue(fleet, &rendered);
        }
    }

    fn queue(&mut self, fleet: &Fleet, key: &AssignmentKey) {
        let work = key.work_key();
        let (Some(mut directive), Some(assignment)) =
            (directive(fleet, key), fleet.assignments.get(key))
        else {
            self.set_state(&work, TransferState::Withdrawn);
            return;
        };
        add_start_terms(fleet, key, &mut directive, Time::now());
        trace(fleet, key, &mut directive);
        self.directives.push_back(directive);
        self.batch_open = true;
        match assignment.desired {
            Desired::Run { digest, .. } => self.send_bundle(&work, digest),
            Desired::Remove { .. } | Desired::Wait { .. } => self.forget(&work),
        }
    }

    fn send_bundle(&mut self, work: &Key, digest: Digest) {
        let earlier = self.bundles.insert(work.clone(), digest);
        if earlier != Some(digest) {
            let transfer = Transfer {
                digest,
                bundle: None,
                sent: 0,
                state: TransferState::Wanted,
            };
            let replaced = self.transfers.insert(work.clone(), transfer);
            if replaced.is_none() {
                self.turns.push_back(work.clone());
            }
        }
        // The agent still has what was sent of the same bundle, so a transfer goes on from there.
        self.set_state(work, TransferState::Wanted);
    }

    /// Does nothing unless a transfer is under way. One that was postponed gets a turn at once.
    fn set_state(&mut self, work: &Key, state: TransferState) {
        let Some(transfer) = self.transfers.get_mut(work) else {
            return;
        };
        transfer.state = state;
        if let Some(at) = self
            .postponed
            .iter()
            .position(|postponed| postponed.work == *work)
        {
            self.postponed.remove(at);
            self.turns.push_back(work.clone());
        }
    }

    fn forget(&mut self, work: &Key) {
        self.bundles.remove(work);
        self.transfers.remove(work);
    }

    /// Resolves when there is something to send.
    pub(crate) async fn ready(&self) {
        if self.batch_open || self.freezes.unsent.is_some() || !self.turns.is_empty() {
            return;
        }
        match self.postponed.front() {
            Some(first) => tokio::time::sleep_until(first.until).await,
            None => std::future::pending().await,
        }
    }

    pub(crate) async fn next_message(
        &mut self,
        bundles: &Bundles,
        metrics: &Metrics,
    ) -> SyncWorkResponse {
        let mut message = SyncWorkResponse {
            freezes: self.freezes.unsent.take(),
            ..SyncWorkResponse::default()
        };
        let mut room = MESSAGE_BYTES;
        while room > 0
            && let Some(directive) = self.directives.pop_front()
        {
            room = room.saturating_sub(directive.encoded_len());
            message.directives.push(directive);
        }
        message.directives_complete = self.batch_open && self.directives.is_empty();
        self.batch_open = !self.directives.is_empty();
        let is_due = |postponed: &mut Postponed| postponed.until <= Instant::now();
        while let Some(due) = self.postponed.pop_front_if(is_due) {
            self.turns.push_back(due.work);
        }
        while room > 0
            && let Some(work) = self.turns.pop_front()
        {
            if let Some(chunk) = self.next_chunk(work, room, bundles, metrics).await {
                room = room.saturating_sub(chunk.encoded_len());
                message.chunks.push(chunk);
            }
        }
        message
    }

    async fn next_chunk(
        &mut self,
        work: Key,
        room: usize,
        bundles: &Bundles,
        metrics: &Metrics,
    ) -> Option<Chunk> {
        let transfer = self.transfers.get_mut(&work)?;
        let blank = Chunk {
            workspace: work.workspace.to_string(),
            name: work.name.to_string(),
            ..Chunk::default()
        };
        if transfer.state == TransferState::Withdrawn {
            self.forget(&work);
            return Some(Chunk {
                cancelled: true,
                ..blank
            });
        }
        if transfer.bundle.is_none() {
            match bundles.load(transfer.digest).await {
                Ok(bundle) if bundle.initialized() => transfer.bundle = Some(bundle),
                Ok(_) => {}
                Err(error) => {
                    tracing::error!(
                        work = %work.name,
                        workspace = %work.workspace,
                        "cannot send a bundle: {error}"
                    );
                }
            }
        }
        let Some(bundle) = transfer.bundle.as_ref().and_then(|bundle| bundle.get()) else {
            // If it is no longer stored, the change that replaces or withdraws the directive is on
            // its way.
            let until = Instant::now() + UNREADABLE_RETRY_DELAY;
            self.postponed.push_back(Postponed { work, until });
            return None;
        };
        let bytes = &bundle.bytes;
        let end = bytes.len().min(transfer.sent + room);
        let last = end == bytes.len();
        let chunk = Chunk {
            data: bytes.slice(transfer.sent..end),
            last,
            ..blank
        };
        transfer.sent = end;
        if last {
            self.transfers.remove(&work);
            metrics.bundle_sent();
        } else {
            self.turns.push_back(work);
        }
        Some(chunk)
    }
}

/// Continues the trace of the request that last changed the Work, and passes it to the agent.
fn trace(fleet: &Fleet, key: &AssignmentKey, directive: &mut Directive) {
    let span = tracing::debug_span!(
        parent: None,
        "send directive",
        workspace = directive.workspace,
        work = directive.name,
        cluster = &*key.cluster.name,
        revision = i64::from(directive.revision),
    );
    if span.is_disabled() {
        return;
    }
    trace_context::continue_trace(&span, fleet.traceparent_of(&key.work_key()));
    directive.traceparent = trace_context::traceparent(&span).unwrap_or_default();
}
