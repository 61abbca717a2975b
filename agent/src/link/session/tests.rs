//! A session whose two streams are channels, with the test as its broker, in paused time.

use std::sync::Arc;

use tokio::{task::JoinHandle, time::sleep};
use tonic::transport::Channel;
use towline_proto::v1::{ApiHealth, AssignmentStatus, Chunk, FreezeOrder, FreezeOrders, HeldWork};

use super::*;
use crate::work::WorkKey;

const SESSION: u64 = 7;

/// Writes down what it is handed.
#[derive(Default)]
struct Recorder(Mutex<Vec<String>>);

impl SessionHandler for Recorder {
    fn held(&self) -> Vec<HeldWork> {
        Vec::new()
    }

    fn obeyed(&self) -> Vec<FreezeOrder> {
        Vec::new()
    }

    fn obey(&self, orders: Vec<FreezeOrder>) {
        self.0.lock().push(format!("{} freezes", orders.len()));
    }

    fn obey_with_batch(&self, orders: Vec<FreezeOrder>) {
        let line = format!("{} freezes with the batch", orders.len());
        self.0.lock().push(line);
    }

    fn announce(&self, directives: Vec<Directive>, kind: BatchKind) {
        let names: Vec<_> = directives.iter().map(|it| &*it.name).collect();
        let batch = match kind {
            BatchKind::First => "first",
            BatchKind::Later => "later",
        };
        self.0.lock().push(format!("{batch} {}", names.join(",")));
    }

    fn receive(&self, _: Chunk) {}

    fn removals_recorded(&self, reports: &[WorkReport]) {
        for report in reports {
            self.0.lock().push(format!("removed {}", report.name));
        }
    }

    fn answer_summons(&self, _: Summons, _: &Connection) -> Option<BoxFuture<'static, ()>> {
        None
    }

    fn sync_services(&self, _: Channel, _: u64) -> BoxFuture<'_, Infallible> {
        Box::pin(std::future::pending())
    }
}

struct Broker {
    directives: mpsc::Sender<Result<SyncWorkResponse, Status>>,
    requests: mpsc::Receiver<ReportStatusRequest>,
    answers: mpsc::Sender<Result<ReportStatusResponse, Status>>,
    reports: Arc<Reports>,
    handler: Arc<Recorder>,
    session: JoinHandle<LinkError>,
}

impl Broker {
    /// Returns once the session's first report has been answered.
    async fn connected() -> Self {
        let (directives, inbound) = mpsc::channel(1);
        let (sender, requests) = mpsc::channel(1);
        let (answers, answered) = mpsc::channel(1);
        let reports = Arc::new(Reports::default());
        reports.set_api_health(ApiHealth::default());
        let handler = Arc::new(Recorder::default());
        let session = tokio::spawn({
            let reports = reports.clone();
            let handler = handler.clone();
            async move {
                let session = Session::new(SESSION, &*handler, &reports);
                let renewal = Renewal::new(None);
                let answered = ReceiverStream::new(answered);
                let Err(error) = tokio::select! {
                    ended = session.receive(ReceiverStream::new(inbound), |_| None) => ended,
                    ended = session.report(sender, answered, &renewal) => ended,
                    () = session.wait_for_silence() => Err(LinkError::Silence),
                };
                error
            }
        });
        let mut broker = Self {
            directives,
            requests,
            answers,
            reports,
            handler,
            session,
        };
        broker.exchange().await;
        broker
    }

    async fn answer(&self) {
        self.answers.send(Ok(Default::default())).await.unwrap();
    }

    /// Waits for a report, and answers it.
    async fn exchange(&mut self) -> ReportStatusRequest {
        let request = self.requests.recv().await.unwrap();
        self.answer().await;
        request
    }

    async fn send(&self, message: SyncWorkResponse) {
        self.directives.send(Ok(message)).await.unwrap();
    }

    /// Paused time moves only when no task can run, so the session has done all that it can.
    async fn handled(&self) -> Vec<String> {
        sleep(Duration::from_millis(1)).await;
        self.handler.0.lock().clone()
    }
}

fn part_of_batch(name: &str) -> SyncWorkResponse {
    let directive = Directive {
        name: name.into(),
        ..Default::default()
    };
    SyncWorkResponse {
        directives: vec![directive],
        ..Default::default()
    }
}

fn end_of_batch(name: &str) -> SyncWorkResponse {
    SyncWorkResponse {
        directives_complete: true,
        ..part_of_batch(name)
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_session_lives_on_empty_reports_at_the_heartbeat_interval() {
    let mut broker = Broker::connected().await;
    let started = Instant::now();
    for beat in 1..=10 {
        let request = broker.exchange().await;
        assert_eq!(started.elapsed(), HEARTBEAT_INTERVAL * beat);
        assert_eq!(request.session, SESSION);
        assert!(request.works.is_empty() && request.api_health.is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_ends_when_both_streams_have_been_silent_for_the_timeout() {
    let broker = Broker::connected().await;
    sleep(HEARTBEAT_TIMEOUT / 2).await;
    broker.send(SyncWorkResponse::default()).await;
    let last_heard = Instant::now();
    assert!(matches!(broker.session.await.unwrap(), LinkError::Silence));
    assert_eq!(last_heard.elapsed(), HEARTBEAT_TIMEOUT);
}

#[tokio::test(start_paused = true)]
async fn only_whole_batches_are_acted_on_and_the_first_makes_the_agent_caught_up() {
    let mut broker = Broker::connected().await;
    broker.send(part_of_batch("a")).await;
    assert!(broker.handled().await.is_empty());
    broker.send(end_of_batch("b")).await;
    assert!(broker.exchange().await.caught_up);
    broker.send(end_of_batch("c")).await;
    assert!(!broker.exchange().await.caught_up);

    broker.send(part_of_batch("d")).await;
    drop(broker.directives);
    assert!(matches!(broker.session.await.unwrap(), LinkError::Ended));
    assert_eq!(*broker.handler.0.lock(), ["first a,b", "later c"]);
}

#[tokio::test(start_paused = true)]
async fn a_directive_that_asks_for_it_waits_until_its_acknowledgement_is_stored() {
    let mut broker = Broker::connected().await;
    let mut batch = end_of_batch("a");
    batch.directives[0].acknowledge = true;
    let acknowledgement = receiving(&batch.directives[0]);
    broker.send(batch).await;
    assert_eq!(
        broker.requests.recv().await.unwrap().works,
        [acknowledgement]
    );
    assert!(broker.handled().await.is_empty());
    broker.answer().await;
    assert_eq!(broker.handled().await, ["first a"]);
}

#[tokio::test(start_paused = true)]
async fn a_removal_is_reported_at_once_and_recorded_only_when_it_is_answered() {
    let mut broker = Broker::connected().await;
    let started = Instant::now();
    let key = WorkKey::parse("web", "a").unwrap();
    let removal = key.removal_report(1, AssignmentStatus::default());
    broker.reports.set_work(&key, &removal);
    assert_eq!(broker.requests.recv().await.unwrap().works, [removal]);
    assert_eq!(started.elapsed(), Duration::ZERO);
    assert!(broker.handled().await.is_empty());
    broker.answer().await;
    assert_eq!(broker.handled().await, ["removed a"]);
}

#[tokio::test(start_paused = true)]
async fn freezes_count_before_the_directives_of_their_message_and_only_if_they_are_sent() {
    let broker = Broker::connected().await;
    for freezes in [Some(FreezeOrders::default()), None] {
        let message = SyncWorkResponse {
            freezes,
            directives_complete: true,
            ..Default::default()
        };
        broker.send(message).await;
    }
    assert_eq!(broker.handled().await, ["0 freezes", "first ", "later "]);
}

#[tokio::test(start_paused = true)]
async fn freezes_that_come_with_directives_or_amid_them_go_with_that_batch() {
    let broker = Broker::connected().await;
    for message in [part_of_batch("a"), SyncWorkResponse::default()] {
        let freezes = Some(FreezeOrders::default());
        broker.send(SyncWorkResponse { freezes, ..message }).await;
    }
    broker.send(end_of_batch("b")).await;
    let waiting = "0 freezes with the batch";
    assert_eq!(broker.handled().await, [waiting, waiting, "first a,b"]);
}

#[tokio::test(start_paused = true)]
async fn only_the_latest_bundle_that_a_work_wants_is_asked_for_and_none_of_an_earlier_session() {
    let reports = Reports::default();
    let handler = Recorder::default();
    let bundle = |name: &str, digest: &str| WantedBundle {
        workspace: "web".into(),
        name: name.into(),
        digest: digest.into(),
    };
    reports.want_bundle(bundle("earlier", "1"));
    reports.forget_wanted();
    let session = Session::new(SESSION, &handler, &reports);
    let (sender, mut asked) = mpsc::channel(1);
    let broker = async {
        reports.want_bundle(bundle("a", "1"));
        reports.want_bundle(bundle("a", "2"));
        assert_eq!(asked.recv().await.unwrap(), [bundle("a", "2")]);
        reports.want_bundle(bundle("b", "1"));
        assert_eq!(asked.recv().await.unwrap(), [bundle("b", "1")]);
    };
    tokio::select! {
        never = session.ask_for_bundles(sender) => match never {},
        () = broker => {}
    }
}
