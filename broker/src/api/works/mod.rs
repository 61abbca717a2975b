//! `WorkService`.

mod assignments;
mod images;
mod mask;
mod outline;
mod patch;
mod rebalance;
mod rollouts;
mod scope;
mod turns;
mod watch;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tonic::Request;
use towline_common::model::{
    AtField, Invalid,
    names::{Labels, Name},
    selector,
    states::{Role, WatchEventType},
};
use towline_documents::is_remote_chart;
use towline_proto::v1::{self, work_service_server::WorkService};

use self::{
    images::ImageListing,
    scope::{Scope, ScopeFields},
    watch::AssignmentWatch,
};
use crate::{
    agents::{queries::Queries, sessions::Sessions},
    api::{
        apply::Applier,
        clusters::add_facts_to_applied,
        paging,
        request::{Reply, authenticated, authenticated_for_status, optional, reply},
        streams::{self, Outbound},
        views::{
            metadata::name_only,
            works::{revision_views, work_view},
        },
        watch::{Watch, Watched},
    },
    fleet::{
        Fleet, Subject,
        brake::checks::check_work_deletion,
        folder::check_deletion_by_hand,
        records::{DeleteRequest, Key},
        rollout::commands::RolloutCommand,
        within,
        work::{delete::delete_work, revisions::kept_revision},
    },
    render,
    scheduler::Scheduler,
    state::State,
    store::bundles::Bundles,
};

pub(crate) struct WorkApi {
    pub(crate) state: State,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) bundles: Arc<Bundles>,
    pub(crate) queries: Arc<Queries>,
    pub(crate) applier: Applier,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) stop: CancellationToken,
}

#[tonic::async_trait]
impl WorkService for WorkApi {
    type WatchWorksStream = Outbound<v1::WatchWorksResponse>;
    type WatchAssignmentsStream = Outbound<v1::WatchAssignmentsResponse>;
    type ListImagesStream = Outbound<v1::ListImagesResponse>;

    async fn apply_work(
        &self,
        request: Request<v1::ApplyWorkRequest>,
    ) -> Reply<v1::ApplyWorkResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let work = request
            .work
            .ok_or_else(|| Invalid::new("work", "a Work is required"))?;
        let request = v1::ApplyWorksRequest {
            works: vec![work],
            expected_versions: vec![request.expected_version],
            validate_only: request.validate_only,
            confirm: request.confirm,
            message: request.message,
            ..Default::default()
        };
        let mut applied = self.applier.apply_folder(caller, request, None).await?;
        reply(applied.results.pop().unwrap_or_default())
    }

    async fn apply_works(
        &self,
        request: Request<v1::ApplyWorksRequest>,
    ) -> Reply<v1::ApplyWorksResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let mut applied = self.applier.apply_folder(caller, request, None).await?;
        add_facts_to_applied(&self.state, &mut applied.clusters).await;
        reply(applied)
    }

    async fn patch_work(
        &self,
        request: Request<v1::PatchWorkRequest>,
    ) -> Reply<v1::PatchWorkResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        reply(self.patch(caller, request).await?)
    }

    async fn get_work(&self, request: Request<v1::GetWorkRequest>) -> Reply<v1::GetWorkResponse> {
        let (caller, request) = authenticated_for_status(&self.state, &self.sessions, request)?;
        let fleet = self.state.fleet();
        let key = caller.work_key(&self.state.fleet(), &request.workspace, &request.name)?;
        let stored = fleet.work(&key)?;
        let mut work = work_view(&fleet, &key, stored);
        let revision = if request.revision == 0 {
            &stored.latest
        } else {
            kept_revision(&key, stored, request.revision)?
        };
        let needs_content =
            !request.omit_manifests || request.revision != 0 || revision.template.is_some();
        if needs_content && !stored.is_blank() {
            let show = move |mut content: v1::WorkSpec| {
                if caller.role == Role::Viewer {
                    render::redact(&mut content);
                }
                if request.omit_manifests {
                    content.manifests = Vec::new();
                }
                // An apply of this answer fetches a remote chart again.
                if let Some(chart) = content.from.as_mut().and_then(|from| from.helm.as_mut())
                    && (request.omit_manifests || is_remote_chart(chart))
                {
                    chart.archive.clear();
                }
                content
            };
            let content = self.bundles.with_stored_spec(revision.digest, show).await?;
            work.spec = Some(stored.spec_with(content));
        }
        reply(v1::GetWorkResponse { work: Some(work) })
    }

    async fn list_works(
        &self,
        request: Request<v1::ListWorksRequest>,
    ) -> Reply<v1::ListWorksResponse> {
        let (caller, request) = authenticated_for_status(&self.state, &self.sessions, request)?;
        let fleet = self.state.fleet();
        let workspace = caller.workspace(&self.state.fleet(), &request.workspace)?;
        let wanted = paging::label_selector(&request.label_selector)?;
        let after = paging::after(&request.page_token)?;
        let found = within(&fleet.works, &workspace, after)
            .filter(|(_, work)| !work.is_hidden() && selector::matches(&wanted, &work.meta.labels));
        let (works, next_page_token) = paging::page(
            found.map(|(key, work)| (&key.name, work_view(&fleet, key, work))),
            request.page_size,
        );
        reply(v1::ListWorksResponse {
            works,
            next_page_token,
            resume_token: fleet.sequence.to_string(),
        })
    }

    async fn watch_works(
        &self,
        request: Request<v1::WatchWorksRequest>,
    ) -> Reply<Self::WatchWorksStream> {
        let (caller, request) = authenticated_for_status(&self.state, &self.sessions, request)?;
        let watch = Watch {
            state: self.state.clone(),
            sessions: self.sessions.clone(),
            workspace: caller.workspace(&self.state.fleet(), &request.workspace)?,
            selector: paging::label_selector(&request.label_selector)?,
            name: optional(&request.name, Name::subdomain).at("name")?,
            cursor: paging::sequence(&request.resume_token, "resumeToken")?,
            caller,
        };
        streams::spawn(&self.stop, |sink| watch.run(WatchedWorks, sink))
    }

    async fn delete_work(
        &self,
        request: Request<v1::DeleteWorkRequest>,
    ) -> Reply<v1::DeleteWorkResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let key = caller.work_key(&self.state.fleet(), &request.workspace, &request.name)?;
        let deletion = DeleteRequest {
            keep_resources: request.keep_resources,
            forced: request.force,
        };
        let written = self
            .state
            .write(caller.intent(request.validate_only), move |tx| {
                check_deletion_by_hand(tx, &key)?;
                if !request.confirm {
                    check_work_deletion(tx, &key)?;
                }
                delete_work(tx, &key, deletion, &request.expected_version)?;
                Ok(tx.work(&key).ok().map(|work| work_view(tx, &key, work)))
            });
        reply(v1::DeleteWorkResponse {
            work: written.await?,
        })
    }

    async fn list_assignments(
        &self,
        request: Request<v1::ListAssignmentsRequest>,
    ) -> Reply<v1::ListAssignmentsResponse> {
        let (caller, request) = authenticated_for_status(&self.state, &self.sessions, request)?;
        reply(self.page_of_assignments(&caller, &request).await?)
    }

    async fn watch_assignments(
        &self,
        request: Request<v1::WatchAssignmentsRequest>,
    ) -> Reply<Self::WatchAssignmentsStream> {
        let (caller, request) = authenticated_for_status(&self.state, &self.sessions, request)?;
        let fields = ScopeFields {
            workspace: &request.workspace,
            work: &request.work,
            cluster: &request.cluster,
            label_selector: &request.label_selector,
        };
        let watch = AssignmentWatch {
            state: self.state.clone(),
            sessions: self.sessions.clone(),
            scope: Scope::read(&self.state.fleet(), &caller, &fields)?,
            omit_objects: request.omit_objects,
            bundles: self.bundles.clone(),
            caller,
        };
        let cursor = paging::sequence(&request.resume_token, "resumeToken")?;
        streams::spawn(&self.stop, |sink| watch.run(cursor, sink))
    }

    async fn list_images(
        &self,
        request: Request<v1::ListImagesRequest>,
    ) -> Reply<Self::ListImagesStream> {
        let (caller, request) = authenticated(&self.state, request)?;
        let fields = ScopeFields {
            workspace: &request.workspace,
            work: &request.work,
            cluster: &request.cluster,
            label_selector: &request.label_selector,
        };
        let fleet = self.state.fleet();
        let scope = Scope::read(&fleet, &caller, &fields)?;
        if let Some(work) = &scope.work {
            fleet.work(work)?;
        }
        if let Some(cluster) = &scope.cluster {
            fleet.cluster(cluster)?;
        }
        let listing = ImageListing {
            state: self.state.clone(),
            queries: self.queries.clone(),
            bundles: self.bundles.clone(),
            caller,
            scope,
        };
        streams::spawn(&self.stop, |sink| listing.run(sink))
    }

    async fn explain_placement(
        &self,
        request: Request<v1::ExplainPlacementRequest>,
    ) -> Reply<v1::ExplainPlacementResponse> {
        let (caller, request) = authenticated_for_status(&self.state, &self.sessions, request)?;
        let mut page = self.page_of_choices(&caller, &request)?;
        if request.with_shares {
            page.shares = self.shares(&caller, &request).await?;
        }
        reply(page)
    }

    async fn rebalance_work(
        &self,
        request: Request<v1::RebalanceWorkRequest>,
    ) -> Reply<v1::RebalanceWorkResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        reply(self.rebalance(&caller, &request).await?)
    }

    async fn list_revisions(
        &self,
        request: Request<v1::ListRevisionsRequest>,
    ) -> Reply<v1::ListRevisionsResponse> {
        let (caller, request) = authenticated_for_status(&self.state, &self.sessions, request)?;
        let fleet = self.state.fleet();
        let key = caller.work_key(&self.state.fleet(), &request.workspace, &request.name)?;
        reply(v1::ListRevisionsResponse {
            revisions: revision_views(fleet.work(&key)?),
        })
    }

    async fn pause_rollout(
        &self,
        request: Request<v1::PauseRolloutRequest>,
    ) -> Reply<v1::PauseRolloutResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let key = caller.work_key(&self.state.fleet(), &request.workspace, &request.name)?;
        let intent = caller.intent(request.validate_only);
        let work = self
            .command_rollout(intent, key, RolloutCommand::Pause, request.expected_version)
            .await?;
        reply(v1::PauseRolloutResponse { work: Some(work) })
    }

    async fn resume_rollout(
        &self,
        request: Request<v1::ResumeRolloutRequest>,
    ) -> Reply<v1::ResumeRolloutResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let key = caller.work_key(&self.state.fleet(), &request.workspace, &request.name)?;
        let intent = caller.intent(request.validate_only);
        let resume = RolloutCommand::Resume {
            keeps_halt: request.keep_halt,
        };
        let work = self
            .command_rollout(intent, key, resume, request.expected_version)
            .await?;
        reply(v1::ResumeRolloutResponse { work: Some(work) })
    }

    async fn promote_rollout(
        &self,
        request: Request<v1::PromoteRolloutRequest>,
    ) -> Reply<v1::PromoteRolloutResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let key = caller.work_key(&self.state.fleet(), &request.workspace, &request.name)?;
        let intent = caller.intent(request.validate_only);
        let promote = RolloutCommand::Promote {
            stage: request.stage,
            revision: Some(request.revision).filter(|number| *number > 0),
            passes: request.pass,
        };
        let work = self
            .command_rollout(intent, key, promote, request.expected_version)
            .await?;
        reply(v1::PromoteRolloutResponse { work: Some(work) })
    }

    async fn undo_rollout(
        &self,
        request: Request<v1::UndoRolloutRequest>,
    ) -> Reply<v1::UndoRolloutResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        reply(self.undo(caller, request).await?)
    }
}

struct WatchedWorks;

impl Watched for WatchedWorks {
    type Response = v1::WatchWorksResponse;

    fn key(subject: &Subject) -> Option<&Key> {
        if let Subject::Work(key) = subject {
            Some(key)
        } else {
            None
        }
    }

    fn names(fleet: &Fleet, workspace: &Name) -> Vec<Name> {
        within(&fleet.works, workspace, Name::default())
            .map(|(key, _)| key.name.clone())
            .collect()
    }

    fn labels<'a>(fleet: &'a Fleet, key: &Key) -> Option<&'a Labels> {
        fleet.work(key).ok().map(|work| &work.meta.labels)
    }

    fn marker(step: WatchEventType) -> Self::Response {
        v1::WatchWorksResponse {
            r#type: step.to_string(),
            ..Default::default()
        }
    }

    fn change(&self, fleet: &Fleet, step: WatchEventType, key: &Key) -> Self::Response {
        let work = match fleet.work(key) {
            Ok(work) if step == WatchEventType::Changed => work_view(fleet, key, work),
            _ => v1::Work {
                metadata: name_only(key),
                ..Default::default()
            },
        };
        v1::WatchWorksResponse {
            work: Some(work),
            ..Self::marker(step)
        }
    }

    fn resume_token(response: &mut Self::Response) -> &mut String {
        &mut response.resume_token
    }
}
