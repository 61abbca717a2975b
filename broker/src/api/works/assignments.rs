//! The lists of `WorkService` that go by cluster: assignments, and the choices of a placement.

use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tonic::Status;
use towline_common::model::{AtField, names::Name, states::AssignmentState};
use towline_proto::v1;

use super::{
    WorkApi,
    outline::Outline,
    scope::{Scope, ScopeFields},
};
use crate::{
    api::{paging, views::assignments::choice_view},
    auth::Caller,
    fleet::{
        records::{Assignment, AssignmentKey, Cluster, Key},
        within,
    },
};

/// Lists of objects that one request reads from the store at a time.
const READS_AT_ONCE: usize = 8;

impl WorkApi {
    pub(super) async fn page_of_assignments(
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
        let size = paging::size(request.page_size);
        // One more than a page shows whether there is another.
        let outlines: Vec<_> = scope
            .assignments_after(&fleet, last_work, last_cluster)
            .filter(|(key, assignment)| is_wanted(key, assignment))
            .filter_map(|(key, _)| Outline::of(&fleet, key, request.omit_objects))
            .take(size + 1)
            .collect();
        let mut response = v1::ListAssignmentsResponse {
            resume_token: fleet.sequence.to_string(),
            ..Default::default()
        };
        drop(fleet);

        let keys: Vec<_> = outlines.iter().map(|it| it.at.clone()).collect();
        let complete = |outline: Outline| outline.complete(&self.state, &self.bundles);
        let views = stream::iter(outlines).take(size).map(complete);
        let mut views = views.buffered(READS_AT_ONCE);
        let mut read = 0;
        let mut bytes = 0;
        while bytes < paging::MAX_BYTES
            && let Some(view) = views.try_next().await?
        {
            read += 1;
            bytes += view.as_ref().map_or(0, Message::encoded_len);
            response.assignments.extend(view);
        }
        if read < keys.len() {
            let last = &keys[read - 1];
            response.next_page_token = format!("{}@{}", last.work, last.cluster.name);
        }
        Ok(response)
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
                ..Default::default()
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
            shares: Vec::new(),
        })
    }
}
