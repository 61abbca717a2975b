//! One workspace's exports: who speaks for each cluster, what it last said, and how long it has been silent.

use std::{collections::HashMap, sync::Arc, time::Duration};

use prometheus_client::metrics::gauge::Gauge;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;
use towline_common::model::{exports::Content, names::Name};

use super::{Records, changes};
use crate::fleet::records::Key;

/// One stream of one agent.
pub(crate) struct Speaker {
    pub(crate) cluster: Key,
    pub(crate) identity: String,
    pub(crate) session: u64,
    /// The agent is connected to this broker, not to a peer.
    pub(crate) is_local: bool,
}

struct Source {
    speaker: Arc<Speaker>,
    /// Cancelled once the speaker has gone, or has been replaced.
    claim: CancellationToken,
    records: Records,
    /// Whether `records` is the cluster's word or a verdict on it, and not mere ignorance.
    is_settled: bool,
    /// None while its speaker is connected and has said all that it has.
    silent_since: Option<Instant>,
}

pub(super) struct Board {
    sources: HashMap<Name, Source>,
    /// Of all sources together.
    pub(super) records: watch::Sender<Records>,
    /// Apart from `records`, so that a cluster with no exports wakes only those who wait to hear of it.
    pub(super) settlements: watch::Sender<()>,
    /// How many sources are not silent.
    speaking: usize,
    /// Since when some cluster has been heard. If none is, the fault may be the broker's, so no silence counts.
    attended_since: Option<Instant>,
    /// It has been attended for the whole grace, so a cluster that was never heard is silent too.
    is_overdue: bool,
    bytes: Gauge,
}

impl Board {
    pub(super) fn new(bytes: Gauge) -> Self {
        Self {
            sources: HashMap::new(),
            records: watch::Sender::default(),
            settlements: watch::Sender::default(),
            speaking: 0,
            attended_since: None,
            is_overdue: false,
            bytes,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    pub(super) fn is_attended(&self) -> bool {
        self.attended_since.is_some()
    }

    /// Whether a record of this cluster that the board lacks is known not to exist.
    pub(super) fn is_settled(&self, cluster: &Name) -> bool {
        self.is_overdue
            || self
                .sources
                .get(cluster)
                .is_some_and(|source| source.is_settled)
    }

    pub(super) fn is_silent(&self, cluster: &Name) -> bool {
        self.sources
            .get(cluster)
            .is_none_or(|source| source.silent_since.is_some())
    }

    pub(super) fn claim(
        &mut self,
        speaker: &Arc<Speaker>,
        now: Instant,
    ) -> Option<(CancellationToken, Records)> {
        let name = &speaker.cluster.name;
        if let Some(earlier) = self.sources.get(name).map(|source| source.speaker.clone()) {
            if earlier.session > speaker.session {
                return None;
            }
            self.release(&earlier, now);
        }
        let source = self.sources.entry(name.clone()).or_insert_with(|| Source {
            speaker: speaker.clone(),
            claim: CancellationToken::new(),
            records: Records::new(),
            is_settled: false,
            silent_since: Some(now),
        });
        (source.speaker, source.claim) = (speaker.clone(), CancellationToken::new());
        Some((source.claim.clone(), source.records.clone()))
    }

    fn held_by(&mut self, speaker: &Arc<Speaker>) -> Option<&mut Source> {
        let source = self.sources.get_mut(&speaker.cluster.name)?;
        (Arc::ptr_eq(&source.speaker, speaker) && !source.claim.is_cancelled()).then_some(source)
    }

    /// False if the speaker has lost its claim.
    pub(super) fn publish(
        &mut self,
        speaker: &Arc<Speaker>,
        records: &Records,
        now: Instant,
    ) -> bool {
        let Some(source) = self.held_by(speaker) else {
            return false;
        };
        if source.silent_since.take().is_some() {
            self.speaking += 1;
            self.attended_since.get_or_insert(now);
        }
        self.settle(&speaker.cluster.name, records.clone());
        true
    }

    pub(super) fn release(&mut self, speaker: &Arc<Speaker>, now: Instant) {
        let Some(source) = self.held_by(speaker) else {
            return;
        };
        source.claim.cancel();
        if source.silent_since.is_none() {
            source.silent_since = Some(now);
            self.speaking -= 1;
        }
        if self.speaking == 0 {
            (self.attended_since, self.is_overdue) = (None, false);
        }
    }

    fn settle(&mut self, cluster: &Name, records: Records) {
        let Some(source) = self.sources.get_mut(cluster) else {
            return;
        };
        let cost = |content: Option<&Content>| content.map_or(0, Content::cost) as i64;
        self.records.send_if_modified(|all| {
            let mut is_changed = false;
            for (id, content) in changes(&source.records, &records) {
                let old = match content {
                    Some(content) => all.insert(id.clone(), content.clone()),
                    None => all.remove(id),
                };
                self.bytes.inc_by(cost(content) - cost(old.as_ref()));
                is_changed = true;
            }
            is_changed
        });
        source.records = records;
        if !std::mem::replace(&mut source.is_settled, true) {
            self.settlements.send_replace(());
        }
    }

    /// Withdraws what is due, and returns when to look again.
    pub(super) fn sweep(
        &mut self,
        now: Instant,
        grace: Duration,
        is_revoked: impl Fn(&str) -> bool,
    ) -> Option<Instant> {
        let revoked = self
            .sources
            .values()
            .filter(|source| is_revoked(&source.speaker.identity));
        for speaker in revoked
            .map(|source| source.speaker.clone())
            .collect::<Vec<_>>()
        {
            self.release(&speaker, now);
            self.settle(&speaker.cluster.name, Records::new());
        }
        if self
            .sources
            .values()
            .all(|source| is_revoked(&source.speaker.identity))
        {
            self.sources.clear();
        }

        let attended = self.attended_since?;
        if now < attended + grace {
            return Some(attended + grace);
        }
        if !std::mem::replace(&mut self.is_overdue, true) {
            self.settlements.send_replace(());
        }
        let deadlines = self
            .sources
            .iter()
            .filter_map(|(name, it)| Some((it.silent_since? + grace, name.clone())));
        let (due, later): (Vec<_>, Vec<_>) = deadlines.partition(|(deadline, _)| *deadline <= now);
        due.iter()
            .for_each(|(_, cluster)| self.withdraw_silent(cluster));
        later.into_iter().map(|(deadline, _)| deadline).min()
    }

    fn withdraw_silent(&mut self, cluster: &Name) {
        let Some(source) = self.sources.get(cluster) else {
            return;
        };
        if !source.records.is_empty() {
            let workspace = &source.speaker.cluster.workspace;
            tracing::warn!(%workspace, %cluster, "withdrawing the exported Services of a silent cluster");
        }
        let has_speaker = !source.claim.is_cancelled();
        self.settle(cluster, Records::new());
        if !has_speaker {
            self.sources.remove(cluster);
        }
    }
}
