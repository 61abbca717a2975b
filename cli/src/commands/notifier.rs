//! `notifier`: where a workspace's events are sent.

use std::path::PathBuf;

use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};
use towline_proto::v1;

use super::{
    key_files::read_line,
    output::{Format, print_list},
};
use crate::{args, client::Client, document::Resource, error::Result, terminal, view};

#[derive(Subcommand)]
pub(super) enum Notifier {
    /// Send the workspace's events to a URL, from now on
    Add(Add),
    /// List notifiers, with their states and backlogs
    List {
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// Send one test message now, and fail unless the receiver accepts it
    Test {
        #[arg(value_parser = args::notifier_name)]
        name: String,
    },
    /// Delete a notifier. Its backlog is not sent
    Delete {
        #[arg(value_parser = args::notifier_name)]
        name: String,
    },
}

#[derive(Args)]
pub(super) struct Add {
    #[arg(value_parser = args::notifier_name)]
    name: String,
    /// Where to post. It is kept as a secret, and only its host is ever shown
    #[arg(
        long,
        env = "TOWLINE_NOTIFIER_URL",
        hide_env_values = true,
        value_parser = NonEmptyStringValueParser::new()
    )]
    url: String,
    /// What the messages look like
    #[arg(long, default_value = "cloudevents", value_parser = ["cloudevents", "slack"])]
    format: String,
    /// Sign with the secret in this file, or - for standard input. Without it, a secret is made for
    /// cloudevents and printed once
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Send the events with this reason; may be repeated. The default is failures, recoveries,
    /// halts, freezes and silent clusters
    #[arg(long, value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    reason: Vec<String>,
    /// If it exists, give it these settings. It keeps its backlog, and its secret unless one is
    /// given
    #[arg(long)]
    replace: bool,
    /// Check it, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Notifier {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Add(add) => add.run(client).await,
            Self::List { output } => print_list(&client.notifiers().await?, output),
            Self::Test { name } => test(client, &name).await,
            Self::Delete { name } => delete(client, &name).await,
        }
    }
}

impl Add {
    async fn run(self, client: &Client) -> Result<()> {
        let secret = match &self.secret_file {
            Some(path) => read_line("--secret-file", path)?,
            None => String::new(),
        };
        let request = v1::AddNotifierRequest {
            workspace: client.workspace(),
            name: self.name.clone(),
            url: self.url,
            format: self.format,
            secret,
            reasons: self.reason,
            replace: self.replace,
            validate_only: self.dry_run,
        };
        let added = client
            .call(async |api| api.notifiers().add_notifier(request).await)
            .await?;
        let name = v1::Notifier::qualify(&self.name);
        terminal::say(&view::outcome(&name, &added.outcome, self.dry_run))?;
        if !added.secret.is_empty() {
            terminal::note("Its messages are signed with this secret, which is not shown again:");
            terminal::say(&added.secret)?;
        }
        Ok(())
    }
}

async fn test(client: &Client, name: &str) -> Result<()> {
    let request = v1::TestNotifierRequest {
        workspace: client.workspace(),
        name: name.into(),
        validate_only: false,
    };
    let sent = client
        .call(async |api| api.notifiers().test_notifier(request).await)
        .await?;
    let name = v1::Notifier::qualify(name);
    terminal::say(&format!("{name} delivered the test {}", sent.message_id))
}

async fn delete(client: &Client, name: &str) -> Result<()> {
    let request = v1::DeleteNotifierRequest {
        workspace: client.workspace(),
        name: name.into(),
        validate_only: false,
    };
    client
        .call(async |api| api.notifiers().delete_notifier(request).await)
        .await?;
    terminal::say(&format!("{} deleted", v1::Notifier::qualify(name)))
}
