//! `WorkService`.

use tonic::Request;
use towline_common::model::{
    AtField, Invalid,
    names::{Labels, Name},
    selector,
    states::{Role, WatchStep},
};
use towline_proto::v1::{self, work_service_server::WorkService};

use super::{
    Api, Outbound, Reply, paging, reply,
    watch::{Watch, Watched},
};
use crate::{
    fleet::{
        Fleet, Subject, brake,
        records::{DeleteRequest, Key},
        revisions,
        rollout::steering::Steer,
        views, within, works,
    },
    render,
};

#[tonic::async_trait]
impl WorkService for Api {
    type WatchWorksStream = Outbound<v1::WatchWorksResponse>;

    async fn apply_work(
        &self,
        request: Request<v1::ApplyWorkRequest>,
    ) -> Reply<v1::ApplyWorkResponse> {
        let (
            caller,
            v1::ApplyWorkRequest {
                work,
                expected_version,
                validate_only,
                confirm,
            },
        ) = self.open(request)?;
        let work = work.ok_or_else(|| Invalid::new("work", "a Work is required"))?;
        let request = v1::ApplyWorksRequest {
            works: vec![work],
            expected_versions: vec![expected_version],
            validate_only,
            confirm,
        };
        reply(self.apply(caller, request).await?.pop().unwrap_or_default())
    }

    async fn apply_works(
        &self,
        request: Request<v1::ApplyWorksRequest>,
    ) -> Reply<v1::ApplyWorksResponse> {
        let (caller, request) = self.open(request)?;
        reply(v1::ApplyWorksResponse {
            results: self.apply(caller, request).await?,
        })
    }

    async fn get_work(&self, request: Request<v1::GetWorkRequest>) -> Reply<v1::GetWorkResponse> {
        let (caller, request) = self.open_status(request)?;
        let (fleet, key) = (
            self.0.ledger.fleet(),
            self.work_key(&caller, &request.workspace, &request.name)?,
        );
        let stored = fleet.work(&key)?;
        let mut work = views::work(&fleet, &key, stored);
        let revision = if request.revision == 0 {
            &stored.latest
        } else {
            stored.kept_revision(&key, request.revision)?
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
                Ok(content)
            };
            work.spec = Some(stored.spec_with(self.0.bundles.read(revision.digest, show).await?));
        }
        reply(v1::GetWorkResponse { work: Some(work) })
    }

    async fn list_works(
        &self,
        request: Request<v1::ListWorksRequest>,
    ) -> Reply<v1::ListWorksResponse> {
        let (caller, request) = self.open_status(request)?;
        let (fleet, workspace) = (
            self.0.ledger.fleet(),
            self.workspace(&caller, &request.workspace)?,
        );
        let wanted = paging::label_selector(&request.label_selector)?;
        let found = within(
            &fleet.works,
            &workspace,
            paging::after(&request.page_token)?,
        )
        .filter(|(_, work)| !work.is_hidden() && selector::matches(&wanted, &work.meta.labels));
        let (works, next_page_token) = paging::page(
            found.map(|(key, work)| (&key.name, views::work(&fleet, key, work))),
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
        let (caller, request) = self.open_status(request)?;
        let watch = Watch {
            workspace: self.workspace(&caller, &request.workspace)?,
            selector: paging::label_selector(&request.label_selector)?,
            name: (!request.name.is_empty())
                .then(|| Name::subdomain(&request.name))
                .transpose()
                .at("name")?,
            cursor: paging::sequence(&request.resume_token, "resumeToken")?,
            caller,
        };
        self.stream(|sink| watch.run::<v1::Work>(self.clone(), sink))
    }

    async fn delete_work(
        &self,
        request: Request<v1::DeleteWorkRequest>,
    ) -> Reply<v1::DeleteWorkResponse> {
        let (caller, request) = self.open(request)?;
        let key = self.work_key(&caller, &request.workspace, &request.name)?;
        let deletion = DeleteRequest {
            keep_resources: request.keep_resources,
            forced: request.force,
        };
        let written = self
            .0
            .ledger
            .write(caller.intent(request.validate_only), move |tx| {
                if !request.confirm {
                    brake::check_deletion(tx, &key)?;
                }
                works::delete(tx, &key, deletion, &request.expected_version)?;
                Ok(tx.work(&key).ok().map(|work| views::work(tx, &key, work)))
            });
        reply(v1::DeleteWorkResponse {
            work: written.await?,
        })
    }

    async fn list_assignments(
        &self,
        request: Request<v1::ListAssignmentsRequest>,
    ) -> Reply<v1::ListAssignmentsResponse> {
        let (caller, request) = self.open_status(request)?;
        reply(self.assignments(&caller, &request)?)
    }

    async fn explain_placement(
        &self,
        request: Request<v1::ExplainPlacementRequest>,
    ) -> Reply<v1::ExplainPlacementResponse> {
        let (caller, request) = self.open_status(request)?;
        reply(self.choices(&caller, &request)?)
    }

    async fn list_revisions(
        &self,
        request: Request<v1::ListRevisionsRequest>,
    ) -> Reply<v1::ListRevisionsResponse> {
        let (caller, request) = self.open_status(request)?;
        let (fleet, key) = (
            self.0.ledger.fleet(),
            self.work_key(&caller, &request.workspace, &request.name)?,
        );
        reply(v1::ListRevisionsResponse {
            revisions: revisions::views(fleet.work(&key)?),
        })
    }

    async fn pause_rollout(
        &self,
        request: Request<v1::PauseRolloutRequest>,
    ) -> Reply<v1::PauseRolloutResponse> {
        let (caller, request) = self.open(request)?;
        let (key, intent) = (
            self.work_key(&caller, &request.workspace, &request.name)?,
            caller.intent(request.validate_only),
        );
        reply(v1::PauseRolloutResponse {
            work: Some(
                self.steer(intent, key, Steer::Pause, request.expected_version)
                    .await?,
            ),
        })
    }

    async fn resume_rollout(
        &self,
        request: Request<v1::ResumeRolloutRequest>,
    ) -> Reply<v1::ResumeRolloutResponse> {
        let (caller, request) = self.open(request)?;
        let (key, intent) = (
            self.work_key(&caller, &request.workspace, &request.name)?,
            caller.intent(request.validate_only),
        );
        reply(v1::ResumeRolloutResponse {
            work: Some(
                self.steer(
                    intent,
                    key,
                    Steer::Resume {
                        keeps_halt: request.keep_halt,
                    },
                    request.expected_version,
                )
                .await?,
            ),
        })
    }

    async fn promote_rollout(
        &self,
        request: Request<v1::PromoteRolloutRequest>,
    ) -> Reply<v1::PromoteRolloutResponse> {
        let (caller, request) = self.open(request)?;
        let (key, intent) = (
            self.work_key(&caller, &request.workspace, &request.name)?,
            caller.intent(request.validate_only),
        );
        let promote = Steer::Promote {
            stage: request.stage,
            revision: Some(request.revision).filter(|it| *it > 0),
            passes: request.pass,
        };
        reply(v1::PromoteRolloutResponse {
            work: Some(
                self.steer(intent, key, promote, request.expected_version)
                    .await?,
            ),
        })
    }

    async fn undo_rollout(
        &self,
        request: Request<v1::UndoRolloutRequest>,
    ) -> Reply<v1::UndoRolloutResponse> {
        let (caller, request) = self.open(request)?;
        reply(self.undo(caller, request).await?)
    }
}

impl Watched for v1::Work {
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

    fn respond(
        _: &Api,
        fleet: &Fleet,
        step: WatchStep,
        key: Option<&Key>,
        resume_token: String,
    ) -> Self::Response {
        let work = key.map(|key| match fleet.work(key) {
            Ok(work) if step == WatchStep::Changed => views::work(fleet, key, work),
            _ => Self {
                metadata: views::name_only(key),
                ..Self::default()
            },
        });
        v1::WatchWorksResponse {
            r#type: step.to_string(),
            work,
            resume_token,
        }
    }
}
