//! The top of the command line. Each command has a module, with its arguments beside its code.
//! What several share has a module of its own, but `delete` prints its dry run with `diff`.

mod apply;
mod backup;
mod brake;
mod broker;
mod cluster;
mod config;
mod credential;
mod delete;
mod desired;
mod diff;
mod edits;
mod events;
mod freeze;
mod get;
mod images;
mod join;
mod key_files;
mod kubeconfig;
mod kubectl;
mod notifier;
mod output;
mod rebalance;
mod recover;
mod render;
mod rollout;
mod source;
mod status;
mod suspend;
mod tally;
mod token;
mod wait;
mod wait_flags;
mod workspace;

use clap::{CommandFactory, Parser, Subcommand};

use crate::{error::Result, global::Global, terminal};

/// Delivers Kubernetes manifests to a fleet of clusters.
#[derive(Parser)]
#[command(name = "towline", version)]
pub(crate) struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Create or update Works, or cluster records
    Apply(apply::Apply),
    /// Show what an apply would change
    Diff(diff::Diff),
    /// Show what one cluster gets of a Work
    Render(render::Render),
    /// Follow and steer the rollout of a Work
    #[command(subcommand)]
    Rollout(rollout::Rollout),
    /// Hold every change to some clusters, or of a Work
    Freeze(freeze::Freeze),
    /// Lift the freeze that has exactly this scope
    Thaw(freeze::Thaw),
    /// Stop applying and repairing a Work on every cluster
    Suspend(suspend::Suspension),
    /// End a Work's suspension
    Resume(suspend::Suspension),
    /// Choose a Work's clusters, and divide its replicas, afresh
    Rebalance(rebalance::Rebalance),
    /// Follow a Git repository or an OCI artifact
    #[command(subcommand)]
    Source(source::Source),
    /// Manage what Sources and charts are fetched with
    #[command(subcommand)]
    Credential(credential::Credential),
    /// List clusters, Works, Sources, exported Services, freezes or running images
    Get(get::Get),
    /// Explain how a Work or a cluster is doing, down to its objects
    Status(status::Status),
    /// Wait for a cluster or a Work to reach a state
    #[command(subcommand)]
    Wait(wait::Wait),
    /// Install an agent in a cluster, and wait until the cluster is Ready
    Join(join::Join),
    /// Delete a Work, a cluster or a Source
    #[command(subcommand)]
    Delete(delete::Delete),
    /// Set and remove clusters' labels
    #[command(subcommand)]
    Label(cluster::Label),
    /// Approve, configure, taint, pin and share clusters
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    /// Run kubectl on many clusters, and merge their answers
    Kubectl(kubectl::Kubectl),
    /// Print a kubeconfig that reaches clusters through their agents
    Kubeconfig(kubeconfig::Kubeconfig),
    /// Serve a live page of the fleet on this machine
    Dashboard(crate::dashboard::Dashboard),
    /// Manage join tokens and access tokens
    #[command(subcommand)]
    Token(token::Token),
    /// Manage workspaces
    #[command(subcommand)]
    Workspace(workspace::Workspace),
    /// Show who did what, and what changed state
    Events(events::Events),
    /// Send events to Slack or to a webhook
    #[command(subcommand)]
    Notifier(notifier::Notifier),
    /// Save the broker's store to a file, for `towline-broker restore`
    Backup(backup::Backup),
    /// Settle what agents hold beyond a restored store
    Recover(recover::Recover),
    /// Manage the broker's certificate authority
    #[command(subcommand)]
    Ca(broker::Ca),
    /// Manage the contexts in the configuration file
    #[command(subcommand)]
    Config(config::Contexts),
    /// Print a completion script for a shell
    Completion { shell: clap_complete::Shell },
    /// Print the version of this program, and the broker's if it can be reached
    Version,
}

impl Cli {
    /// The exit status for a failure. `diff` keeps 1 for differences.
    pub(crate) fn failure_status(&self) -> u8 {
        match self.command {
            Command::Diff(_) => 2,
            _ => 1,
        }
    }
}

pub(crate) async fn run(Cli { global, command }: Cli) -> Result<()> {
    match command {
        Command::Apply(command) => command.run(&global).await,
        Command::Source(command) => command.run(&global.client()?).await,
        Command::Credential(command) => command.run(&global.client()?).await,
        Command::Get(command) => command.run(&global.client()?).await,
        Command::Status(command) => command.run(&global.client()?).await,
        Command::Wait(command) => command.run(&global.client()?).await,
        Command::Join(command) => command.run(&global.client()?).await,
        Command::Delete(command) => command.run(&global.client()?).await,
        Command::Label(command) => command.run(&global.client()?).await,
        Command::Cluster(command) => command.run(&global.client()?).await,
        Command::Token(command) => command.run(&global.client()?).await,
        Command::Workspace(command) => command.run(&global.client()?).await,
        Command::Events(command) => command.run(&global.client()?).await,
        Command::Ca(command) => command.run(&global).await,
        Command::Config(command) => command.run(&global),
        Command::Diff(command) => command.run(&global).await,
        Command::Render(command) => command.run(&global.client()?).await,
        Command::Rollout(command) => command.run(&global.client()?).await,
        Command::Freeze(command) => command.run(&global.client()?).await,
        Command::Thaw(command) => command.run(&global.client()?).await,
        Command::Suspend(command) => command.suspend(&global.client()?).await,
        Command::Resume(command) => command.resume(&global.client()?).await,
        Command::Rebalance(command) => command.run(&global.client()?).await,
        Command::Notifier(command) => command.run(&global.client()?).await,
        Command::Kubectl(command) => command.run(&global).await,
        Command::Kubeconfig(command) => command.run(&global).await,
        Command::Dashboard(command) => command.run(global.client()?).await,
        Command::Backup(command) => command.run(&global.client()?).await,
        Command::Recover(command) => command.run(&global.client()?).await,
        Command::Version => broker::version(&global).await,
        Command::Completion { shell } => {
            // The generator panics on a closed pipe, so it writes to memory.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "towline", &mut script);
            terminal::print(&String::from_utf8_lossy(&script))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_line_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn a_timeout_is_refused_where_nothing_would_wait() {
        for command in [
            "apply app -f -",
            "rollout undo app",
            "delete work app",
            "delete cluster eu",
            "source add fleet --git u",
            "source sync fleet",
        ] {
            let parses = |flags: &str| {
                Cli::try_parse_from(format!("towline {command} {flags}").split_whitespace()).is_ok()
            };
            assert!(
                parses("") && parses("--wait --timeout 2m") && !parses("--timeout 2m"),
                "{command}"
            );
        }
    }

    #[test]
    fn only_a_work_narrows_the_scope_of_a_freeze() {
        let parses = |scope: &str| {
            Cli::try_parse_from(format!("towline thaw {scope}").split_whitespace()).is_ok()
        };
        for scope in [
            "--all",
            "--work w",
            "-l a=b --work w",
            "--cluster c --work w",
        ] {
            assert!(parses(scope), "{scope}");
        }
        for scope in ["", "--all --work w", "-l a=b --cluster c", "--cluster="] {
            assert!(!parses(scope), "{scope}");
        }
    }

    #[test]
    fn an_empty_value_never_means_everything() {
        let parses = |flag, value| {
            Cli::try_parse_from(["towline", "apply", "app", "-f", "-", flag, value]).is_ok()
        };
        for flag in ["-l", "--cluster", "-w", "-n"] {
            assert!(parses(flag, "prod") && !parses(flag, ""), "{flag}");
        }
    }
}
