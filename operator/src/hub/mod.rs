//! `towline-operator hub`: drives brokers from custom resources, as an ordinary client of their
//! API.
//!
//! Hubs and WorkspaceBindings make up the [`directory::Directory`], through which Works and
//! RegisteredClusters find their broker.

mod bindings;
mod broker;
mod clusters;
mod context;
mod controller;
mod directory;
mod holds;
mod hubs;
mod import;
mod metrics;
mod problem;
mod resources;
mod tenancy;
mod triggers;
mod watches;
mod works;

use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON,
};
use kube::{
    Api, CustomResourceExt,
    runtime::{WatchStreamExt, reflector, watcher},
};
use serde_json::json;
use tokio::task::JoinSet;
use towline_common::runtime::server::Monitor;

use self::{
    context::Context,
    controller::run_controller,
    resources::{Hub, RegisteredCluster, Work, WorkspaceBinding},
};

pub(crate) fn crds() -> Vec<CustomResourceDefinition> {
    let mut crds = vec![
        Hub::crd(),
        WorkspaceBinding::crd(),
        Work::crd(),
        RegisteredCluster::crd(),
    ];
    for version in crds.iter_mut().flat_map(|crd| &mut crd.spec.versions) {
        let schema = version
            .schema
            .as_mut()
            .and_then(|schema| schema.open_api_v3_schema.as_mut());
        if let Some(status) =
            schema.and_then(|schema| schema.properties.as_mut()?.get_mut("status"))
        {
            // Flux takes a resource with no status at all for ready.
            status.default = Some(JSON(json!({"observedGeneration": -1})));
        }
    }
    crds
}

/// Why the controllers have ended.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Stopped {
    #[error("the watch of Hubs and WorkspaceBindings ended")]
    Watch,
    #[error("a controller stopped")]
    Controller,
}

/// Runs until it is dropped.
pub(crate) async fn run(
    client: kube::Client,
    monitor: Monitor,
    namespace: &str,
) -> Result<(), Stopped> {
    let context = Arc::new(Context::new(client, namespace, &monitor));
    let (hubs, hub_writer) = reflector::store();
    let (bindings, binding_writer) = reflector::store();
    let config = watcher::Config::default;
    let hub_events = watcher(Api::<Hub>::all(context.client.clone()), config())
        .default_backoff()
        .reflect(hub_writer);
    let binding_events = watcher(
        Api::<WorkspaceBinding>::all(context.client.clone()),
        config(),
    )
    .default_backoff()
    .reflect(binding_writer);
    let mut events = stream::select(
        hub_events.map(|event| event.err()).boxed(),
        binding_events.map(|event| event.err()).boxed(),
    );

    monitor.block("hub", "listing Hubs and WorkspaceBindings");
    let mut tasks = JoinSet::new();
    loop {
        let failure = tokio::select! {
            event = events.next() => event.ok_or(Stopped::Watch)?,
            Some(_) = tasks.join_next() => return Err(Stopped::Controller),
        };
        if let Some(error) = failure {
            tracing::warn!("cannot watch Hubs and WorkspaceBindings: {error}");
        }
        // With half of the directory, bound namespaces would be reported as not bound.
        if hubs.wait_until_ready().now_or_never().is_none()
            || bindings.wait_until_ready().now_or_never().is_none()
        {
            continue;
        }
        context.update_directory(&hubs.state(), &bindings.state());
        if tasks.is_empty() {
            tasks.spawn(run_controller::<Hub>(context.clone()));
            tasks.spawn(run_controller::<WorkspaceBinding>(context.clone()));
            tasks.spawn(run_controller::<Work>(context.clone()));
            tasks.spawn(run_controller::<RegisteredCluster>(context.clone()));
            tasks.spawn(watches::workspaces(context.clone()));
            monitor.unblock("hub");
        }
    }
}
