//! Joins the two stages: a chart's output, and the shares, patches and variables of a recipe.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::json;
use tokio::task::spawn_blocking;
use towline_common::model::{
    bundle::{Digest, PackedBundle},
    delta::Delta,
    manifest::ObjectId,
};
use towline_templates::Templates;

use super::{
    charts::{Charts, Demand, Output, Purpose},
    deltas::DeltaMaker,
    error::ContentError,
    revision::OpenRevision,
};
use crate::{
    agents::queries::Queries,
    fleet::{
        Fleet,
        assignment::{holdings::others_hold_any, render_request::RenderRequest},
        model::forecast::ChartObjects,
        work::{
            rendered::{ChartContent, Content},
            summary::summarize_chart,
        },
    },
    render::{self, Recipe, RenderError, object_ids},
    store::bundles::{Bundles, ReadError, spec_of},
};

const MAX_CACHED_BYTES: usize = 16 << 20;
/// What an entry costs beside its content, and what an object of a chart does.
const ENTRY_BYTES: usize = 256;

pub(crate) struct ContentMaker {
    bundles: Arc<Bundles>,
    charts: Charts,
    /// How many runs of helm there may be at once.
    pub(crate) concurrency: usize,
}

/// What has been made for some clusters, which the next often need again.
#[derive(Default)]
pub(crate) struct ContentCache {
    made: Mutex<Cached>,
    deltas: DeltaMaker,
}

#[derive(Default)]
struct Cached {
    bundles: HashMap<Digest, Result<PackedBundle, ContentError>>,
    /// By the digests of a revision and of an output.
    objects: HashMap<(Digest, Digest), Arc<ChartObjects>>,
    ids: HashMap<Digest, Arc<BTreeSet<ObjectId>>>,
    bytes: usize,
}

impl ContentCache {
    fn add(&self, bytes: usize, insert: impl FnOnce(&mut Cached)) {
        let mut cached = self.made.lock();
        if cached.bytes > MAX_CACHED_BYTES {
            *cached = Cached::default();
        }
        cached.bytes += bytes + ENTRY_BYTES;
        insert(&mut cached);
    }
}

impl ContentMaker {
    pub(crate) fn new(templates: Templates, bundles: Arc<Bundles>, queries: Arc<Queries>) -> Self {
        Self {
            concurrency: templates.concurrency(),
            charts: Charts::new(templates, bundles.clone(), queries),
            bundles,
        }
    }

    /// A preview waits for the few others that may run, and the renderer has its own bounds.
    async fn blocking<T: Send + 'static>(
        &self,
        purpose: Purpose,
        job: impl FnOnce() -> Result<T, ContentError> + Send + 'static,
    ) -> Result<T, ContentError> {
        match purpose {
            Purpose::Delivery => spawn_blocking(job).await?,
            _ => self.bundles.run_blocking(job).await?,
        }
    }

    pub(crate) async fn open(
        &self,
        packed: PackedBundle,
        purpose: Purpose,
    ) -> Result<Arc<OpenRevision>, ContentError> {
        let open = move || Ok(OpenRevision::open(&packed).map_err(ReadError::from)?);
        self.blocking(purpose, open).await
    }

    pub(crate) async fn open_stored(
        &self,
        digest: Digest,
        purpose: Purpose,
    ) -> Result<Arc<OpenRevision>, ContentError> {
        self.open(self.bundles.get(digest).await?, purpose).await
    }

    /// The first stage. None if the revision has no chart.
    pub(crate) async fn chart(
        &self,
        fleet: &Fleet,
        request: &RenderRequest,
        revision: &Arc<OpenRevision>,
        purpose: Purpose,
        cache: &ContentCache,
    ) -> Result<Option<ChartContent>, ContentError> {
        let Some(chart) = revision.chart() else {
            return Ok(None);
        };
        let demand = Demand {
            fleet,
            request,
            revision,
            chart,
            purpose,
        };
        let content = self.output(&demand, cache).await?;
        let objects = || content.objects.running.inventory.as_written();
        let is_first = request.running.is_none() && !request.may_inherit;
        let generates = request.chart().is_some_and(|it| it.renders_to_agree > 1);
        if !is_first || !generates || !others_hold_any(fleet, &request.at, &objects()) {
            return Ok(Some(content));
        }
        // It will be handed those objects if the other Work goes, and must not replace their values.
        let mut request = request.clone();
        request.may_inherit = true;
        let demand = Demand {
            request: &request,
            ..demand
        };
        Ok(Some(self.output(&demand, cache).await?))
    }

    async fn output(
        &self,
        demand: &Demand<'_>,
        cache: &ContentCache,
    ) -> Result<ChartContent, ContentError> {
        let Demand {
            revision, purpose, ..
        } = *demand;
        let Output { record, bundle } = self.charts.output(demand).await?;
        let key = (revision.digest, bundle.digest);
        let known = cache.made.lock().objects.get(&key).cloned();
        let objects = match known {
            Some(known) => known,
            None => {
                let objects = self
                    .summarize(revision.clone(), bundle.clone(), purpose)
                    .await?;
                cache.add(objects.ids.len() * ENTRY_BYTES, |cached| {
                    cached.objects.insert(key, objects.clone());
                });
                objects
            }
        };
        Ok(ChartContent {
            output: record,
            bundle,
            objects,
        })
    }

    async fn summarize(
        &self,
        revision: Arc<OpenRevision>,
        output: PackedBundle,
        purpose: Purpose,
    ) -> Result<Arc<ChartObjects>, ContentError> {
        let summarize = move || {
            let manifests = spec_of(&output)?.manifests;
            summarize_chart(revision.spec(), output.digest, &manifests)
                .map(Arc::new)
                .map_err(ContentError::failed)
        };
        self.blocking(purpose, summarize).await
    }

    /// The second stage. However small the revision is, patches and values can make much of it.
    pub(crate) async fn bundle(
        &self,
        recipe: &Recipe,
        revision: &Arc<OpenRevision>,
        chart: Option<&ChartContent>,
        purpose: Purpose,
        cache: &ContentCache,
    ) -> Result<PackedBundle, ContentError> {
        let output = chart.map(|chart| chart.bundle.clone());
        let inputs = json!([revision.digest, recipe, output.as_ref().map(|it| it.digest)]);
        let inputs = Digest::of(inputs.to_string().as_bytes());
        if let Some(known) = cache.made.lock().bundles.get(&inputs) {
            return known.clone();
        }
        let recipe = recipe.clone();
        let revision = revision.clone();
        let render = move || {
            let output = output.map(|output| output.unpack()).transpose();
            let output = output.map_err(ReadError::from)?;
            let plain = revision.plain_objects();
            let rendered = recipe.render_bundle(&revision.bundle, output.as_ref(), plain);
            rendered.map_err(|error| match error {
                RenderError::NotDivided(_) => ContentError::NotDivided(error.to_string()),
                _ => ContentError::failed(error),
            })
        };
        let outcome = self.blocking(purpose, render).await;
        if !matches!(outcome, Err(ContentError::Interrupted(_))) {
            let bytes = outcome.as_ref().map_or(0, |bundle| bundle.bytes.len());
            cache.add(bytes, |cached| {
                cached.bundles.insert(inputs, outcome.clone());
            });
        }
        outcome
    }

    /// What a revision asks of the request's cluster, before any division.
    pub(crate) async fn demand(
        &self,
        fleet: &Fleet,
        request: &RenderRequest,
        packed: PackedBundle,
        purpose: Purpose,
    ) -> Result<render::Demand, ContentError> {
        let revision = self.open(packed, purpose).await?;
        let chart = self
            .chart(fleet, request, &revision, purpose, &ContentCache::default())
            .await?;
        let recipe = request.recipe.clone().unwrap_or_default();
        let read = move || {
            let output = chart
                .map(|chart| spec_of(&chart.bundle))
                .transpose()?
                .unwrap_or_default();
            render::Demand::of(revision.spec(), &output.manifests, &recipe)
                .map_err(ContentError::failed)
        };
        self.blocking(purpose, read).await
    }

    /// For [`Content::deltas`].
    pub(crate) async fn deltas(
        &self,
        content: &Content,
        fleet: &Fleet,
        revision: &OpenRevision,
        cache: &ContentCache,
    ) -> Result<Vec<(Digest, Delta)>, ContentError> {
        let deltas = cache.deltas.deltas(content, fleet, revision, &self.bundles);
        deltas.await
    }

    /// The objects of a stored output.
    pub(crate) async fn object_ids(
        &self,
        output: Digest,
        purpose: Purpose,
        cache: &ContentCache,
    ) -> Result<Arc<BTreeSet<ObjectId>>, ContentError> {
        if let Some(known) = cache.made.lock().ids.get(&output) {
            return Ok(known.clone());
        }
        let packed = self.bundles.get(output).await?;
        let read = move || object_ids(&spec_of(&packed)?).map_err(ContentError::failed);
        let ids = Arc::new(self.blocking(purpose, read).await?);
        cache.add(ids.len() * ENTRY_BYTES, |cached| {
            cached.ids.insert(output, ids.clone());
        });
        Ok(ids)
    }
}
