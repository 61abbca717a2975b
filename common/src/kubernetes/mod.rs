//! A client for a Kubernetes API server, and leader election on one.

mod election;

use std::{path::Path, sync::Arc, time::Duration};

pub use election::{Election, Term};
use hyper_util::{
    client::{legacy, legacy::connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::ConfigExt,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::{manifest, net::provider, text::causes};

pub async fn client(kubeconfig: Option<&Path>) -> Result<Client, String> {
    let config = config(kubeconfig).await?;
    let url = &config.cluster_url;
    tracing::info!(host = url.host(), port = url.port_u16(), "using the API server");
    build(config)
}

/// Without a path: $KUBECONFIG, ~/.kube/config, or the pod's service account.
pub async fn config(kubeconfig: Option<&Path>) -> Result<Config, String> {
    let Some(path) = kubeconfig else { return Config::infer().await.map_err(|_| NOTHING_INFERRED.into()) };
    let read = async {
        let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
        check_syntax(&manifest::decode(bytes).map_err(|error| error.to_string())?)?;
        configure(Kubeconfig::read_from(path).map_err(|_| NOT_A_KUBECONFIG)?).await
    };
    read.await.map_err(|problem| format!("cannot use the kubeconfig {}: {problem}", path.display()))
}

/// Its errors never quote the text, which holds credentials.
pub fn parse_kubeconfig(text: &str) -> Result<Kubeconfig, String> {
    check_syntax(text)?;
    Kubeconfig::from_yaml(text).map_err(|_| NOT_A_KUBECONFIG.to_owned())
}

/// Reads the files and runs the programs that the kubeconfig names, so check one that somebody else wrote.
pub async fn client_of(kubeconfig: Kubeconfig) -> Result<Client, String> {
    build(configure(kubeconfig).await?)
}

/// kube's own words may quote the file.
const NOTHING_INFERRED: &str = "this is not a pod, and $KUBECONFIG or ~/.kube/config is missing or unusable; \
                                name the file with --kubeconfig to see what is wrong with it";
const NOT_A_KUBECONFIG: &str = "it is YAML, but not a kubeconfig";

/// Our own reader finds the line of a syntax error without quoting it; kube's would show the token beside it.
fn check_syntax(text: &str) -> Result<(), String> {
    manifest::documents(text).try_for_each(|document| document.map(drop)).map_err(|error| error.to_string())
}

async fn configure(kubeconfig: Kubeconfig) -> Result<Config, String> {
    Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.map_err(|error| causes(&error))
}

fn build(config: Config) -> Result<Client, String> {
    // kube builds its TLS settings from the process's default.
    drop(Arc::unwrap_or_clone(provider()).install_default());
    assemble(config).map_err(|error| format!("cannot make a client for the API server: {}", causes(&error)))
}

fn assemble(mut config: Config) -> Result<Client, kube::Error> {
    config.default_retry = false;
    if config.proxy_url.is_some() {
        return config.try_into();
    }
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(Duration::from_secs(60))
        .http1_max_buf_size(64 << 10)
        .build(config.rustls_https_connector_with_connector(connector())?);
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(tower::BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

/// kube's own sets neither NODELAY nor keepalives, without which a dead watch looks like a quiet one.
pub fn connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(Duration::from_secs(15)));
    connector.set_keepalive_interval(Some(Duration::from_secs(5)));
    connector.set_keepalive_retries(Some(3));
    connector
}
