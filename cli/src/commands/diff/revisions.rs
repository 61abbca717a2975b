//! `rollout diff`: how two revisions of a Work differ.

use clap::{Args, value_parser};
use towline_proto::v1;

use super::report::Report;
use crate::{
    args,
    client::{Client, LONG_CALL_TIMEOUT},
    error::{Error, Result},
    terminal,
};

#[derive(Args)]
pub(crate) struct DiffRevisions {
    #[arg(value_parser = args::work_name)]
    work: String,
    /// A revision that `rollout history` lists
    #[arg(value_parser = value_parser!(u32).range(1..))]
    from: u32,
    /// Another, earlier or later
    #[arg(value_parser = value_parser!(u32).range(1..))]
    to: u32,
    /// List the objects without their diffs
    #[arg(long)]
    summary: bool,
}

impl DiffRevisions {
    pub(crate) async fn run(self, client: &Client) -> Result<()> {
        let Self { work, from, to, .. } = self;
        let heading = format!("work/{work} from revision {from} to revision {to}");
        let request = v1::DiffRevisionsRequest {
            workspace: client.workspace(),
            name: work,
            from,
            to,
        };
        let mut stream = client
            .call_with_timeout(LONG_CALL_TIMEOUT, async |api| {
                api.previews().diff_revisions(request).await
            })
            .await?;
        let mut report = Report::new(!self.summary, terminal::takes_colour());
        report.set_heading(heading);
        let mut differ = false;
        while let Some(message) = stream.message().await.map_err(Error::Broker)? {
            let text = report.add_between_revisions(&message);
            if !text.is_empty() {
                differ = true;
                terminal::print(&text)?;
            }
        }
        if !differ {
            terminal::note("no differences");
        }
        Ok(())
    }
}
