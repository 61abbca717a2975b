//! The lists of `WorkService` that go by cluster: assignments, and the choices of a placement.

use std::ops::Bound;

use tonic::Status;
use towline_common::model::{AtField, names::Name, selector, states::AssignmentState};
use towline_proto::v1;

use super::WorkApi;
use crate::{
    api::{paging, request::optional},
    auth::Caller,
    fleet::{
        placement,
        records::{AssignmentKey, Key},
        views, within,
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
        let wanted = paging::label_selector(&request.label_selector)?;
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
        let (last_work, last_cluster) = request
            .page_token
            .split_once('@')
            .unwrap_or((&request.page_token, ""));
        let last = AssignmentKey {
            cluster: key(paging::after(last_cluster)?),
            work: paging::after(last_work)?,
        };
        let found: Box<dyn Iterator<Item = _>> = match (&work, &cluster) {
            (Some(work), Some(cluster)) => Box::new(
                fleet
                    .assignments
                    .get_key_value(&AssignmentKey::new(work, &cluster.name))
                    .into_iter(),
            ),
            (Some(work), None) => Box::new(fleet.assignments_of(work, last.cluster.name)),
            (None, Some(cluster)) => Box::new(
                fleet
                    .assignments_on(cluster)
                    .skip_while(move |(key, _)| key.work <= last.work),
            ),
            (None, None) => {
                let rest = fleet
                    .assignments
                    .range((Bound::Excluded(last), Bound::Unbounded));
                Box::new(rest.take_while(|(key, _)| key.cluster.workspace == workspace))
            }
        };
        let found = found
            .filter(|(key, assignment)| {
                !request.unhealthy_only
                    || fleet.assignment_state(key, assignment) != AssignmentState::Healthy
            })
            .filter(|(key, _)| {
                fleet
                    .clusters
                    .get(&key.cluster)
                    .is_some_and(|cluster| selector::matches(&wanted, &cluster.meta.labels))
            })
            .map(|(key, assignment)| {
                let mut view = views::assignment(&fleet, key, assignment);
                if request.omit_objects
                    && let Some(status) = &mut view.status
                {
                    status.objects.clear();
                }
                (format!("{}@{}", key.work, key.cluster.name), view)
            });
        let (assignments, next_page_token) = paging::page(found, request.page_size);
        Ok(v1::ListAssignmentsResponse {
            assignments,
            next_page_token,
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
        let is_wanted = |choice: &v1::Choice| !(request.unchosen_only && choice.chosen);
        if !request.cluster.is_empty() {
            let at = key.beside(&Name::cluster(&request.cluster).at("cluster")?);
            let choice = placement::explain(&fleet, &key, work, &at, fleet.cluster(&at)?);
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
            .map(|(at, cluster)| {
                (
                    &at.name,
                    placement::explain(&fleet, &key, work, at, cluster),
                )
            })
            .filter(|(_, choice)| is_wanted(choice));
        let (choices, next_page_token) = paging::page(found, request.page_size);
        Ok(v1::ExplainPlacementResponse {
            choices,
            next_page_token,
        })
    }
}
