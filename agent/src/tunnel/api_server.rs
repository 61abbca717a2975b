//! The tunnel's own connections to the API server. kube's client cannot stream a request's body.

use std::path::Path;

use http::{Request, Response};
use hyper::body::Incoming;
use tonic::body::Body;
use towline_common::{
    kubernetes::{Connection, SendError},
    model::text::causes,
};

const IDLE_CONNECTIONS: usize = 32;

/// Whoever uses the tunnel is not told the agent's paths or programs.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unreachable {
    #[error("its kubeconfig can no longer be used")]
    Kubeconfig,
    #[error("its credential cannot be renewed")]
    Credential,
    #[error("{}", causes(.0))]
    Transport(SendError),
}

pub(super) struct ApiServer(Connection);

impl ApiServer {
    pub(super) async fn new(kubeconfig: Option<&Path>) -> Result<Self, Unreachable> {
        Connection::open(kubeconfig, IDLE_CONNECTIONS)
            .await
            .map(Self)
            .map_err(|error| {
                tracing::warn!("the tunnel cannot reach the API server: {error}");
                Unreachable::Kubeconfig
            })
    }

    /// Only the request's path and query count. Redirects are not followed.
    pub(super) async fn send(
        &self,
        request: Request<Body>,
    ) -> Result<Response<Incoming>, Unreachable> {
        self.0.relay(request).await.map_err(|error| match error {
            SendError::Credential(_) => Unreachable::Credential,
            error => Unreachable::Transport(error),
        })
    }
}
