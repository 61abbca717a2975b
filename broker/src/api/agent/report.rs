//! The `ReportStatus` stream: heartbeats, and what an agent says of its cluster and its Works,
//! within limits.

use std::sync::Arc;

use prost::Message;
use tonic::{Status, Streaming};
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
use towline_proto::v1::{ReportStatusRequest, ReportStatusResponse, WorkReport};

use crate::{
    agents::sessions::{EndReason, Session, Sessions},
    api::streams::{Sink, StreamRateLimit, first, next},
    auth::{Expiry, check_agent},
    fleet::{
        Fleet,
        auth::identity::authenticate,
        records::{AssignmentKey, Encoded, Key},
        session::report::{ReportedFacts, StatusUpdate, WorkUpdate, record_update},
    },
    metrics::Metrics,
    pki::AgentCertificate,
    state::{Intent, State},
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
        mut inbound: Streaming<ReportStatusRequest>,
        sink: Sink<ReportStatusResponse>,
    ) -> Result<(), Status> {
        let first = first(&mut inbound).await?;
        let session = self.sessions.find(&certificate.identity, first.session)?;
        session.start_reporting()?;
        let listen = async {
            let mut message = first;
            let mut budget = StreamRateLimit::new();
            loop {
                let earned = budget.spend(&message);
                let response = self.record(&session, message).await?;
                earned.await;
                sink.send(response).await?;
                message = next(&mut inbound).await?;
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

    async fn record(
        &self,
        session: &Session,
        message: ReportStatusRequest,
    ) -> Result<ReportStatusResponse, Status> {
        session.mark_heard();
        let fleet = self.state.fleet();
        let now = Time::now();
        check_agent(&fleet, &session.certificate, Expiry::Strict)?;
        let cluster = authenticate(&fleet, session.identity(), None)?;
        let known_skew = cluster.agent.clock_skew_seconds;
        let update = match read_update(message, now, known_skew) {
            Ok(update) => update,
            Err(ReportError::Invalid(invalid)) => return Err(invalid.into()),
            Err(error @ ReportError::TooLarge { .. }) => {
                self.metrics.refused("report");
                return Err(Status::resource_exhausted(error.to_string()));
            }
        };
        self.measure_deliveries(&fleet, session, &update, now);
        let renew_after = session.certificate.until_renewal(&fleet.authority, now);
        drop(fleet);
        if !update.is_empty() {
            let identity = session.identity().clone();
            let number = session.number;
            self.state
                .write(Intent::default(), move |tx| {
                    record_update(tx, &identity, number, update)
                })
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

fn read_update(
    message: ReportStatusRequest,
    now: Time,
    known_skew: i32,
) -> Result<StatusUpdate, ReportError> {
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
    let works = message.works.into_iter().map(read_work);
    Ok(StatusUpdate {
        cannot_write,
        api_problem,
        facts: message.facts.map(|facts| ReportedFacts {
            encoded: Encoded::new(&facts),
            claims: facts.claims,
        }),
        clock_skew_seconds: changed_skew,
        caught_up: message.caught_up,
        works: works.collect::<Result<_, _>>()?,
    })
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

fn read_work(report: WorkReport) -> Result<WorkUpdate, ReportError> {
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
    Ok(WorkUpdate {
        work,
        sequence: report.sequence,
        state,
        has_repair: status.last_repair.is_some(),
        status: Encoded::new(&status),
        removed: report.removed,
    })
}
