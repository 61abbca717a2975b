//! `get images`: asks each cluster which images its Works run.

use serde_json::{Value, json};
use towline_common::model::states::DiffProblem;
use towline_proto::v1;

use super::{
    output::{Format, columns},
    tally::{SILENT, Tally},
};
use crate::{
    client::{Client, LONG_CALL_TIMEOUT},
    document::{self, API_VERSION},
    error::{Error, Result},
    terminal, view,
};

pub(super) async fn print(
    client: &Client,
    request: v1::ListImagesRequest,
    format: Option<Format>,
) -> Result<()> {
    let mut stream = client
        .call_with_timeout(LONG_CALL_TIMEOUT, async |api| {
            api.works().list_images(request).await
        })
        .await?;
    let mut answers = Vec::new();
    while let Some(answer) = stream.message().await.map_err(Error::Broker)? {
        answers.push(answer);
    }
    answers.sort_by(|a, b| a.cluster.cmp(&b.cluster));
    match format {
        Some(Format::Json) => terminal::print(&document::json(&as_list(&answers)?))?,
        Some(Format::Yaml) => terminal::print(&document::yaml(&as_list(&answers)?)?)?,
        _ if answers.iter().all(|answer| answer.images.is_empty()) => {
            terminal::note("Found 0 images.");
        }
        _ => terminal::print(&view::images::table(&answers, columns(format)))?,
    }
    tally(&answers).finish()
}

fn as_list(answers: &[v1::ListImagesResponse]) -> Result<Value> {
    let mut items = Vec::new();
    for answer in answers {
        let mut item = document::write(answer)?;
        item["kind"] = "ClusterImages".into();
        items.push(item);
    }
    Ok(json!({"apiVersion": API_VERSION, "kind": "List", "items": items}))
}

fn tally(answers: &[v1::ListImagesResponse]) -> Tally {
    let mut tally = Tally::default();
    for answer in answers {
        if answer.problem.is_empty() {
            tally.add_answer();
        } else if answer.problem == DiffProblem::Offline {
            tally.add_missing(&answer.cluster, SILENT);
        } else {
            let cause = format!("{} ({})", answer.problem, answer.message);
            tally.add_missing(&answer.cluster, cause);
        }
    }
    tally
}
