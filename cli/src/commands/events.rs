//! `events`: the record of who did what, and of what changed state.

use clap::Args;
use towline_common::model::clock::Time;
use towline_proto::v1;

use crate::{
    args::{self, Json},
    client::Client,
    document,
    error::Result,
    terminal,
    view::{
        rows::{Columns, Row},
        table::StreamingTable,
    },
    watch::ResumingWatch,
};

#[derive(Args)]
pub(super) struct Events {
    /// Only those of this Work
    #[arg(long, value_parser = args::work_name)]
    work: Option<String>,
    /// Only those of this cluster
    #[arg(long, value_parser = args::cluster_name)]
    cluster: Option<String>,
    /// Only what this user did
    #[arg(long, value_name = "USER")]
    actor: Option<String>,
    /// Only those with this reason, such as WorkApplied
    #[arg(long)]
    reason: Option<String>,
    /// Only what somebody did, or only what happened
    #[arg(long = "type", value_name = "TYPE", value_parser = ["Action", "State"])]
    kind: Option<String>,
    /// How far back to look, such as 1h
    #[arg(long, value_name = "DURATION", value_parser = args::duration_text)]
    since: Option<String>,
    /// The most past events to print; the newest are chosen
    #[arg(long, default_value_t = 200)]
    limit: usize,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
    /// Go on printing new events; as JSON, one object a line
    #[arg(long)]
    watch: bool,
}

impl Events {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let mut filter = v1::EventFilter {
            r#type: self.kind.unwrap_or_default(),
            actor: self.actor.unwrap_or_default(),
            reason: self.reason.unwrap_or_default(),
            work: self.work.unwrap_or_default(),
            cluster: self.cluster.unwrap_or_default(),
            since: self.since.unwrap_or_default(),
        };
        let (mut events, resume_token) = client.events(&filter, self.limit, None).await?;
        if !self.watch {
            return terminal::print(&match self.output {
                Some(Json::Json) => document::json(&document::write_list(&events)?),
                None => v1::Event::table(&events, Columns::Usual, Time::now()),
            });
        }
        // Kept, it would hide what happened early in a long outage.
        filter.since.clear();
        let request = v1::WatchEventsRequest {
            workspace: client.workspace(),
            filter: Some(filter),
            resume_token,
        };
        let mut watch = ResumingWatch::new(client, request);
        let mut table = StreamingTable::new(v1::Event::COLUMNS);
        loop {
            let line = |event| Ok(document::json_line(&document::write(event)?) + "\n");
            let text = match self.output {
                Some(Json::Json) => events.iter().map(line).collect::<Result<_>>()?,
                None => table.extend(events.iter().map(|event| event.cells(Time::now()))),
            };
            if !text.is_empty() && !terminal::print_unless_closed(&text)? {
                return Ok(());
            }
            events = Vec::from_iter(watch.next().await?.event);
        }
    }
}
