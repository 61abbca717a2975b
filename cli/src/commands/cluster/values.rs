//! `cluster set`: the vars and secrets that Works substitute, the windows for changes, and headroom.

use clap::{ArgGroup, Args};
use towline_proto::v1;

use super::{
    target::{ClusterArgument, Target},
    windows,
};
use crate::{
    client::Client,
    commands::{
        brake::with_confirmation,
        edits::{Edit, ValueEdits, parse_edit},
    },
    error::Result,
};

#[derive(Args)]
#[command(group(ArgGroup::new("values").required(true).multiple(true)))]
pub(crate) struct Set {
    #[command(flatten)]
    target: ClusterArgument,
    /// Set ${cluster.vars.K}, or remove it
    #[arg(long, group = "values", value_name = "K=V|K-", value_parser = parse_edit)]
    var: Vec<Edit>,
    /// Set ${cluster.secrets.K} to the content of a file (- is standard input), or remove it
    #[arg(long, group = "values", value_name = "K=FILE|K-", value_parser = parse_edit)]
    secret_file: Vec<Edit>,
    /// Let it change only in this window, such as '0 2 * * * for 3h in Europe/London' (in UTC
    /// without a zone). Repeat it for several, which replace all earlier ones
    #[arg(long, group = "values", value_parser = windows::parse)]
    #[arg(value_name = "CRON for DURATION [in ZONE]")]
    window: Vec<v1::Window>,
    /// Remove its windows, so that it may always change
    #[arg(long, group = "values", conflicts_with = "window")]
    no_windows: bool,
    /// Room that its node autoscaler can add, such as cpu=64,memory=256Gi. It replaces all earlier
    #[arg(long, group = "values", value_name = "RESOURCE=AMOUNT", value_delimiter = ',', value_parser = parse_amount)]
    headroom: Vec<(String, String)>,
    /// Remove its headroom
    #[arg(long, group = "values", conflicts_with = "headroom")]
    no_headroom: bool,
    /// Go ahead even if this renames, and so prunes, most of a Work's objects, or removes a value
    /// that a Work uses
    #[arg(short, long)]
    yes: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("expected RESOURCE=AMOUNT, such as cpu=64")]
struct NotAnAmount;

fn parse_amount(text: &str) -> Result<(String, String), NotAnAmount> {
    let (resource, amount) = text.split_once('=').ok_or(NotAnAmount)?;
    Ok((resource.into(), amount.into()))
}

impl Set {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let edits = ValueEdits::read(self.var, self.secret_file, false)?;
        let target = Target::from(self.target);
        let sets_windows = self.no_windows || !self.window.is_empty();
        let windows = v1::WindowList {
            windows: self.window,
        };
        let sets_headroom = self.no_headroom || !self.headroom.is_empty();
        let headroom = v1::Headroom {
            resources: self.headroom.into_iter().collect(),
        };
        let request = v1::ConfigureClusterRequest {
            workspace: client.workspace(),
            name: target.name.clone(),
            label_selector: target.selector.clone(),
            windows: sets_windows.then_some(windows),
            headroom: sets_headroom.then_some(headroom),
            validate_only: target.dry_run,
            set_vars: edits.set_vars,
            remove_vars: edits.remove_vars,
            set_secrets: edits.set_secrets,
            remove_secrets: edits.remove_secrets,
            ..Default::default()
        };
        let attempt = async |confirm| {
            let request = v1::ConfigureClusterRequest {
                confirm,
                ..request.clone()
            };
            client
                .call(async |api| api.clusters().configure_cluster(request).await)
                .await
        };
        let response = with_confirmation(self.yes, attempt).await?;
        target.report(response.edited, "configured")
    }
}
