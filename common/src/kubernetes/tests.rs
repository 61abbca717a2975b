//! The client against a server that follows a script.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::Instant,
};

use super::*;

#[derive(Clone, Copy)]
enum Step {
    Answer(&'static str),
    /// Sends this much, and closes the connection.
    Cut(&'static str),
}

const OK: Step = Step::Answer("HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n");
const HANG_UP: Step = Step::Cut("");
const BUSY: Step = Step::Answer("HTTP/1.1 429 Busy\r\nretry-after: 0\r\ncontent-length: 0\r\n\r\n");

#[derive(Default)]
struct Script {
    steps: VecDeque<Step>,
    /// The head of each request.
    requests: Vec<String>,
}

struct ScriptedServer {
    client: Client,
    script: Arc<Mutex<Script>>,
}

async fn play(socket: TcpStream, script: Arc<Mutex<Script>>) -> Option<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            socket
                .read_line(&mut head)
                .await
                .ok()
                .filter(|length| *length > 0)?;
        }
        script.lock().requests.push(head);
        let step = script.lock().steps.pop_front()?;
        match step {
            Step::Answer(text) => socket.write_all(text.as_bytes()).await.ok()?,
            Step::Cut(text) => return socket.write_all(text.as_bytes()).await.ok(),
        }
    }
}

impl ScriptedServer {
    async fn new(steps: &[Step]) -> Self {
        Self::with_user(steps, json!({})).await
    }

    async fn with_user(steps: &[Step], user: Value) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [
                {
                    "name": "c",
                    "cluster": {"server": format!("{}/prefix/", listener.local_addr().unwrap())},
                },
            ],
            "users": [{"name": "u", "user": user}],
        });
        let script = Arc::new(Mutex::new(Script {
            steps: steps.iter().copied().collect(),
            requests: Vec::new(),
        }));
        let shared = script.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(play(socket, shared.clone()));
            }
        });
        Self {
            client: client_of_untrusted(&kubeconfig.to_string()).await.unwrap(),
            script,
        }
    }

    async fn send(&self, request: http::request::Builder) -> kube::Result<Response<Body>> {
        self.client.send(request.body(Body::empty()).unwrap()).await
    }

    async fn status(&self, method: Method) -> Option<u16> {
        let response = self
            .send(Request::builder().method(method).uri("/api"))
            .await
            .ok()?;
        Some(response.status().as_u16())
    }

    fn requests(&self) -> Vec<String> {
        self.script.lock().requests.clone()
    }
}

#[tokio::test]
async fn any_request_waits_as_retry_after_says_and_is_sent_again() {
    let later = Step::Answer("HTTP/1.1 503 Later\r\nretry-after: 1\r\ncontent-length: 0\r\n\r\n");
    let server = ScriptedServer::new(&[BUSY, later, OK]).await;
    let started = Instant::now();
    assert_eq!(server.status(Method::POST).await, Some(200));
    assert!(started.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_refusal_stands_after_ten_retries_or_at_the_deadline_or_without_retry_after() {
    let server = ScriptedServer::new(&[BUSY; 20]).await;
    assert_eq!(server.status(Method::GET).await, Some(429));
    assert_eq!(server.requests().len(), 11);

    let server = ScriptedServer::new(&[BUSY, OK]).await;
    let response = server
        .send(Request::get("/api").extension(Deadline(Instant::now())))
        .await
        .unwrap();
    assert_eq!(response.status(), 429);

    let server = ScriptedServer::new(&[
        Step::Answer("HTTP/1.1 503 Down\r\ncontent-length: 0\r\n\r\n"),
        OK,
    ])
    .await;
    assert_eq!(server.status(Method::GET).await, Some(503));
}

#[tokio::test]
async fn a_cut_idle_connection_fails_only_what_is_not_idempotent() {
    for (method, wanted) in [
        (Method::GET, Some(200)),
        (Method::DELETE, Some(200)),
        (Method::POST, None),
    ] {
        let server = ScriptedServer::new(&[OK, HANG_UP, OK]).await;
        assert_eq!(server.status(Method::GET).await, Some(200));
        // On this one thread, the connection goes back to the pool as soon as its task has had a
        // turn.
        tokio::time::sleep(Duration::from_millis(10)).await;
        assert_eq!(server.status(method.clone()).await, wanted, "{method}");
    }
}

#[tokio::test]
async fn a_server_that_always_hangs_up_is_an_error() {
    let server = ScriptedServer::new(&[HANG_UP; 20]).await;
    assert_eq!(server.status(Method::GET).await, None);
    assert_eq!(server.requests().len(), 2);
}

#[tokio::test]
async fn a_watch_that_is_cut_ends_cleanly_after_a_pause_and_a_list_does_not() {
    let half = Step::Cut("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\n{}\n\r\n");
    let server = ScriptedServer::new(&[half, half]).await;
    let read = async |path| {
        server
            .send(Request::get(path))
            .await
            .unwrap()
            .into_body()
            .collect_bytes()
            .await
    };
    let started = Instant::now();
    assert_eq!(read("/pods?&watch=true").await.unwrap(), "{}\n");
    assert!(started.elapsed() >= MIN_CUT_WATCH_DURATION);
    assert!(read("/pods?limit=1").await.is_err());
}

#[tokio::test]
async fn impersonation_yields_to_a_requests_own_and_no_token_goes_in_the_clear() {
    let user = json!({
        "token": "sesame",
        "as": "ann",
        "as-groups": ["a", "b"],
        "as-user-extra": {"x/y": ["z"]},
    });
    let server = ScriptedServer::with_user(&[OK, OK], user).await;
    server.send(Request::get("/api")).await.unwrap();
    server
        .send(Request::get("/api").header("impersonate-user", "bob"))
        .await
        .unwrap();
    let requests = server.requests();
    for line in [
        "GET /prefix/api ",
        "user: ann",
        "group: a\r",
        "group: b\r",
        "impersonate-extra-x%2fy: z",
    ] {
        assert!(
            requests[0].contains(line),
            "{line} is not in {}",
            requests[0]
        );
    }
    assert!(!requests[0].contains("sesame"));
    assert_eq!(
        requests[1].matches("impersonate").count(),
        1,
        "{}",
        requests[1]
    );
}

#[tokio::test]
async fn an_untrusted_kubeconfig_runs_nothing() {
    let outcome = client_of_untrusted("users: [{name: u, user: {exec: {command: login}}}]").await;
    assert!(matches!(outcome, Err(OpenError::NotSelfContained)));
}
