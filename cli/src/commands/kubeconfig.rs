//! `kubeconfig`: prints one that reaches a cluster through the broker and its agent.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use towline_common::{
    model::{address::Address, manifest, names::Name, states::ClusterState},
    runtime::{
        config::Context,
        net::{BROKER_NAME, Dialer, Trust, tunnel::Destination},
    },
};

use crate::{
    args,
    error::{Error, Result},
    global::{self, Global},
    terminal,
};

#[derive(clap::Args)]
pub(super) struct Kubeconfig {
    /// NAME, or OWNER/NAME for one that another workspace shares
    #[arg(value_parser = args::cluster)]
    cluster: Name,
    /// The namespace that kubectl uses unless told otherwise
    #[arg(short, long, value_parser = args::label_name)]
    namespace: Option<String>,
}

/// How a Kubernetes client reaches the broker and knows it.
struct Server {
    address: Address,
    /// PEM. Empty for the system's roots.
    ca: String,
    /// The certificate served at this address does not fit, so the client must ask for the broker's
    /// own by name.
    needs_name: bool,
}

impl Kubeconfig {
    pub(super) async fn run(self, global: &Global) -> Result<()> {
        let (client, (mut config, name)) = (global.client()?, global.load()?);
        let context = global::context(&mut config, &name)?;
        let cluster = client.cluster(&self.cluster).await?;
        let info = client.info().await?;
        let server = Server::find(context, info.ca_bundle).await?;
        let workspace = Name::label(&cluster.metadata.unwrap_or_default().workspace)?;

        let state = cluster.status.unwrap_or_default().state;
        if state != ClusterState::Ready {
            terminal::warn(&format!(
                "cluster {:?} is {state}, so requests may fail for now",
                self.cluster
            ));
        }
        if info.workspace.is_empty() {
            terminal::warn(
                "this kubeconfig holds the token of the broker's admin; for others, use `towline token create --role`",
            );
        }
        let destination = Destination {
            workspace,
            cluster: self.cluster,
        };
        let document = render(&server, &destination, context.token.trim(), self.namespace);
        terminal::print(&manifest::to_yaml(&document)?)
    }
}

impl Server {
    /// `own_ca` is the broker's present bundle, which is newer than the context's after a rotation.
    async fn find(context: &Context, own_ca: String) -> Result<Self> {
        let reach = async |trust, addresses: &[Address]| {
            let dialled = Dialer::new(trust, None)?.dial_any(addresses).await;
            dialled
                .map(|(address, _)| address)
                .map_err(Error::Unreachable)
        };
        let addresses: Vec<_> = context
            .brokers
            .iter()
            .filter_map(|text| text.parse().ok())
            .collect();
        let address = reach(Trust::bundle_or_system(&context.ca)?, &addresses).await?;
        if !Trust::bundle_or_system(&context.ca)?.is_brokers_own() {
            return Ok(Self {
                address,
                ca: context.ca.clone(),
                needs_name: false,
            });
        }
        // The name is left out where it can be: a load balancer that routes by it would not know
        // it.
        let needs_name = reach(
            Trust::bundle_or_system(&own_ca)?.plain(),
            std::slice::from_ref(&address),
        )
        .await
        .is_err();
        Ok(Self {
            address,
            ca: own_ca,
            needs_name,
        })
    }
}

fn render(
    server: &Server,
    destination: &Destination,
    token: &str,
    namespace: Option<String>,
) -> serde_json::Value {
    // One name for all three, so that the files of several clusters can be merged.
    let name = format!("towline/{}/{}", destination.workspace, destination.cluster);
    let mut cluster =
        json!({"server": format!("https://{}{}", server.address, destination.path())});
    if !server.ca.is_empty() {
        cluster["certificate-authority-data"] = BASE64_STANDARD.encode(&server.ca).into();
    }
    if server.needs_name {
        cluster["tls-server-name"] = BROKER_NAME.into();
    }
    let mut context = json!({"cluster": name, "user": name});
    if let Some(namespace) = namespace {
        context["namespace"] = namespace.into();
    }
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": destination.mark(token)}}],
        "contexts": [{"name": name, "context": context}],
        "current-context": name,
    })
}
