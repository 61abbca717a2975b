//! A client for a Kubernetes API server, and leader election on one.
//!
//! kube supplies only the typed API. Kubeconfigs, credentials and retries are ours, and follow
//! client-go: kube's own renew few kinds of credential, run plugins on the runtime's threads, and
//! quote their output in errors.

mod blocking;
mod connection;
mod credentials;
mod dial;
mod election;
pub mod install;
mod kubeconfig;
mod proxy;
mod retry;
mod server;
mod session;
#[cfg(test)]
mod tests;
mod tls;

use std::{path::Path, time::Duration};

pub use connection::{Connection, OpenError, SendError};
pub use election::{Election, LEASE_BLOCKER, Leadership};
use futures::StreamExt;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, BodyStream, Either, StreamBody};
use kube::{Client, client::Body};
pub use retry::{Deadline, retry_after};
use tokio::time::{Instant, sleep_until};
use tower::BoxError;

/// A reader reopens a watch as soon as it ends, and a proxy may cut every one.
const MIN_CUT_WATCH_DURATION: Duration = Duration::from_secs(1);

/// Without a path: $KUBECONFIG, ~/.kube/config, or the pod's service account.
pub async fn client(kubeconfig: Option<&Path>) -> Result<Client, OpenError> {
    let connection = Connection::open(kubeconfig, usize::MAX).await?;
    let url = connection.url();
    tracing::info!(
        host = url.host(),
        port = url.port_u16(),
        "using the API server"
    );
    Ok(typed_client(connection))
}

/// For a kubeconfig that somebody else wrote, which may not run a program here, or name a file.
pub async fn client_of_untrusted(kubeconfig: &str) -> Result<Client, OpenError> {
    Connection::open_untrusted(kubeconfig)
        .await
        .map(typed_client)
}

fn typed_client(connection: Connection) -> Client {
    let service = tower::service_fn(move |request| exchange(connection.clone(), request));
    Client::new(service, "default")
}

/// A watch that is cut ends as if its time were up, so its reader resumes it. In an outage, that is
/// what fails.
async fn exchange(
    connection: Connection,
    request: Request<Body>,
) -> Result<Response<impl hyper::body::Body<Data = bytes::Bytes, Error = BoxError>>, BoxError> {
    let is_watch = is_watch(request.uri());
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let response = connection.send(head, body).await?;
    if !is_watch || !response.status().is_success() {
        return Ok(response.map(Either::Left));
    }
    let earliest_end = Instant::now() + MIN_CUT_WATCH_DURATION;
    Ok(response.map(|body| {
        let frames = BodyStream::new(body).take_while(move |frame| {
            if let Err(error) = frame {
                tracing::debug!("a watch was cut: {error}");
            }
            let is_cut = frame.is_err();
            async move {
                if is_cut {
                    sleep_until(earliest_end).await;
                }
                !is_cut
            }
        });
        Either::Right(StreamBody::new(frames))
    }))
}

fn is_watch(uri: &Uri) -> bool {
    uri.query()
        .is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"))
}
