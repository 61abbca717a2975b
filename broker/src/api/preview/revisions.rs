//! Runs `DiffRevisions`.

use tonic::Status;
use towline_common::model::bundle::PackedBundle;
use towline_proto::v1;

use super::PreviewApi;
use crate::{
    api::status::internal,
    auth::Caller,
    diff::{RevisionContent, compare_revisions},
    fleet::{records::Revision, work::revisions::kept_revision},
    store::bundles::ReadError,
};

/// A revision whose bundle has been loaded, and not yet opened.
struct Loaded {
    packed: PackedBundle,
    chart: String,
}

impl Loaded {
    fn open(self) -> Result<RevisionContent, ReadError> {
        Ok(RevisionContent {
            bundle: self.packed.unpack()?,
            chart: self.chart,
        })
    }
}

/// The answer is the same for every role.
pub(super) async fn compare(
    api: &PreviewApi,
    caller: &Caller,
    request: &v1::DiffRevisionsRequest,
) -> Result<Vec<v1::DiffRevisionsResponse>, Status> {
    let fleet = api.state.fleet();
    let key = caller.work_key(&fleet, &request.workspace, &request.name)?;
    let work = fleet.work(&key)?;
    let to = match request.to {
        0 => work.latest.number,
        number => number,
    };
    let to = load(api, kept_revision(&key, work, to)?).await?;
    let from = match request.from {
        0 => None,
        number => Some(load(api, kept_revision(&key, work, number)?).await?),
    };
    let compare = move || {
        let from = from.map(Loaded::open).transpose()?;
        compare_revisions(from, to.open()?).map_err(internal)
    };
    api.bundles.run_blocking(compare).await?
}

async fn load(api: &PreviewApi, revision: &Revision) -> Result<Loaded, ReadError> {
    let title = revision.chart().map(|chart| chart.title.clone());
    Ok(Loaded {
        packed: api.bundles.get(revision.digest).await?,
        chart: title.unwrap_or_default(),
    })
}
