//! The lists of `WorkService` that go by cluster: assignments, and the choices of a placement.

use tonic::Status;
use towline_common::model::{AtField, names::Name, states::AssignmentState};
use towline_proto::v1;

use super::{
    WorkApi,
    scope::{Scope, ScopeFields},
};
use crate::{
    api::{
        paging,
        views::assignments::{assignment_view, choice_view},
    },
    auth::Caller,
    fleet::{
        records::{Assignment, AssignmentKey, Cluster, Key},
        within,
    },
};

impl WorkApi {
    pub(super) fn page_of_assignments(
        &self,
        caller: &Caller,
        request: &v1::ListAssignmentsRequest,
    ) -> Result<v1::ListAssignmentsResponse, Status> {
        let fleet = self.state.fleet();
        let fields = ScopeFields {
            workspace: &request.workspace,
            work: &request.work,
            cluster: &request.cluster,
            label_selector: &request.label_selector,
        };
        let scope = Scope::read(&fleet, caller, &fields)?;
        // A page token is WORK@CLUSTER.
        let token = request.page_token.as_str();
        let (last_work, last_cluster) = token.split_once('@').unwrap_or((token, ""));
        let last_work = paging::after(last_work)?;
        let last_cluster = paging::after(last_cluster)?;
        let is_wanted = |key: &AssignmentKey, assignment: &Assignment| {
            !request.unhealthy_only
                || fleet.assignment_state(key, assignment) != AssignmentState::Healthy
        };
        let view = |key: &AssignmentKey, assignment: &Assignment| {
            let mut view = assignment_view(&fleet, key, assignment);
            if request.omit_objects
                && let Some(status) = &mut view.status
            {
                status.objects.clear();
            }
            view
        };
        let page_token = |key: &AssignmentKey| format!("{}@{}", key.work, key.cluster.name);
        let found = scope
            .assignments_after(&fleet, last_work, last_cluster)
            .filter(|(key, assignment)| is_wanted(key, assignment))
            .map(|(key, assignment)| (page_token(key), view(key, assignment)));
        let (assignments, next_page_token) = paging::page(found, request.page_size);
        Ok(v1::ListAssignmentsResponse {
            assignments,
            next_page_token,
            resume_token: fleet.sequence.to_string(),
        })
    }

    pub(super) fn page_of_choices(
        &self,
        caller: &Caller,
        request: &v1::ExplainPlacementRequest,
    ) -> Result<v1::ExplainPlacementResponse, Status> {
        let fleet = self.state.fleet();
        let key = caller.work_key(&self.state.fleet(), &request.workspace, &request.work)?;
        let work = fleet.work(&key)?;
        let explain = |cluster_key: &Key, cluster: &Cluster| {
            choice_view(&fleet, &key, work, cluster_key, cluster)
        };
        let is_wanted = |choice: &v1::Choice| !(request.unchosen_only && choice.chosen);
        if !request.cluster.is_empty() {
            let cluster_key = key.beside(&Name::cluster(&request.cluster).at("cluster")?);
            let choice = explain(&cluster_key, fleet.cluster(&cluster_key)?);
            let choices = if is_wanted(&choice) {
                vec![choice]
            } else {
                Vec::new()
            };
            return Ok(v1::ExplainPlacementResponse {
                choices,
                next_page_token: String::new(),
            });
        }
        let after = paging::after(&request.page_token)?;
        let found = within(&fleet.clusters, &key.workspace, after)
            .map(|(cluster_key, cluster)| (&cluster_key.name, explain(cluster_key, cluster)))
            .filter(|(_, choice)| is_wanted(choice));
        let (choices, next_page_token) = paging::page(found, request.page_size);
        Ok(v1::ExplainPlacementResponse {
            choices,
            next_page_token,
        })
    }
}
