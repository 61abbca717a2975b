//! `HoldService`.

use std::{ops::Bound, sync::Arc};

use tonic::{Request, Status};
use towline_common::model::{
    AtField,
    clock::{Time, parse_duration},
    names::Name,
};
use towline_proto::v1::{self, hold_service_server::HoldService};

use super::{
    paging,
    request::{Reply, authenticated, optional, reply},
    views::holds::hold_view,
};
use crate::{
    auth::Caller,
    fleet::{
        Fleet,
        freeze::{FreezeDraft, freeze_message, reach_of, read_scope, set_freeze, thaw},
        hold::active::{Hold, holds_on_assignment},
        pin::{PinDraft, pin, revision_to_pin, unpin},
        records::{AssignmentKey, FreezeKey, Key},
        work::migration::summary_of,
    },
    state::State,
    store::bundles::Bundles,
};

pub(crate) struct HoldApi {
    pub(crate) state: State,
    pub(crate) bundles: Arc<Bundles>,
}

impl HoldApi {
    fn assignment_key(
        &self,
        caller: &Caller,
        workspace: &str,
        cluster: &str,
        work: &str,
    ) -> Result<AssignmentKey, Status> {
        let workspace = caller.workspace(&self.state.fleet(), workspace)?;
        let name = Name::cluster(cluster).at("cluster")?;
        Ok(AssignmentKey {
            cluster: Key { workspace, name },
            work: Name::subdomain(work).at("work")?,
        })
    }
}

#[tonic::async_trait]
impl HoldService for HoldApi {
    async fn set_freeze(
        &self,
        request: Request<v1::SetFreezeRequest>,
    ) -> Reply<v1::SetFreezeResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let workspace = caller.workspace(&self.state.fleet(), &request.workspace)?;
        let draft = FreezeDraft {
            scope: read_scope(request.scope)?,
            reason: request.reason,
            stop_repair: request.stop_repair,
            duration: optional(&request.duration, parse_duration).at("duration")?,
        };
        let intent = caller.intent(request.validate_only);
        let written = self.state.write(intent, move |tx| {
            let key = set_freeze(tx, &workspace, draft)?;
            Ok((key, Fleet::clone(tx)))
        });
        let (key, fleet) = written.await?;
        let freeze = &fleet.freezes[&key];
        let reach = reach_of(&fleet, &key.workspace, freeze);
        reply(v1::SetFreezeResponse {
            freeze: Some(freeze_message(&key, freeze)),
            clusters: reach.clusters,
            warnings: reach.warnings,
        })
    }

    async fn thaw(&self, request: Request<v1::ThawRequest>) -> Reply<v1::ThawResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let workspace = caller.workspace(&self.state.fleet(), &request.workspace)?;
        let scope = read_scope(request.scope)?;
        let intent = caller.intent(request.validate_only);
        let written = self.state.write(intent, move |tx| {
            thaw(tx, &workspace, &scope)?;
            Ok(tx.freezes_in(&workspace).count() as u32)
        });
        reply(v1::ThawResponse {
            remaining: written.await?,
        })
    }

    async fn list_freezes(
        &self,
        request: Request<v1::ListFreezesRequest>,
    ) -> Reply<v1::ListFreezesResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let fleet = self.state.fleet();
        let workspace = caller.workspace(&fleet, &request.workspace)?;
        let after = match request.page_token.as_str() {
            "" => Some(FreezeKey::first(&workspace, None)),
            token => FreezeKey::parse(workspace.clone(), token),
        };
        let after = after.ok_or_else(|| paging::bad_token("pageToken"))?;
        let found = fleet
            .freezes
            .range((Bound::Excluded(after), Bound::Unbounded))
            .take_while(|(key, _)| key.workspace == workspace)
            .map(|(key, freeze)| (key.name(), freeze_message(key, freeze)));
        let (freezes, next_page_token) = paging::page(found, request.page_size);
        reply(v1::ListFreezesResponse {
            freezes,
            next_page_token,
        })
    }

    async fn pin_cluster(
        &self,
        request: Request<v1::PinClusterRequest>,
    ) -> Reply<v1::PinClusterResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let at =
            self.assignment_key(&caller, &request.workspace, &request.cluster, &request.work)?;
        let asked = (request.revision > 0).then_some(request.revision);
        let revision = revision_to_pin(&self.state.fleet(), &at, asked)?.clone();
        let mut summary = None;
        if revision.summary.is_none() {
            let read = |content| summary_of(&content);
            summary = self.bundles.with_stored_spec(revision.digest, read).await?;
        }
        let draft = PinDraft {
            at: at.clone(),
            revision: asked,
            reason: request.reason,
            summary: summary.map(|summary| (revision.digest, summary)),
        };
        let intent = caller.intent(request.validate_only);
        let written = self.state.write(intent, move |tx| {
            pin(tx, draft, request.confirm.into())?;
            Ok(pin_response(tx, &at, tx.now))
        });
        reply(written.await?)
    }

    async fn unpin_cluster(
        &self,
        request: Request<v1::UnpinClusterRequest>,
    ) -> Reply<v1::UnpinClusterResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let at =
            self.assignment_key(&caller, &request.workspace, &request.cluster, &request.work)?;
        let intent = caller.intent(request.validate_only);
        self.state.write(intent, move |tx| unpin(tx, &at)).await?;
        reply(v1::UnpinClusterResponse {})
    }
}

fn pin_response(fleet: &Fleet, at: &AssignmentKey, now: Time) -> v1::PinClusterResponse {
    let assignment = &fleet.assignments[at];
    let has_moved = assignment.pin.as_ref().map(|pin| pin.revision) == assignment.revision();
    let mut response = v1::PinClusterResponse::default();
    for hold in holds_on_assignment(fleet, at, assignment, now) {
        match hold {
            Hold::Pin { .. } => response.pin = Some(hold_view(&hold)),
            _ if has_moved => {}
            _ => response.warnings.push(format!(
                "the cluster does not get that revision yet, as it is held by {hold}"
            )),
        }
    }
    response
}
