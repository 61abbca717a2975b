//! Runs `DiffWorks`: streams the differences of one Work at a time.

use std::{collections::BTreeSet, sync::Arc};

use tokio::task::JoinSet;
use tonic::Status;
use towline_common::model::{manifest::ObjectId, names::Name, states::ApplyOutcome};
use towline_proto::v1::{DiffWorksResponse, WorkDiff, WorkSpec};

use super::{
    PreviewApi,
    comparison::{Baseline, Comparison, Diff, NewContent},
};
use crate::{
    api::{
        apply::{UncommittedApply, objects_of},
        folder::UncommittedFolder,
        status::internal,
        streams::Sink,
    },
    auth::Caller,
    content::{ContentCache, Purpose},
    diff::{ApplyObjects, Findings, Groups, Scope, Settings, compare_settings},
    fleet::{model::forecast::Forecast, records::Key, work::draft::Draft},
    scheduler::{ScheduleError, Survey},
};

/// Clusters that one call asks, or renders a chart for, at a time.
const MAX_CONCURRENT_CLUSTERS: usize = 16;
/// The outcome of a Work that the apply deletes.
const PRUNED: &str = "pruned";

pub(super) async fn run(
    api: PreviewApi,
    caller: Caller,
    dry_run: UncommittedFolder,
    baseline: Baseline,
    sink: Sink<DiffWorksResponse>,
) -> Result<(), Status> {
    let UncommittedApply {
        before,
        mut after,
        drafts,
        outcomes,
        forecast,
        needs_confirmation,
    } = dry_run.apply;
    for draft in drafts.iter() {
        let foreseen = api
            .scheduler
            .foresee(&after, &draft.key, &draft.bundle)
            .await;
        after = foreseen.map_err(ScheduleError::from)?;
    }
    let mut diff = Diff {
        api,
        caller,
        before,
        after,
        inventory: ApplyObjects::default(),
        baseline,
    };
    if drafts.len() + dry_run.pruned.len() > 1 {
        diff.inventory = list_objects(&diff, &drafts, &dry_run.pruned, &forecast).await?;
    }
    let mut output = Output {
        diff: Arc::new(diff),
        sink,
        needs_confirmation,
    };
    for (draft, outcome) in drafts.iter().zip(outcomes) {
        let heading = heading(&output.diff, draft, outcome).await?;
        let maker = &output.diff.api.maker;
        let open = maker.open(draft.bundle.clone(), Purpose::Preview).await;
        let new = NewContent {
            packed: draft.bundle.clone(),
            open: open.map_err(internal)?,
            cache: ContentCache::default(),
        };
        output.send(&draft.key, heading, Some(new)).await?;
    }
    for key in &dry_run.pruned {
        let heading = WorkDiff {
            outcome: PRUNED.into(),
            ..WorkDiff::default()
        };
        output.send(key, heading, None).await?;
    }
    Ok(())
}

/// A chart's are those of the clusters on which it was tried.
async fn list_objects(
    diff: &Diff,
    drafts: &[Draft],
    pruned: &[Key],
    forecast: &Forecast,
) -> Result<ApplyObjects, Status> {
    let mut listed = ApplyObjects::default();
    let applied = drafts.iter().map(|it| (&it.key, it.objects.clone()));
    let gone = pruned.iter().map(|key| (key, BTreeSet::new()));
    for (key, mut wants) in applied.chain(gone).collect::<Vec<_>>() {
        let had = read_stored(diff, key, objects_of).await?;
        let mut had: BTreeSet<ObjectId> = had.unwrap_or_default();
        if let Some(chart) = forecast.get(key) {
            had.extend(chart.had.iter().cloned());
            wants.extend(chart.wanted().into_iter().cloned());
        }
        listed.add(key.clone(), had, wants);
    }
    Ok(listed)
}

/// Runs `read` on the stored Work's content, if there is one.
async fn read_stored<T: Send + 'static>(
    diff: &Diff,
    key: &Key,
    read: fn(WorkSpec) -> Result<T, Status>,
) -> Result<Option<T>, Status> {
    let Some(work) = diff.before.live_work(key) else {
        return Ok(None);
    };
    let bundles = &diff.api.bundles;
    Ok(Some(
        bundles.with_stored_spec(work.latest.digest, read).await??,
    ))
}

/// Without the Work's name and its clusters.
async fn heading(diff: &Diff, draft: &Draft, outcome: ApplyOutcome) -> Result<WorkDiff, Status> {
    let key = &draft.key;
    let mut settings = String::new();
    let work = diff.after.work(key)?;
    if outcome != ApplyOutcome::Unchanged {
        let without_manifests = |spec| {
            Ok(WorkSpec {
                manifests: Vec::new(),
                ..spec
            })
        };
        let old = read_stored(diff, key, without_manifests).await?;
        let old = diff.before.works.get(key).zip(old);
        let old = old.map(|(work, content)| Settings::of(work, content));
        let content = diff
            .api
            .bundles
            .with_spec(draft.bundle.clone(), without_manifests);
        let content = content.await??;
        settings =
            compare_settings(old.as_ref(), &Settings::of(work, content)).map_err(internal)?;
    }
    let mut warnings = draft.warnings.clone();
    if work.spec.suspend {
        warnings.push("it is suspended, so nothing changes on a cluster until that ends".into());
    }
    warnings.extend(work.schedule.shortfall.iter().map(|it| it.message.clone()));
    let mut shares = Vec::new();
    if work.is_scheduled() {
        let survey = Survey {
            key,
            before: &diff.before,
            after: &diff.after,
            cluster: None,
            unstored: Some(&draft.bundle),
            purpose: Purpose::Preview,
        };
        shares = diff
            .api
            .scheduler
            .shares(survey)
            .await
            .map_err(ScheduleError::from)?;
    }
    Ok(WorkDiff {
        outcome: outcome.to_string(),
        settings,
        warnings,
        shares,
        ..WorkDiff::default()
    })
}

struct Output {
    diff: Arc<Diff>,
    sink: Sink<DiffWorksResponse>,
    /// Until it has been said, with the first Work.
    needs_confirmation: Option<String>,
}

impl Output {
    async fn send(
        &mut self,
        key: &Key,
        mut heading: WorkDiff,
        new: Option<NewContent>,
    ) -> Result<(), Status> {
        let diff = &self.diff;
        let scope = Scope::of(key, &diff.before, &diff.after, &diff.inventory);
        heading.workspace = key.workspace.to_string();
        heading.name = key.name.to_string();
        heading.gained_clusters = scope.gained.iter().map(Name::to_string).collect();
        heading.lost_clusters = scope.lost.iter().map(Name::to_string).collect();
        if let Some(why) = self.needs_confirmation.take() {
            let warning = format!("the apply needs confirming, as {why}");
            heading.warnings.push(warning);
        }
        let message = DiffWorksResponse {
            work: Some(heading),
            ..Default::default()
        };
        self.sink.send(message).await?;
        let groups = compare(diff, key, new.map(Arc::new), scope).await?;
        diff.check_caller()?;
        for message in groups.into_messages() {
            self.sink.send(message).await?;
        }
        Ok(())
    }
}

async fn compare(
    diff: &Arc<Diff>,
    key: &Key,
    new: Option<Arc<NewContent>>,
    scope: Scope,
) -> Result<Groups, Status> {
    let work = diff.after.live_work(key);
    let has_chart = work.is_some_and(|work| work.latest.chart().is_some());
    let mut groups = Groups::default();
    let mut tasks = JoinSet::new();
    for (situation, clusters) in scope.situations {
        let comparison = Comparison::new(diff.clone(), key.clone(), new.clone(), situation);
        let comparison = Arc::new(comparison);
        let batch_size = match diff.baseline {
            Baseline::Stored if !has_chart => clusters.len(),
            _ => 1,
        };
        for batch in clusters.chunks(batch_size) {
            if tasks.len() == MAX_CONCURRENT_CLUSTERS
                && let Some(done) = tasks.join_next().await
            {
                add_findings(&mut groups, done.map_err(internal)??)?;
            }
            let comparison = comparison.clone();
            let clusters = batch.to_vec();
            tasks.spawn(async move {
                let findings = comparison.findings(&clusters[0]).await?;
                Ok::<_, Status>(Compared { clusters, findings })
            });
        }
    }
    while let Some(done) = tasks.join_next().await {
        add_findings(&mut groups, done.map_err(internal)??)?;
    }
    Ok(groups)
}

/// What holds for all of `clusters`.
struct Compared {
    clusters: Vec<Name>,
    findings: Findings,
}

fn add_findings(groups: &mut Groups, compared: Compared) -> Result<(), Status> {
    Ok(groups.add(compared.clusters, compared.findings)?)
}
