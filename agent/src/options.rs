//! The agent's command line.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use clap::{ArgAction, Args, Parser, value_parser};
use towline_common::{
    kubernetes::install::{self, Controller},
    model::{
        Invalid,
        address::Address,
        clock::{DurationError, parse_duration},
        names::{Name, parse_label},
        spec::policy::parse_settle,
    },
    runtime::{backoff::Backoff, server::Telemetry},
};

/// Runs in a member cluster: dials its broker, applies the Works that it is given, keeps them
/// applied, and reports.
#[derive(Parser)]
#[command(name = "towline-agent", version)]
pub(crate) struct Options {
    /// The name to join as. Not needed once joined, or if the token is bound to one
    #[arg(long, env = "TOWLINE_CLUSTER_NAME", value_name = "NAME", value_parser = Name::label)]
    pub(crate) cluster_name: Option<Name>,
    /// From `towline token create`. Not needed once joined
    #[arg(
        long,
        env = "TOWLINE_JOIN_TOKEN",
        value_name = "TOKEN",
        hide_env_values = true,
        conflicts_with = "join_token_file"
    )]
    pub(crate) join_token: Option<String>,
    /// A file with the join token. It is read again at each attempt
    #[arg(long, env = "TOWLINE_JOIN_TOKEN_FILE", value_name = "FILE")]
    pub(crate) join_token_file: Option<PathBuf>,
    /// Dial these, in order, instead of the address in the token
    #[arg(
        long,
        env = "TOWLINE_BROKER",
        value_name = "HOST:PORT",
        value_delimiter = ','
    )]
    pub(crate) broker: Vec<Address>,
    /// The member cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, env = "TOWLINE_KUBECONFIG", value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// Where the agent keeps its identity, its Lease and its Works
    #[arg(
        long,
        env = "TOWLINE_NAMESPACE",
        default_value = install::NAMESPACE,
        value_parser = Name::label,
    )]
    pub(crate) namespace: Name,
    /// Which of clusterStatus, execution, workStatus, serviceExport and tunnel run: '*' is all, and
    /// '-NAME' leaves one out
    #[arg(
        long,
        env = "TOWLINE_CONTROLLERS",
        default_value = "*",
        value_name = "LIST",
        value_parser = parse_controllers,
        allow_hyphen_values = true,
    )]
    pub(crate) controllers: BTreeSet<Controller>,
    /// Take a Lease first, so that only one of several replicas works
    #[arg(
        long,
        env = "TOWLINE_LEADER_ELECT",
        default_value = "true",
        value_name = "BOOL",
        action = ArgAction::Set,
    )]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub(crate) leader_elect: bool,
    /// How long a standby waits for a leader that has gone silent
    #[arg(
        long,
        env = "TOWLINE_LEASE_DURATION",
        default_value = "15s",
        value_name = "DURATION",
        value_parser = at_least_one_second,
    )]
    pub(crate) lease_duration: Duration,
    /// How long a changed workload must stay available before it is Healthy, where its Work sets no
    /// policy.settle
    #[arg(
        long,
        env = "TOWLINE_DEFAULT_SETTLE",
        default_value = "10s",
        value_name = "DURATION",
        value_parser = parse_settle,
    )]
    pub(crate) default_settle: Duration,

    #[command(flatten)]
    pub(crate) load: LoadOptions,
    #[command(flatten)]
    pub(crate) facts: FactOptions,
    #[command(flatten)]
    pub(crate) exports: ExportOptions,
    #[command(flatten)]
    pub(crate) telemetry: Telemetry,
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Load on the API server")]
pub(crate) struct LoadOptions {
    /// Requests for Works in flight at once
    #[arg(
        long,
        env = "TOWLINE_CONCURRENCY",
        default_value = "16",
        value_name = "N",
        value_parser = value_parser!(u16).range(1..),
    )]
    pub(crate) concurrency: u16,
    /// Requests a second, in the long run
    #[arg(
        long,
        env = "TOWLINE_KUBE_API_QPS",
        default_value = "2000",
        value_name = "N",
        value_parser = value_parser!(u32).range(1..),
    )]
    pub(crate) kube_api_qps: u32,
    /// Requests that may go out before --kube-api-qps applies
    #[arg(
        long,
        env = "TOWLINE_KUBE_API_BURST",
        default_value = "2000",
        value_name = "N",
        value_parser = value_parser!(u32).range(1..),
    )]
    pub(crate) kube_api_burst: u32,
    /// The delay before an object's first retry. It doubles with each failure
    #[arg(
        long,
        env = "TOWLINE_RETRY_MIN_DELAY",
        default_value = "200ms",
        value_name = "DURATION",
        value_parser = parse_duration,
    )]
    retry_min_delay: Duration,
    /// The longest delay between an object's retries
    #[arg(
        long,
        env = "TOWLINE_RETRY_MAX_DELAY",
        default_value = "15s",
        value_name = "DURATION",
        value_parser = parse_duration,
    )]
    retry_max_delay: Duration,
    /// How often everything that is watched is listed again, in case a watch missed something
    #[arg(
        long,
        env = "TOWLINE_RESYNC",
        default_value = "30m",
        value_name = "DURATION",
        value_parser = at_least_one_second,
    )]
    pub(crate) resync: Duration,
}

impl LoadOptions {
    pub(crate) fn retry(self) -> Backoff {
        Backoff {
            first: self.retry_min_delay,
            most: self.retry_max_delay.max(self.retry_min_delay),
        }
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "What the agent says of its cluster")]
pub(crate) struct FactOptions {
    /// A claim. It wins over provider, region and zones, which come from the nodes
    #[arg(
        long,
        env = "TOWLINE_CLAIM",
        value_name = "KEY=VALUE",
        value_delimiter = ',',
        value_parser = parse_label,
    )]
    pub(crate) claim: Vec<(String, String)>,
    /// A URL at which others reach this cluster's API server
    #[arg(
        long,
        env = "TOWLINE_EXTERNAL_URL",
        value_name = "URL",
        value_delimiter = ','
    )]
    pub(crate) external_url: Vec<String>,
    /// The PEM certificates that sign for --external-url
    #[arg(long, env = "TOWLINE_EXTERNAL_CA_FILE", value_name = "FILE")]
    pub(crate) external_ca_file: Option<PathBuf>,
    /// The proxy through which others reach --external-url
    #[arg(
        long,
        env = "TOWLINE_EXTERNAL_PROXY_URL",
        value_name = "URL",
        hide_env_values = true
    )]
    pub(crate) external_proxy_url: Option<String>,
    /// The least time between two reports of facts. The version and the APIs are read at six times
    /// this
    #[arg(
        long,
        env = "TOWLINE_FACTS_INTERVAL",
        default_value = "10s",
        value_name = "DURATION",
        value_parser = parse_duration,
    )]
    pub(crate) facts_interval: Duration,
    /// How often the API server is asked whether it is ready
    #[arg(
        long,
        env = "TOWLINE_API_PROBE_INTERVAL",
        default_value = "5s",
        value_name = "DURATION",
        value_parser = parse_duration,
    )]
    pub(crate) api_probe_interval: Duration,
    /// Failed probes in a row that make the cluster NotReady
    #[arg(
        long,
        env = "TOWLINE_API_FAILURE_THRESHOLD",
        default_value = "3",
        value_name = "N",
        value_parser = value_parser!(u32).range(1..),
    )]
    pub(crate) api_failure_threshold: u32,
    /// Good probes in a row that make it Ready again
    #[arg(
        long,
        env = "TOWLINE_API_SUCCESS_THRESHOLD",
        default_value = "1",
        value_name = "N",
        value_parser = value_parser!(u32).range(1..),
    )]
    pub(crate) api_success_threshold: u32,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Services")]
pub(crate) struct ExportOptions {
    /// Install the ServiceExport and ServiceImport CRDs if they are absent, and upgrade those that
    /// an agent installed
    #[arg(
        long,
        env = "TOWLINE_INSTALL_SERVICE_CRDS",
        default_value = "true",
        value_name = "BOOL",
        action = ArgAction::Set,
    )]
    pub(crate) install_service_crds: bool,
}

/// Why a flag's value is refused. clap names the flag.
#[derive(Debug, thiserror::Error)]
enum ValueError {
    #[error("{}", .0.problem)]
    Controllers(Invalid),
    #[error(transparent)]
    Duration(#[from] DurationError),
    #[error("it must be at least 1s")]
    UnderOneSecond,
}

fn parse_controllers(text: &str) -> Result<BTreeSet<Controller>, ValueError> {
    let words: Vec<_> = text.split(',').map(|word| word.trim().to_owned()).collect();
    install::running_controllers(&words, "").map_err(ValueError::Controllers)
}

fn at_least_one_second(text: &str) -> Result<Duration, ValueError> {
    let duration = parse_duration(text)?;
    if duration.as_secs() < 1 {
        return Err(ValueError::UnderOneSecond);
    }
    Ok(duration)
}
