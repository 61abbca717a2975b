//! `wait`: until a cluster or a Work is in a state.

use std::time::Duration;

use clap::Subcommand;
use towline_common::model::{
    clock::parse_duration,
    states::{ClusterState, WorkState},
};
use towline_proto::v1;

use crate::{
    args,
    client::Client,
    error::Result,
    terminal,
    waiting::{self, Awaited, ClusterGoal, Key, WorkGoal},
};

#[derive(Subcommand)]
pub(super) enum Wait {
    /// Wait for a cluster, which need not have joined yet
    Cluster {
        #[arg(value_parser = args::cluster_name)]
        name: String,
        /// Pending, Ready, NotReady, Unknown or Removing
        #[arg(long = "for", default_value = "Ready")]
        state: ClusterState,
        /// How long to wait
        #[arg(long, default_value = "5m", value_parser = parse_duration)]
        timeout: Duration,
    },
    /// Wait for a Work, at whatever revision
    Work {
        #[arg(value_parser = args::work_name)]
        name: String,
        /// Pending, Progressing, Healthy, Degraded, Failed, Unknown or Deleting
        #[arg(long = "for", default_value = "Healthy")]
        state: WorkState,
        /// How long to wait
        #[arg(long, default_value = "5m", value_parser = parse_duration)]
        timeout: Duration,
    },
}

impl Wait {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Cluster {
                name,
                state,
                timeout,
            } => {
                wait::<v1::Cluster>(
                    client,
                    &name,
                    ClusterGoal::State(state),
                    state.as_str(),
                    timeout,
                )
                .await
            }
            Self::Work {
                name,
                state,
                timeout,
            } => {
                wait::<v1::Work>(
                    client,
                    &name,
                    WorkGoal::State(state),
                    state.as_str(),
                    timeout,
                )
                .await
            }
        }
    }
}

async fn wait<R: Awaited>(
    client: &Client,
    name: &str,
    goal: R::Goal,
    state: &str,
    timeout: Duration,
) -> Result<()> {
    let key = Key {
        workspace: client.workspace(),
        name: name.into(),
    };
    waiting::wait_for::<R>(client, [(key, goal)], timeout).await?;
    terminal::say(&format!("{} is {state}", R::qualify(name)))
}
