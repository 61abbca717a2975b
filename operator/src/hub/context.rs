//! What the hub's controllers share.

use std::sync::Arc;

use kube::ResourceExt;
use tokio::sync::{Mutex, watch};
use towline_common::runtime::server::Monitor;

use super::{
    directory::{Binding, Directory},
    metrics::Metrics,
    resources::{Hub, RegisteredCluster, Work, WorkspaceBinding},
    triggers::Triggers,
};

pub(super) struct Context {
    pub(super) client: kube::Client,
    /// The operator's own, where the Hubs' Secrets are.
    pub(super) namespace: String,
    pub(super) directory: watch::Sender<Directory>,
    /// Held from counting a broker's clusters until the write that the count allowed.
    pub(super) capacity_lock: Mutex<()>,
    pub(super) triggers: Triggers,
    pub(super) metrics: Metrics,
}

impl Context {
    pub(super) fn new(client: kube::Client, namespace: &str, monitor: &Monitor) -> Self {
        Self {
            client,
            namespace: namespace.into(),
            directory: watch::Sender::default(),
            capacity_lock: Mutex::default(),
            triggers: Triggers::new(),
            metrics: Metrics::new(monitor),
        }
    }

    /// A change has every resource that depends on the directory reconciled.
    pub(super) fn edit_directory(&self, edit: impl FnOnce(&mut Directory)) {
        let changed = self.directory.send_if_modified(|directory| {
            let earlier = directory.clone();
            edit(directory);
            *directory != earlier
        });
        if changed {
            self.triggers.enqueue_all::<WorkspaceBinding>();
            self.triggers.enqueue_all::<Work>();
            self.triggers.enqueue_all::<RegisteredCluster>();
        }
    }

    /// Takes in the current Hubs and WorkspaceBindings. A Hub that is known keeps its connection.
    pub(super) fn update_directory(&self, hubs: &[Arc<Hub>], bindings: &[Arc<WorkspaceBinding>]) {
        let binding = |binding: &Arc<WorkspaceBinding>| {
            let hub = binding
                .status
                .as_ref()
                .and_then(|status| status.hub.clone());
            (
                binding.name_any(),
                Binding {
                    namespaces: binding.spec.namespaces.clone(),
                    hub,
                },
            )
        };
        let mut new = Vec::new();
        self.edit_directory(|directory| {
            let mut earlier = std::mem::take(&mut directory.hubs);
            for name in hubs.iter().map(|hub| hub.name_any()) {
                if !earlier.contains_key(&name) {
                    new.push(name.clone());
                }
                let connection = earlier.remove(&name).flatten();
                directory.hubs.insert(name, connection);
            }
            directory.bindings = bindings.iter().map(binding).collect();
        });
        for hub in &new {
            self.triggers.enqueue_hub(hub);
        }
    }
}
