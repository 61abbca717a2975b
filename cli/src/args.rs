//! The top of the command line. Each command's own arguments are beside its code.

use std::{env, path::PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};
use towline_common::{
    config::{Config, Context},
    names::Name,
    selector,
    text::{quote, some_of},
};

use crate::{
    client::Client,
    commands::{
        apply, backup, broker, cluster, config, delete, diff, events, get, join, kubeconfig, recover, render, rollout,
        status, token, wait, workspace,
    },
    error::{Error, Result},
};

/// Delivers Kubernetes manifests to a fleet of clusters.
#[derive(Parser)]
#[command(name = "towline", version)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub(crate) global: Global,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// The configuration file [default: ~/.config/towline/config.yaml] [env: TOWLINE_CONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The context to use instead of the current one
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The workspace to use instead of the context's
    #[arg(short, long, global = true, value_parser = label_name)]
    pub(crate) workspace: Option<String>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create or update Works, or cluster records
    Apply(apply::Apply),
    /// Show what an apply would change
    Diff(diff::Diff),
    /// Show what one cluster gets of a Work
    Render(render::Render),
    /// Follow and steer the rollout of a Work
    #[command(subcommand)]
    Rollout(rollout::Rollout),
    /// List clusters, Works or exported Services
    Get(get::Get),
    /// Explain how a Work or a cluster is doing, down to its objects
    Status(status::Status),
    /// Wait for a cluster or a Work to reach a state
    #[command(subcommand)]
    Wait(wait::Wait),
    /// Install an agent in a cluster, and wait until the cluster is Ready
    Join(join::Join),
    /// Delete a Work or a cluster
    #[command(subcommand)]
    Delete(delete::Delete),
    /// Set and remove a cluster's labels
    #[command(subcommand)]
    Label(cluster::Label),
    /// Approve, configure, taint and share clusters
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    /// Print a kubeconfig that reaches a cluster through its agent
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
    /// Save the broker's store to a file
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

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Json {
    Json,
}

impl Global {
    pub(crate) fn config_path(&self) -> Result<PathBuf> {
        let folder = || {
            let chosen = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
            chosen.or_else(|| Some(env::home_dir()?.join(".config")))
        };
        // clap would refuse an empty variable as it does an empty flag, where by custom it is as good as unset.
        let variable = env::var_os("TOWLINE_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        let path = self.config.clone().or(variable).or_else(|| Some(folder()?.join("towline/config.yaml")));
        path.ok_or_else(|| Error::failed("there is no home folder; name a configuration file with --config"))
    }

    /// The configuration, and the name of the context in use.
    pub(crate) fn load(&self) -> Result<(Config, String)> {
        let path = self.config_path()?;
        let Some(config) = Config::load(&path)? else {
            return Err(Error::Failed(format!(
                "there is no configuration at {}; point --config or TOWLINE_CONFIG at the broker's admin.yaml, \
                 or run `towline config set-context`",
                path.display()
            )));
        };
        match self.context.clone().unwrap_or_else(|| config.current_context.clone()) {
            name if name.is_empty() => {
                Err(Error::failed("no context is chosen; run `towline config use-context NAME`"))
            }
            name => Ok((config, name)),
        }
    }

    pub(crate) fn client(&self) -> Result<Client> {
        let (mut config, name) = self.load()?;
        Client::new(context(&mut config, &name)?, self.workspace.as_deref()).map_err(|problem| {
            let advice = "change it with `towline config set-context`";
            Error::Failed(format!("context {} cannot be used: {problem}; {advice}", quote(&name)))
        })
    }
}

pub(crate) fn context<'a>(config: &'a mut Config, name: &str) -> Result<&'a mut Context> {
    let known = if config.contexts.is_empty() { "none".into() } else { some_of(config.contexts.keys()) };
    let missing = || Error::Failed(format!("there is no context {}; the configuration has {known}", quote(name)));
    config.contexts.get_mut(name).ok_or_else(missing)
}

// An empty value usually comes from an unset shell variable, and to the broker it would mean "any". These refuse it.

pub(crate) fn label_name(text: &str) -> Result<String, String> {
    Name::label(text).map(|_| text.into())
}

pub(crate) fn work_name(text: &str) -> Result<String, String> {
    Name::subdomain(text).map(|_| text.into())
}

pub(crate) fn cluster_name(text: &str) -> Result<String, String> {
    Name::cluster(text).map(|_| text.into())
}

pub(crate) fn selector_text(text: &str) -> Result<String, String> {
    if text.trim().is_empty() {
        return Err("the selector is empty".into());
    }
    selector::parse(text).map(|_| text.into())
}

pub(crate) fn duration_text(text: &str) -> Result<String, String> {
    towline_common::clock::parse_duration(text).map(|_| text.into())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_command_line_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn a_timeout_is_refused_where_nothing_would_wait() {
        for command in ["apply app -f -", "rollout undo app", "delete work app", "delete cluster eu"] {
            let parses =
                |flags: &str| Cli::try_parse_from(format!("towline {command} {flags}").split_whitespace()).is_ok();
            assert!(parses("") && parses("--wait --timeout 2m") && !parses("--timeout 2m"), "{command}");
        }
    }

    #[test]
    fn an_empty_value_never_means_everything() {
        let parses = |flag, value| Cli::try_parse_from(["towline", "apply", "app", "-f", "-", flag, value]).is_ok();
        for flag in ["-l", "--cluster", "-w", "-n"] {
            assert!(parses(flag, "prod") && !parses(flag, ""), "{flag}");
        }
    }
}
