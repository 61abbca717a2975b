//! The operator's command line.

use std::{path::PathBuf, time::Duration};

use clap::{ArgAction, Args, Parser, Subcommand};
use towline_common::{
    kubernetes::install,
    model::{clock::parse_duration, names::Name},
    runtime::server::Telemetry,
};

/// Runs the controllers for Towline's custom resources.
#[derive(Parser)]
#[command(name = "towline-operator", version)]
pub(crate) struct Options {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Install, upgrade and repair the agents that Agent resources describe
    Member {
        /// The image of an agent whose resource names none
        #[arg(
            long,
            env = "TOWLINE_AGENT_IMAGE",
            value_name = "IMAGE",
            default_value_t = install::default_image()
        )]
        agent_image: String,
        #[command(flatten)]
        serving: ServeOptions,
    },
    /// Drive brokers from the custom resources of a control-plane cluster
    Hub(ServeOptions),
    /// Print the CustomResourceDefinitions
    Crds {
        /// Write a file for each into this folder instead
        #[arg(long, env = "TOWLINE_OUTPUT_DIR", value_name = "DIR")]
        output_dir: Option<PathBuf>,
    },
}

#[derive(Args)]
pub(crate) struct ServeOptions {
    /// The cluster that holds the resources [default: $KUBECONFIG, ~/.kube/config, or the pod's
    /// service account]
    #[arg(long, env = "TOWLINE_KUBECONFIG", value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The operator's own namespace, for its Lease and the Secrets that it is given
    #[arg(
        long,
        env = "TOWLINE_NAMESPACE",
        default_value = "towline-operator",
        value_parser = Name::label
    )]
    pub(crate) namespace: Name,
    /// Take a Lease first, so that only one of several replicas works
    #[arg(
        long,
        env = "TOWLINE_LEADER_ELECT",
        default_value = "true",
        value_name = "BOOL",
        action = ArgAction::Set
    )]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub(crate) leader_elect: bool,
    /// How long a standby waits for a leader that has gone silent
    #[arg(
        long,
        env = "TOWLINE_LEASE_DURATION",
        default_value = "15s",
        value_name = "DURATION",
        value_parser = parse_duration
    )]
    pub(crate) lease_duration: Duration,

    #[command(flatten)]
    pub(crate) telemetry: Telemetry,
}
