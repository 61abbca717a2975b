//! The bundles on their way to one agent. They take turns, and one that must first be read or
//! compared holds up no other.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};
use towline_common::model::bundle::Digest;
use towline_proto::v1::Chunk;

use crate::{
    fleet::records::Key,
    metrics::Metrics,
    store::bundles::{Bundles, Payload, Wanted},
};

const UNREADABLE_RETRY_DELAY: Duration = Duration::from_secs(5);
/// For one agent.
const MAX_LOADS: usize = 4;

#[derive(Default)]
pub(super) struct Transfers {
    takes_deltas: bool,
    /// By Work: the bundle that the agent has, or is being sent.
    sent: HashMap<Key, Sent>,
    /// None while there is nothing to send, as a broker has one of these for each agent.
    active: Option<Box<Active>>,
}

/// A bundle that an agent has, or is being sent.
#[derive(Clone, Copy)]
struct Sent {
    digest: Digest,
    /// False if only the agent says that it was ever given this one.
    may_be_base: bool,
    /// The agent may lack its base, and ask for the whole.
    may_be_delta: bool,
    /// The directive has been taken back with none in its place. If its transfer is under way, the
    /// agent deletes nothing until it is told.
    is_withdrawn: bool,
}

/// A bundle that an agent names in its hello.
pub(super) struct HeldBundle {
    pub(super) work: Key,
    pub(super) digest: Digest,
    /// The broker knows it as content for this cluster. No other may be the base of a delta, which
    /// would reveal what the two bundles have in common.
    pub(super) is_known: bool,
}

#[derive(Default)]
struct Active {
    /// By Work.
    transfers: HashMap<Key, Transfer>,
    /// The Works whose transfers send a chunk next, in that order. Some may have none any more.
    turns: VecDeque<Key>,
    /// They are tasks, so that an agent which reads nothing leaves no lane or cell blocked.
    loads: JoinSet<Loaded>,
    /// They get a turn when a load ends.
    awaiting_load: VecDeque<Key>,
    postponed: VecDeque<Postponed>,
}

struct Transfer {
    wanted: Wanted,
    /// None until it has been loaded.
    payload: Option<Payload>,
    sent_bytes: usize,
    /// It is in `turns`.
    has_turn: bool,
    /// It is in `postponed`.
    is_postponed: bool,
}

struct Loaded {
    work: Key,
    wanted: Wanted,
    payload: Option<Payload>,
}

/// A transfer whose bundle the store could not give.
struct Postponed {
    work: Key,
    until: Instant,
}

impl Transfers {
    pub(super) fn new(takes_deltas: bool, held: impl Iterator<Item = HeldBundle>) -> Self {
        let as_sent = |held: HeldBundle| {
            let sent = Sent {
                digest: held.digest,
                may_be_base: held.is_known,
                may_be_delta: false,
                is_withdrawn: false,
            };
            (held.work, sent)
        };
        Self {
            takes_deltas,
            sent: held.map(as_sent).collect(),
            active: None,
        }
    }

    fn transfer(&mut self, work: &Key) -> Option<&mut Transfer> {
        self.active.as_mut()?.transfers.get_mut(work)
    }

    /// For a directive that names `digest`.
    pub(super) fn send(&mut self, work: &Key, digest: Digest) {
        let earlier = self.sent.get(work).copied();
        // The agent still has what was sent of the same bundle, so a transfer goes on from there.
        if earlier.is_none_or(|earlier| earlier.digest != digest) {
            let unfinished = self.transfer(work).map(|transfer| transfer.wanted);
            let earlier = earlier.filter(|it| it.may_be_base).map(|it| it.digest);
            let base = unfinished.map_or(earlier, |wanted| wanted.base);
            let base = base.filter(|_| self.takes_deltas);
            self.start(work, Wanted { digest, base });
        }
        self.set_withdrawn(work, false);
    }

    /// For an agent that lacks the base of a delta. It is heard once for each.
    pub(super) fn send_whole(&mut self, work: &Key, digest: Digest) {
        let sent = self.sent.get(work).copied();
        if let Some(sent) = sent.filter(|sent| sent.digest == digest && sent.may_be_delta) {
            self.start(work, Wanted { digest, base: None });
            self.set_withdrawn(work, sent.is_withdrawn);
        }
    }

    fn start(&mut self, work: &Key, wanted: Wanted) {
        let sent = Sent {
            digest: wanted.digest,
            may_be_base: true,
            may_be_delta: wanted.base.is_some(),
            is_withdrawn: false,
        };
        self.sent.insert(work.clone(), sent);
        let transfer = Transfer {
            wanted,
            payload: None,
            sent_bytes: 0,
            has_turn: self.transfer(work).is_some_and(|old| old.has_turn),
            is_postponed: self.transfer(work).is_some_and(|old| old.is_postponed),
        };
        let active = self.active.get_or_insert_default();
        active.transfers.insert(work.clone(), transfer);
    }

    /// A transfer that waits gets a turn at once.
    pub(super) fn set_withdrawn(&mut self, work: &Key, is_withdrawn: bool) {
        if let Some(sent) = self.sent.get_mut(work) {
            sent.is_withdrawn = is_withdrawn;
        }
        if let Some(active) = &mut self.active {
            active.give_turn(work);
        }
    }

    pub(super) fn forget(&mut self, work: &Key) {
        self.sent.remove(work);
        if let Some(active) = &mut self.active {
            active.transfers.remove(work);
        }
    }

    /// Resolves when a transfer has its turn.
    pub(super) async fn ready(&mut self) {
        self.active.take_if(|active| active.transfers.is_empty());
        let Some(active) = &mut self.active else {
            return std::future::pending().await;
        };
        while active.turns.is_empty() {
            let retry = active.postponed.front().map(|first| first.until);
            tokio::select! {
                Some(Ok(loaded)) = active.loads.join_next() => active.finish_load(loaded),
                () = sleep_until(retry.unwrap_or_else(Instant::now)), if retry.is_some() => {
                    active.resume_due();
                }
                else => std::future::pending().await,
            }
        }
    }

    /// None if no transfer can go on now.
    pub(super) fn next_chunk(
        &mut self,
        room: usize,
        bundles: &Arc<Bundles>,
        metrics: &Metrics,
    ) -> Option<Chunk> {
        let active = self.active.as_mut()?;
        while let Some(Ok(loaded)) = active.loads.try_join_next() {
            active.finish_load(loaded);
        }
        active.resume_due();
        loop {
            let work = active.turns.pop_front()?;
            let Some(sent) = self.sent.get_mut(&work) else {
                continue;
            };
            let Some(chunk) = active.take_turn(&work, sent.is_withdrawn, room, bundles) else {
                continue;
            };
            sent.may_be_delta = !chunk.base.is_empty();
            if chunk.cancelled {
                self.forget(&work);
            } else if chunk.last {
                active.transfers.remove(&work);
                metrics.bundle_sent();
            } else {
                active.give_turn(&work);
            }
            return Some(chunk);
        }
    }

    #[cfg(test)]
    pub(super) fn is_loading(&self) -> bool {
        self.active.as_ref().is_some_and(|it| !it.loads.is_empty())
    }
}

impl Active {
    fn give_turn(&mut self, work: &Key) {
        if let Some(transfer) = self.transfers.get_mut(work)
            && !transfer.has_turn
        {
            transfer.has_turn = true;
            self.turns.push_back(work.clone());
        }
    }

    fn take_turn(
        &mut self,
        work: &Key,
        is_withdrawn: bool,
        room: usize,
        bundles: &Arc<Bundles>,
    ) -> Option<Chunk> {
        let transfer = self.transfers.get_mut(work)?;
        transfer.has_turn = false;
        let blank = Chunk {
            workspace: work.workspace.to_string(),
            name: work.name.to_string(),
            ..Chunk::default()
        };
        if is_withdrawn {
            return Some(Chunk {
                cancelled: true,
                ..blank
            });
        }
        let wanted = transfer.wanted;
        if transfer.payload.is_none() {
            transfer.payload = bundles.payload_at_hand(wanted);
        }
        let Some(payload) = &mut transfer.payload else {
            self.load(work.clone(), wanted, bundles);
            return None;
        };
        let end = payload.bytes.len().min(transfer.sent_bytes + room);
        let data = payload.bytes.slice(transfer.sent_bytes..end);
        transfer.sent_bytes = end;
        let object_hashes = payload.object_hashes.take();
        Some(Chunk {
            data,
            last: end == payload.bytes.len(),
            base: payload.base.map(String::from).unwrap_or_default(),
            object_hashes: object_hashes.map(|hashes| hashes.0).unwrap_or_default(),
            ..blank
        })
    }

    fn load(&mut self, work: Key, wanted: Wanted, bundles: &Arc<Bundles>) {
        if self.loads.len() >= MAX_LOADS {
            return self.awaiting_load.push_back(work);
        }
        let bundles = bundles.clone();
        self.loads.spawn(async move {
            let payload = bundles.payload(wanted).await.unwrap_or_else(|error| {
                tracing::error!(
                    work = %work.name,
                    workspace = %work.workspace,
                    "cannot send a bundle: {error}"
                );
                None
            });
            Loaded {
                work,
                wanted,
                payload,
            }
        });
    }

    fn finish_load(&mut self, loaded: Loaded) {
        let Loaded {
            work,
            wanted,
            payload,
        } = loaded;
        let transfer = self.transfers.get_mut(&work);
        let awaiting = transfer.filter(|it| it.wanted == wanted && it.payload.is_none());
        match awaiting {
            Some(transfer) if payload.is_some() => {
                transfer.payload = payload;
                self.give_turn(&work);
            }
            // If it is no longer stored, the change that replaces or withdraws the directive is on
            // its way.
            Some(transfer) if !transfer.is_postponed => {
                transfer.is_postponed = true;
                let until = Instant::now() + UNREADABLE_RETRY_DELAY;
                self.postponed.push_back(Postponed { work, until });
            }
            _ => {}
        }
        // The next may need no load, and so start none whose end would wake the others.
        let woken = if self.loads.is_empty() {
            self.awaiting_load.len()
        } else {
            self.awaiting_load.len().min(1)
        };
        for work in self.awaiting_load.drain(..woken).collect::<Vec<_>>() {
            self.give_turn(&work);
        }
    }

    fn resume_due(&mut self) {
        let is_due = |postponed: &mut Postponed| postponed.until <= Instant::now();
        while let Some(due) = self.postponed.pop_front_if(is_due) {
            if let Some(transfer) = self.transfers.get_mut(&due.work) {
                transfer.is_postponed = false;
            }
            self.give_turn(&due.work);
        }
    }
}
