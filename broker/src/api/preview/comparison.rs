//! Compares what one Work would give a cluster with what that cluster was told, or has.

use std::sync::Arc;

use prost::Message;
use tokio::sync::OnceCell;
use tonic::Status;
use towline_common::model::{
    bundle::{Digest, PackedBundle},
    names::Name,
    states::DiffProblem,
};
use towline_proto::v1::{self, ObjectDiff, question::Errand};

use super::PreviewApi;
use crate::{
    agents::queries::QueryError,
    api::status::internal,
    auth::Caller,
    content::{ContentCache, ContentError, OpenRevision, Purpose},
    diff::{ApplyObjects, Findings, Goal, Neighbours, Situation, eventual_directive, objects},
    fleet::{
        Fleet,
        assignment::{redaction::redact_secrets, render_request::RenderRequest},
        records::{AssignmentKey, Key},
    },
    store::bundles::ReadError,
};

/// What the new content is compared with.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Baseline {
    /// What the broker last told each cluster.
    Stored,
    /// What each cluster has, by a dry run there.
    Live,
}

/// What all the Works of one call share.
pub(super) struct Diff {
    pub(super) api: PreviewApi,
    pub(super) caller: Caller,
    pub(super) before: Fleet,
    pub(super) after: Fleet,
    pub(super) inventory: ApplyObjects,
    pub(super) baseline: Baseline,
}

impl Diff {
    /// A diff of a large fleet can outlast its token.
    pub(super) fn check_caller(&self) -> Result<(), Status> {
        Ok(self.caller.check_still_valid(&self.api.state.fleet())?)
    }
}

/// The content that a Work is to have.
pub(super) struct NewContent {
    pub(super) packed: PackedBundle,
    pub(super) open: Arc<OpenRevision>,
    pub(super) cache: ContentCache,
}

/// One Work on the clusters that are in one situation. What they have in common is worked out once,
/// when it is first needed.
pub(super) struct Comparison {
    diff: Arc<Diff>,
    work: Key,
    /// None if the Work is pruned.
    new: Option<Arc<NewContent>>,
    situation: Situation,
    /// The first content that any of them got, and its differences from what they were last told.
    stored: OnceCell<(Option<Digest>, Vec<ObjectDiff>)>,
}

/// Why a cluster is compared with what is stored, though a live diff was asked for.
struct NoAnswer {
    problem: DiffProblem,
    why: String,
}

impl From<QueryError> for NoAnswer {
    fn from(error: QueryError) -> Self {
        Self {
            problem: error.problem(),
            why: error.to_string(),
        }
    }
}

impl Comparison {
    pub(super) fn new(
        diff: Arc<Diff>,
        work: Key,
        new: Option<Arc<NewContent>>,
        situation: Situation,
    ) -> Self {
        Self {
            diff,
            work,
            new,
            situation,
            stored: OnceCell::new(),
        }
    }

    pub(super) async fn findings(&self, cluster: &Name) -> Result<Findings, Status> {
        let diff = &self.diff;
        let record = self.work.beside(cluster);
        let content = match self.render(cluster).await {
            Ok(content) => content,
            Err(ContentError::Interrupted(error)) => {
                return Err(Arc::try_unwrap(error).map_or_else(internal, Status::from));
            }
            Err(error) => {
                let problem = match error {
                    ContentError::Unanswered(_) | ContentError::NoFacts => DiffProblem::Offline,
                    _ => DiffProblem::RenderFailed,
                };
                let mut why = error.to_string();
                redact_secrets(&diff.after, &record, &mut why);
                return Ok(Findings {
                    objects: Vec::new(),
                    problem: Some((problem, why)),
                });
            }
        };
        let content = content.as_ref();
        let mut problem = None;
        if diff.baseline == Baseline::Live {
            diff.check_caller()?;
            match self.ask_agent(&record, content).await {
                Ok(objects) => {
                    return Ok(Findings {
                        objects,
                        problem: None,
                    });
                }
                Err(mut no_answer) => {
                    redact_secrets(&diff.after, &record, &mut no_answer.why);
                    problem = Some((no_answer.problem, no_answer.why));
                }
            }
        }
        let digest = content.map(|packed| packed.digest);
        let compare = || self.compare_with_stored(cluster, content);
        let first = async || Ok::<_, Status>((digest, compare().await?));
        let objects = match self.stored.get_or_try_init(first).await? {
            (compared, objects) if *compared == digest => objects.clone(),
            // A chart may give each of them something else.
            _ => compare().await?,
        };
        Ok(Findings { objects, problem })
    }

    fn neighbours(&self) -> Neighbours {
        self.diff
            .inventory
            .neighbours(&self.work, &self.situation.others)
    }

    /// None if the cluster is to leave.
    async fn render(&self, cluster: &Name) -> Result<Option<PackedBundle>, ContentError> {
        let (Goal::Run(recipe), Some(new)) = (&self.situation.goal, &self.new) else {
            return Ok(None);
        };
        let Some(recipe) = recipe else {
            return Ok(Some(new.packed.clone()));
        };
        let after = &self.diff.after;
        let work = after.works.get(&self.work).ok_or(ReadError::Gone)?;
        let at = AssignmentKey::new(&self.work, cluster);
        let request = RenderRequest::of(after, &at, &work.latest);
        let maker = &self.diff.api.maker;
        let purpose = Purpose::Preview;
        let chart = maker.chart(after, &request, &new.open, purpose, &new.cache);
        let chart = chart.await?;
        let bundle = maker.bundle(recipe, &new.open, chart.as_ref(), purpose, &new.cache);
        Ok(Some(bundle.await?))
    }

    /// Has the agent of `cluster` make a dry run.
    async fn ask_agent(
        &self,
        cluster: &Key,
        content: Option<&PackedBundle>,
    ) -> Result<Vec<ObjectDiff>, NoAnswer> {
        let diff = &self.diff;
        let Neighbours { released, wanted } = self.neighbours();
        let directive = eventual_directive(
            &diff.after,
            &self.work,
            &cluster.name,
            content.map(|packed| packed.digest),
        );
        let bundle = content
            .map(|packed| packed.bytes.clone())
            .unwrap_or_default();
        let question = v1::DryRun {
            directive: directive.encode_to_vec().into(),
            bundle,
            released,
            wanted,
        };
        let answer = diff
            .api
            .queries
            .ask(&cluster.host(), Errand::DryRun(question))
            .await?;
        let fleet = diff.after.clone();
        let cluster = cluster.clone();
        let describe = diff.api.bundles.run_blocking(move || {
            let redact = |text: &mut String| redact_secrets(&fleet, &cluster, text);
            objects::from_prospects(answer.prospects, &redact)
        });
        describe.await.map_err(|error| NoAnswer {
            problem: DiffProblem::Unanswered,
            why: error.to_string(),
        })
    }

    async fn compare_with_stored(
        &self,
        cluster: &Name,
        content: Option<&PackedBundle>,
    ) -> Result<Vec<ObjectDiff>, Status> {
        let diff = &self.diff;
        let digest = content.map(|packed| packed.digest);
        let current = match self.situation.current {
            current if current == digest => return Ok(Vec::new()),
            None => None,
            Some(current) => Some(diff.api.bundles.get(current).await?),
        };
        let wanted = content.cloned();
        let neighbours = self.neighbours();
        let directive = eventual_directive(&diff.after, &self.work, cluster, digest);
        let compare = move || {
            let unpack = |packed: PackedBundle| packed.unpack().map_err(ReadError::from);
            let current = current.map(unpack).transpose()?;
            let wanted = wanted.map(unpack).transpose()?;
            objects::compare(current.as_ref(), wanted.as_ref(), &directive, &neighbours)
                .map_err(internal)
        };
        diff.api.bundles.run_blocking(compare).await?
    }
}
