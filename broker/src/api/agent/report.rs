//! The `ReportStatus` stream: heartbeats, and what an agent says of its cluster and its Works,
//! within limits.

use std::sync::Arc;

use prost::Message;
use tonic::Status;
use towline_common::{
    model::{
        AtField, Invalid,
        clock::Time,
        names::check_labels,
        states::{
            AGENT_CANNOT_WRITE,
            AssignmentState::{Degraded, Deleting, Progressing, Unknown},
        },
        text::clip,
    },
    runtime::net::MAX_REPORT_BYTES,
};
use towline_proto::v1::{ClusterFacts, ReportStatusRequest, ReportStatusResponse, WorkReport};

use super::framing::{FramedSink, Inbound};
use crate::{
    agents::sessions::{EndReason, Session, Sessions},
    api::streams::{StreamRateLimit, first, next},
    auth::{Expiry, check_agent},
    fleet::{
        Fleet,
        auth::identity::authenticate,
        records::{AgentStatus, AssignmentKey, Key},
        session::{
            report::record_update,
            update::{DecisiveFacts, ObservedFacts, ReportedStatus, StatusUpdate, WorkUpdate},
        },
    },
    metrics::Metrics,
    pki::AgentCertificate,
    state::{State, StateError},
};

/// Less than this is the network's delay as much as the clock.
const SKEW_STEP_SECONDS: i32 = 5;

#[derive(Debug, thiserror::Error)]
enum ReportError {
    #[error("{what} is {bytes} bytes, over the limit of {} KiB", MAX_REPORT_BYTES >> 10)]
    TooLarge { what: String, bytes: usize },
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

pub(crate) struct ReportStatus {
    pub(crate) state: State,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) metrics: Metrics,
}

impl ReportStatus {
    pub(super) async fn serve(
        self: Arc<Self>,
        certificate: Arc<AgentCertificate>,
        mut inbound: Inbound<ReportStatusRequest>,
        sink: FramedSink<ReportStatusResponse>,
    ) -> Result<(), Status> {
        let first = Box::new(first(&mut inbound).await?);
        let session = self.sessions.find(&certificate.identity, first.session)?;
        session.start_reporting()?;
        let listen = async {
            let mut message = first;
            let mut budget = StreamRateLimit::new();
            let mut has_facts = false;
            loop {
                let earned = budget.spend(&*message);
                // Boxed, so that a quiet session holds no room for it.
                let response = Box::pin(self.record(&session, message, &mut has_facts)).await?;
                earned.await;
                sink.send(&response).await?;
                message = Box::new(next(&mut inbound).await?);
            }
        };
        let outcome: Result<(), Status> = tokio::select! {
            reason = session.ended() => Err(reason.into()),
            outcome = listen => outcome,
        };
        if let Err(status) = &outcome {
            session.end(EndReason::Stream(status.clone().into()));
        }
        outcome
    }

    /// `has_facts` if an earlier message of the session had them.
    async fn record(
        &self,
        session: &Session,
        message: Box<ReportStatusRequest>,
        has_facts: &mut bool,
    ) -> Result<ReportStatusResponse, Status> {
        session.mark_heard();
        let fleet = self.state.fleet();
        let now = Time::now();
        check_agent(&fleet, &session.certificate, Expiry::Strict)?;
        let cluster = authenticate(&fleet, session.identity(), None)?;
        let sender = Sender {
            fleet: &fleet,
            host: &session.identity().cluster,
            agent: &cluster.agent,
        };
        let (update, facts) = match read_update(*message, now, &sender) {
            Ok(read) => read,
            Err(ReportError::Invalid(invalid)) => return Err(invalid.into()),
            Err(error @ ReportError::TooLarge { .. }) => {
                self.metrics.refused("report");
                return Err(Status::resource_exhausted(error.to_string()));
            }
        };
        self.measure_deliveries(&fleet, session, &update, now);
        let renew_after = session.certificate.until_renewal(&fleet.authority, now);
        drop(fleet);
        if let Some(facts) = facts {
            let observed = ObservedFacts {
                cluster: session.identity().cluster.clone(),
                session: session.number,
                facts,
            };
            if std::mem::replace(has_facts, true) {
                self.state.facts().write_soon(observed);
            } else {
                // A cluster that turns Ready must not show those of an earlier session, or member.
                let written = self.state.facts().write(observed).await;
                written.map_err(StateError::from)?;
            }
        }
        if !update.is_empty() {
            let identity = session.identity().clone();
            let number = session.number;
            self.state
                .write_behind_agents(move |tx| record_update(tx, &identity, number, update))
                .await?;
        }
        Ok(ReportStatusResponse {
            renew_after: renew_after.try_into().ok(),
        })
    }

    /// Times the first answer to each directive that was stored during this session.
    fn measure_deliveries(
        &self,
        fleet: &Fleet,
        session: &Session,
        update: &StatusUpdate,
        now: Time,
    ) {
        for report in &update.works {
            if report.sequence <= session.number {
                continue;
            }
            let key = AssignmentKey::new(&report.work, &session.identity().cluster.name);
            if let Some(assignment) = fleet.assignments.get(&key)
                && assignment.sequence == report.sequence
                && assignment.answer().is_none()
            {
                // Sequences follow the clock, so a directive's says when it was stored.
                self.metrics.delivered(now.since(Time(report.sequence)));
            }
        }
    }
}

fn check_size(what: impl FnOnce() -> String, bytes: usize) -> Result<(), ReportError> {
    if bytes > MAX_REPORT_BYTES {
        return Err(ReportError::TooLarge {
            what: what(),
            bytes,
        });
    }
    Ok(())
}

/// The cluster that a message is from, as it is known so far.
struct Sender<'a> {
    fleet: &'a Fleet,
    host: &'a Key,
    agent: &'a AgentStatus,
}

/// Returns what is to be decided on, and the facts that no decision reads.
fn read_update(
    mut message: ReportStatusRequest,
    now: Time,
    sender: &Sender<'_>,
) -> Result<(StatusUpdate, Option<ClusterFacts>), ReportError> {
    let known_skew = sender.agent.clock_skew_seconds;
    if let Some(facts) = &message.facts {
        check_size(
            || "the report of the cluster's facts".into(),
            facts.encoded_len(),
        )?;
        check_labels(&facts.claims).at("facts.claims")?;
    }
    let skew = message.send_time.map(|sent| skew_seconds(sent.into(), now));
    let changed_skew = skew.filter(|skew| skew.abs_diff(known_skew) >= SKEW_STEP_SECONDS as u32);
    let health = message.api_health;
    let cannot_write = health
        .as_ref()
        .is_some_and(|health| health.reason == AGENT_CANNOT_WRITE);
    let api_problem = match health {
        None => None,
        Some(health) if health.ready => Some(None),
        Some(health) => Some(Some(clip(&health.message, 512))),
    };
    let works = message.works.into_iter();
    let works = works.map(|report| read_work(report, sender));
    let facts = message.facts.as_mut().map(DecisiveFacts::take_from);
    let update = StatusUpdate {
        cannot_write,
        api_problem,
        facts: facts.filter(|facts| facts.differ_from(sender.agent)),
        clock_skew_seconds: changed_skew,
        caught_up: message.caught_up,
        works: works.collect::<Result<_, _>>()?,
    };
    Ok((update, message.facts))
}

/// How far the agent's clock is ahead.
fn skew_seconds(sent: Time, now: Time) -> i32 {
    let seconds = (sent.0 as f64 - now.0 as f64) / 1e6;
    if seconds.abs() < SKEW_STEP_SECONDS.into() {
        0
    } else {
        seconds.round() as i32
    }
}

fn read_work(report: WorkReport, sender: &Sender<'_>) -> Result<WorkUpdate, ReportError> {
    let work = Key::parse_work(&report.workspace, &report.name).at("work")?;
    let status = report.status.unwrap_or_default();
    check_size(
        || format!("the report on work {:?}", work.name),
        status.encoded_len(),
    )?;
    // A state from a later release is at least not green, and only the broker knows that a Work is
    // leaving or has been Healthy.
    let state = match status.state.parse() {
        Ok(Deleting | Degraded) => Progressing,
        Ok(state) => state,
        Err(_) => Unknown,
    };
    let cluster = sender.host.as_known_in(&work.workspace);
    Ok(WorkUpdate {
        work,
        sequence: report.sequence,
        state,
        status: ReportedStatus::new(sender.fleet, &cluster, status),
        removed: report.removed,
    })
}
