//! One workspace's exports: who speaks for each cluster, what it last said, and how long it has
//! been silent.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use prometheus_client::metrics::gauge::Gauge;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;
use towline_common::model::{exports::Content, names::Name};

use super::records::{Records, changes};
use crate::fleet::records::Key;

/// One stream of one agent.
pub(crate) struct Exporter {
    pub(crate) cluster: Key,
    pub(crate) identity: String,
    pub(crate) session: u64,
    /// The agent is connected to this broker, not to a peer.
    pub(crate) is_local: bool,
}

/// What is known of one cluster.
struct Source {
    exporter: Arc<Exporter>,
    /// Cancelled once the exporter has gone, or has been replaced.
    claim: CancellationToken,
    records: Records,
    /// False while `records` is empty only because nothing is known of the cluster yet.
    is_settled: bool,
    /// None while its exporter is connected and has said all that it has.
    silent_since: Option<Instant>,
    /// As of the last sweep. None if its exporter is newer than that.
    is_revoked: Option<bool>,
}

/// The identities that no longer count.
pub(super) struct Revoked<'a> {
    pub(super) contains: &'a dyn Fn(&str) -> bool,
    /// Those of them that are new since the last sweep. Only these are looked for among all sources.
    pub(super) new: HashSet<&'a str>,
}

pub(super) struct WorkspaceExports {
    /// By cluster.
    sources: HashMap<Name, Source>,
    /// Of all sources together.
    pub(super) records: watch::Sender<Records>,
    /// Apart from `records`, so that a cluster with no exports wakes only those who wait to hear of
    /// it.
    pub(super) settlements: watch::Sender<()>,
    /// How many sources are not silent.
    active_sources: usize,
    /// Since when some cluster has been heard. If none is, the fault may be the broker's, so no
    /// silence counts.
    active_since: Option<Instant>,
    /// It has been active for the whole grace, so a cluster that was never heard is silent too.
    is_overdue: bool,
    bytes: Gauge,
}

impl WorkspaceExports {
    pub(super) fn new(bytes: Gauge) -> Self {
        Self {
            sources: HashMap::new(),
            records: watch::Sender::default(),
            settlements: watch::Sender::default(),
            active_sources: 0,
            active_since: None,
            is_overdue: false,
            bytes,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    pub(super) fn is_active(&self) -> bool {
        self.active_since.is_some()
    }

    /// Whether a record of this cluster that is not here is known not to exist.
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

    /// Returns the token that is cancelled when the claim is lost, and what is held of the cluster.
    /// None if a later session has spoken for it.
    pub(super) fn claim(
        &mut self,
        exporter: &Arc<Exporter>,
        now: Instant,
    ) -> Option<(CancellationToken, Records)> {
        let name = &exporter.cluster.name;
        if let Some(earlier) = self.sources.get(name).map(|source| source.exporter.clone()) {
            if earlier.session > exporter.session {
                return None;
            }
            self.release(&earlier, now);
        }
        let source = self.sources.entry(name.clone()).or_insert_with(|| Source {
            exporter: exporter.clone(),
            claim: CancellationToken::new(),
            records: Records::new(),
            is_settled: false,
            silent_since: Some(now),
            is_revoked: None,
        });
        source.is_revoked = None;
        source.exporter = exporter.clone();
        source.claim = CancellationToken::new();
        Some((source.claim.clone(), source.records.clone()))
    }

    fn held_by(&mut self, exporter: &Arc<Exporter>) -> Option<&mut Source> {
        let source = self.sources.get_mut(&exporter.cluster.name)?;
        let holds_claim = Arc::ptr_eq(&source.exporter, exporter) && !source.claim.is_cancelled();
        holds_claim.then_some(source)
    }

    /// False if the exporter has lost its claim.
    pub(super) fn publish(
        &mut self,
        exporter: &Arc<Exporter>,
        records: &Records,
        now: Instant,
    ) -> bool {
        let Some(source) = self.held_by(exporter) else {
            return false;
        };
        if source.silent_since.is_some() {
            source.silent_since = None;
            self.active_sources += 1;
            self.active_since.get_or_insert(now);
        }
        self.settle(&exporter.cluster.name, records.clone());
        true
    }

    pub(super) fn release(&mut self, exporter: &Arc<Exporter>, now: Instant) {
        let Some(source) = self.held_by(exporter) else {
            return;
        };
        source.claim.cancel();
        if source.silent_since.is_none() {
            source.silent_since = Some(now);
            self.active_sources -= 1;
        }
        if self.active_sources == 0 {
            self.active_since = None;
            self.is_overdue = false;
        }
    }

    /// Makes `records` all that the cluster is known to export.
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
        if !source.is_settled {
            source.is_settled = true;
            self.settlements.send_replace(());
        }
    }

    /// Withdraws what is due, and returns when to look again.
    pub(super) fn sweep(
        &mut self,
        now: Instant,
        grace: Duration,
        revoked: &Revoked<'_>,
    ) -> Option<Instant> {
        self.withdraw_revoked(now, revoked);
        let active = self.active_since?;
        if now < active + grace {
            return Some(active + grace);
        }
        if !self.is_overdue {
            self.is_overdue = true;
            self.settlements.send_replace(());
        }
        let mut due = Vec::new();
        let mut next: Option<Instant> = None;
        for (cluster, source) in &self.sources {
            let Some(silent_since) = source.silent_since else {
                continue;
            };
            let deadline = silent_since + grace;
            if deadline <= now {
                due.push(cluster.clone());
            } else if next.is_none_or(|next| deadline < next) {
                next = Some(deadline);
            }
        }
        for cluster in &due {
            self.withdraw_silent(cluster);
        }
        next
    }

    fn withdraw_revoked(&mut self, now: Instant, identities: &Revoked<'_>) {
        let mut revoked = Vec::new();
        for source in self.sources.values_mut() {
            let identity = source.exporter.identity.as_str();
            let is_revoked = match source.is_revoked {
                Some(was_revoked) => was_revoked || identities.new.contains(identity),
                None => (identities.contains)(identity),
            };
            source.is_revoked = Some(is_revoked);
            if is_revoked {
                revoked.push(source.exporter.clone());
            }
        }
        for exporter in &revoked {
            self.release(exporter, now);
            self.settle(&exporter.cluster.name, Records::new());
        }
        if revoked.len() == self.sources.len() {
            self.sources.clear();
        }
    }

    fn withdraw_silent(&mut self, cluster: &Name) {
        let Some(source) = self.sources.get(cluster) else {
            return;
        };
        if !source.records.is_empty() {
            let workspace = &source.exporter.cluster.workspace;
            tracing::warn!(
                %workspace,
                %cluster,
                "withdrawing the exported Services of a silent cluster"
            );
        }
        let has_exporter = !source.claim.is_cancelled();
        self.settle(cluster, Records::new());
        if !has_exporter {
            self.sources.remove(cluster);
        }
    }
}
