//! `suspend` and `resume`: change one field of a Work, without sending its manifests again.

use clap::Args;
use towline_common::model::states::ApplyOutcome;
use towline_proto::v1;

use super::brake::with_confirmation;
use crate::{args, client::Client, document::Resource, error::Result, terminal, view};

#[derive(Args)]
pub(super) struct Suspension {
    #[arg(value_parser = args::work_name)]
    work: String,
    /// Have the broker check everything, and store nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead even if the Work's chart would then prune much
    #[arg(short, long)]
    yes: bool,
}

impl Suspension {
    pub(super) async fn suspend(self, client: &Client) -> Result<()> {
        self.set(client, true, "suspended").await?;
        terminal::note(&format!(
            "applying a file that lacks `suspend` ends this; `towline freeze --work {}` outlasts \
             any apply",
            self.work
        ));
        Ok(())
    }

    pub(super) async fn resume(self, client: &Client) -> Result<()> {
        let work = self.set(client, false, "resumed").await?;
        if let Some(reason) = view::explain::blocked_reason(&work) {
            terminal::warn(&reason);
        }
        Ok(())
    }

    async fn set(&self, client: &Client, suspend: bool, done: &str) -> Result<v1::Work> {
        let metadata = v1::Metadata {
            name: self.work.clone(),
            workspace: client.workspace(),
            ..Default::default()
        };
        let spec = v1::WorkSpec {
            suspend,
            ..Default::default()
        };
        let mut request = v1::PatchWorkRequest {
            work: Some(v1::Work {
                metadata: Some(metadata),
                spec: Some(spec),
                status: None,
            }),
            validate_only: self.dry_run,
            ..Default::default()
        };
        request.update_mask.get_or_insert_default().paths = vec!["spec.suspend".into()];
        let attempt = async |confirm| {
            let request = v1::PatchWorkRequest {
                confirm,
                ..request.clone()
            };
            client
                .call(async |api| api.works().patch_work(request).await)
                .await
        };
        let response = with_confirmation(self.yes, attempt).await?;
        let name = v1::Work::qualify(&self.work);
        let is_unchanged = response.outcome == ApplyOutcome::Unchanged;
        let done = if is_unchanged {
            &response.outcome
        } else {
            done
        };
        terminal::say(&view::outcome(&name, done, self.dry_run))?;
        Ok(response.work.unwrap_or_default())
    }
}
