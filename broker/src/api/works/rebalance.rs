//! The calls of `WorkService` that ask clusters about their room.

use tonic::Status;
use towline_common::model::{AtField, names::Name, states::Role};
use towline_proto::v1;

use super::WorkApi;
use crate::{
    api::views::works::work_view,
    auth::Caller,
    content::Purpose,
    fleet::{
        Fleet,
        model::error::check_version,
        placement::failover::readmit_failed_over,
        records::{Key, Work},
        schedule::{Scope, check_rebalance, cluster_share},
    },
    scheduler::{ScheduleError, Survey, Terms},
};

/// A plan goes stale if the scheduler stores another meanwhile.
const MAX_ATTEMPTS: usize = 5;

fn refusal(work: &Work) -> Option<&'static str> {
    if work.deletion.is_some() {
        Some("is being deleted")
    } else if work.spec.suspend {
        Some("is suspended; resume it first")
    } else if work.is_rolling_out() {
        Some("is being rolled out; rebalance it when that has ended")
    } else {
        None
    }
}

impl WorkApi {
    pub(super) async fn shares(
        &self,
        caller: &Caller,
        request: &v1::ExplainPlacementRequest,
    ) -> Result<Vec<v1::ClusterShare>, Status> {
        let fleet = self.state.fleet();
        let key = caller.work_key(&fleet, &request.workspace, &request.work)?;
        let cluster =
            (!request.cluster.is_empty()).then(|| Name::cluster(&request.cluster).at("cluster"));
        let survey = Survey {
            key: &key,
            before: &fleet,
            after: &fleet,
            cluster: cluster.transpose()?,
            unstored: None,
            purpose: if caller.role == Role::Viewer {
                Purpose::PreviewWithoutAsking
            } else {
                Purpose::Preview
            },
        };
        Ok(self
            .scheduler
            .shares(survey)
            .await
            .map_err(ScheduleError::from)?)
    }

    pub(super) async fn rebalance(
        &self,
        caller: &Caller,
        request: &v1::RebalanceWorkRequest,
    ) -> Result<v1::RebalanceWorkResponse, Status> {
        let key = caller.work_key(&self.state.fleet(), &request.workspace, &request.name)?;
        for _ in 0..MAX_ATTEMPTS {
            let fleet = self.state.fleet();
            let work = fleet.work(&key)?;
            check_version(
                "work",
                &key,
                &request.expected_version,
                Some(work.meta.version),
            )?;
            if let Some(problem) = refusal(work) {
                return Err(Status::failed_precondition(format!(
                    "work {:?} {problem}",
                    key.name
                )));
            }
            if !work.is_scheduled() {
                return self.readmit(caller, request, &fleet, key).await;
            }
            match self.reschedule(caller, request, &fleet, &key).await {
                Err(ScheduleError::Stale) => {}
                outcome => return Ok(outcome?),
            }
        }
        Err(ScheduleError::Stale.into())
    }

    async fn reschedule(
        &self,
        caller: &Caller,
        request: &v1::RebalanceWorkRequest,
        fleet: &Fleet,
        key: &Key,
    ) -> Result<v1::RebalanceWorkResponse, ScheduleError> {
        let scheduler = &self.scheduler;
        let before = scheduler
            .situation(fleet, key, Scope::Afresh)
            .ok_or(ScheduleError::Stale)?;
        let terms = Terms {
            is_preview: request.validate_only,
            unstored: None,
        };
        let mut proposal = scheduler.propose(&before, terms).await?;
        let confirmed = (request.confirm || request.validate_only).into();
        let stored = scheduler.store(
            &mut proposal,
            caller.intent(request.validate_only),
            move |tx, plan| {
                check_rebalance(tx, plan, confirmed)?;
                Ok(Fleet::clone(tx))
            },
        );
        let fleet = stored.await?;
        let after = scheduler
            .situation(&fleet, key, Scope::Whole)
            .ok_or(ScheduleError::Stale)?;
        let shares = proposal
            .plan
            .clusters()
            .map(|name| cluster_share(&after, Some(&before), &proposal.knowledge, name));
        Ok(v1::RebalanceWorkResponse {
            work: Some(work_view(&fleet, key, after.work)),
            moves: shares.filter(is_a_move).collect(),
        })
    }

    /// A Work that does not go by room is as it would be afresh, but for the clusters that failed over.
    async fn readmit(
        &self,
        caller: &Caller,
        request: &v1::RebalanceWorkRequest,
        before: &Fleet,
        key: Key,
    ) -> Result<v1::RebalanceWorkResponse, Status> {
        let work = key.clone();
        let written = self
            .state
            .write(caller.intent(request.validate_only), move |tx| {
                readmit_failed_over(tx, &work);
                Ok(Fleet::clone(tx))
            });
        let after = written.await?;
        let survey = Survey {
            key: &key,
            before,
            after: &after,
            cluster: None,
            unstored: None,
            purpose: Purpose::Preview,
        };
        let mut moves = self
            .scheduler
            .shares(survey)
            .await
            .map_err(ScheduleError::from)?;
        moves.retain(is_a_move);
        Ok(v1::RebalanceWorkResponse {
            work: Some(work_view(&after, &key, after.work(&key)?)),
            moves,
        })
    }
}

fn is_a_move(share: &v1::ClusterShare) -> bool {
    share.chosen != share.chosen_before
        || share
            .workloads
            .iter()
            .any(|it| it.replicas != it.replicas_before)
}
