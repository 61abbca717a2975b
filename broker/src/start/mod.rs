//! Starts the broker, runs its tasks, and stops it. `wiring` says which part gets which.

mod addresses;
mod wiring;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use addresses::{Addresses, peer_address};
use std::panic::resume_unwind;
use tokio::task::JoinSet;
use tokio::{
    net::TcpListener,
    runtime::Handle,
    sync::oneshot,
    task::{JoinHandle, spawn_blocking},
};
use tokio_util::sync::CancellationToken;
use tonic_health::server::HealthReporter;
use towline_common::{VERSION, model::clock::Time, runtime::server::Monitor};
use wiring::Parts;

use crate::{
    agents::{exports::Follower, sessions::EndReason},
    data_dir::{DataDir, folder::Folder},
    fleet::{
        Changes, Fleet,
        session::brokers::{start_alone, start_among_others},
    },
    notifications::send_notifications,
    options::Options,
    pki::FallbackCa,
    self_manage, server,
    sources::follow_sources,
    start_error::StartError,
    state::{State, Writer},
    store::StoreError,
    tasks::{
        collector::FleetCollector,
        lease::Lease,
        publisher::{self, AdminFiles},
        renderer::Renderer,
        stopwatch, timers,
    },
};

/// Serves until `closing` is cancelled and the agents have been handed over.
pub(crate) async fn serve(
    options: &Options,
    monitor: Monitor,
    closing: CancellationToken,
) -> Result<(), StartError> {
    let dir = DataDir::lock(Folder::own(options.storage.dir()))?;
    let (listener, listening) = listen(options.listen)?;
    let addresses = Addresses::new(options, listening);
    let is_store_shared = options.storage.database_url.is_some();
    let lease = if is_store_shared {
        Lease::new(&peer_address(options, listening))
    } else {
        Lease::default()
    };
    let (store, fleet) = dir.open(&options.storage, options.kept_events, |tx| {
        if is_store_shared {
            start_among_others(tx);
            lease.renew(tx);
        } else {
            start_alone(tx, dir.last_served());
        }
        Ok(())
    })?;
    let admin_files = AdminFiles::create(&dir, &addresses.all, &fleet);
    let fallback_ca = FallbackCa::derive(store.cipher(), &fleet.authority.broker_id, Time::now())?;

    let store = Arc::new(store);
    let (state, writer) = State::new(store.clone(), fleet);
    monitor.collector(FleetCollector(state.clone()));
    let parts = Parts::new(options, &monitor, &dir, state, store, lease, fallback_ca);
    let parts = Arc::new(parts);
    let writer_ended = spawn_writer(writer, &parts, &monitor)?;
    let health = HealthReporter::new();
    let server = parts.server(options, &addresses, &monitor, &health, &closing)?;
    monitor.unblock("start");
    tracing::info!(address = %listening, version = VERSION, "the broker is serving");

    let stop_tasks = CancellationToken::new();
    let tasks = spawn_tasks(parts.clone(), options, monitor.clone(), &stop_tasks);
    let stop_tasks_on_drop = stop_tasks.drop_guard();
    let own_cluster = async {
        if options.own_cluster.self_manage {
            let own_cluster = options.own_cluster.clone();
            self_manage::run(&parts.state, own_cluster, &addresses.local, &parts.stop).await;
        }
    };
    let lease_then_shutdown = hold_lease(&parts, options, &closing);
    let serving = async { tokio::join!(server.serve(listener), own_cluster, lease_then_shutdown) };
    let outcome = tokio::select! {
        _ = serving => Ok(()),
        ended = writer_ended => match ended {
            Ok(outcome) => outcome.map_err(StartError::from),
            Err(_) => Err(StartError::WriterStopped),
        },
        never = publisher::run(&parts.state, admin_files, &monitor, &health) => match never {},
        never = parts.state.facts().keep_writing(&parts.metrics) => match never {},
    };
    drop(stop_tasks_on_drop);
    // Their timers are this runtime's, and would panic if it ended first. Any panic aborts.
    drop(tasks.await);
    outcome?;
    dir.mark_serving();
    Ok(())
}

/// Also returns the address that was bound, whose port the system may have chosen.
fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr), StartError> {
    let cannot_listen = |cause| StartError::Listen { address, cause };
    let listener = server::bind(address).map_err(cannot_listen)?;
    let listening = listener.local_addr().map_err(cannot_listen)?;
    Ok((listener, listening))
}

/// Returns where the writer's end is told.
fn spawn_writer(
    writer: Writer,
    parts: &Parts,
    monitor: &Monitor,
) -> Result<oneshot::Receiver<Result<(), StoreError>>, StartError> {
    let bundles = parts.bundles.clone();
    let sessions = parts.sessions.clone();
    let on_commit = move |fleet: &Arc<Fleet>, changes: Option<&Changes>| {
        let Some(changes) = changes else {
            sessions.end_all(|| EndReason::StoreReloaded);
            return;
        };
        for bundle in changes.bundles.values().flatten() {
            bundles.remember(bundle);
        }
        sessions.on_commit(fleet, changes);
    };
    let metrics = parts.metrics.clone();
    let monitor = monitor.clone();
    let (tell_end, ended) = oneshot::channel();
    let runtime = Handle::current();
    let write = move || {
        let outcome = writer.run(&runtime, &monitor, &metrics, on_commit);
        // Nobody listens once the broker has stopped.
        drop(tell_end.send(outcome));
    };
    let thread = std::thread::Builder::new().name("writer".into());
    thread.spawn(write).map_err(StartError::Thread)?;
    Ok(ended)
}

/// Keeps the lease until the broker is closing and has handed its agents over. Then it stops every
/// part.
async fn hold_lease(parts: &Parts, options: &Options, closing: &CancellationToken) {
    let Parts {
        lease,
        state,
        sessions,
        ..
    } = parts;
    let handed_over = async {
        closing.cancelled().await;
        lease.hand_over(state, sessions, options.drain).await;
    };
    tokio::select! {
        () = handed_over => {}
        never = lease.keep(state, sessions) => match never {},
    }
    parts.stop.cancel();
    lease.release(state).await;
}

/// They get a thread of their own, as their work grows with the fleet and must not hold up the
/// accept loop or the lease.
fn spawn_tasks(
    parts: Arc<Parts>,
    options: &Options,
    monitor: Monitor,
    stop: &CancellationToken,
) -> JoinHandle<()> {
    let certificate_lifetime = options.agent_cert_ttl + options.agent_cert_grace;
    let stop = stop.clone();
    spawn_blocking(move || {
        let tasks = run_tasks(&parts, &monitor, certificate_lifetime);
        Handle::current().block_on(stop.run_until_cancelled(tasks));
    })
}

async fn run_tasks(parts: &Parts, monitor: &Monitor, certificate_lifetime: Duration) -> Infallible {
    let state = &parts.state;
    let renderer = Renderer {
        state: state.clone(),
        maker: parts.maker.clone(),
        lease: parts.lease.clone(),
    };
    let follower = Follower {
        state: state.clone(),
        peers: parts.peers.clone(),
        exports: parts.exports.clone(),
    };
    // A task of its own, as a plan for a large fleet takes a while.
    let mut scheduling = JoinSet::new();
    scheduling.spawn(parts.scheduler.clone().run(parts.lease.clone()));
    tokio::select! {
        Some(Err(error)) = scheduling.join_next() => resume_unwind(error.into_panic()),
        never = stopwatch::run(state, monitor) => never,
        never = timers::fire_deadlines(state, &parts.lease) => never,
        never = timers::probe_store(state, monitor) => never,
        never = timers::sweep(state, &parts.session_limit, certificate_lifetime) => never,
        never = renderer.run() => never,
        never = parts.exports.withdraw_when_due(state) => never,
        never = follower.run() => never,
        never = follow_sources(parts.syncer()) => never,
        never = send_notifications(parts.dispatch()) => never,
    }
}
