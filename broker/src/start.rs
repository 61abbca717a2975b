//! Wires the broker together and runs it.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tonic_health::server::HealthReporter;
use towline_common::{
    VERSION,
    model::clock::Time,
    runtime::{net::Address, server::Monitor},
};

use crate::{
    Broker, StartError,
    agents::{
        exports::{self, Exports},
        queries::Errands,
        sessions::Sessions,
        tunnel::Tunnels,
    },
    api::Routing,
    auth::Failures,
    data_dir::{DataDir, folder::Folder},
    fleet::brokers,
    metrics::Metrics,
    options::{Options, PeerAddress},
    pki::{CertificateFiles, FallbackCa, Serving},
    self_manage,
    server::{self, Gate, Port},
    state::{Ledger, Writer},
    store::{StoreError, bundles::Bundles},
    tasks::{
        collector::Census,
        lease::{self, Lease},
        renderer, stopwatch,
        timers::{self, STALE_FILES},
    },
};

fn peer_address(options: &Options, listening: SocketAddr) -> Address {
    match options.peer_address.clone() {
        Some(PeerAddress::Whole(address)) => address,
        Some(PeerAddress::Ip(ip)) => SocketAddr::new(ip, listening.port()).into(),
        None => {
            if listening.ip().is_unspecified() {
                tracing::warn!(
                    "brokers on other machines cannot reach this one; set --peer-address"
                );
            }
            local_address(listening)
        }
    }
}

pub(crate) async fn serve(
    options: &Options,
    monitor: Monitor,
    closing: CancellationToken,
) -> Result<(), StartError> {
    let dir = DataDir::lock(Folder::own(options.storage.dir()))?;
    let cannot_listen = |cause| StartError::Listen {
        address: options.listen,
        cause,
    };
    let listener = server::bind(options.listen).map_err(cannot_listen)?;
    let listening = listener.local_addr().map_err(cannot_listen)?;
    if listening.ip().is_unspecified() && options.advertise.is_empty() {
        tracing::warn!(
            "join tokens will name this machine's loopback address; set --advertise to the address that agents dial"
        );
    }
    let lease = options
        .storage
        .database_url
        .is_some()
        .then(|| Lease::new(&peer_address(options, listening)));
    let (store, fleet) = dir.open(&options.storage, options.kept_events, |tx| {
        match &lease {
            None => brokers::start_alone(tx, dir.last_served()),
            Some(lease) => {
                brokers::start_among_others(tx);
                lease.renew(tx);
            }
        }
        Ok(())
    })?;
    let mut addresses = vec![local_address(listening)];
    addresses.extend(
        options
            .advertise
            .iter()
            .filter(|address| **address != local_address(listening))
            .cloned(),
    );
    // The broker itself needs neither file, and people edit one of them.
    let is_stale = dir
        .publish(&fleet, &addresses)
        .inspect_err(|error| tracing::warn!("{STALE_FILES}: {error}"))
        .is_err();

    let fallback_ca = Arc::new(FallbackCa::derive(
        store.cipher(),
        &fleet.authority.broker_id,
        Time::now(),
    )?);
    let store = Arc::new(store);
    let (ledger, writer) = Ledger::new(store.clone(), fleet);
    monitor.collector(Census(ledger.clone()));
    let broker = Arc::new(Broker {
        metrics: Metrics::new(&monitor),
        bundles: Arc::new(Bundles::new(store.clone())),
        sessions: Arc::new(Sessions::default()),
        session_limit: Default::default(),
        lease: lease.unwrap_or_default(),
        tunnels: Tunnels::new(&monitor),
        exports: Exports::new(&monitor, options.exports),
        errands: Errands::new(&monitor),
        failures: Failures::new(),
        advertised: options.advertise.first().unwrap_or(&addresses[0]).clone(),
        fallback_ca,
        agent_cert_ttl: options.agent_cert_ttl,
        agent_cert_grace: options.agent_cert_grace,
        stop: CancellationToken::new(),
        ledger,
        store,
    });
    let writer_ended = spawn_writer(writer, &broker, &monitor)?;
    let health = HealthReporter::new();
    let port = open_port(options, &broker, &addresses, &health, &closing)?;
    monitor.unblock("start");
    tracing::info!(address = %listening, version = VERSION, "the broker is serving");

    let own_cluster = async {
        if options.own_cluster.self_manage {
            self_manage::run(
                broker.clone(),
                options.own_cluster.clone(),
                addresses[0].clone(),
            )
            .await;
        }
    };
    let leave = async {
        let serve = async {
            closing.cancelled().await;
            lease::hand_over(&broker, options.drain).await;
        };
        tokio::select! { () = serve => {}, never = lease::keep(&broker) => match never {} }
        broker.stop.cancel();
        lease::release(&broker).await;
    };
    let outcome = tokio::select! {
        _ = async { tokio::join!(port.serve(listener), own_cluster, leave) } => Ok(()),
        ended = writer_ended => Ok(ended.map_err(|_| StartError::internal("the store's writer has stopped"))??),
        never = timers::publish(&broker, &dir, &addresses, &monitor, &health, is_stale) => match never {},
        never = stopwatch::run(&broker.ledger, &monitor) => match never {},
        never = timers::keep_time(&broker) => match never {},
        never = timers::probe_store(&broker, &monitor) => match never {},
        never = timers::sweep(&broker) => match never {},
        never = renderer::run(&broker) => match never {},
        never = exports::run(broker.clone()) => match never {},
    };
    dir.mark_serving();
    outcome
}

fn spawn_writer(
    writer: Writer,
    broker: &Broker,
    monitor: &Monitor,
) -> Result<oneshot::Receiver<Result<(), StoreError>>, StartError> {
    let (written, ended) = oneshot::channel();
    let (bundles, sessions, metrics, monitor) = (
        broker.bundles.clone(),
        broker.sessions.clone(),
        broker.metrics.clone(),
        monitor.clone(),
    );
    let write = move || {
        drop(written.send(
            writer.run(&monitor, &metrics, |fleet, changes| match changes {
                Some(changes) => {
                    changes
                        .bundles
                        .values()
                        .flatten()
                        .for_each(|bundle| bundles.remember(bundle));
                    sessions.announce(fleet, changes);
                }
                None => sessions.end_all("the broker has read its store again"),
            }),
        ));
    };
    std::thread::Builder::new()
        .name("ledger".into())
        .spawn(write)
        .map_err(StartError::internal)?;
    Ok(ended)
}

fn open_port(
    options: &Options,
    broker: &Arc<Broker>,
    addresses: &[Address],
    health: &HealthReporter,
    closing: &CancellationToken,
) -> Result<Port, StartError> {
    let files = options
        .tls_cert_file
        .clone()
        .zip(options.tls_key_file.clone());
    let serving = Serving {
        ledger: broker.ledger.clone(),
        fallback_ca: broker.fallback_ca.clone(),
        hosts: addresses.iter().map(Address::host).collect(),
        lifetime: options.serving_cert_ttl,
        files: files.map(|(certificate, key)| CertificateFiles { certificate, key }),
    };
    Ok(Port {
        tls: Arc::new(serving.into_config()?).into(),
        gate: Gate {
            broker: broker.clone(),
            routing: Routing::new(broker.clone(), health.clone()).map_err(StartError::internal)?,
        },
        max_anonymous: options.max_anonymous_connections as usize,
        max_streams: options.max_streams,
        closing: closing.clone(),
        stop: broker.stop.clone(),
    })
}

/// Where a client on this machine finds the port.
fn local_address(mut listening: SocketAddr) -> Address {
    match listening.ip() {
        IpAddr::V4(ip) if ip.is_unspecified() => listening.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(ip) if ip.is_unspecified() => listening.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    listening.into()
}
