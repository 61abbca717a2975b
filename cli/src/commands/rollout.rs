//! `rollout`: follows and steers a revision on its way through the fleet.

use std::time::Duration;

use clap::{ArgAction, Args, Subcommand, value_parser};
use towline_common::model::clock::{Time, parse_duration};
use towline_proto::v1;

use super::{brake::with_confirmation, diff::DiffRevisions, wait_flags::WaitFlags};
use crate::{
    args::{self, Json},
    client::{Client, LONG_CALL_TIMEOUT, Manifests},
    document::{self, Resource},
    error::{Error, Result},
    terminal,
    view::{
        self, rollout,
        rows::{Columns, Row},
    },
    waiting::{self, Key, WorkGoal},
};

#[derive(Subcommand)]
pub(super) enum Rollout {
    /// Follow a rollout by stage until it completes; fail if it halts or rolls back
    Status(Status),
    /// List the revisions that are kept: who made each, when, and how it ended
    History(History),
    /// Show how two revisions differ
    Diff(DiffRevisions),
    /// Give the revision to no further cluster
    Pause(WorkArgument),
    /// End a pause, or go on past a halt
    Resume(WorkArgument),
    /// Approve the stage that waits for it, or pass one that waits only for its soak or for
    /// minHealthy
    Promote {
        #[command(flatten)]
        target: WorkArgument,
        /// Refuse unless the rollout is at this stage, so that a repeat does not promote the next
        #[arg(long, value_name = "NAME", value_parser = args::label_name)]
        stage: Option<String>,
        /// Refuse unless this is the latest revision, so that nothing newer ships unseen
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        revision: Option<u32>,
    },
    /// Make a new revision with the content of an earlier one
    Undo(Undo),
}

#[derive(Args)]
pub(super) struct WorkArgument {
    #[arg(value_parser = args::work_name)]
    work: String,
    /// Have the broker check everything, and store nothing
    #[arg(long)]
    dry_run: bool,
}

impl WorkArgument {
    fn report(&self, work: Option<&v1::Work>, done: &str) -> Result<()> {
        terminal::say(&view::outcome(
            &v1::Work::qualify(&self.work),
            done,
            self.dry_run,
        ))?;
        if !self.dry_run
            && let Some(status) = work.and_then(rollout::of)
        {
            terminal::note(&format!("rollout {}", rollout::summary(status)));
        }
        Ok(())
    }
}

impl Rollout {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let workspace = client.workspace();
        match self {
            Self::Status(status) => status.run(client).await,
            Self::History(history) => history.run(client).await,
            Self::Diff(diff) => diff.run(client).await,
            Self::Undo(undo) => undo.run(client).await,
            Self::Pause(target) => {
                let name = target.work.clone();
                let validate_only = target.dry_run;
                let request = v1::PauseRolloutRequest {
                    workspace,
                    name,
                    validate_only,
                    ..Default::default()
                };
                let answer = client
                    .call(async |api| api.works().pause_rollout(request).await)
                    .await?;
                target.report(answer.work.as_ref(), "paused")
            }
            Self::Resume(target) => {
                let name = target.work.clone();
                let validate_only = target.dry_run;
                let request = v1::ResumeRolloutRequest {
                    workspace,
                    name,
                    validate_only,
                    ..Default::default()
                };
                let answer = client
                    .call(async |api| api.works().resume_rollout(request).await)
                    .await?;
                target.report(answer.work.as_ref(), "resumed")
            }
            Self::Promote {
                target,
                stage,
                revision,
            } => {
                let request = v1::PromoteRolloutRequest {
                    workspace,
                    name: target.work.clone(),
                    validate_only: target.dry_run,
                    stage: stage.unwrap_or_default(),
                    revision: revision.unwrap_or_default(),
                    ..Default::default()
                };
                let answer = client
                    .call(async |api| api.works().promote_rollout(request).await)
                    .await?;
                target.report(answer.work.as_ref(), "promoted")
            }
        }
    }
}

#[derive(Args)]
pub(super) struct Status {
    #[arg(value_parser = args::work_name)]
    work: String,
    /// With false, show the rollout as it is now and do not wait
    #[arg(long, action = ArgAction::Set, default_value = "true", value_name = "BOOL")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    watch: bool,
    /// Fail if another revision takes this one's place [default: follow the latest]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    revision: Option<u32>,
    /// Also succeed when a stage is waiting for approval
    #[arg(long)]
    until_approval: bool,
    /// How long to wait [default: no limit]
    #[arg(long, value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

impl Status {
    async fn run(self, client: &Client) -> Result<()> {
        let mut work = client.work(&self.work, Manifests::Omit).await?;
        let ended = waiting::why_ended(&work.status.clone().unwrap_or_default(), self.revision);
        if self.watch && ended.is_none() {
            let v1::Metadata {
                workspace,
                name,
                uid,
                ..
            } = work.metadata.clone().unwrap_or_default();
            let key = Key { workspace, name };
            let goal = WorkGoal::RolledOut {
                uid,
                revision: self.revision,
                until_approval: self.until_approval,
            };
            let limit = self.timeout.unwrap_or(Duration::MAX);
            match waiting::wait_for_resources::<v1::Work>(client, [(key, goal)], limit).await {
                Ok(mut met) => work = met.pop().unwrap_or(work),
                Err(error) => {
                    // The error tells people of each stage; a script still gets its document, if
                    // there is a Work.
                    if let (Some(Json::Json), Ok(work)) =
                        (self.output, client.work(&self.work, Manifests::Omit).await)
                    {
                        self.print(&work)?;
                    }
                    return Err(error);
                }
            }
        }
        self.print(&work)?;
        match ended {
            Some(why) => {
                let message = format!("{} {why}", work.qualified_name());
                Err(Error::Failed(terminal::clean(&message)))
            }
            None => Ok(()),
        }
    }

    fn print(&self, work: &v1::Work) -> Result<()> {
        terminal::print(&match self.output {
            Some(Json::Json) => document::json(&document::write(work)?["status"]),
            None => rollout::report(work),
        })
    }
}

#[derive(Args)]
pub(super) struct History {
    #[arg(value_parser = args::work_name)]
    work: String,
    /// Print the Work with the content of this revision
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    revision: Option<u32>,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

impl History {
    async fn run(self, client: &Client) -> Result<()> {
        if let Some(revision) = self.revision {
            // The status would be that of the latest revision.
            let work = document::write(&v1::Work {
                status: None,
                ..client.revision(&self.work, revision).await?
            })?;
            return terminal::print(&match self.output {
                Some(Json::Json) => document::json(&work),
                None => document::yaml(&work)?,
            });
        }
        let request = v1::ListRevisionsRequest {
            workspace: client.workspace(),
            name: self.work,
        };
        let revisions = client
            .call(async |api| api.works().list_revisions(request).await)
            .await?
            .revisions;
        terminal::print(&match self.output {
            Some(Json::Json) => document::json(&document::write_list(&revisions)?),
            None => v1::Revision::table(&revisions, Columns::Usual, Time::now()),
        })
    }
}

#[derive(Args)]
pub(super) struct Undo {
    #[command(flatten)]
    target: WorkArgument,
    /// The revision to go back to [default: the last with other content that completed, and has not
    /// halted since]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    to_revision: Option<u32>,
    /// Skip soaks and approvals, pass closed windows, and end a pause
    #[arg(long)]
    now: bool,
    #[command(flatten)]
    wait_flags: WaitFlags,
    /// Go ahead even if this prunes most of the Work's objects
    #[arg(short, long)]
    yes: bool,
}

impl Undo {
    async fn run(self, client: &Client) -> Result<()> {
        let attempt = async |confirm| {
            let request = v1::UndoRolloutRequest {
                workspace: client.workspace(),
                name: self.target.work.clone(),
                validate_only: self.target.dry_run,
                to_revision: self.to_revision.unwrap_or_default(),
                confirm,
                now: self.now,
                ..Default::default()
            };
            client
                .call_with_timeout(LONG_CALL_TIMEOUT, async |api| {
                    api.works().undo_rollout(request).await
                })
                .await
        };
        let undone = with_confirmation(self.yes, attempt).await?;
        let work = undone.work.unwrap_or_default();
        let revision = work.status.as_ref().map_or(0, |status| status.revision);
        self.target
            .report(None, &format!("undone, as revision {revision}"))?;
        terminal::note(&format!(
            "revision {revision} has the content of revision {}",
            undone.restored_revision
        ));
        if let Some(blocked_reason) = view::explain::blocked_reason(&work) {
            terminal::warn(&blocked_reason);
        }
        self.wait_flags.wait_for_delivery(client, vec![work]).await
    }
}
