//! What is still to be sent to one agent, cut into small messages. Directives go first; bundles take turns.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use prost::Message;
use tokio::time::Instant;
use towline_common::model::bundle::Digest;
use towline_proto::v1::{Chunk, Directive, SyncWorkResponse};

use super::Mail;
use crate::{
    fleet::{
        Fleet,
        directives::directive,
        records::{AssignmentKey, Key, Order},
        rewinds::Held,
    },
    metrics::Metrics,
    store::bundles::{Bundles, SharedBundle},
};

/// A stream keeps the memory of its largest message, at both ends.
const MESSAGE_BYTES: usize = 32 << 10;
const RETRY_UNREADABLE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Outbox {
    /// Everything up to here is covered by what was queued at the start.
    started_at: u64,
    /// By Work: the bundle that the agent has, or is being sent.
    bundles: HashMap<Key, Digest>,
    directives: VecDeque<Directive>,
    /// The end of a batch has yet to be sent, even if the batch is empty.
    batch_open: bool,
    transfers: HashMap<Key, Transfer>,
    turns: VecDeque<Key>,
    /// Works whose bundle the store could not give, and when to try again.
    postponed: VecDeque<(Instant, Key)>,
}

struct Transfer {
    digest: Digest,
    bundle: Option<SharedBundle>,
    sent: usize,
    /// The directive has been taken back with none in its place. The agent deletes nothing until it is told.
    is_withdrawn: bool,
}

impl Outbox {
    /// Queues only what differs from what the agent holds. What it holds beyond that is left alone.
    pub(crate) fn new(fleet: &Fleet, cluster: &Key, held: &HashMap<Key, Held>) -> Self {
        let mut outbox = Self {
            started_at: fleet.sequence,
            batch_open: true,
            ..Self::default()
        };
        outbox.bundles.extend(
            held.iter()
                .filter_map(|(work, held)| Some((work.clone(), held.digest?))),
        );
        for record in fleet.records_of(cluster) {
            for (key, assignment) in fleet.assignments_on(&record) {
                if held
                    .get(&key.work_key())
                    .is_none_or(|held| held.sequence != assignment.sequence)
                {
                    outbox.queue(fleet, key);
                }
            }
        }
        outbox
    }

    /// Mail waits in the session while this is false, where later changes merge with it.
    pub(crate) fn takes_mail(&self) -> bool {
        !self.batch_open
    }

    pub(crate) fn add(&mut self, mail: &Mail) {
        if mail.fleet.sequence > self.started_at {
            mail.changed
                .iter()
                .for_each(|key| self.queue(&mail.fleet, key));
        }
    }

    fn queue(&mut self, fleet: &Fleet, key: &AssignmentKey) {
        let work = key.work_key();
        let (Some(directive), Some(assignment)) =
            (directive(fleet, key), fleet.assignments.get(key))
        else {
            return self.set_withdrawn(&work, true);
        };
        self.directives.push_back(directive);
        self.batch_open = true;
        match assignment.order {
            Order::Run { digest, .. } => {
                if self.bundles.insert(work.clone(), digest) != Some(digest) {
                    let transfer = Transfer {
                        digest,
                        bundle: None,
                        sent: 0,
                        is_withdrawn: false,
                    };
                    if self.transfers.insert(work.clone(), transfer).is_none() {
                        self.turns.push_back(work.clone());
                    }
                }
                // The agent still has what was sent of the same bundle, so a transfer goes on from there.
                self.set_withdrawn(&work, false);
            }
            Order::Remove { .. } | Order::Wait { .. } => self.forget(&work),
        }
    }

    /// Does nothing unless a transfer is under way. One that was postponed gets a turn at once.
    fn set_withdrawn(&mut self, work: &Key, is_withdrawn: bool) {
        let Some(transfer) = self.transfers.get_mut(work) else {
            return;
        };
        transfer.is_withdrawn = is_withdrawn;
        if let Some(at) = self
            .postponed
            .iter()
            .position(|(_, postponed)| postponed == work)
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
        match self.postponed.front() {
            _ if self.batch_open || !self.turns.is_empty() => {}
            Some((at, _)) => tokio::time::sleep_until(*at).await,
            None => std::future::pending().await,
        }
    }

    pub(crate) async fn next(&mut self, bundles: &Bundles, metrics: &Metrics) -> SyncWorkResponse {
        let (mut message, mut room) = (SyncWorkResponse::default(), MESSAGE_BYTES);
        while room > 0
            && let Some(directive) = self.directives.pop_front()
        {
            room = room.saturating_sub(directive.encoded_len());
            message.directives.push(directive);
        }
        message.directives_complete = self.batch_open && self.directives.is_empty();
        self.batch_open = !self.directives.is_empty();
        while let Some((_, work)) = self.postponed.pop_front_if(|(at, _)| *at <= Instant::now()) {
            self.turns.push_back(work);
        }
        while room > 0
            && let Some(work) = self.turns.pop_front()
        {
            if let Some(chunk) = self.chunk(work, room, bundles, metrics).await {
                room = room.saturating_sub(chunk.encoded_len());
                message.chunks.push(chunk);
            }
        }
        message
    }

    async fn chunk(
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
        if transfer.is_withdrawn {
            self.forget(&work);
            return Some(Chunk {
                cancelled: true,
                ..blank
            });
        }
        if transfer.bundle.is_none() {
            match bundles.load(transfer.digest).await {
                Ok(bundle) => transfer.bundle = bundle.initialized().then_some(bundle),
                Err(error) => {
                    tracing::error!(work = %work.name, workspace = %work.workspace, "cannot send a bundle: {error}")
                }
            }
        }
        let Some(bytes) = transfer
            .bundle
            .as_ref()
            .and_then(|bundle| bundle.get())
            .map(|bundle| &bundle.bytes)
        else {
            // If it is no longer stored, the mail that replaces or withdraws the directive is on its way.
            self.postponed
                .push_back((Instant::now() + RETRY_UNREADABLE, work));
            return None;
        };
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
            metrics.bundles_sent.inc();
        } else {
            self.turns.push_back(work);
        }
        Some(chunk)
    }
}
