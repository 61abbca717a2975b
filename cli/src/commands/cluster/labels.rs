//! `label`: sets and removes the labels that Works are placed by.

use clap::Subcommand;
use towline_common::model::names::{LabelError, check_label_key, parse_label};
use towline_proto::v1;

use super::target::{NameOr, OperandError, Target, TargetFlags};
use crate::{
    client::Client,
    commands::{
        brake::with_confirmation,
        edits::{Edit, split_edits},
    },
    error::Result,
};

#[derive(Subcommand)]
pub(crate) enum Label {
    /// Set labels with K=V, and remove them with K-
    #[command(alias = "clusters")]
    Cluster {
        /// Left out with -l
        #[arg(value_name = "NAME", value_parser = parse_first)]
        first: NameOr<Edit>,
        #[arg(required_unless_present = "selector")]
        #[arg(value_name = "K=V|K-", value_parser = parse_edit)]
        edits: Vec<Edit>,
        #[command(flatten)]
        flags: TargetFlags,
        /// Go ahead even if this takes a Work off most of its clusters, or renames most of its
        /// objects
        #[arg(short, long)]
        yes: bool,
    },
}

fn parse_first(text: &str) -> Result<NameOr<Edit>, OperandError<LabelError>> {
    NameOr::parse(text, parse_edit)
}

fn parse_edit(text: &str) -> Result<Edit, LabelError> {
    if let Some(key) = text.strip_suffix('-')
        && !key.contains('=')
    {
        check_label_key(key)?;
        return Ok((key.into(), None));
    }
    let (key, value) = parse_label(text)?;
    Ok((key, Some(value)))
}

impl Label {
    pub(crate) async fn run(self, client: &Client) -> Result<()> {
        let Self::Cluster {
            first,
            edits,
            flags,
            yes,
        } = self;
        let (target, edits) = Target::with_edits(flags, first, edits)?;
        let (set, remove) = split_edits("label", edits)?;
        let attempt = async |confirm| {
            let request = v1::LabelClusterRequest {
                workspace: client.workspace(),
                name: target.name.clone(),
                label_selector: target.selector.clone(),
                set: set.clone(),
                remove: remove.clone(),
                validate_only: target.dry_run,
                confirm,
                ..Default::default()
            };
            client
                .call(async |api| api.clusters().label_cluster(request).await)
                .await
        };
        let response = with_confirmation(yes, attempt).await?;
        target.report(response.edited, "labeled")
    }
}
