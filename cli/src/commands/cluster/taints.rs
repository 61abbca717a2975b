//! `cluster taint`, `cordon` and `uncordon`.

use clap::Args;
use towline_common::model::{
    UnknownWord,
    names::{LabelError, check_label_key, check_label_value},
    states::{CORDON, TaintEffect},
    text::quote,
};
use towline_proto::v1;

use super::ClusterArgument;
use crate::{
    client::Client,
    commands::brake::with_confirmation,
    error::{Error, Result},
};

#[derive(Args)]
pub(crate) struct Taint {
    #[command(flatten)]
    target: ClusterArgument,
    /// KEY[=VALUE]:EFFECT adds one; KEY:EFFECT- and KEY- remove. NoSchedule blocks new Works, and
    /// NoExecute also evicts
    #[arg(required = true, value_name = "TAINT", value_parser = parse_change)]
    changes: Vec<TaintEdit>,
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

impl Taint {
    pub(super) fn cordon(target: ClusterArgument, operation: Operation) -> Self {
        let taint = v1::Taint {
            key: CORDON.into(),
            value: String::new(),
            effect: TaintEffect::NoSchedule.to_string(),
        };
        Self {
            target,
            changes: vec![TaintEdit { taint, operation }],
            yes: false,
        }
    }

    pub(super) fn outcome(&self) -> &'static str {
        if self
            .changes
            .iter()
            .all(|change| change.operation == Operation::Remove)
        {
            "untainted"
        } else {
            "tainted"
        }
    }

    pub(super) async fn run(&self, client: &Client, done: &str) -> Result<()> {
        for (index, change) in self.changes.iter().enumerate() {
            if self.changes[..index]
                .iter()
                .any(|earlier| earlier.overlaps(change))
            {
                return Err(Error::Usage(format!(
                    "the taint {} is given twice",
                    quote(&change.taint.key)
                )));
            }
        }
        let taints_to = |operation| {
            self.changes
                .iter()
                .filter(|change| change.operation == operation)
                .map(|change| change.taint.clone())
                .collect()
        };
        let attempt = async |confirm| {
            let request = v1::TaintClusterRequest {
                workspace: client.workspace(),
                name: self.target.name.clone(),
                validate_only: self.target.dry_run,
                add: taints_to(Operation::Add),
                remove: taints_to(Operation::Remove),
                confirm,
                ..Default::default()
            };
            client
                .call(async |api| api.clusters().taint_cluster(request).await)
                .await
        };
        with_confirmation(self.yes, attempt).await?;
        self.target.report(done)
    }
}
