//! What the broker, the agent and the operator do around their real job: logs, probes, metrics and a clean stop.

mod probes;

use std::{fmt::Display, io::IsTerminal, net::SocketAddr, process::ExitCode, time::Duration};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
pub use probes::Monitor;
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::model::evaluator::abort_on_other_panics;

/// Counters that one label tells apart.
pub type CounterBy = Family<[(&'static str, &'static str); 1], Counter>;

/// Well inside the 30 s that Kubernetes gives a pod.
const STOP_DEADLINE: Duration = Duration::from_secs(8);

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Monitoring")]
pub struct Telemetry {
    /// Serve /metrics, /healthz and /readyz here, over plain HTTP
    #[arg(long, env = "TOWLINE_METRICS_ADDR", value_name = "IP:PORT", value_parser = crate::runtime::net::parse_listen)]
    metrics_addr: Option<SocketAddr>,
    /// The format of the log on standard error
    #[arg(long, env = "TOWLINE_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// error, warn, info or debug
    #[arg(
        long,
        env = "TOWLINE_LOG_LEVEL",
        default_value = "info",
        value_name = "LEVEL"
    )]
    log_level: LevelFilter,
    #[arg(skip)]
    drain: Duration,
}

impl Telemetry {
    /// Gives a stop this much longer.
    pub fn draining(self, drain: Duration) -> Self {
        Self { drain, ..self }
    }

    fn start_logging(&self) {
        // Libraries stay silent at any level: they log headers and bodies, which hold tokens and Secrets.
        let registry = tracing_subscriber::registry()
            .with(Targets::new().with_target("towline", self.log_level));
        let layer = tracing_subscriber::fmt::layer()
            .with_target(false)
            .with_writer(std::io::stderr);
        match self.log_format {
            LogFormat::Text => registry
                .with(layer.with_ansi(std::io::stderr().is_terminal()))
                .init(),
            LogFormat::Json => registry.with(layer.json().flatten_event(true)).init(),
        }
    }

    /// Runs a server until it fails or is told to stop, and then gives it a deadline to finish.
    pub fn run<E: Display>(
        &self,
        mut runtime: tokio::runtime::Builder,
        server: impl AsyncFnOnce(Monitor, CancellationToken) -> Result<(), E>,
    ) -> ExitCode {
        self.start_logging();
        abort_on_other_panics();
        allow_many_connections();
        let outcome = runtime
            .enable_all()
            .build()
            .map_err(|error| error.to_string())
            .and_then(|runtime| {
                let outcome = runtime.block_on(self.supervise(server));
                runtime.shutdown_background();
                outcome
            });
        exit_code(outcome)
    }

    /// Runs a job that ends by itself. It serves no probes, and a signal ends it at once.
    pub fn run_once<E: Display>(&self, job: impl FnOnce() -> Result<(), E>) -> ExitCode {
        self.start_logging();
        abort_on_other_panics();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build();
        exit_code(
            runtime
                .map_err(|error| error.to_string())
                .and_then(|runtime| {
                    let _inside = runtime.enter();
                    job().map_err(|error| error.to_string())
                }),
        )
    }

    async fn supervise<E: Display>(
        &self,
        server: impl AsyncFnOnce(Monitor, CancellationToken) -> Result<(), E>,
    ) -> Result<(), String> {
        let listen =
            |kind| signal(kind).map_err(|error| format!("cannot listen for signals: {error}"));
        let (mut terminate, mut interrupt) = (
            listen(SignalKind::terminate())?,
            listen(SignalKind::interrupt())?,
        );
        let (monitor, stop) = (Monitor::default(), CancellationToken::new());
        monitor.block("start", "starting");
        let _probes = match self.metrics_addr {
            Some(address) => Some(
                monitor
                    .serve(address)
                    .await
                    .map_err(|error| format!("cannot serve metrics on {address}: {error}"))?,
            ),
            None => None,
        };
        let deadline = async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            tracing::info!("stopping");
            monitor.block("stop", "stopping");
            stop.cancel();
            tokio::time::sleep(STOP_DEADLINE + self.drain).await;
        };
        tokio::select! {
            outcome = server(monitor.clone(), stop.clone()) => outcome.map_err(|error| error.to_string()),
            () = deadline => {
                tracing::warn!("stopped at the deadline, with work unfinished");
                Ok(())
            }
        }
    }
}

/// Each agent, watch and tunnelled request takes a descriptor, and the usual soft limit is 1,024.
fn allow_many_connections() {
    let raise = |(_, hard): (u64, u64)| setrlimit(Resource::RLIMIT_NOFILE, hard.min(1 << 20), hard);
    if let Err(error) = getrlimit(Resource::RLIMIT_NOFILE).and_then(raise) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

fn exit_code(outcome: Result<(), String>) -> ExitCode {
    outcome
        .inspect_err(|error| tracing::error!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
