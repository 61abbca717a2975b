//! `source sync`: asks for a fetch, and waits for its outcome.

use std::time::Duration;

use clap::{Args, builder::NonEmptyStringValueParser};
use tokio::time::{sleep, timeout};
use towline_common::{
    model::{clock::parse_duration, states::SourceState},
    runtime::backoff::Backoff,
};
use towline_proto::v1;

use crate::{
    args,
    client::Client,
    document::Resource,
    error::{Error, Result},
    terminal::{self, Progress},
    view::{format_state, holds, sources::describe_applied},
};

/// Sources have no watch.
const POLL_BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(20),
    most: Duration::from_millis(500),
};

#[derive(Args)]
pub(crate) struct Sync {
    #[arg(value_parser = args::source_name)]
    name: String,
    /// Wait until it has been fetched and applied, and fail if that fails
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, requires = "wait", default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
    /// Apply the revision that the brake has held, and no later one
    #[arg(short, long)]
    yes: bool,
    /// The commit or digest that was reviewed, or its start. Fail if another one is held
    #[arg(long, requires = "yes", value_parser = NonEmptyStringValueParser::new())]
    revision: Option<String>,
}

impl Sync {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let confirmed = self.yes.then(|| self.revision.unwrap_or_default());
        let request = SyncRequest::send(client, &self.name, confirmed).await?;
        let name = v1::Source::qualify(&self.name);
        if !self.wait {
            return terminal::say(&format!("{name} sync requested"));
        }
        let applied = request.wait(client, self.timeout).await?;
        terminal::say(&format!("{name} synced {}", describe_applied(&applied)))
    }
}

/// One that the broker has accepted.
pub(super) struct SyncRequest {
    name: String,
    uid: String,
    number: u64,
}

impl SyncRequest {
    /// `confirmed` is the start of the revision that may pass the brake.
    pub(super) async fn send(
        client: &Client,
        name: &str,
        confirmed: Option<String>,
    ) -> Result<Self> {
        let request = v1::SyncSourceRequest {
            workspace: client.workspace(),
            name: name.into(),
            confirm: confirmed.is_some(),
            revision: confirmed.unwrap_or_default(),
            validate_only: false,
        };
        let response = client
            .call(async |api| api.sources().sync_source(request).await)
            .await?;
        let source = response.source.unwrap_or_default();
        Ok(Self {
            name: name.into(),
            uid: source.metadata.unwrap_or_default().uid,
            number: response.sync,
        })
    }

    /// Returns the status of a sync that succeeded, having printed its warnings.
    pub(super) async fn wait(&self, client: &Client, limit: Duration) -> Result<v1::SourceStatus> {
        let timed_out = |_| {
            Error::Failed(format!(
                "timed out after {limit:?}; the sync goes on, and `towline get source {}` shows how it ends",
                self.name
            ))
        };
        let status = timeout(limit, self.poll(client))
            .await
            .map_err(timed_out)??;
        for warning in &status.warnings {
            terminal::warn(warning);
        }
        self.warn_of_holds(client).await;
        Ok(status)
    }

    /// The sync has succeeded whether or not its Works can be read.
    async fn warn_of_holds(&self, client: &Client) {
        let mut works = match client.works("").await {
            Ok(works) => works,
            Err(error) => return terminal::warn(&format!("cannot tell what is held: {error}")),
        };
        let owner = v1::Source::qualify(&self.name);
        works.retain(|work| work.metadata().is_some_and(|it| it.owner == owner));
        for line in holds::lines_of_works(&works) {
            terminal::warn(&line);
        }
    }

    async fn poll(&self, client: &Client) -> Result<v1::SourceStatus> {
        let progress = Progress::new();
        let mut polls = 0;
        loop {
            polls += 1;
            sleep(POLL_BACKOFF.half_jitter(polls)).await;
            let line = match client.source(&self.name).await {
                Ok(source) => match self.outcome(source)? {
                    Some(status) => return Ok(status),
                    None => format!("waiting for {} to sync", v1::Source::qualify(&self.name)),
                },
                // The request is stored, so a broker that restarts carries it out.
                Err(error) if error.is_transient() => format!("{error}; trying again"),
                Err(error) => return Err(error),
            };
            progress.show(vec![line]);
        }
    }

    /// None while the sync has not ended.
    fn outcome(&self, source: v1::Source) -> Result<Option<v1::SourceStatus>> {
        let name = v1::Source::qualify(&self.name);
        if source.metadata.unwrap_or_default().uid != self.uid {
            return Err(Error::Failed(format!("{name} was deleted, and made again")));
        }
        let status = source.status.unwrap_or_default();
        if status.state == SourceState::Suspended {
            return Err(Error::Failed(format!("{name} was suspended")));
        }
        if status.answered_sync < self.number || status.state == SourceState::Pending {
            return Ok(None);
        }
        if status.state == SourceState::Synced {
            return Ok(Some(status));
        }
        let state = format_state(&status.state, &status.reason, &status.message);
        Err(Error::Failed(format!("{name} is {state}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(uid: &str, state: &str, answered_sync: u64) -> Result<bool> {
        let request = SyncRequest {
            name: "fleet".into(),
            uid: "first".into(),
            number: 2,
        };
        let source = v1::Source {
            metadata: Some(v1::Metadata {
                uid: uid.into(),
                ..Default::default()
            }),
            spec: None,
            status: Some(v1::SourceStatus {
                state: state.into(),
                answered_sync,
                ..Default::default()
            }),
        };
        Ok(request.outcome(source)?.is_some())
    }

    #[test]
    fn the_outcome_of_an_earlier_sync_ends_no_wait() {
        assert!(!outcome("first", "Synced", 1).unwrap());
        assert!(!outcome("first", "Failed", 1).unwrap());
        assert!(!outcome("first", "Pending", 2).unwrap());
        assert!(outcome("first", "Synced", 2).unwrap());
        assert!(outcome("first", "Failed", 2).is_err());
    }

    #[test]
    fn the_brokers_advice_to_confirm_is_given_once() {
        let request = SyncRequest {
            name: "fleet".into(),
            uid: String::new(),
            number: 0,
        };
        let source = v1::Source {
            status: Some(v1::SourceStatus {
                state: "Failed".into(),
                reason: "NeedsConfirmation".into(),
                message: "`towline source sync fleet --yes --revision abc` goes ahead".into(),
                ..Default::default()
            }),
            ..Default::default()
        };
        let message = request.outcome(source).unwrap_err().to_string();
        assert_eq!(message.matches("--yes").count(), 1, "{message}");
    }

    #[test]
    fn a_request_that_nobody_will_answer_ends_the_wait() {
        assert!(outcome("first", "Suspended", 1).is_err());
        assert!(outcome("second", "Synced", 2).is_err());
    }
}
