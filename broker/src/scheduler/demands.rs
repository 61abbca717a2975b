//! Renders revisions to find what they ask of clusters, once for all that would get the same.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::OnceCell, time::Instant};
use towline_common::model::bundle::{Digest, PackedBundle};

use crate::{
    content::{ContentError, ContentMaker, Purpose},
    fleet::{
        Fleet,
        assignment::{recipe::recipe, render_request::RenderRequest},
        records::{AssignmentKey, Revision},
    },
    render::Demand,
    store::bundles::Bundles,
};

const MAX_KEPT: usize = 4096;

/// What a chart has looked up may change.
const LOOKUP_LIFETIME: Duration = Duration::from_mins(1);

type Outcome = Result<Arc<Demand>, ContentError>;

struct Kept {
    since: Instant,
    outcome: OnceCell<Outcome>,
}

pub(super) struct Demands {
    maker: Arc<ContentMaker>,
    bundles: Arc<Bundles>,
    /// By a hash of all that they depend on.
    kept: Mutex<HashMap<Digest, Arc<Kept>>>,
}

impl Demands {
    pub(super) fn new(maker: Arc<ContentMaker>, bundles: Arc<Bundles>) -> Self {
        Self {
            maker,
            bundles,
            kept: Mutex::default(),
        }
    }

    pub(super) async fn of(
        &self,
        fleet: &Fleet,
        at: &AssignmentKey,
        revision: &Revision,
        unstored: Option<&PackedBundle>,
        purpose: Purpose,
    ) -> Outcome {
        let recipe = recipe(fleet, &at.cluster, revision, None);
        let looks_up = revision.chart().is_some_and(|chart| chart.may_look_up);
        let inputs = match &recipe {
            None => revision.digest,
            Some(recipe) => Digest::of(
                json!([
                    revision.digest,
                    recipe,
                    looks_up.then_some(&at.cluster.name)
                ])
                .to_string()
                .as_bytes(),
            ),
        };
        let render = async || {
            let packed = match unstored.filter(|it| it.digest == revision.digest) {
                Some(packed) => packed.clone(),
                None => self.bundles.get(revision.digest).await?,
            };
            let mut request = RenderRequest::of(fleet, at, revision);
            request.recipe = recipe;
            match self.maker.demand(fleet, &request, packed, purpose).await {
                Ok(demand) => Ok(Ok(Arc::new(demand))),
                // Only what the same inputs would give again is kept.
                Err(error @ (ContentError::Failed(_) | ContentError::InvalidChart(_))) => {
                    Ok(Err(error))
                }
                Err(error) => Err(error),
            }
        };
        self.entry(inputs, looks_up)
            .outcome
            .get_or_try_init(render)
            .await?
            .clone()
    }

    fn entry(&self, inputs: Digest, looks_up: bool) -> Arc<Kept> {
        let mut kept = self.kept.lock();
        if let Some(known) = kept
            .get(&inputs)
            .filter(|it| !looks_up || it.since.elapsed() < LOOKUP_LIFETIME)
        {
            return known.clone();
        }
        if kept.len() >= MAX_KEPT {
            kept.retain(|_, _| fastrand::bool());
        }
        let new = Arc::new(Kept {
            since: Instant::now(),
            outcome: OnceCell::new(),
        });
        kept.insert(inputs, new.clone());
        new
    }
}
