//! The `ReportStatus` stream: heartbeats, and what an agent says of its cluster and its Works, within limits.

use std::sync::{Arc, atomic::Ordering};

use prost::Message;
use tonic::{Status, Streaming};
use towline_common::{
    model::{
        AtField,
        clock::Time,
        names::check_labels,
        states::{
            AGENT_CANNOT_WRITE,
            AssignmentState::{Deleting, Progressing, Unknown},
        },
        text::clip,
    },
    runtime::net::MAX_REPORT_BYTES,
};
use towline_proto::v1::{ReportStatusRequest, ReportStatusResponse, WorkReport};

use super::work_key;
use crate::{
    Broker,
    agents::sessions::Session,
    api::streams::{Budget, Sink, first, next},
    auth::check_agent,
    fleet::{
        links::{self, News, WorkNews},
        records::{AssignmentKey, Encoded},
    },
    pki::AgentCertificate,
    state::Intent,
};

/// Less than this is the network's delay as much as the clock.
const SKEW_STEP_SECONDS: i32 = 5;

pub(super) async fn run(
    broker: Arc<Broker>,
    certificate: Arc<AgentCertificate>,
    mut inbound: Streaming<ReportStatusRequest>,
    sink: Sink<ReportStatusResponse>,
) -> Result<(), Status> {
    let first = first(&mut inbound).await?;
    let session = broker
        .sessions
        .named(&certificate.identity, first.session)?;
    if session.is_reporting.swap(true, Ordering::Relaxed) {
        return Err(Status::resource_exhausted(
            "this session is over the limit of one ReportStatus stream",
        ));
    }
    let listen = async {
        let (mut message, mut budget) = (first, Budget::new());
        loop {
            let earned = budget.spend(&message);
            let response = record(&broker, &session, message)
                .await
                .inspect_err(|status| {
                    if status.code() == tonic::Code::ResourceExhausted {
                        broker.metrics.refused("report");
                    }
                })?;
            earned.await;
            sink.send(response).await?;
            message = next(&mut inbound).await?;
        }
    };
    let outcome: Result<(), Status> = tokio::select! {
        reason = session.ended() => Err(reason),
        outcome = listen => outcome,
    };
    outcome.inspect_err(|reason| session.end(reason.clone()))
}

async fn record(
    broker: &Broker,
    session: &Session,
    message: ReportStatusRequest,
) -> Result<ReportStatusResponse, Status> {
    session.hear();
    let (fleet, now) = (broker.ledger.fleet(), Time::now());
    check_agent(&fleet, &session.certificate, None)?;
    let known_skew = fleet
        .member(session.identity(), None)?
        .link
        .clock_skew_seconds;
    let news = read(message, now, known_skew)?;
    // Sequences follow the clock, so a directive's says when it was stored.
    for WorkNews { work, sequence, .. } in news
        .works
        .iter()
        .filter(|news| news.sequence > session.number)
    {
        let assignment = fleet
            .assignments
            .get(&AssignmentKey::new(work, &session.identity().cluster.name));
        if assignment.is_some_and(|assignment| {
            assignment.sequence == *sequence && assignment.answer().is_none()
        }) {
            broker.metrics.delivered(now.since(Time(*sequence)));
        }
    }
    let renew_after = session.certificate.until_renewal(&fleet.authority, now);
    drop(fleet);
    if !news.is_empty() {
        let (identity, number) = (session.identity().clone(), session.number);
        broker
            .ledger
            .write(Intent::default(), move |tx| {
                links::report(tx, &identity, number, news)
            })
            .await?;
    }
    Ok(ReportStatusResponse {
        renew_after: renew_after.try_into().ok(),
    })
}

fn too_large(what: String, bytes: usize) -> Result<(), Status> {
    if bytes <= MAX_REPORT_BYTES {
        return Ok(());
    }
    Err(Status::resource_exhausted(format!(
        "{what} is {bytes} bytes, over the limit of {} KiB",
        MAX_REPORT_BYTES >> 10
    )))
}

fn read(message: ReportStatusRequest, now: Time, known_skew: i32) -> Result<News, Status> {
    if let Some(facts) = &message.facts {
        too_large(
            "the report of the cluster's facts".into(),
            facts.encoded_len(),
        )?;
        check_labels(&facts.claims).at("facts.claims")?;
    }
    let skew = message.send_time.map(|sent| {
        let seconds = (Time::from(sent).0 as f64 - now.0 as f64) / 1e6;
        if seconds.abs() < SKEW_STEP_SECONDS.into() {
            0
        } else {
            seconds.round() as i32
        }
    });
    Ok(News {
        cannot_write: message
            .api_health
            .as_ref()
            .is_some_and(|health| health.reason == AGENT_CANNOT_WRITE),
        api_problem: message
            .api_health
            .map(|health| (!health.ready).then(|| clip(&health.message, 512))),
        facts: message
            .facts
            .map(|facts| (Encoded::new(&facts), facts.claims)),
        clock_skew_seconds: skew
            .filter(|skew| skew.abs_diff(known_skew) >= SKEW_STEP_SECONDS as u32),
        caught_up: message.caught_up,
        works: message
            .works
            .into_iter()
            .map(read_work)
            .collect::<Result<_, _>>()?,
    })
}

fn read_work(report: WorkReport) -> Result<WorkNews, Status> {
    let work = work_key(&report.workspace, &report.name)?;
    let status = report.status.unwrap_or_default();
    too_large(
        format!("the report on work {:?}", work.name),
        status.encoded_len(),
    )?;
    // A state from a later release is at least not green, and only the broker knows that a Work is leaving.
    let state = status.state.parse().map_or(Unknown, |state| {
        if state == Deleting {
            Progressing
        } else {
            state
        }
    });
    Ok(WorkNews {
        work,
        sequence: report.sequence,
        state,
        status: Encoded::new(&status),
        removed: report.removed,
    })
}
