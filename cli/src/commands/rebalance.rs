//! `rebalance`: chooses a Work's clusters, and divides its replicas, afresh.

use clap::Args;
use towline_proto::v1;

use super::brake::with_confirmation;
use crate::{
    args::{self, Json},
    client::{Client, LONG_CALL_TIMEOUT},
    document::{self, Resource},
    error::Result,
    terminal,
    view::{self, bounds::Extent},
};

#[derive(Args)]
pub(super) struct Rebalance {
    #[arg(value_parser = args::work_name)]
    work: String,
    /// Show what would move, and move nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead even if this takes the Work off more than half of its clusters
    #[arg(short, long)]
    yes: bool,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

impl Rebalance {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let attempt = async |confirm| {
            let request = v1::RebalanceWorkRequest {
                workspace: client.workspace(),
                name: self.work.clone(),
                validate_only: self.dry_run,
                confirm,
                ..Default::default()
            };
            client
                .call_with_timeout(LONG_CALL_TIMEOUT, async |api| {
                    api.works().rebalance_work(request).await
                })
                .await
        };
        let response = with_confirmation(self.yes, attempt).await?;
        if self.output.is_some() {
            return terminal::print(&document::json(&document::write(&response)?));
        }
        terminal::print(&view::shares::shares(&response.moves, Extent::All))?;
        let done = if response.moves.is_empty() {
            "unchanged"
        } else {
            "rebalanced"
        };
        terminal::say(&view::outcome(
            &v1::Work::qualify(&self.work),
            done,
            self.dry_run,
        ))
    }
}
