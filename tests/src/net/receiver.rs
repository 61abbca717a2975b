//! A receiver of notifications on loopback, which can refuse, stall and come back.

use std::{convert::Infallible, sync::Arc};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

/// What the receiver does with a request, once it has read it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Accept,
    Status(u16),
    /// 429, with this `Retry-After` in seconds.
    Busy(u32),
    /// 307, to another path of its own.
    Redirect,
    /// It never answers.
    Stall,
}

/// One request, and how it was answered.
#[derive(Clone, Debug)]
pub struct Post {
    /// With the query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
    pub answer: Answer,
}

impl Post {
    /// Empty if it is missing.
    pub fn header(&self, name: &str) -> &str {
        let value = self.headers.get(name);
        value.and_then(|it| it.to_str().ok()).unwrap_or_default()
    }

    pub fn json(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.body)?)
    }

    /// Checks the signature as Standard Webhooks has it.
    pub fn verify(&self, key: &[u8]) -> Result<()> {
        let id = self.header("webhook-id");
        let timestamp = self.header("webhook-timestamp");
        let signed = format!("{id}.{timestamp}.{}", self.body);
        let signature = self.header("webhook-signature").strip_prefix("v1,");
        let tag = STANDARD.decode(signature.context("there is no signature")?)?;
        let key = hmac::Key::new(hmac::HMAC_SHA256, key);
        let verdict = hmac::verify(&key, signed.as_bytes(), &tag);
        ensure!(verdict.is_ok(), "the signature is wrong");
        Ok(())
    }
}

struct Inbox {
    answer: Answer,
    posts: Vec<Post>,
}

pub struct Receiver {
    /// With the port, as `--fetch-allow` takes it.
    pub host: String,
    inbox: Arc<Mutex<Inbox>>,
    _task: AbortOnDropHandle<()>,
}

impl Receiver {
    /// The body of every answer.
    pub const WORDS: &str = "marker-receivers-words";

    /// It accepts everything until it is told otherwise.
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let inbox = Arc::new(Mutex::new(Inbox {
            answer: Answer::Accept,
            posts: Vec::new(),
        }));
        Ok(Self {
            host: listener.local_addr()?.to_string(),
            inbox: inbox.clone(),
            _task: AbortOnDropHandle::new(tokio::spawn(accept(listener, inbox))),
        })
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.host)
    }

    /// For the requests that come from now on.
    pub fn answer(&self, answer: Answer) {
        self.inbox.lock().answer = answer;
    }

    /// All so far, oldest first.
    pub fn posts(&self) -> Vec<Post> {
        self.inbox.lock().posts.clone()
    }

    pub fn answered(&self, answer: Answer) -> Vec<Post> {
        let mut posts = self.posts();
        posts.retain(|post| post.answer == answer);
        posts
    }
}

async fn accept(listener: TcpListener, inbox: Arc<Mutex<Inbox>>) {
    // A connection that fails is the sender's to report.
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        let inbox = inbox.clone();
        let service = service_fn(move |request| receive(request, inbox.clone()));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        while connections.try_join_next().is_some() {}
    }
}

async fn receive(
    request: Request<Incoming>,
    inbox: Arc<Mutex<Inbox>>,
) -> Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = String::from_utf8(body.collect().await?.to_bytes().into())?;
    let answer = {
        let mut inbox = inbox.lock();
        let answer = inbox.answer;
        inbox.posts.push(Post {
            path: head.uri.to_string(),
            headers: head.headers,
            body,
            answer,
        });
        answer
    };
    let response = Response::builder();
    let response = match answer {
        Answer::Accept => response.status(200),
        Answer::Status(status) => response.status(status),
        Answer::Busy(seconds) => response.status(429).header("retry-after", seconds),
        Answer::Redirect => response.status(307).header("location", "/elsewhere"),
        Answer::Stall => match std::future::pending::<Infallible>().await {},
    };
    Ok(response.body(Receiver::WORDS.into())?)
}
