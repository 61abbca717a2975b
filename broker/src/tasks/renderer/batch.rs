//! Renders one batch, and stores what came of it in one commit.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use towline_common::{model::bundle::Digest, runtime::trace_context};
use tracing::{Instrument, Span, field::Empty};

use super::queue::{Batch, Group};
use crate::{
    content::{ContentCache, ContentError, ContentMaker, OpenRevision, Purpose},
    fleet::{
        Fleet,
        assignment::render_request::{RenderRequest, awaited_dependency, awaited_revision},
        records::{AssignmentKey, RenderState, Revision},
        work::{
            history::needs_replaced_objects,
            rendered::{Content, Rendered, record_rendered},
        },
    },
    state::{State, StateError},
};

/// A batch ends, after the cluster that it is at, on reaching either.
const MAX_BATCH_TIME: Duration = Duration::from_millis(100);
const MAX_BATCH_BYTES: usize = 16 << 20;

/// Why a batch must be tried again. Content that cannot be rendered is a result, and is stored.
#[derive(Debug, thiserror::Error)]
pub(super) enum BatchError {
    #[error(transparent)]
    Content(ContentError),
    #[error(transparent)]
    Commit(#[from] StateError),
}

struct BatchRun<'a> {
    state: &'a State,
    maker: &'a ContentMaker,
    fleet: Arc<Fleet>,
    cache: &'a ContentCache,
    revisions: Mutex<HashMap<Digest, Arc<OpenRevision>>>,
}

/// Returns whether all of it was rendered in time.
pub(super) async fn render_batch(
    state: &State,
    maker: &ContentMaker,
    batch: &Batch,
) -> Result<bool, BatchError> {
    let run = BatchRun {
        state,
        maker,
        fleet: state.fleet(),
        cache: &batch.cache,
        revisions: Mutex::default(),
    };
    let started = Instant::now();
    let mut counted = HashSet::new();
    let mut bytes = 0;
    let mut groups = Vec::new();
    let mut is_quick = true;
    for group in &batch.groups {
        let results = run.render_group(group).await?;
        let contents = results.iter().filter_map(|it| it.outcome.as_ref().ok());
        for bundle in contents.filter_map(|content| content.bundle.as_ref()) {
            if counted.insert(bundle.digest) {
                bytes += bundle.bytes.len();
            }
        }
        groups.push(results);
        is_quick = bytes < MAX_BATCH_BYTES && started.elapsed() < MAX_BATCH_TIME;
        if !is_quick {
            break;
        }
    }
    let recorded = state.write_as_broker(move |tx| {
        for results in &groups {
            record_rendered(tx, results);
        }
    });
    recorded.await?;
    Ok(is_quick)
}

impl BatchRun<'_> {
    async fn render_group(&self, group: &Group) -> Result<Vec<Rendered>, BatchError> {
        let pending: Vec<_> = group.iter().map(|at| self.render(at)).collect();
        let mut renders = stream::iter(pending).buffered(self.maker.concurrency.div_ceil(2));
        let mut results = Vec::new();
        while let Some(rendered) = renders.next().await {
            results.extend(rendered?);
        }
        Ok(results)
    }

    /// None if the assignment has moved on.
    async fn render(&self, at: &AssignmentKey) -> Result<Option<Rendered>, BatchError> {
        let Some((revision, inputs)) = awaited_revision(&self.fleet, at) else {
            return Ok(None);
        };
        let rendered = |outcome| {
            let at = at.clone();
            Ok(Some(Rendered {
                at,
                inputs,
                outcome,
            }))
        };
        if let Some(dependency) = awaited_dependency(&self.fleet, at, revision) {
            return rendered(Err(RenderState::AwaitsDependency(dependency)));
        }
        let span = render_span(&self.fleet, at, revision);
        let mut commits = self.state.subscribe();
        let has_moved_on =
            |fleet: &Arc<Fleet>| awaited_revision(fleet, at).is_none_or(|(_, now)| now != inputs);
        let outcome = tokio::select! {
            biased;
            outcome = self.content(at, revision).instrument(span.clone()) => outcome,
            // A revision that mends a slow chart must not wait for it.
            Ok(_) = commits.wait_for(has_moved_on), if revision.chart().is_some() => return Ok(None),
        };
        let state = match outcome {
            Ok(content) => return rendered(Ok(content)),
            Err(error @ ContentError::Interrupted(_)) => return Err(BatchError::Content(error)),
            Err(ContentError::Unanswered(_)) => return rendered(Err(RenderState::AwaitsCluster)),
            Err(ContentError::NoFacts) => return rendered(Err(RenderState::AwaitsClaims)),
            Err(ContentError::NotDivided(_)) => return rendered(Err(RenderState::AwaitsShare)),
            Err(ContentError::Temporary(problem)) => RenderState::Retrying(problem),
            Err(ContentError::InvalidChart(problem) | ContentError::Failed(problem)) => {
                RenderState::Failed(problem)
            }
        };
        trace_context::mark_failed(&span);
        rendered(Err(state))
    }

    async fn content(
        &self,
        at: &AssignmentKey,
        revision: &Revision,
    ) -> Result<Content, ContentError> {
        let Self { maker, cache, .. } = self;
        let purpose = Purpose::Delivery;
        let request = RenderRequest::of(&self.fleet, at, revision);
        let mut content = Content::default();
        if let Some((output, old)) = &request.running {
            let was_released = self.fleet.assignments[at]
                .chart
                .as_ref()
                .is_some_and(|it| it.was_released);
            let new = revision.summary.as_ref().map_or(old, |it| &it.removal_spec);
            if was_released || needs_replaced_objects(old, new) {
                content.replaced = maker.object_ids(*output, purpose, cache).await?;
            }
        }
        let Some(recipe) = &request.recipe else {
            return Ok(content);
        };
        let open = self.open(revision.digest).await?;
        content.chart = maker
            .chart(&self.fleet, &request, &open, purpose, cache)
            .await?;
        let bundle = maker.bundle(recipe, &open, content.chart.as_ref(), purpose, cache);
        content.bundle = Some(bundle.await?);
        content.deltas = maker.deltas(&content, &self.fleet, &open, cache).await?;
        Ok(content)
    }

    async fn open(&self, digest: Digest) -> Result<Arc<OpenRevision>, ContentError> {
        if let Some(open) = self.revisions.lock().get(&digest) {
            return Ok(open.clone());
        }
        let open = self.maker.open_stored(digest, Purpose::Delivery).await?;
        self.revisions.lock().insert(digest, open.clone());
        Ok(open)
    }
}

/// In the trace of the request that last changed the Work.
fn render_span(fleet: &Fleet, at: &AssignmentKey, revision: &Revision) -> Span {
    let work = at.work_key();
    let span = tracing::debug_span!(
        parent: None,
        "render",
        otel.status_code = Empty,
        workspace = &*work.workspace,
        work = &*work.name,
        cluster = &*at.cluster.name,
        revision = i64::from(revision.number),
    );
    if !span.is_disabled() {
        trace_context::continue_trace(&span, fleet.traceparent_of(&work));
    }
    span
}
