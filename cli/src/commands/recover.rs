//! `recover`: settles what agents hold beyond a restored store.

use clap::{ArgGroup, Args, builder::NonEmptyStringValueParser};
use tonic::Code;
use towline_common::model::{states::RecoverySource, text::list_some};
use towline_proto::v1;

use crate::{
    args::{self, Json},
    client::{Client, LONG_CALL_TIMEOUT},
    document,
    error::{Error, Result},
    terminal,
    view::recovery,
};

#[derive(Args)]
#[command(
    group(ArgGroup::new("decision")),
    after_help = "Without a decision, it shows what differs and changes nothing."
)]
pub(super) struct Recover {
    /// Take the Works back from the agents, and deliver them to the rest of their clusters
    #[arg(long, group = "decision")]
    accept_agent: bool,
    /// Overrule the agents: they go back to what the store has, and delete Works that it lacks
    #[arg(long, group = "decision")]
    accept_broker: bool,
    /// Decide only this Work [default: all, in every workspace]
    #[arg(long, requires = "decision", value_name = "[WORKSPACE/]NAME", value_parser = work_path)]
    work: Vec<String>,
    /// Take content only from this cluster [default: from whichever holds the newest]
    #[arg(long, requires = "decision", conflicts_with = "accept_broker")]
    #[arg(value_name = "CLUSTER", value_parser = args::cluster_name)]
    trust: Vec<String>,
    /// Go ahead only if the plan is still the one with this id
    #[arg(
        long,
        requires = "decision",
        value_name = "ID",
        value_parser = NonEmptyStringValueParser::new()
    )]
    plan: Option<String>,
    /// Show the plan, and stop
    #[arg(long)]
    dry_run: bool,
    /// Go ahead without asking
    #[arg(short, long, requires = "decision")]
    yes: bool,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

fn work_path(text: &str) -> Result<String, args::ArgError> {
    // As `get works -o name` prints it. A Work of the workspace "work" is work/work/NAME.
    let path = text.strip_prefix("work/").unwrap_or(text);
    match path.split_once('/') {
        Some((workspace, name)) => {
            args::label_name(workspace)?;
            args::subdomain_name(name)?;
            Ok(path.into())
        }
        None => args::subdomain_name(path),
    }
}

impl Recover {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let decision = self.decision(client);
        let request = v1::PlanRecoveryRequest {
            decision: decision.clone(),
        };
        let plan = client
            .call_with_timeout(LONG_CALL_TIMEOUT, async |api| {
                api.recovery().plan_recovery(request).await
            })
            .await?;
        if !plan.silent_clusters.is_empty() {
            let silent = list_some(&plan.silent_clusters);
            terminal::warn(&format!(
                "these clusters are not connected, and may hold more than is shown: {silent}"
            ));
        }
        let text = recovery::plan(&plan.works);
        if decision.is_none() || self.dry_run || !(self.yes || terminal::can_prompt()) {
            terminal::print(&match self.output {
                Some(Json::Json) => document::json(&document::write(&plan)?),
                None => text,
            })?;
            return self.stop(&plan);
        }

        // The plan goes where the question does, so that nobody agrees to one that went into a
        // pipe.
        if self.yes && self.output.is_none() {
            terminal::print(&text)?
        } else {
            terminal::note_lines(&text)
        }
        let changed =
            || Error::failed("the plan has changed, so nothing was done; look at it again");
        if self
            .plan
            .as_ref()
            .is_some_and(|reviewed| *reviewed != plan.plan_id)
        {
            return Err(changed());
        }
        if !self.yes && !terminal::confirm("Go ahead?").await {
            return Err(Error::failed("nothing was changed"));
        }
        let request = v1::RecoverRequest {
            decision,
            plan_id: plan.plan_id,
        };
        let done = client
            .call_with_timeout(LONG_CALL_TIMEOUT, async |api| {
                api.recovery().recover(request).await
            })
            .await;
        let done = done.map_err(|error| {
            if error.is(Code::Aborted) {
                changed()
            } else {
                error
            }
        })?;
        terminal::print(&match self.output {
            Some(Json::Json) => document::json(&document::write(&done)?),
            None => recovery::result(&done.works),
        })
    }

    fn decision(&self, client: &Client) -> Option<v1::Decision> {
        let accept = if self.accept_agent {
            RecoverySource::Agent
        } else if self.accept_broker {
            RecoverySource::Broker
        } else {
            return None;
        };
        // Only the broker's admin may recover.
        let workspace = client.workspace_or("");
        let in_full = |work: &String| {
            if work.contains('/') {
                work.clone()
            } else {
                format!("{workspace}/{work}")
            }
        };
        let works = self.work.iter().map(in_full).collect();
        Some(v1::Decision {
            accept: accept.to_string(),
            works,
            trusted_clusters: self.trust.clone(),
        })
    }

    /// Ends a run that has only shown the plan.
    fn stop(&self, plan: &v1::PlanRecoveryResponse) -> Result<()> {
        if self.accept_agent || self.accept_broker {
            let advice = format!(
                "Nothing was changed. To carry this out, add --yes --plan {}",
                plan.plan_id
            );
            if !self.dry_run {
                return Err(Error::Failed(advice));
            }
            terminal::note(&advice);
        } else if !plan.works.is_empty() {
            terminal::note(
                "To decide, add --accept-agent or --accept-broker. Each shows its plan first.",
            );
        }
        Ok(())
    }
}
