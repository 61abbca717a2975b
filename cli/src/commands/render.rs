//! `render`: the manifests that one cluster gets of a Work.

use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use towline_common::model::text::quote;
use towline_proto::v1;

use crate::{
    args,
    client::{Client, LONG_CALL_TIMEOUT},
    document,
    error::{Error, Result},
    terminal,
};

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Yaml,
    Json,
}

#[derive(Args)]
pub(super) struct Render {
    #[arg(value_parser = args::work_name)]
    work: String,
    /// The cluster whose overrides, values and share of the replicas are used
    #[arg(long, value_name = "NAME", value_parser = args::cluster_name)]
    cluster: String,
    #[arg(short, long, value_enum, default_value = "yaml")]
    output: Format,
}

impl Render {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let cluster = quote(&self.cluster);
        let request = v1::RenderWorkRequest {
            workspace: client.workspace(),
            name: self.work,
            cluster: self.cluster,
        };
        let rendered = client
            .call_with_timeout(LONG_CALL_TIMEOUT, async |api| {
                api.previews().render_work(request).await
            })
            .await?;
        let overrides: String = rendered
            .overrides
            .iter()
            .map(|index| format!(", overrides[{index}]"))
            .collect();
        terminal::note(&format!("revision {}{overrides}", rendered.revision));
        if !rendered.chosen {
            terminal::warn(&format!(
                "the placement has not chosen {cluster}, so it gets none of this"
            ));
        }
        let objects = rendered
            .manifests
            .iter()
            .map(|text| serde_json::from_str::<Value>(text).map_err(Error::from));
        match self.output {
            Format::Json => {
                let items = objects.collect::<Result<Vec<_>>>()?;
                terminal::print(&document::json(
                    &json!({"apiVersion": "v1", "kind": "List", "items": items}),
                ))
            }
            Format::Yaml => {
                for object in objects {
                    terminal::print(&format!("---\n{}", document::yaml(&object?)?))?;
                }
                Ok(())
            }
        }
    }
}
