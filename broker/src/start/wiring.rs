//! Builds the broker's parts, and gives each the handles that it uses.

use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit};
use prometheus_client::metrics::gauge::Gauge;
use tokio_util::sync::CancellationToken;
use tonic_health::server::HealthReporter;
use towline_common::{model::address::Address, runtime::server::Monitor};
use towline_fetch::Fetcher;
use towline_templates::Templates;

use super::addresses::Addresses;
use crate::{
    agents::{
        exports::Exports,
        peers::Peers,
        queries::Queries,
        sessions::{SessionLimit, Sessions},
        tunnels::Tunnels,
    },
    api::{
        agent::{AgentApi, Credentials, LinkApi, ReportStatus, SyncServices, SyncWork},
        apply::Applier,
        backup::BackupApi,
        broker::BrokerApi,
        clusters::ClusterApi,
        credentials::CredentialApi,
        events::EventApi,
        exports::ExportApi,
        holds::HoldApi,
        notifiers::NotifierApi,
        peer::{PeerExportApi, PeerQueryApi, PeerTunnelApi},
        preview::PreviewApi,
        proxy::{Audit, Proxy},
        recovery::RecoveryApi,
        resolve::Resolver,
        routing::{Routing, Services},
        sources::SourceApi,
        tokens::TokenApi,
        works::WorkApi,
        workspaces::WorkspaceApi,
    },
    auth::FailedTokens,
    content::{ContentMaker, Forecaster},
    data_dir::DataDir,
    metrics::Metrics,
    notifications::{Courier, Dispatch},
    options::Options,
    pki::{CertificateFiles, FallbackCa, Serving},
    scheduler::Scheduler,
    server::{Authenticator, Dispatcher, Server},
    side_runtime::SideRuntime,
    sources::{Syncer, Webhooks},
    start_error::StartError,
    state::State,
    store::{Store, bundles::Bundles},
    tasks::lease::Lease,
};

/// The parts that more than one service or task uses. It never leaves `start`.
pub(super) struct Parts {
    pub(super) state: State,
    pub(super) metrics: Metrics,
    pub(super) bundles: Arc<Bundles>,
    pub(super) sessions: Arc<Sessions>,
    pub(super) session_limit: Arc<SessionLimit>,
    pub(super) peers: Arc<Peers>,
    pub(super) exports: Arc<Exports>,
    pub(super) fetcher: Fetcher,
    pub(super) templates: Templates,
    pub(super) maker: Arc<ContentMaker>,
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) lease: Lease,
    /// Cancelled once the agents have been handed over. It ends every stream.
    pub(super) stop: CancellationToken,
    store: Arc<Store>,
    tunnels: Arc<Tunnels>,
    queries: Arc<Queries>,
    failed_tokens: Arc<FailedTokens>,
    fallback_ca: Arc<FallbackCa>,
}

impl Parts {
    pub(super) fn new(
        options: &Options,
        monitor: &Monitor,
        dir: &DataDir,
        state: State,
        store: Arc<Store>,
        lease: Lease,
        fallback_ca: FallbackCa,
    ) -> Self {
        let stop = CancellationToken::new();
        let metrics = Metrics::new(monitor);
        let sessions = Arc::new(Sessions::default());
        let peers = Arc::new(Peers {
            own_id: lease.id().to_owned(),
            state: state.clone(),
            sessions: sessions.clone(),
        });
        let tunnels = Tunnels::new(
            state.clone(),
            sessions.clone(),
            peers.clone(),
            stop.clone(),
            monitor,
        );
        let bundles = Arc::new(Bundles::new(store.clone()));
        let queries = Arc::new(Queries::new(state.clone(), peers.clone(), monitor));
        let templates = Templates::new(&options.templates, dir.fresh_scratch("render"), monitor);
        let maker = Arc::new(ContentMaker::new(
            templates.clone(),
            bundles.clone(),
            queries.clone(),
        ));
        let scheduler = Scheduler::new(
            state.clone(),
            bundles.clone(),
            maker.clone(),
            queries.clone(),
            monitor,
        );
        Self {
            bundles,
            session_limit: Arc::new(SessionLimit::new(max_descriptors())),
            tunnels: Arc::new(tunnels),
            exports: Arc::new(Exports::new(monitor, options.exports)),
            queries,
            failed_tokens: Arc::new(FailedTokens::new(metrics.clone())),
            fetcher: Fetcher::new(&options.fetch, dir.fresh_scratch("fetch")),
            templates,
            maker,
            scheduler: Arc::new(scheduler),
            fallback_ca: Arc::new(fallback_ca),
            state,
            store,
            metrics,
            sessions,
            peers,
            lease,
            stop,
        }
    }

    pub(super) fn server(
        &self,
        options: &Options,
        addresses: &Addresses,
        monitor: &Monitor,
        health: &HealthReporter,
        closing: &CancellationToken,
    ) -> Result<Server, StartError> {
        let files = options
            .tls_cert_file
            .clone()
            .zip(options.tls_key_file.clone());
        let serving = Serving {
            state: self.state.clone(),
            fallback_ca: self.fallback_ca.clone(),
            hosts: addresses.all.iter().map(Address::host).collect(),
            lifetime: options.serving_cert_ttl,
            files: files.map(|(certificate, key)| CertificateFiles { certificate, key }),
        };
        let tls = Arc::new(serving.into_config()?).into();
        let dispatcher = Dispatcher {
            state: self.state.clone(),
            failed_tokens: self.failed_tokens.clone(),
            metrics: self.metrics.clone(),
            authenticator: Authenticator {
                state: self.state.clone(),
                fallback_ca: self.fallback_ca.clone(),
                agent_cert_grace: options.agent_cert_grace,
            },
            routing: Routing::new(self.services(options, addresses), health.clone())?,
            proxy: Arc::new(self.proxy(monitor)),
            webhooks: Webhooks {
                state: self.state.clone(),
                metrics: self.metrics.clone(),
            },
        };
        Ok(Server {
            tls,
            dispatcher,
            agents: SideRuntime::start("agents", None).map_err(StartError::Thread)?,
            metrics: self.metrics.clone(),
            max_anonymous_connections: options.max_anonymous_connections as usize,
            max_streams: options.max_streams,
            closing: closing.clone(),
            stop: self.stop.clone(),
        })
    }

    fn forecaster(&self) -> Forecaster {
        Forecaster {
            state: self.state.clone(),
            maker: self.maker.clone(),
        }
    }

    pub(super) fn applier(&self) -> Applier {
        Applier {
            forecaster: self.forecaster(),
            state: self.state.clone(),
            bundles: self.bundles.clone(),
            resolver: Resolver {
                fetcher: self.fetcher.clone(),
                templates: self.templates.clone(),
                bundles: self.bundles.clone(),
            },
        }
    }

    pub(super) fn syncer(&self) -> Syncer {
        Syncer {
            state: self.state.clone(),
            lease: self.lease.clone(),
            fetcher: self.fetcher.clone(),
            applier: self.applier(),
            metrics: self.metrics.clone(),
        }
    }

    fn courier(&self) -> Courier {
        Courier {
            fetcher: self.fetcher.clone(),
            metrics: self.metrics.clone(),
        }
    }

    pub(super) fn dispatch(&self) -> Dispatch {
        Dispatch {
            state: self.state.clone(),
            store: self.store.clone(),
            lease: self.lease.clone(),
            courier: self.courier(),
        }
    }

    fn services(&self, options: &Options, addresses: &Addresses) -> Services {
        let applier = self.applier();
        Services {
            agent: self.agent_api(options),
            backup: BackupApi {
                state: self.state.clone(),
                store: self.store.clone(),
                stop: self.stop.clone(),
            },
            broker: BrokerApi {
                state: self.state.clone(),
            },
            clusters: ClusterApi {
                forecaster: self.forecaster(),
                state: self.state.clone(),
                sessions: self.sessions.clone(),
                stop: self.stop.clone(),
            },
            holds: HoldApi {
                state: self.state.clone(),
                bundles: self.bundles.clone(),
            },
            credentials: CredentialApi {
                state: self.state.clone(),
                bundles: self.bundles.clone(),
            },
            events: EventApi {
                state: self.state.clone(),
                store: self.store.clone(),
                stop: self.stop.clone(),
            },
            exports: ExportApi {
                state: self.state.clone(),
                exports: self.exports.clone(),
            },
            link: self.link_api(),
            notifiers: NotifierApi {
                state: self.state.clone(),
                courier: self.courier(),
            },
            peer_exports: PeerExportApi {
                exports: self.exports.clone(),
                stop: self.stop.clone(),
            },
            peer_queries: PeerQueryApi {
                sessions: self.sessions.clone(),
                queries: self.queries.clone(),
                stop: self.stop.clone(),
            },
            peer_tunnels: PeerTunnelApi {
                tunnels: self.tunnels.clone(),
                stop: self.stop.clone(),
            },
            preview: PreviewApi {
                scheduler: self.scheduler.clone(),
                maker: self.maker.clone(),
                state: self.state.clone(),
                bundles: self.bundles.clone(),
                queries: self.queries.clone(),
                applier: applier.clone(),
                stop: self.stop.clone(),
            },
            recovery: RecoveryApi {
                state: self.state.clone(),
                bundles: self.bundles.clone(),
                queries: self.queries.clone(),
                applier: applier.clone(),
            },
            sources: SourceApi {
                state: self.state.clone(),
            },
            tokens: TokenApi {
                state: self.state.clone(),
                advertised: addresses.advertised.clone(),
            },
            works: WorkApi {
                scheduler: self.scheduler.clone(),
                queries: self.queries.clone(),
                state: self.state.clone(),
                sessions: self.sessions.clone(),
                bundles: self.bundles.clone(),
                applier: applier.clone(),
                stop: self.stop.clone(),
            },
            workspaces: WorkspaceApi {
                forecaster: self.forecaster(),
                state: self.state.clone(),
                bundles: self.bundles.clone(),
            },
        }
    }

    fn agent_api(&self, options: &Options) -> AgentApi {
        AgentApi {
            tunnels: self.tunnels.clone(),
            peers: self.peers.clone(),
            queries: self.queries.clone(),
            stop: self.stop.clone(),
            credentials: Arc::new(Credentials {
                state: self.state.clone(),
                fallback_ca: self.fallback_ca.clone(),
                failed_tokens: self.failed_tokens.clone(),
                agent_cert_ttl: options.agent_cert_ttl,
            }),
        }
    }

    fn link_api(&self) -> LinkApi {
        LinkApi {
            stop: self.stop.clone(),
            sync_work: Arc::new(SyncWork {
                state: self.state.clone(),
                sessions: self.sessions.clone(),
                session_limit: self.session_limit.clone(),
                bundles: self.bundles.clone(),
                metrics: self.metrics.clone(),
                stop: self.stop.clone(),
                lease_id: self.lease.id().to_owned(),
            }),
            report_status: Arc::new(ReportStatus {
                state: self.state.clone(),
                sessions: self.sessions.clone(),
                metrics: self.metrics.clone(),
            }),
            sync_services: Arc::new(SyncServices {
                state: self.state.clone(),
                sessions: self.sessions.clone(),
                exports: self.exports.clone(),
                metrics: self.metrics.clone(),
            }),
        }
    }

    fn proxy(&self, monitor: &Monitor) -> Proxy {
        let audit = Audit::new(self.state.clone(), self.stop.clone(), monitor);
        let open_requests = monitor.metric(
            "tunnel_open_requests",
            "Requests through the tunnel that have not ended",
            Gauge::default(),
        );
        Proxy {
            state: self.state.clone(),
            failed_tokens: self.failed_tokens.clone(),
            peers: self.peers.clone(),
            tunnels: self.tunnels.clone(),
            stop: self.stop.clone(),
            audit: Arc::new(audit),
            open_requests,
        }
    }
}

/// If the system does not say, there is no limit to keep clear of.
fn max_descriptors() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _hard)| soft)
}
