//! `cluster taint`, `cordon` and `uncordon`.

use clap::Args;
use towline_common::model::{
    UnknownWord,
    names::{LabelError, check_label_key, check_label_value},
    states::{CORDON, TaintEffect},
    text::quote,
};
use towline_proto::v1;

use super::target::{NameOr, OperandError, Target, TargetFlags};
use crate::{
    client::Client,
    commands::brake::with_confirmation,
    error::{Error, Result},
};

#[derive(Args)]
pub(crate) struct Taint {
    /// Left out with -l
    #[arg(value_name = "NAME", value_parser = parse_first)]
    first: NameOr<TaintEdit>,
    /// KEY[=VALUE]:EFFECT adds one; KEY:EFFECT- and KEY- remove. NoSchedule blocks new Works, and
    /// NoExecute also evicts
    #[arg(required_unless_present = "selector", value_name = "TAINT", value_parser = parse_change)]
    changes: Vec<TaintEdit>,
    #[command(flatten)]
    flags: TargetFlags,
    /// Go ahead even if this takes a Work off most of its clusters
    #[arg(short, long)]
    yes: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Add,
    Remove,
}

/// One TAINT argument. A removal without an effect is of every effect.
#[derive(Clone)]
struct TaintEdit {
    taint: v1::Taint,
    operation: Operation,
}

impl TaintEdit {
    fn overlaps(&self, other: &Self) -> bool {
        let ours = &self.taint.effect;
        let theirs = &other.taint.effect;
        self.taint.key == other.taint.key
            && (ours == theirs || ours.is_empty() || theirs.is_empty())
    }
}

#[derive(Debug, thiserror::Error)]
enum TaintError {
    #[error("a taint needs an effect, as in gpu=a100:NoSchedule")]
    NoEffect,
    #[error(transparent)]
    UnknownEffect(#[from] UnknownWord),
    #[error(transparent)]
    Label(#[from] LabelError),
}

fn parse_first(text: &str) -> Result<NameOr<TaintEdit>, OperandError<TaintError>> {
    NameOr::parse(text, parse_change)
}

fn parse_change(text: &str) -> Result<TaintEdit, TaintError> {
    let (text, operation) = match text.strip_suffix('-') {
        Some(rest) => (rest, Operation::Remove),
        None => (text, Operation::Add),
    };
    let (pair, effect) = match text.split_once(':') {
        Some((pair, effect)) => (pair, effect.parse::<TaintEffect>()?.as_str()),
        None if operation == Operation::Remove && !text.contains('=') => (text, ""),
        None => return Err(TaintError::NoEffect),
    };
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    check_label_key(key)?;
    check_label_value(value)?;
    Ok(TaintEdit {
        taint: v1::Taint {
            key: key.into(),
            value: value.into(),
            effect: effect.into(),
        },
        operation,
    })
}

pub(super) async fn cordon(client: &Client, target: Target, operation: Operation) -> Result<()> {
    let taint = v1::Taint {
        key: CORDON.into(),
        value: String::new(),
        effect: TaintEffect::NoSchedule.to_string(),
    };
    let edited = send(client, &target, &[TaintEdit { taint, operation }], false).await?;
    let done = match operation {
        Operation::Add => "cordoned",
        Operation::Remove => "uncordoned",
    };
    target.report(edited, done)
}

impl Taint {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let (target, changes) = Target::with_edits(self.flags, self.first, self.changes)?;
        for (index, change) in changes.iter().enumerate() {
            if changes[..index]
                .iter()
                .any(|earlier| earlier.overlaps(change))
            {
                return Err(Error::Usage(format!(
                    "the taint {} is given twice",
                    quote(&change.taint.key)
                )));
            }
        }
        let edited = send(client, &target, &changes, self.yes).await?;
        let adds = changes
            .iter()
            .any(|change| change.operation == Operation::Add);
        target.report(edited, if adds { "tainted" } else { "untainted" })
    }
}

async fn send(
    client: &Client,
    target: &Target,
    changes: &[TaintEdit],
    yes: bool,
) -> Result<Option<v1::EditedClusters>> {
    let taints_to = |operation| {
        changes
            .iter()
            .filter(|change| change.operation == operation)
            .map(|change| change.taint.clone())
            .collect()
    };
    let attempt = async |confirm| {
        let request = v1::TaintClusterRequest {
            workspace: client.workspace(),
            name: target.name.clone(),
            label_selector: target.selector.clone(),
            validate_only: target.dry_run,
            add: taints_to(Operation::Add),
            remove: taints_to(Operation::Remove),
            confirm,
            ..Default::default()
        };
        client
            .call(async |api| api.clusters().taint_cluster(request).await)
            .await
    };
    Ok(with_confirmation(yes, attempt).await?.edited)
}
