//! Says which images the objects of a workspace's Works name, as they are on the cluster.

use std::sync::Arc;

use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::time::Instant;
use towline_common::model::{
    manifest::{ObjectId, items, masking},
    names::Account,
    text::clip,
};
use towline_proto::v1::{Answer, ImageQuery, RunningImage};

use crate::{
    executor::{
        Executor,
        client::ObjectClient,
        decide::{
            object::{
                kinds::{is_built_in, is_workload},
                live::Live,
                ownership::Owner,
            },
            plan::{ApplyPlan, secrets::without_secrets},
            state::{desired::account, progress::Progress},
        },
    },
    member::ApiError,
};

const MAX_IMAGES: usize = 5000;
/// Only objects that no watch shows are read.
const READS_AT_ONCE: usize = 8;
/// Where a Pod, a workload or a Job, a CronJob and a PodTemplate have their pod's spec.
const POD_SPECS: [&str; 4] = [
    "/spec",
    "/spec/template/spec",
    "/spec/jobTemplate/spec/template/spec",
    "/template/spec",
];

/// Why there is no list. The broker shows this after the cluster's name.
#[derive(Debug, thiserror::Error)]
pub(super) enum ImagesError {
    #[error("its Works have over {MAX_IMAGES} containers; ask about one Work")]
    TooMany,
    #[error("its agent cannot read {0}: {1}")]
    Read(Arc<ObjectId>, ApiError),
}

/// One Work, as the registry had it.
struct Work {
    owner: Owner,
    account: Option<Account>,
    plan: Option<Arc<ApplyPlan>>,
    progress: Arc<Progress>,
}

/// An object that may name images.
struct Subject {
    work: Arc<Work>,
    id: Arc<ObjectId>,
    api_version: String,
    /// Its index in the plan. None if it has left the Work, and is still to be removed.
    target: Option<usize>,
}

pub(super) async fn run(executor: &Executor, query: &ImageQuery) -> Result<Answer, ImagesError> {
    let since = Instant::now();
    let works = works_in(executor, query);
    let subjects: Vec<_> = works.iter().flat_map(subjects_of).collect();
    let read = |subject| images_of(executor, subject, since);
    let reads: Vec<_> = subjects.into_iter().map(read).collect();
    let mut found = stream::iter(reads).buffered(READS_AT_ONCE);
    let mut answer = Answer::default();
    while let Some(images) = found.next().await {
        answer.images.extend(images?);
        if answer.images.len() > MAX_IMAGES {
            return Err(ImagesError::TooMany);
        }
    }
    Ok(answer)
}

/// In the order of their names.
fn works_in(executor: &Executor, query: &ImageQuery) -> Vec<Arc<Work>> {
    let mut works = Vec::new();
    for (key, entry) in &executor.registry.lock().works {
        let is_asked = *key.workspace == *query.workspace
            && (query.work.is_empty() || *key.name == *query.work)
            && entry.desired.identity == executor.context.membership.identity;
        let active = entry.progress.active.as_ref();
        let plan = active.and_then(|active| active.content.plan.clone().ok());
        if is_asked && let Ok(account) = account(&entry.desired.directive, plan.as_deref()) {
            works.push(Arc::new(Work {
                owner: executor.owner(key.clone()),
                account,
                plan,
                progress: entry.progress.clone(),
            }));
        }
    }
    works.sort_by(|a, b| a.owner.work.cmp(&b.owner.work));
    works
}

fn subjects_of(work: &Arc<Work>) -> Vec<Subject> {
    let mut subjects = Vec::new();
    if let Some(plan) = &work.plan {
        for (index, target) in plan.targets.iter().enumerate() {
            let id = &target.id;
            let names_images = has_pod_spec(id)
                || !is_built_in(&id.group) && containers(&target.manifest()).next().is_some();
            if names_images && !target.is_observed() {
                subjects.push(Subject {
                    work: work.clone(),
                    id: id.clone(),
                    api_version: plan.collections[target.collection].api_version.clone(),
                    target: Some(index),
                });
            }
        }
    }
    for (id, candidate) in &work.progress.prune_candidates {
        if has_pod_spec(id) || !is_built_in(&id.group) {
            subjects.push(Subject {
                work: work.clone(),
                id: id.clone(),
                api_version: candidate.api_version.clone(),
                target: None,
            });
        }
    }
    subjects
}

/// Of Kubernetes' own kinds.
fn has_pod_spec(id: &ObjectId) -> bool {
    is_workload(id) || id.group == "batch" || id.is("", "PodTemplate")
}

/// Those that name an image, init containers first.
fn containers(object: &Value) -> impl Iterator<Item = &Value> {
    let specs = POD_SPECS.into_iter().filter_map(|at| object.pointer(at));
    let all = specs.flat_map(|spec| {
        let lists = ["initContainers", "containers", "ephemeralContainers"];
        lists.into_iter().flat_map(move |list| items(&spec[list]))
    });
    all.filter(|container| container["image"].is_string())
}

async fn images_of(
    executor: &Executor,
    subject: Subject,
    since: Instant,
) -> Result<Vec<RunningImage>, ImagesError> {
    match find(executor, &subject, since).await {
        Ok(Some(live)) if subject.is_the_works(&live) => Ok(subject.images_in(&live)),
        Ok(_) => Ok(Vec::new()),
        // The Work's own status tells of that.
        Err(error) if error.is_not_allowed() => Ok(Vec::new()),
        Err(error) => Err(ImagesError::Read(subject.id, error)),
    }
}

async fn find(
    executor: &Executor,
    subject: &Subject,
    since: Instant,
) -> Result<Option<Arc<Live>>, ApiError> {
    let Subject { work, id, .. } = subject;
    let discovery = &executor.discovery;
    let found = discovery.find_any_version(&subject.api_version, &id.kind, since);
    let Some(resource) = found.await? else {
        return Ok(None);
    };
    if let Some(live) = executor.watches.shown(&work.account, &resource, id) {
        return Ok(Some(live));
    }
    let agent = &executor.context.secrets.member;
    let client = ObjectClient {
        member: &agent.impersonating(work.account.clone()),
        owner: &work.owner,
        resource,
    };
    client.get(id).await
}

impl Subject {
    /// A hand edit may have wiped its stamp.
    fn is_the_works(&self, live: &Live) -> bool {
        self.work.owner.owns(&self.id, live)
            || live.stamp.is_none() && self.work.progress.has_uid(&live.uid)
    }

    fn images_in(&self, live: &Live) -> Vec<RunningImage> {
        let mut object = live.value();
        match self.work.plan.as_ref().zip(self.target) {
            Some((plan, index)) => {
                object = without_secrets(&plan.targets[index], &object, masking::mask).into_owned();
            }
            None => masking::hide_marked(&mut object),
        }
        let text = |value: &Value| clip(value.as_str().unwrap_or_default(), 512);
        let image = |container: &Value| RunningImage {
            work: self.work.owner.work.name.to_string(),
            kind: self.id.kind.clone(),
            namespace: live.namespace.to_string(),
            name: live.name.to_string(),
            container: text(&container["name"]),
            image: text(&container["image"]),
        };
        containers(&object).map(image).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::executor::testing::{TestAgent, config_map};

    #[test]
    fn containers_are_found_in_pods_workloads_and_cron_jobs() {
        let spec = json!({"containers": [{"image": "b"}, {}], "initContainers": [{"image": "a"}]});
        let workload = json!({"spec": {"template": {"spec": spec}}});
        let cron_job = json!({"spec": {"jobTemplate": workload}});
        for object in [json!({"spec": spec}), workload, cron_job] {
            let images: Vec<_> = containers(&object).map(|it| &it["image"]).collect();
            assert_eq!(images, ["a", "b"], "{object}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_answer_is_of_the_live_objects_of_the_workspace_that_asks() {
        const PATH: &str = "/apis/batch/v1/namespaces/shop/jobs/task";
        let agent = TestAgent::start().await;
        let pod = json!({"containers": [{"name": "main", "image": "task:1"}]});
        let job = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": "task"},
            "spec": {"template": {"spec": pod}},
        });
        agent.send("web", 1, &[job.clone(), config_map("a", "1")]);
        agent.reported("web", 1, "Running").await;
        agent.send("rival", 2, &[job]);
        agent.reported("rival", 2, "Conflict").await;
        let images = async |workspace: &str, work: &str| {
            let query = ImageQuery {
                workspace: workspace.into(),
                work: work.into(),
            };
            let answer = run(agent.running.executor(), &query).await.unwrap();
            let line = |it: &RunningImage| format!("{} {} {}", it.work, it.container, it.image);
            answer.images.iter().map(line).collect::<Vec<_>>()
        };
        assert_eq!(images("team", "").await, ["web main task:1"]);
        assert!(images("team", "rival").await.is_empty());
        assert!(images("other", "").await.is_empty());

        let stop_repair = crate::freezes::tests::order("team", "", true);
        agent.running.executor().obey(vec![stop_repair]);
        agent.server.edit(PATH, |job| {
            job["spec"]["template"]["spec"]["containers"][0]["image"] = "task:hotfix".into();
        });
        // Paused time moves only once the watch has delivered the edit.
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        assert_eq!(images("team", "web").await, ["web main task:hotfix"]);
    }
}
