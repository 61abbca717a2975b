//! What the broker, the agent and the operator do around their real job: logs, traces, probes,
//! metrics and a clean stop.

mod monitor;
mod probes;

use std::{
    fmt::Display,
    io::{self, IsTerminal},
    net::SocketAddr,
    process::ExitCode,
    time::Duration,
};

pub use monitor::{CounterBy, Monitor};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    runtime,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::{net::parse_listen, traces::Traces};
use crate::model::evaluator::abort_on_other_panics;

/// Well inside the 30 s that Kubernetes gives a pod.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);
const MAX_OPEN_FILES: u64 = 1 << 20;

/// Why a program ends with a failure. `E` is the error of its own job.
#[derive(Debug, thiserror::Error)]
enum RunError<E> {
    #[error(transparent)]
    Runtime(io::Error),
    #[error("cannot listen for signals: {0}")]
    Signals(io::Error),
    #[error("cannot serve metrics on {address}: {cause}")]
    Probes {
        address: SocketAddr,
        cause: io::Error,
    },
    #[error("{0}")]
    Job(E),
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

// The flags that every server has. A doc comment here would become the program's help text.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Monitoring")]
pub struct Telemetry {
    /// Serve /metrics, /healthz and /readyz here, over plain HTTP
    #[arg(long, env = "TOWLINE_METRICS_ADDR", value_name = "IP:PORT", value_parser = parse_listen)]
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

    fn start_logging(&self, traces: Option<&Traces>) {
        let log = tracing_subscriber::fmt::layer()
            .with_target(false)
            .with_writer(io::stderr);
        let log = match self.log_format {
            LogFormat::Text => log.with_ansi(io::stderr().is_terminal()).boxed(),
            LogFormat::Json => log.json().flatten_event(true).boxed(),
        };
        let most_verbose = match traces {
            Some(_) => self.log_level.max(LevelFilter::DEBUG),
            None => self.log_level,
        };
        // Libraries stay silent at any level: they log headers and bodies, which hold tokens and
        // Secrets.
        tracing_subscriber::registry()
            .with(Targets::new().with_target("towline", most_verbose))
            .with(log.with_filter(self.log_level))
            .with(traces.map(Traces::layer))
            .init();
    }

    /// Starts the log, and the export of traces if the environment asks for it.
    fn start_logging_and_tracing(&self) -> Option<Traces> {
        match Traces::from_env() {
            Ok(traces) => {
                self.start_logging(traces.as_ref());
                traces
            }
            Err(error) => {
                self.start_logging(None);
                tracing::warn!("cannot export traces: {error}");
                None
            }
        }
    }

    /// Runs a server until it fails or is told to stop, and then gives it a deadline to finish.
    pub fn run<E: Display>(
        &self,
        mut builder: runtime::Builder,
        server: impl AsyncFnOnce(Monitor, CancellationToken) -> Result<(), E>,
    ) -> ExitCode {
        let traces = self.start_logging_and_tracing();
        abort_on_other_panics();
        allow_many_connections();
        let runtime = match builder.enable_all().build() {
            Ok(runtime) => runtime,
            Err(cause) => return exit_code::<E>(Err(RunError::Runtime(cause))),
        };
        let outcome = runtime.block_on(self.supervise(server));
        runtime.shutdown_background();
        let code = exit_code(outcome);
        if let Some(Err(error)) = traces.map(Traces::flush) {
            tracing::warn!("the last spans were not exported: {error}");
        }
        code
    }

    /// Runs a job that ends by itself. It serves no probes, and a signal ends it at once.
    pub fn run_once<E: Display>(&self, job: impl FnOnce() -> Result<(), E>) -> ExitCode {
        self.start_logging(None);
        abort_on_other_panics();
        let mut builder = runtime::Builder::new_multi_thread();
        let runtime = match builder.worker_threads(1).enable_all().build() {
            Ok(runtime) => runtime,
            Err(cause) => return exit_code::<E>(Err(RunError::Runtime(cause))),
        };
        let _inside = runtime.enter();
        exit_code(job().map_err(RunError::Job))
    }

    async fn supervise<E>(
        &self,
        server: impl AsyncFnOnce(Monitor, CancellationToken) -> Result<(), E>,
    ) -> Result<(), RunError<E>> {
        let mut terminate = signal(SignalKind::terminate()).map_err(RunError::Signals)?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(RunError::Signals)?;
        let monitor = Monitor::default();
        let stop = CancellationToken::new();
        monitor.block("start", "starting");
        let _probes = match self.metrics_addr {
            Some(address) => {
                let served = probes::serve(monitor.clone(), address).await;
                Some(served.map_err(|cause| RunError::Probes { address, cause })?)
            }
            None => None,
        };
        let deadline = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("stopping");
            monitor.block("stop", "stopping");
            stop.cancel();
            tokio::time::sleep(STOP_TIMEOUT + self.drain).await;
        };
        tokio::select! {
            outcome = server(monitor.clone(), stop.clone()) => outcome.map_err(RunError::Job),
            () = deadline => {
                tracing::warn!("stopped at the deadline, with work unfinished");
                Ok(())
            }
        }
    }
}

/// Each agent, watch and tunnelled request takes a descriptor, and the usual soft limit is 1,024.
fn allow_many_connections() {
    let raised = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_soft, hard)| {
        setrlimit(Resource::RLIMIT_NOFILE, hard.min(MAX_OPEN_FILES), hard)
    });
    if let Err(error) = raised {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

fn exit_code<E: Display>(outcome: Result<(), RunError<E>>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}
