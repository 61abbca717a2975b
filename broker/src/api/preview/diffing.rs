//! Runs `DiffWorks`: reads bundles, asks agents, and streams what `diff` makes of both, one Work at a time.

use std::sync::Arc;

use prost::Message;
use tokio::{sync::OnceCell, task::JoinSet};
use tonic::Status;
use towline_common::model::{
    bundle::Packed,
    names::Name,
    states::{DiffProblem, Outcome},
};
use towline_proto::v1::{
    DiffWorksResponse, DryRun, ObjectDiff, WorkDiff, WorkSpec, question::Errand,
};

use crate::{
    agents::queries::{self, ErrandError},
    api::{Api, Sink, applying::Tried, internal},
    auth::Caller,
    diff::{
        Findings, Goal, Groups, Inventory, Neighbours, Scope, Settings, Situation,
        compare_settings, directive, objects,
    },
    fleet::{Fleet, draft::Draft, records::Key},
    store::bundles::{objects_of, spec_of},
};

/// Clusters that one call asks at a time.
const AT_ONCE: usize = 16;

struct Job {
    api: Api,
    caller: Caller,
    before: Fleet,
    after: Fleet,
    inventory: Inventory,
    is_live: bool,
}

/// Clusters in one situation. What they have in common is worked out once, when it is first needed.
struct Alike {
    job: Arc<Job>,
    work: Key,
    template: Packed,
    situation: Situation,
    /// None if they are to leave. The error says why it cannot be rendered.
    content: OnceCell<Result<Option<Packed>, String>>,
    stored: OnceCell<Vec<ObjectDiff>>,
}

pub(super) async fn run(
    api: Api,
    caller: Caller,
    tried: Tried,
    is_live: bool,
    sink: Sink<DiffWorksResponse>,
) -> Result<(), Status> {
    let Tried {
        before,
        after,
        drafts,
        outcomes,
        mut needs_confirmation,
    } = tried;
    let mut job = Job {
        api,
        caller,
        before,
        after,
        inventory: Inventory::default(),
        is_live,
    };
    if drafts.len() > 1 {
        for draft in drafts.iter() {
            let (had, wants) = job.read_both(draft, objects_of).await?;
            job.inventory
                .add(draft.key.clone(), had.unwrap_or_default(), wants);
        }
    }
    let job = Arc::new(job);
    for (draft, outcome) in drafts.iter().zip(outcomes) {
        let scope = Scope::of(&draft.key, &job.before, &job.after, &job.inventory);
        let mut heading = job.heading(draft, outcome, &scope).await?;
        heading.warnings.extend(
            needs_confirmation
                .take()
                .map(|why| format!("the apply needs confirming, as {why}")),
        );
        sink.send(DiffWorksResponse {
            work: Some(heading),
            ..Default::default()
        })
        .await?;
        let groups = job.compare(draft, scope).await?;
        job.check_caller()?;
        for message in groups.into_messages() {
            sink.send(message).await?;
        }
    }
    Ok(())
}

impl Job {
    /// A diff of a large fleet can outlast its token.
    fn check_caller(&self) -> Result<(), Status> {
        self.caller.check_still_valid(&self.api.0.ledger.fleet())
    }

    /// Runs `read` on the stored Work's content, if there is one, and on the draft's.
    async fn read_both<T: Send + 'static>(
        &self,
        draft: &Draft,
        read: fn(WorkSpec) -> Result<T, Status>,
    ) -> Result<(Option<T>, T), Status> {
        let old = match self
            .before
            .works
            .get(&draft.key)
            .filter(|work| work.deletion.is_none())
        {
            Some(work) => Some(self.api.0.bundles.read(work.latest.digest, read).await?),
            None => None,
        };
        Ok((
            old,
            self.api.0.bundles.open(draft.bundle.clone(), read).await?,
        ))
    }

    async fn heading(
        &self,
        draft: &Draft,
        outcome: Outcome,
        scope: &Scope,
    ) -> Result<WorkDiff, Status> {
        let (key, mut settings) = (&draft.key, String::new());
        let work = self.after.work(key)?;
        if outcome != Outcome::Unchanged {
            let (old, overrides) = self.read_both(draft, |spec| Ok(spec.overrides)).await?;
            let old = self
                .before
                .works
                .get(key)
                .zip(old)
                .map(|(work, overrides)| Settings { work, overrides });
            settings =
                compare_settings(old.as_ref(), &Settings { work, overrides }).map_err(internal)?;
        }
        let suspended = work
            .spec
            .suspend
            .then(|| "it is suspended, so nothing changes on a cluster until that ends".into());
        Ok(WorkDiff {
            workspace: key.workspace.to_string(),
            name: key.name.to_string(),
            outcome: outcome.to_string(),
            settings,
            gained_clusters: scope.gained.iter().map(Name::to_string).collect(),
            lost_clusters: scope.lost.iter().map(Name::to_string).collect(),
            warnings: draft.warnings.iter().cloned().chain(suspended).collect(),
        })
    }

    async fn compare(self: &Arc<Self>, draft: &Draft, scope: Scope) -> Result<Groups, Status> {
        let (mut groups, mut tasks) = (Groups::default(), JoinSet::new());
        let mut absorb =
            |done: Result<Result<(Vec<Name>, Findings), Status>, tokio::task::JoinError>| {
                let (clusters, findings) = done.map_err(internal)??;
                groups
                    .add(clusters, findings)
                    .map_err(Status::resource_exhausted)
            };
        for (situation, clusters) in scope.situations {
            let (job, work, template) = (self.clone(), draft.key.clone(), draft.bundle.clone());
            let alike = Arc::new(Alike {
                job,
                work,
                template,
                situation,
                content: OnceCell::new(),
                stored: OnceCell::new(),
            });
            for lot in clusters.chunks(if self.is_live { 1 } else { clusters.len() }) {
                if tasks.len() == AT_ONCE
                    && let Some(done) = tasks.join_next().await
                {
                    absorb(done)?;
                }
                let (alike, lot) = (alike.clone(), lot.to_vec());
                tasks.spawn(async move {
                    alike
                        .findings(&lot[0])
                        .await
                        .map(|findings| (lot, findings))
                });
            }
        }
        while let Some(done) = tasks.join_next().await {
            absorb(done)?;
        }
        Ok(groups)
    }
}

impl Alike {
    async fn findings(&self, cluster: &Name) -> Result<Findings, Status> {
        let (job, record) = (&self.job, self.work.beside(cluster));
        let content = match self.content.get_or_try_init(|| self.render()).await? {
            Ok(content) => content.as_ref(),
            Err(why) => {
                let mut why = why.clone();
                job.after.scrub(&record, &mut why);
                return Ok(Findings {
                    objects: Vec::new(),
                    problem: Some((DiffProblem::RenderFailed, why)),
                });
            }
        };
        let mut problem = None;
        if job.is_live {
            job.check_caller()?;
            match self.ask(&record, content).await {
                Ok(objects) => {
                    return Ok(Findings {
                        objects,
                        problem: None,
                    });
                }
                Err(error) => {
                    let mut why = error.to_string();
                    job.after.scrub(&record, &mut why);
                    problem = Some(match error {
                        ErrandError::Offline => (DiffProblem::Offline, why),
                        ErrandError::Unsupported => (DiffProblem::Unsupported, why),
                        ErrandError::Failed(_) => (DiffProblem::Unanswered, why),
                    });
                }
            }
        }
        let objects = self
            .stored
            .get_or_try_init(|| self.compare_with_told(cluster, content))
            .await?
            .clone();
        Ok(Findings { objects, problem })
    }

    fn neighbours(&self) -> Neighbours {
        self.job
            .inventory
            .neighbours(&self.work, &self.situation.others)
    }

    async fn render(&self) -> Result<Result<Option<Packed>, String>, Status> {
        let (template, recipe) = match &self.situation.goal {
            Goal::Leave => return Ok(Ok(None)),
            Goal::Run(None) => return Ok(Ok(Some(self.template.clone()))),
            Goal::Run(Some(recipe)) => (self.template.clone(), recipe.clone()),
        };
        // However small the template is, patches and values can make much of it.
        self.job
            .api
            .0
            .bundles
            .heavy(move || Ok(recipe.pack(&template.open().map_err(internal)?).map(Some)))
            .await
    }

    async fn ask(
        &self,
        cluster: &Key,
        content: Option<&Packed>,
    ) -> Result<Vec<ObjectDiff>, ErrandError> {
        let (job, Neighbours { released, wanted }) = (&self.job, self.neighbours());
        let directive = directive(
            &job.after,
            &self.work,
            &cluster.name,
            content.map(|packed| packed.digest),
        );
        let bundle = content
            .map(|packed| packed.bytes.clone())
            .unwrap_or_default();
        let question = DryRun {
            directive: directive.encode_to_vec().into(),
            bundle,
            released,
            wanted,
        };
        let answer = queries::run(&job.api.0, &cluster.host(), Errand::DryRun(question)).await?;
        let (fleet, cluster) = (job.after.clone(), cluster.clone());
        let describe = job.api.0.bundles.heavy(move || {
            let scrub = |text: &mut String| fleet.scrub(&cluster, text);
            Ok(objects::from_prospects(answer.prospects, &scrub))
        });
        Ok(describe.await?)
    }

    async fn compare_with_told(
        &self,
        cluster: &Name,
        content: Option<&Packed>,
    ) -> Result<Vec<ObjectDiff>, Status> {
        let (job, digest) = (&self.job, content.map(|packed| packed.digest));
        let told = match self.situation.told {
            told if told == digest => return Ok(Vec::new()),
            None => None,
            Some(told) => Some(job.api.0.bundles.get(told).await?),
        };
        let (wanted, neighbours) = (content.cloned(), self.neighbours());
        let directive = directive(&job.after, &self.work, cluster, digest);
        let compare = move || {
            let (told, wanted) = (
                told.as_ref().map(spec_of).transpose()?,
                wanted.as_ref().map(spec_of).transpose()?,
            );
            objects::compare(told.as_ref(), wanted.as_ref(), &directive, &neighbours)
                .map_err(internal)
        };
        job.api.0.bundles.heavy(compare).await
    }
}
