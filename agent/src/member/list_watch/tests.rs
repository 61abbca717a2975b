//! The list-watch against an API server that follows a script, in paused time.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use clap::Parser;
use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::StreamBody;
use hyper::body::Frame;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;
use towline_common::runtime::server::Monitor;

use super::*;
use crate::options::Options;

const RESYNC_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Clone)]
struct Reply {
    code: u16,
    /// Each is one frame of the body.
    frames: Vec<String>,
    /// The body never ends.
    stays_open: bool,
}

fn object(name: &str, version: &str) -> Value {
    json!({"metadata": {"name": name, "resourceVersion": version}})
}

fn reply(code: u16, frames: Vec<String>) -> Reply {
    Reply {
        code,
        frames,
        stays_open: false,
    }
}

fn page(names: &[&str], version: &str, next: &str) -> Reply {
    let items: Vec<_> = names.iter().map(|name| object(name, "1")).collect();
    let page = json!({"metadata": {"resourceVersion": version, "continue": next}, "items": items});
    reply(200, vec![page.to_string()])
}

fn empty_list(version: &str) -> Reply {
    page(&[], version, "")
}

fn refusal(code: u16) -> Reply {
    reply(code, Vec::new())
}

fn event(kind: &str, object: Value) -> String {
    format!("{}\n", json!({"type": kind, "object": object}))
}

fn watch(frames: &[String]) -> Reply {
    reply(200, frames.to_vec())
}

fn expired_watch() -> Reply {
    watch(&[event("ERROR", json!({"code": 410, "message": "too old"}))])
}

fn silent_watch() -> Reply {
    Reply {
        stays_open: true,
        ..watch(&[])
    }
}

#[derive(Default)]
struct Transcript {
    /// "list", "list from TOKEN", "check" or "watch from VERSION".
    requests: Vec<String>,
    request_times: Vec<Instant>,
    /// What the listener was told.
    calls: Vec<String>,
}

impl Transcript {
    /// Between each request and the next.
    fn gaps(&self) -> Vec<Duration> {
        self.request_times
            .windows(2)
            .map(|pair| pair[1] - pair[0])
            .collect()
    }
}

#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Transcript>>);

impl Recorder {
    fn request(&self, query: &str) {
        let parameter = |name| query.split('&').find_map(|pair| pair.strip_prefix(name));
        let request = match (parameter("resourceVersion="), parameter("continue=")) {
            (Some(version), _) => format!("watch from {version}"),
            (None, Some("")) => "list".into(),
            (None, Some(token)) => format!("list from {token}"),
            (None, None) => "check".into(),
        };
        let mut transcript = self.0.lock();
        transcript.requests.push(request);
        transcript.request_times.push(Instant::now());
    }

    fn call(&self, call: String) {
        self.0.lock().calls.push(call);
    }
}

fn name_of(object: &str) -> String {
    let object: Value = serde_json::from_str(object).unwrap();
    object["metadata"]["name"].as_str().unwrap().into()
}

impl Listener for Recorder {
    fn begin_list(&mut self) {
        self.call("begin".into());
    }

    fn listed(&mut self, object: &str) {
        self.call(format!("listed {}", name_of(object)));
    }

    fn end_list(&mut self, version: &str) {
        self.call(format!("end {version}"));
    }

    fn changed(&mut self, object: &str) {
        self.call(format!("changed {}", name_of(object)));
    }

    fn deleted(&mut self, object: &str) {
        self.call(format!("deleted {}", name_of(object)));
    }

    fn failed(&mut self, error: &ApiError) {
        self.call(format!("failed {}", error.code));
    }
}

async fn play(replies: Vec<Reply>) -> Transcript {
    play_beside(replies, async |_| {}).await
}

/// Runs a list-watch, and `meanwhile` beside it, up to the first request that has no reply.
async fn play_beside(replies: Vec<Reply>, meanwhile: impl AsyncFnOnce(&Member)) -> Transcript {
    let recorder = Recorder::default();
    let exhausted = Arc::new(Notify::new());
    let service = tower::service_fn({
        let recorder = recorder.clone();
        let exhausted = exhausted.clone();
        let mut replies = VecDeque::from(replies);
        move |request: Request<kube::client::Body>| {
            recorder.request(request.uri().query().unwrap());
            let reply = replies.pop_front();
            let exhausted = exhausted.clone();
            async move {
                let Some(reply) = reply else {
                    exhausted.notify_one();
                    return std::future::pending().await;
                };
                let frames = stream::iter(reply.frames)
                    .map(|text| Ok::<_, Infallible>(Frame::data(Bytes::from(text))));
                let frames = if reply.stays_open {
                    frames.chain(stream::pending()).boxed()
                } else {
                    frames.boxed()
                };
                Response::builder()
                    .status(reply.code)
                    .body(StreamBody::new(frames))
            }
        }
    });
    let client = kube::Client::new(service, "default");
    let load = Options::parse_from(["towline-agent"]).load;
    let member = Member::with_client(client, load, &Monitor::default());
    let list_watch = ListWatch {
        member: member.clone(),
        query: "/api/v1/pods?".into(),
        resync: RESYNC_INTERVAL,
    };
    let script = async {
        meanwhile(&member).await;
        exhausted.notified().await;
    };
    tokio::select! {
        never = list_watch.run(recorder.clone()) => match never {},
        () = script => {}
    }
    std::mem::take(&mut *recorder.0.lock())
}

#[tokio::test(start_paused = true)]
async fn a_list_comes_in_pages_and_is_whole_only_once_its_watch_is_open() {
    let pages = vec![page(&["a", "b"], "7", "x/y"), page(&["c"], "7", "")];
    let unopened = play(pages.clone()).await;
    assert_eq!(
        unopened.requests,
        ["list", "list from x%2Fy", "watch from 7"]
    );
    assert_eq!(
        unopened.calls,
        ["begin", "listed a", "listed b", "listed c"]
    );

    let opened = play([pages, vec![watch(&[])]].concat()).await;
    assert_eq!(opened.calls.last().unwrap(), "end 7");
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_ends_is_resumed_from_its_bookmark_without_a_list() {
    let events = [
        event("ADDED", object("a", "8")),
        event("MODIFIED", object("a", "9")),
        event("DELETED", object("a", "10")),
        event("BOOKMARK", object("", "25")),
    ];
    let seen = play(vec![empty_list("7"), watch(&events), empty_list("25")]).await;
    assert_eq!(
        seen.requests,
        ["list", "watch from 7", "check", "watch from 25"]
    );
    assert_eq!(
        seen.calls,
        ["begin", "end 7", "changed a", "changed a", "deleted a"]
    );
}

#[tokio::test(start_paused = true)]
async fn an_event_may_span_frames_and_half_of_one_is_asked_for_again() {
    let text = event("ADDED", object("a", "8")) + &event("ADDED", object("b", "9"));
    let frames = [text[..10].to_owned(), text[10..text.len() - 5].to_owned()];
    let seen = play(vec![empty_list("7"), watch(&frames), empty_list("9")]).await;
    assert_eq!(seen.calls, ["begin", "end 7", "changed a"]);
    assert_eq!(seen.requests.last().unwrap(), "watch from 8");
}

#[tokio::test(start_paused = true)]
async fn a_410_brings_a_new_list_and_is_a_failure_only_the_third_time_in_a_row() {
    let rounds = ["7", "8", "9"].map(|version| [empty_list(version), expired_watch()]);
    let seen = play(rounds.concat()).await;
    let calls = [
        "begin",
        "end 7",
        "begin",
        "end 8",
        "begin",
        "end 9",
        "failed 410",
        "begin",
    ];
    assert_eq!(seen.calls, calls);
    assert_eq!(seen.requests[2..4], ["list", "watch from 8"]);
}

#[tokio::test(start_paused = true)]
async fn the_delay_doubles_with_each_failure_and_is_longer_when_forbidden() {
    for (code, backoff) in [(500, RETRY), (403, RETRY_FORBIDDEN)] {
        let seen = play(vec![refusal(code); 6]).await;
        assert_eq!(seen.calls[..2], ["begin".into(), format!("failed {code}")]);
        assert_eq!(seen.gaps().len(), 6);
        let mut ceiling = backoff.first;
        for gap in seen.gaps() {
            // Timers round up to a millisecond.
            let allowed = ceiling / 2..=ceiling + Duration::from_millis(1);
            assert!(allowed.contains(&gap), "{code}: {gap:?} for {ceiling:?}");
            ceiling = (ceiling * 2).min(backoff.most);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_after_a_long_watch_counts_as_the_first() {
    let mut replies = vec![refusal(500); 6];
    replies.extend([empty_list("7"), silent_watch(), refusal(500)]);
    let seen = play(replies).await;
    assert!(*seen.gaps().last().unwrap() < RETRY.first * 2);
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_is_resumed_once_it_is_overdue() {
    let seen = play(vec![empty_list("7"), silent_watch(), empty_list("7")]).await;
    assert_eq!(
        seen.requests,
        ["list", "watch from 7", "check", "watch from 7"]
    );
    assert_eq!(seen.calls, ["begin", "end 7"]);
    let overdue = MAX_WATCH_TIMEOUT + WATCH_GRACE_TIMEOUT;
    assert_eq!(seen.gaps()[1].as_secs(), overdue.as_secs() + 1);
}

#[tokio::test(start_paused = true)]
async fn everything_is_listed_again_at_the_resync_interval() {
    let mut replies = vec![empty_list("7")];
    for _ in 0..8 {
        replies.extend([silent_watch(), empty_list("7")]);
    }
    let seen = play(replies).await;
    let second_list = seen.requests.iter().rposition(|request| request == "list");
    let waited = seen.request_times[second_list.unwrap()] - seen.request_times[0];
    assert!(waited >= RESYNC_INTERVAL, "{waited:?}");
    assert!(!seen.calls.iter().any(|call| call.starts_with("failed")));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_has_gone_back_is_listed_again() {
    let seen = play(vec![empty_list("7"), watch(&[]), empty_list("3")]).await;
    assert_eq!(seen.requests, ["list", "watch from 7", "check", "list"]);
    assert_eq!(seen.calls, ["begin", "end 7", "failed 0", "begin"]);
}

#[tokio::test(start_paused = true)]
async fn a_sign_of_a_restore_ends_an_open_watch() {
    let seen = play_beside(vec![empty_list("7"), silent_watch()], async |member| {
        tokio::time::sleep(Duration::from_secs(5)).await;
        member.relist_all();
    })
    .await;
    assert_eq!(seen.requests, ["list", "watch from 7", "list"]);
    assert_eq!(seen.gaps()[1].as_secs(), 5);
}

#[tokio::test(start_paused = true)]
async fn watches_that_all_end_at_once_are_paced_and_then_a_failure() {
    let rounds = (0..MAX_EMPTY_WATCHES).flat_map(|_| [empty_list("7"), watch(&[])]);
    let seen = play(rounds.collect()).await;
    assert_eq!(seen.calls, ["begin", "end 7", "failed 0", "begin"]);
    assert!(seen.gaps()[1] >= RETRY.first);
}

#[test]
fn a_list_watch_stays_away_for_as_long_as_it_is_asked_to_within_a_bound() {
    let busy = |seconds| {
        ApiError::from_response(429, b"").with_retry_after(Some(Duration::from_secs(seconds)))
    };
    assert_eq!(retry_delay(&busy(20), 1), Duration::from_secs(20));
    assert_eq!(retry_delay(&busy(86_400), 1), MAX_RETRY_AFTER);
    assert!(retry_delay(&busy(0), 1) >= RETRY.first / 2);
    let in_a_watch = ApiError::from_response(504, br#"{"details": {"retryAfterSeconds": 3}}"#);
    assert_eq!(retry_delay(&in_a_watch, 1), Duration::from_secs(3));
}
