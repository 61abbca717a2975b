//! The lists of `WorkService` that go by cluster: assignments, and the choices of a placement.

use std::{ops::Bound, sync::Arc};

use tonic::Status;
use towline_common::model::{AtField, names::Name, selector, states::AssignmentState};
use towline_proto::v1;

use super::WorkApi;
use crate::{
    api::{
        paging,
        request::optional,
        views::assignments::{assignment_view, choice_view},
    },
    auth::Caller,
    fleet::{
        Fleet,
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
        let workspace = caller.workspace(&self.state.fleet(), &request.workspace)?;
        let label_selector = paging::label_selector(&request.label_selector)?;
        let key = |name| Key {
            workspace: workspace.clone(),
            name,
        };
        let work = optional(&request.work, Name::subdomain)
            .at("work")?
            .map(key);
        let cluster = optional(&request.cluster, Name::cluster)
            .at("cluster")?
            .map(key);
        // A page token is WORK@CLUSTER.
        let token = request.page_token.as_str();
        let (last_work, last_cluster) = token.split_once('@').unwrap_or((token, ""));
        let last = AssignmentKey {
            cluster: key(paging::after(last_cluster)?),
            work: paging::after(last_work)?,
        };
        let is_wanted = |key: &AssignmentKey, assignment: &Assignment| {
            if request.unhealthy_only
                && fleet.assignment_state(key, assignment) == AssignmentState::Healthy
            {
                return false;
            }
            let cluster = fleet.clusters.get(&key.cluster);
            cluster.is_some_and(|cluster| selector::matches(&label_selector, &cluster.meta.labels))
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
        let found = assignments_after(&fleet, work.as_ref(), cluster.as_ref(), last)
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

/// The assignments that follow `last` in its workspace, of one Work or on one cluster if given.
fn assignments_after<'a>(
    fleet: &'a Fleet,
    work: Option<&'a Key>,
    cluster: Option<&'a Key>,
    last: AssignmentKey,
) -> Box<dyn Iterator<Item = (&'a AssignmentKey, &'a Arc<Assignment>)> + 'a> {
    match (work, cluster) {
        (Some(work), Some(cluster)) => {
            let key = AssignmentKey::new(work, &cluster.name);
            Box::new(fleet.assignments.get_key_value(&key).into_iter())
        }
        (Some(work), None) => Box::new(fleet.assignments_of(work, last.cluster.name)),
        (None, Some(cluster)) => {
            let all = fleet.assignments_on(cluster);
            Box::new(all.skip_while(move |(key, _)| key.work <= last.work))
        }
        (None, None) => {
            let workspace = last.cluster.workspace.clone();
            let rest = fleet
                .assignments
                .range((Bound::Excluded(last), Bound::Unbounded));
            Box::new(rest.take_while(move |(key, _)| key.cluster.workspace == workspace))
        }
    }
}
