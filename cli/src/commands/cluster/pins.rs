//! `cluster pin` and `unpin`: hold one Work on one cluster at one revision.

use clap::{Args, value_parser};
use towline_proto::v1;

use crate::{
    args, client::Client, commands::brake::with_confirmation, document::Resource, error::Result,
    terminal, view,
};

#[derive(Args)]
pub(crate) struct PinTarget {
    #[arg(value_parser = args::cluster_name)]
    name: String,
    /// The Work that the pin is for
    #[arg(long, value_parser = args::work_name)]
    work: String,
    /// Have the broker check everything, and store nothing
    #[arg(long)]
    dry_run: bool,
}

impl PinTarget {
    pub(super) async fn unpin(self, client: &Client) -> Result<()> {
        let request = v1::UnpinClusterRequest {
            workspace: client.workspace(),
            cluster: self.name.clone(),
            work: self.work.clone(),
            validate_only: self.dry_run,
        };
        client
            .call(async |api| api.holds().unpin_cluster(request).await)
            .await?;
        self.report(&format!("unpinned from work/{}", self.work))
    }

    fn report(&self, done: &str) -> Result<()> {
        let name = v1::Cluster::qualify(&self.name);
        terminal::say(&view::outcome(&name, done, self.dry_run))
    }
}

#[derive(Args)]
pub(crate) struct Pin {
    #[command(flatten)]
    target: PinTarget,
    /// A revision that is kept [default: the one that the cluster runs]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    revision: Option<u32>,
    /// Say why, to all whose changes it holds
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Go ahead even if going to that revision prunes most of the Work's objects there
    #[arg(short, long)]
    yes: bool,
}

impl Pin {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let attempt = async |confirm| {
            let request = v1::PinClusterRequest {
                workspace: client.workspace(),
                cluster: self.target.name.clone(),
                work: self.target.work.clone(),
                revision: self.revision.unwrap_or_default(),
                reason: self.reason.clone().unwrap_or_default(),
                validate_only: self.target.dry_run,
                confirm,
            };
            client
                .call(async |api| api.holds().pin_cluster(request).await)
                .await
        };
        let response = with_confirmation(self.yes, attempt).await?;
        for warning in &response.warnings {
            terminal::warn(warning);
        }
        let revision = response.pin.unwrap_or_default().revision;
        let done = format!("pinned to revision {revision} of work/{}", self.target.work);
        self.target.report(&done)
    }
}
