//! The router's guards, in the order in which they refuse. No request here needs a broker.

use axum::{
    Router,
    body::{Body, to_bytes},
    http::Request,
};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tonic::Status;
use towline_common::runtime::config::Context;

use towline_proto::v1;

use super::*;

const HOST: (&str, &str) = ("host", "localhost:7480");

struct Fixture {
    backend: Arc<Backend>,
    router: Router,
    bearer: String,
}

impl Fixture {
    fn new() -> Self {
        let context = Context {
            brokers: vec!["broker.invalid:443".into()],
            token: "token".into(),
            ..Context::default()
        };
        let client = Client::new(&context, None).unwrap();
        let backend = Arc::new(Backend::new(client, v1::GetInfoResponse::default()));
        let guard = Guard::new();
        let url = guard.login_url((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into());
        let (_, key) = url.split_once("#key=").unwrap();
        Self {
            router: routes::router(backend.clone(), guard),
            backend,
            bearer: format!("Bearer {key}"),
        }
    }

    /// Returns the status, having checked what every response must have.
    async fn send(&self, line: &str, headers: &[(&str, &str)], body: &str) -> u16 {
        let (method, path) = line.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(path);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let request = request.body(Body::from(body.to_owned())).unwrap();
        let service = TowerToHyperService::new(self.router.clone());
        let (head, body) = service.call(request).await.unwrap().into_parts();
        assert!(
            head.headers.contains_key("content-security-policy"),
            "{line}"
        );
        assert_eq!(head.headers["cache-control"], "no-store", "{line}");
        assert!(!head.headers.contains_key("allow"), "{line}");
        if !head.status.is_success() && method != "HEAD" {
            assert_eq!(head.headers["content-type"], "application/json", "{line}");
            let body = to_bytes(body, usize::MAX).await.unwrap();
            let body: serde_json::Value = serde_json::from_slice(&body).unwrap();
            assert!(body["error"].is_string(), "{line}");
        }
        head.status.as_u16()
    }

    async fn send_with_key(&self, line: &str, body: &str) -> u16 {
        self.send(line, &[HOST, ("authorization", &self.bearer)], body)
            .await
    }
}

#[tokio::test]
async fn files_need_no_key_and_calls_do() {
    let fixture = Fixture::new();
    for (line, status) in [
        ("GET /", 200),
        ("GET /pages/grid.js?v=1", 200),
        ("GET /api", 404),
        ("GET /../mod.rs", 404),
        ("HEAD /", 405),
        ("POST /", 405),
        ("POST /api/pulse", 401),
        ("GET /api/act", 401),
        ("GET /api/", 401),
        ("POST /api/no/such", 401),
    ] {
        assert_eq!(fixture.send(line, &[HOST], "").await, status, "{line}");
    }
}

#[tokio::test]
async fn another_site_is_refused_even_with_the_key() {
    let fixture = Fixture::new();
    let key = ("authorization", fixture.bearer.as_str());
    let other_host = ("host", "shop.example");
    let other_origin = ("origin", "http://localhost:1");
    for headers in [&[key][..], &[other_host, key], &[HOST, other_origin, key]] {
        for line in ["GET /", "POST /api/pulse", "PUT /nothing"] {
            assert_eq!(fixture.send(line, headers, "").await, 403, "{line}");
        }
    }
}

#[tokio::test]
async fn a_call_is_a_post_of_known_name_and_shape() {
    let fixture = Fixture::new();
    for (line, body, status) in [
        ("POST /api/pulse", "", 200),
        ("POST /api/overview", "", 200),
        ("POST /api/works", "{}", 200),
        ("POST /api/work", r#"{"name": "absent"}"#, 404),
        ("POST /api/sources", "{}", 200),
        ("POST /api/source", r#"{"name": "absent"}"#, 404),
        ("POST /api/freezes", "", 200),
        ("POST /api/hold", r#"{"verb": "pin", "revision": "0"}"#, 400),
        ("POST /api/hold", r#"{"verb": "melt"}"#, 400),
        ("POST /api/works", "{", 400),
        ("POST /api/works", r#"{"limit": -1}"#, 400),
        ("POST /api/works/", "{}", 400),
        ("POST /api/", "{}", 400),
        ("GET /api/pulse", "", 405),
        ("GET /api/unknown", "", 405),
    ] {
        assert_eq!(
            fixture.send_with_key(line, body).await,
            status,
            "{line} {body}"
        );
    }
}

#[tokio::test]
async fn every_call_takes_at_most_64_kib() {
    let fixture = Fixture::new();
    let largest = "{}".to_owned() + &" ".repeat((64 << 10) - 2);
    assert_eq!(
        fixture.send_with_key("POST /api/works", &largest).await,
        200
    );
    let too_large = largest + " ";
    for line in ["POST /api/works", "POST /api/pulse", "POST /api/unknown"] {
        assert_eq!(fixture.send_with_key(line, &too_large).await, 413, "{line}");
    }
}

#[tokio::test]
async fn only_the_pulse_answers_once_the_credential_is_refused() {
    let fixture = Fixture::new();
    let refusal = Error::Broker(Status::unauthenticated("revoked"));
    fixture.backend.cache.lock().freezes = vec![v1::Freeze::default()];
    let freezes = || overview::pulse(&fixture.backend).unwrap()["freezes"]["total"].take();
    assert_eq!(freezes(), 1);
    fixture.backend.cache.record_failure(refusal, 0);
    assert_eq!(freezes(), 0);
    assert_eq!(fixture.send_with_key("POST /api/pulse", "").await, 200);
    for line in ["POST /api/works", "POST /api/overview", "POST /api/unknown"] {
        assert_eq!(fixture.send_with_key(line, "{}").await, 403, "{line}");
    }
}
