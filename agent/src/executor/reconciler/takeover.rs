//! Sends the requests for the records of a Helm release, one at a time.

use tokio::{sync::oneshot, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use towline_common::model::manifest::ObjectId;
use tracing::Instrument;

use super::Reconciler;
use crate::executor::{
    client::helm::{HelmError, HelmRecords},
    decide::{
        helm::{record::RecordOwner, takeover::RecordAction},
        object::finding::Finding,
        pass::{
            Pass,
            takeover::{
                RecordRequest, decide_takeover, may_send, record_outcome, report_held,
                report_request,
            },
        },
        state::tracked::Retry,
    },
};

/// The objects of the release, if the request looked for one and there is one.
type Outcome = Result<Option<Vec<ObjectId>>, HelmError>;

/// A Work has this only while it has something to do with a release's records.
#[derive(Default)]
pub(super) struct RecordRequests {
    in_flight: Option<InFlight>,
    problem: Option<Retry<Finding>>,
}

struct InFlight {
    request: RecordRequest,
    outcome: oneshot::Receiver<Outcome>,
    _task: AbortOnDropHandle<()>,
}

impl RecordRequests {
    /// A new revision may bring another account.
    pub(super) fn begin_revision(&mut self) {
        self.problem = None;
    }
}

async fn send(records: &HelmRecords, action: RecordAction) -> Outcome {
    match action {
        RecordAction::Look => return records.objects().await,
        RecordAction::Hide => records.hand_to(RecordOwner::Towline).await?,
        RecordAction::GiveBack => records.hand_to(RecordOwner::Helm).await?,
        RecordAction::Delete => records.delete().await?,
    }
    Ok(None)
}

impl Reconciler {
    pub(super) fn is_asking_helm(&self) -> bool {
        let requests = self.record_requests.as_ref();
        requests.is_some_and(|it| it.in_flight.is_some())
    }

    /// Takes in the outcome of the request in flight, if it has one yet.
    pub(super) fn receive_records(&mut self) {
        let Some(requests) = &mut self.record_requests else {
            return;
        };
        let Some(mut in_flight) = requests.in_flight.take() else {
            return;
        };
        let work = &self.work.owner.work.name;
        match in_flight.outcome.try_recv() {
            Err(_) => requests.in_flight = Some(in_flight),
            Ok(Err(error)) => {
                let last = requests.problem.as_ref();
                let problem = error.finding();
                if last.is_none_or(|last| last.value != problem) {
                    tracing::warn!(%work, "{}", problem.message.escape_debug());
                }
                let attempts = last.map_or(1, |last| last.attempts.saturating_add(1));
                let backoff = self.work.executor.context.load.retry();
                requests.problem = Some(Retry {
                    value: problem,
                    attempts,
                    retry_at: Instant::now() + backoff.half_jitter(attempts),
                });
            }
            Ok(Ok(found)) => {
                if in_flight.request.action == RecordAction::Delete {
                    tracing::info!(%work, "took over {}", in_flight.request.release);
                }
                if in_flight.request.action != RecordAction::Look {
                    self.note_begun();
                }
                self.record_requests = None;
                record_outcome(in_flight.request, found, &mut self.state);
                self.require_save();
            }
        }
    }

    /// Returns whether there is nothing to be done with any records.
    pub(super) fn take_over(&mut self, pass: &mut Pass) -> bool {
        let request = decide_takeover(&self.desired.directive, &mut self.state, pass);
        if let Some(requests) = &self.record_requests
            && let Some(in_flight) = &requests.in_flight
        {
            let problem = requests.problem.as_ref().map(|it| &it.value);
            report_request(&in_flight.request, problem, pass);
            return false;
        }
        let Some(request) = request else {
            self.record_requests = None;
            return true;
        };
        if self.is_stopped && request.action != RecordAction::Look {
            report_held(&request, pass);
            return false;
        }
        let problem = self
            .record_requests
            .as_ref()
            .and_then(|it| it.problem.as_ref());
        report_request(&request, problem.map(|it| &it.value), pass);
        let is_due = problem.is_none_or(|it| pass.is_due(it.retry_at));
        let is_saved = self
            .work
            .with_entry(|entry| entry.saved >= self.version_to_save);
        if is_due && may_send(&request, is_saved == Some(true), pass) {
            let in_flight = self.start(request);
            self.record_requests.get_or_insert_default().in_flight = Some(in_flight);
        }
        false
    }

    fn start(&self, request: RecordRequest) -> InFlight {
        let member = &self.work.executor.context.secrets.member;
        let records = HelmRecords {
            member: member.impersonating(self.subscriptions.account.clone()),
            release: request.release.clone(),
        };
        let action = request.action;
        let wake = self.work.wake.clone();
        let (sender, outcome) = oneshot::channel();
        let sending = async move {
            if sender.send(send(&records, action).await).is_ok() {
                wake.notify_one();
            }
        };
        InFlight {
            request,
            outcome,
            _task: AbortOnDropHandle::new(tokio::spawn(sending.instrument(self.span.clone()))),
        }
    }
}
