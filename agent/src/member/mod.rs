//! The member's API server. Requests are raw, so that no library retries them, or logs or quotes a
//! body.

mod call;
mod discovery;
mod error;
mod list_watch;
pub(crate) mod secrets;

use std::{path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
pub(crate) use call::{Call, OnConflict, escape};
pub(crate) use discovery::{Discovery, Lookup, Resource};
pub(crate) use error::ApiError;
use http::{Method, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::client::Body;
pub(crate) use list_watch::{ListWatch, Listener};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use serde::de::DeserializeOwned;
use tokio::{sync::watch, time::Instant};
use towline_common::{
    VERSION,
    kubernetes::{self, Deadline, Election, Leadership, OpenError, install},
    model::names::Account,
    runtime::{rate::TokenBucket, server::Monitor},
};

use crate::options::LoadOptions;

/// Longer than the 30 s that one admission webhook may take, so that its own error is what gets
/// reported.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(40);

/// The client of the member's API server. Its clones share one rate limit.
#[derive(Clone)]
pub(crate) struct Member {
    shared: Arc<Shared>,
    /// The ServiceAccount to impersonate, if not the agent's own user.
    account: Option<Account>,
}

struct Shared {
    client: kube::Client,
    rate_limit: Mutex<TokenBucket>,
    /// No write starts once the Lease has lapsed.
    leadership: Leadership,
    writes: Counter,
    /// Notified when the member's etcd may have gone back in time.
    rewinds: watch::Sender<()>,
}

/// The versions of one resource grow. An API whose versions are not numbers gets 0.
pub(crate) fn version_number(version: &str) -> u64 {
    version.parse().unwrap_or(0)
}

impl Member {
    pub(crate) async fn new(
        kubeconfig: Option<&Path>,
        load: LoadOptions,
        monitor: &Monitor,
    ) -> Result<Self, OpenError> {
        let client = kubernetes::client(kubeconfig).await?;
        Ok(Self::with_client(client, load, monitor))
    }

    pub(crate) fn with_client(client: kube::Client, load: LoadOptions, monitor: &Monitor) -> Self {
        let rate_limit = TokenBucket::new(load.kube_api_qps.into(), load.kube_api_burst.into());
        let shared = Shared {
            client,
            rate_limit: Mutex::new(rate_limit),
            leadership: Leadership::default(),
            rewinds: watch::Sender::new(()),
            writes: monitor.metric(
                "member_writes",
                "Requests that change something on the member, the Lease aside",
                Counter::default(),
            ),
        };
        Self {
            shared: Arc::new(shared),
            account: None,
        }
    }

    pub(crate) fn impersonating(&self, account: Option<Account>) -> Self {
        Self {
            shared: self.shared.clone(),
            account,
        }
    }

    /// An election whose outcome decides whether this client may write.
    pub(crate) fn election(
        &self,
        monitor: Monitor,
        namespace: &str,
        duration: Duration,
    ) -> Election {
        Election::new(
            self.shared.client.clone(),
            monitor,
            namespace,
            install::NAME,
            duration,
        )
        .with_leadership(self.shared.leadership.clone())
    }

    /// Has every watch start again from a list, as what it has seen may be of a history that is
    /// lost.
    fn relist_all(&self) {
        self.shared.rewinds.send_replace(());
    }

    pub(crate) fn may_write(&self) -> bool {
        self.shared.leadership.holds()
    }

    pub(crate) async fn send(&self, call: Call) -> Result<Bytes, ApiError> {
        let timeout = call.urgent.unwrap_or(REQUEST_TIMEOUT);
        let body = self.open(call).await?;
        with_timeout(timeout, read_body(body)).await
    }

    pub(crate) async fn fetch<T: DeserializeOwned>(&self, call: Call) -> Result<T, ApiError> {
        decode(&self.send(call).await?)
    }

    /// The response as the server gave it, a refusal too. None if its body is over `max_bytes`.
    pub(crate) async fn relay(
        &self,
        call: Call,
        max_bytes: usize,
    ) -> Result<Option<http::Response<Bytes>>, ApiError> {
        let request = self.prepare(call).await?;
        with_timeout(REQUEST_TIMEOUT, async {
            let sent = self.shared.client.send(request).await;
            let response = sent.map_err(|error| ApiError::transport(&error))?;
            let (head, body) = response.into_parts();
            match Limited::new(body, max_bytes).collect().await {
                Ok(body) => Ok(Some(http::Response::from_parts(head, body.to_bytes()))),
                Err(error) if error.is::<LengthLimitError>() => Ok(None),
                Err(error) => Err(ApiError::transport(&kube::Error::Service(error))),
            }
        })
        .await
    }

    /// Returns the body of a successful response, unread.
    async fn open(&self, call: Call) -> Result<Body, ApiError> {
        let timeout = call.urgent.unwrap_or(REQUEST_TIMEOUT);
        let request = self.prepare(call).await?;
        with_timeout(timeout, async {
            let sent = self.shared.client.send(request).await;
            let response = sent.map_err(|error| ApiError::transport(&error))?;
            let status = response.status();
            if status.is_success() {
                return Ok(response.into_body());
            }
            let retry_after = kubernetes::retry_after(status, response.headers());
            let body = read_body(response.into_body()).await?;
            Err(ApiError::from_response(status.as_u16(), &body).with_retry_after(retry_after))
        })
        .await
    }

    /// Waits for the call's turn under the rate limit.
    async fn prepare(&self, call: Call) -> Result<http::Request<Body>, ApiError> {
        let mut request = http::Request::builder();
        if call.urgent.is_none() {
            let delay = self.shared.rate_limit.lock().take(1.0);
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            if call.method != Method::GET && !call.is_dry_run {
                if !self.may_write() {
                    return Err(ApiError::unreachable(
                        "the agent could not renew its Lease, so it writes nothing",
                    ));
                }
                self.shared.writes.inc();
                // It may have to wait for a credential, or be sent again.
                request = request.extension(self.shared.leadership.clone());
            }
        }
        let timeout = call.urgent.unwrap_or(REQUEST_TIMEOUT);
        request = request
            .extension(Deadline(Instant::now() + timeout))
            .method(call.method)
            .uri(call.path)
            .header(header::USER_AGENT, format!("towline-agent/{VERSION}"));
        if let Some(media_type) = call.content_type {
            request = request.header(header::CONTENT_TYPE, media_type);
        }
        if let Some(media_type) = call.accept {
            request = request.header(header::ACCEPT, media_type);
        }
        if let Some(Account { namespace, name }) = &self.account {
            request = request.header(
                "impersonate-user",
                format!("system:serviceaccount:{namespace}:{name}"),
            );
        }
        request
            .body(Body::from(call.body))
            .map_err(|error| ApiError::unreachable(error.to_string()))
    }
}

async fn with_timeout<T>(
    timeout: Duration,
    step: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let late = |_| {
        ApiError::unreachable(format!(
            "the API server did not answer within {} s",
            timeout.as_secs()
        ))
    };
    tokio::time::timeout(timeout, step).await.map_err(late)?
}

async fn read_body(body: Body) -> Result<Bytes, ApiError> {
    match body.collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) => Err(ApiError::transport(&error)),
    }
}

/// serde's own message could quote a value.
pub(crate) fn decode<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, ApiError> {
    serde_json::from_slice(bytes).map_err(|error| {
        ApiError::unreachable(format!(
            "the API server's answer is unreadable at byte {}",
            error.column()
        ))
    })
}
