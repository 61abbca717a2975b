//! The exports of all workspaces, and each stream's claim to speak for its cluster.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use imbl::{OrdMap, ordmap::DiffItem};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;
use towline_common::{model::names::Name, runtime::server::Monitor};

use super::{
    records::Records,
    workspace::{Exporter, Revoked, WorkspaceExports},
};
use crate::{
    fleet::records::{Key, Revocation},
    options::ExportOptions,
    state::State,
};

/// A whole fleet that connects at once costs a few sweeps, not one each.
const MIN_SWEEP_INTERVAL: Duration = Duration::from_millis(250);

type Revocations = OrdMap<String, Arc<Revocation>>;

/// What the agents that are connected to this broker itself export, for its peers.
pub(crate) type LocalExports = OrdMap<Key, ClusterExports>;

#[derive(Clone)]
pub(crate) struct ClusterExports {
    pub(super) exporter: Arc<Exporter>,
    pub(super) records: Records,
}

impl PartialEq for ClusterExports {
    fn eq(&self, other: &Self) -> bool {
        self.exporter.session == other.exporter.session && self.records.ptr_eq(&other.records)
    }
}

/// Every Service that this broker knows to be exported, by its own agents or through its peers.
pub(crate) struct Exports {
    options: ExportOptions,
    /// By workspace. Nothing is ever moved from one to another.
    workspaces: Mutex<HashMap<Name, WorkspaceExports>>,
    local: watch::Sender<LocalExports>,
    /// Notified when the next sweep may be due sooner than was thought.
    has_deadline: Notify,
    bytes: Gauge,
}

/// The right to speak for a cluster, until a newer stream takes it. Dropping it starts the
/// cluster's silence.
pub(crate) struct ExporterGuard<'a> {
    exports: &'a Exports,
    exporter: Arc<Exporter>,
    /// Cancelled when a newer stream takes it.
    pub(crate) lost: CancellationToken,
}

impl Exports {
    pub(crate) fn new(monitor: &Monitor, options: ExportOptions) -> Self {
        let bytes = monitor.metric(
            "exported_bytes",
            "What all clusters' exported Services cost",
            Gauge::default(),
        );
        Self {
            options,
            workspaces: Mutex::default(),
            local: watch::Sender::default(),
            has_deadline: Notify::new(),
            bytes,
        }
    }

    pub(crate) fn max_bytes(&self) -> usize {
        self.options.max_export_bytes as usize
    }

    /// Also gives what is held of the cluster. None if a later session has spoken for it.
    pub(crate) fn claim(&self, exporter: Exporter) -> Option<(ExporterGuard<'_>, Records)> {
        let exporter = Arc::new(exporter);
        let mut workspaces = self.workspaces.lock();
        let workspace = workspaces
            .entry(exporter.cluster.workspace.clone())
            .or_insert_with(|| WorkspaceExports::new(self.bytes.clone()));
        let (lost, records) = workspace.claim(&exporter, Instant::now())?;
        // Peers hear of the cluster again once the new stream has published.
        self.local
            .send_if_modified(|local| local.remove(&exporter.cluster).is_some());
        self.has_deadline.notify_one();
        let claim = ExporterGuard {
            exports: self,
            exporter,
            lost,
        };
        Some((claim, records))
    }

    pub(crate) fn subscribe_local(&self) -> watch::Receiver<LocalExports> {
        self.local.subscribe()
    }

    pub(super) fn read<T>(
        &self,
        workspace: &Name,
        read: impl FnOnce(&WorkspaceExports) -> T,
    ) -> Option<T> {
        self.workspaces.lock().get(workspace).map(read)
    }

    /// Withdraws the exports of revoked and silent clusters, for as long as the broker serves.
    pub(crate) async fn withdraw_when_due(&self, state: &State) -> Infallible {
        let mut commits = state.subscribe();
        let mut revoked = state.fleet().revocations.clone();
        loop {
            let swept = std::mem::replace(&mut revoked, state.fleet().revocations.clone());
            let due = self.sweep(&swept, &revoked);
            sleep(MIN_SWEEP_INTERVAL).await;
            let revocation = async {
                let changed = commits.wait_for(|fleet| !fleet.revocations.ptr_eq(&revoked));
                changed.await.is_ok()
            };
            tokio::select! {
                true = revocation => {}
                () = self.has_deadline.notified() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }

    /// `swept` is what `revocations` was at the last sweep. Returns when the next silence will be
    /// over.
    fn sweep(&self, swept: &Revocations, revocations: &Revocations) -> Option<Instant> {
        let new = swept.diff(revocations).filter_map(|item| match item {
            DiffItem::Add(identity, _) => Some(identity.as_str()),
            _ => None,
        });
        let revoked = Revoked {
            contains: &|identity| revocations.contains_key(identity),
            new: new.collect(),
        };
        let mut workspaces = self.workspaces.lock();
        let now = Instant::now();
        let next = workspaces
            .values_mut()
            .filter_map(|workspace| workspace.sweep(now, self.options.export_grace, &revoked))
            .min();
        workspaces.retain(|_, workspace| !workspace.is_empty());
        next
    }
}

impl ExporterGuard<'_> {
    /// Replaces all of the cluster's records.
    pub(crate) fn publish(&self, records: &Records) {
        let Self {
            exports, exporter, ..
        } = self;
        let mut workspaces = exports.workspaces.lock();
        let Some(workspace) = workspaces.get_mut(&exporter.cluster.workspace) else {
            return;
        };
        let was_active = workspace.is_active();
        let is_published = workspace.publish(exporter, records, Instant::now());
        if is_published && exporter.is_local {
            let exported = ClusterExports {
                exporter: exporter.clone(),
                records: records.clone(),
            };
            exports.local.send_modify(|local| {
                local.insert(exporter.cluster.clone(), exported);
            });
        }
        if !was_active {
            exports.has_deadline.notify_one();
        }
    }
}

impl Drop for ExporterGuard<'_> {
    fn drop(&mut self) {
        let exports = self.exports;
        let exporter = &self.exporter;
        let mut workspaces = exports.workspaces.lock();
        if let Some(workspace) = workspaces.get_mut(&exporter.cluster.workspace) {
            workspace.release(exporter, Instant::now());
        }
        exports.local.send_if_modified(|local| {
            let current = local.get(&exporter.cluster);
            let is_ours = current.is_some_and(|current| Arc::ptr_eq(&current.exporter, exporter));
            if is_ours {
                local.remove(&exporter.cluster);
            }
            is_ours
        });
        exports.has_deadline.notify_one();
    }
}
