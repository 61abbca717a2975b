//! The lists of `WorkService` that go by cluster: assignments, and the choices of a placement.

use std::ops::Bound;

use tonic::Status;
use towline_common::model::{AtField, names::Name, selector, states::AssignmentState};
use towline_proto::v1;

use super::{Api, paging};
use crate::{
    auth::Caller,
    fleet::{
        placement,
        records::{AssignmentKey, Key},
        views, within,
    },
};

impl Api {
    pub(super) fn assignments(
        &self,
        caller: &Caller,
        request: &v1::ListAssignmentsRequest,
    ) -> Result<v1::ListAssignmentsResponse, Status> {
        let (fleet, workspace) = (
            self.0.ledger.fleet(),
            self.workspace(caller, &request.workspace)?,
        );
        let wanted = paging::label_selector(&request.label_selector)?;
        let key = |name| Key {
            workspace: workspace.clone(),
            name,
        };
        let work = (!request.work.is_empty())
            .then(|| Name::subdomain(&request.work))
            .transpose()
            .at("work")?
            .map(key);
        let cluster = (!request.cluster.is_empty())
            .then(|| Name::cluster(&request.cluster))
            .transpose()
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
                view.status
                    .iter_mut()
                    .filter(|_| request.omit_objects)
                    .for_each(|status| status.objects.clear());
                (format!("{}@{}", key.work, key.cluster.name), view)
            });
        let (assignments, next_page_token) = paging::page(found, request.page_size);
        Ok(v1::ListAssignmentsResponse {
            assignments,
            next_page_token,
        })
    }

    pub(super) fn choices(
        &self,
        caller: &Caller,
        request: &v1::ExplainPlacementRequest,
    ) -> Result<v1::ExplainPlacementResponse, Status> {
        let (fleet, key) = (
            self.0.ledger.fleet(),
            self.work_key(caller, &request.workspace, &request.work)?,
        );
        let work = fleet.work(&key)?;
        if !request.cluster.is_empty() {
            let at = key.beside(&Name::cluster(&request.cluster).at("cluster")?);
            let choice = placement::explain(&fleet, &key, work, &at, fleet.cluster(&at)?);
            let choices = (!(request.unchosen_only && choice.chosen))
                .then_some(choice)
                .into_iter()
                .collect();
            return Ok(v1::ExplainPlacementResponse {
                choices,
                next_page_token: String::new(),
            });
        }
        let found = within(
            &fleet.clusters,
            &key.workspace,
            paging::after(&request.page_token)?,
        )
        .map(|(at, cluster)| {
            (
                &at.name,
                placement::explain(&fleet, &key, work, at, cluster),
            )
        })
        .filter(|(_, choice)| !(request.unchosen_only && choice.chosen));
        let (choices, next_page_token) = paging::page(found, request.page_size);
        Ok(v1::ExplainPlacementResponse {
            choices,
            next_page_token,
        })
    }
}
