//! The tunnel's own connections to the API server. kube's client cannot stream a request's body.

use std::{path::Path, time::Duration};

use http::{Request, Response, Uri};
use hyper::{
    body::Incoming,
    rt::{Read, Write},
};
use hyper_util::{
    client::{
        legacy::{
            Client,
            connect::{Connection, proxy::Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Config, client::ConfigExt};
use parking_lot::Mutex;
use tonic::body::Body;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, util::BoxCloneService};
use towline_common::{kubernetes, net::HANDSHAKE, text::causes};

pub(super) struct ApiServer(Mutex<BoxCloneService<Request<Body>, Response<Incoming>, BoxError>>);

impl ApiServer {
    pub(super) async fn new(kubeconfig: Option<&Path>) -> Result<Self, String> {
        // Whoever uses the tunnel is not told the agent's paths.
        let config = kubernetes::config(kubeconfig).await.map_err(|_| "its kubeconfig can no longer be read")?;
        let mut connector = kubernetes::connector();
        connector.set_connect_timeout(Some(HANDSHAKE));
        let built = match &config.proxy_url {
            None => Self::through(connector, &config),
            Some(url) => {
                let proxy = Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url);
                let proxy = proxy.filter(|proxy| proxy.uri().scheme_str() == Some("http"));
                let proxy = proxy.ok_or(
                    "the tunnel supports only an http:// proxy in front of the API server; \
                     change proxy-url in the agent's kubeconfig",
                )?;
                let tunnel = Tunnel::new(proxy.uri().clone(), connector);
                Self::through(proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth), &config)
            }
        };
        built.map_err(|_| "its credential cannot be loaded".into())
    }

    fn through<C>(connector: C, config: &Config) -> Result<Self, kube::Error>
    where
        C: Service<Uri> + Clone + Send + Sync + 'static,
        C::Response: Connection + Read + Write + Send + Unpin + 'static,
        C::Future: Send + 'static,
        C::Error: Into<BoxError>,
    {
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(Duration::from_secs(60))
            .pool_max_idle_per_host(32)
            .http1_max_buf_size(64 << 10)
            .build(config.rustls_https_connector_with_connector(connector)?);
        // Without the kubeconfig's extra headers: groups that it impersonates would be added to every caller's.
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .map_err(BoxError::from)
            .service(client);
        Ok(Self(Mutex::new(BoxCloneService::new(service))))
    }

    /// Only the request's path and query count. Redirects are not followed.
    pub(super) async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, String> {
        let service = self.0.lock().clone();
        let sending: futures::future::BoxFuture<'static, _> = Box::pin(service.oneshot(request));
        sending.await.map_err(|error: BoxError| match error.downcast_ref::<hyper_util::client::legacy::Error>() {
            Some(error) => causes(error),
            // A credential plugin's error holds its output.
            None => "its credential cannot be renewed".into(),
        })
    }
}
