//! What is still to be sent to one agent, cut into small messages. Directives go first, and then
//! their bundles.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use prost::Message;
use towline_common::{
    model::{bundle::Digest, clock::Time, states::Capability},
    runtime::trace_context,
};
use towline_proto::v1::{Directive, SyncWorkResponse};

use super::{
    freezes::KnownFreezes,
    session::PendingDirectives,
    transfers::{HeldBundle, Transfers},
};
use crate::{
    fleet::{
        Fleet,
        assignment::{directive::directive, withheld_directive::add_start_terms},
        model::held_work::HeldWork,
        records::{AssignmentKey, Desired, Key},
    },
    metrics::Metrics,
    store::bundles::Bundles,
};

/// An agent keeps the memory of its largest message, and a message waits behind the one before.
const MESSAGE_BYTES: usize = 32 << 10;

pub(crate) struct Outbox {
    /// Everything up to here is covered by what was queued at the start.
    started_at: u64,
    freezes: KnownFreezes,
    directives: VecDeque<Directive>,
    /// The end of a batch has yet to be sent, even if the batch is empty.
    batch_open: bool,
    transfers: Transfers,
}

impl Outbox {
    /// Queues only what differs from what the agent holds. What it holds beyond that is left alone.
    pub(crate) fn new(fleet: &Fleet, cluster: &Key, held: &HashMap<Key, HeldWork>) -> Self {
        let agent = fleet.agent(cluster);
        let takes_deltas = agent.is_some_and(|it| it.capabilities.contains(&Capability::Delta));
        let held_bundles = held.iter().filter_map(|(work, held)| {
            let digest = held.digest?;
            Some(HeldBundle {
                work: work.clone(),
                digest,
                is_known: is_content_for(fleet, work, cluster, digest),
            })
        });
        let mut outbox = Self {
            started_at: fleet.sequence,
            freezes: KnownFreezes::of(cluster),
            directives: VecDeque::new(),
            batch_open: true,
            transfers: Transfers::new(takes_deltas, held_bundles),
        };
        outbox.queue_freezes(fleet);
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
        if pending.sequence <= self.started_at {
            return;
        }
        self.queue_freezes(&pending.fleet);
        for key in &pending.changed {
            self.queue(&pending.fleet, key);
        }
    }

    /// For an agent that lacks the base of a delta.
    pub(crate) fn send_whole(&mut self, work: &Key, digest: Digest) {
        self.transfers.send_whole(work, digest);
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
            self.transfers.set_withdrawn(&work, true);
            return;
        };
        add_start_terms(fleet, key, &mut directive, Time::now());
        trace(fleet, key, &mut directive);
        self.directives.push_back(directive);
        self.batch_open = true;
        match assignment.desired {
            Desired::Run { digest, .. } => self.transfers.send(&work, digest),
            Desired::Remove { .. } | Desired::Wait { .. } => self.transfers.forget(&work),
        }
    }

    /// Resolves when there may be something to send.
    pub(crate) async fn ready(&mut self) {
        if !self.batch_open && self.freezes.unsent.is_none() {
            self.transfers.ready().await;
        }
    }

    #[cfg(test)]
    pub(super) fn is_loading(&self) -> bool {
        self.transfers.is_loading()
    }

    /// It is empty if there is nothing to send.
    pub(crate) fn next_message(
        &mut self,
        bundles: &Arc<Bundles>,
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
        if !self.batch_open {
            self.directives.shrink_to_fit();
        }
        while room > 0
            && let Some(chunk) = self.transfers.next_chunk(room, bundles, metrics)
        {
            room = room.saturating_sub(chunk.encoded_len());
            message.chunks.push(chunk);
        }
        message
    }
}

/// Whether the cluster is, or could have been, sent this bundle of the Work.
fn is_content_for(fleet: &Fleet, work: &Key, cluster: &Key, digest: Digest) -> bool {
    let Some(assignment) = fleet.assignment(work, &cluster.name) else {
        return false;
    };
    let mut revisions = fleet
        .works
        .get(work)
        .into_iter()
        .flat_map(|it| it.revisions());
    assignment.digest() == Some(digest)
        || assignment.delta_base.as_deref() == Some(&digest)
        || revisions.any(|revision| revision.template.is_none() && revision.digest == digest)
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
