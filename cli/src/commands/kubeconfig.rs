//! `kubeconfig`: prints one that reaches clusters through the broker and their agents.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use clap::ArgGroup;
use serde_json::{Value, json};
use towline_common::{
    model::{address::Address, manifest, names::Name, states::ClusterState, text::list_some},
    runtime::{
        config::Context,
        net::{BROKER_NAME, Dialer, Trust, tunnel::Destination},
    },
};
use towline_proto::v1;

use crate::{
    args,
    client::Client,
    document::Resource,
    error::{Error, Result},
    global::{self, Global},
    terminal,
};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("clusters").required(true)))]
pub(super) struct Kubeconfig {
    /// NAME, or OWNER/NAME for one that another workspace shares
    #[arg(group = "clusters", value_parser = args::cluster)]
    cluster: Option<Name>,
    /// A context for every cluster
    #[arg(long, group = "clusters")]
    all: bool,
    /// A context for each cluster with these labels
    #[arg(short = 'l', long, group = "clusters", value_parser = args::selector_text)]
    selector: Option<String>,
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

/// What a Kubernetes client needs to pass through the broker as the caller.
pub(super) struct Access {
    server: Server,
    token: String,
    is_brokers_admin: bool,
}

impl Kubeconfig {
    pub(super) async fn run(self, global: &Global) -> Result<()> {
        let client = global.client()?;
        let clusters = match &self.cluster {
            Some(name) => vec![client.cluster(name).await?],
            None => select(&client, self.selector.as_deref()).await?,
        };
        let access = Access::find(global, &client).await?;
        warn_of_unready(&clusters);
        if access.is_brokers_admin {
            terminal::warn(
                "this kubeconfig holds the token of the broker's admin; for others, use `towline token create --role`",
            );
        }
        let destinations: Vec<_> = clusters.iter().map(destination_of).collect::<Result<_>>()?;
        let user = |destination: &Destination| json!({"token": access.token_for(destination)});
        let document = access.kubeconfig(&destinations, self.namespace.as_deref(), user);
        terminal::print(&manifest::to_yaml(&document)?)
    }
}

fn warn_of_unready(clusters: &[v1::Cluster]) {
    let mut names_by_state = BTreeMap::<_, Vec<_>>::new();
    for cluster in clusters {
        if let Some(status) = &cluster.status
            && status.state != ClusterState::Ready
        {
            let names = names_by_state.entry(&status.state).or_default();
            names.push(format!("{:?}", cluster.name()));
        }
    }
    for (state, names) in names_by_state {
        let subject = match &names[..] {
            [only] => format!("cluster {only} is"),
            several => format!("clusters {} are", list_some(several)),
        };
        terminal::warn(&format!("{subject} {state}, so requests may fail for now"));
    }
}

/// At least one. Without a selector, all.
pub(super) async fn select(client: &Client, selector: Option<&str>) -> Result<Vec<v1::Cluster>> {
    let clusters = client.clusters(selector.unwrap_or_default()).await?;
    match selector {
        _ if !clusters.is_empty() => Ok(clusters),
        Some(selector) => Err(args::none_selected(selector)),
        None => Err(Error::failed(
            "no cluster has joined; start with `towline join NAME`",
        )),
    }
}

pub(super) fn destination_of(cluster: &v1::Cluster) -> Result<Destination> {
    let workspace = cluster
        .metadata()
        .map_or("", |metadata| &metadata.workspace);
    Ok(Destination {
        workspace: Name::label(workspace)?,
        cluster: Name::cluster(cluster.name())?,
    })
}

impl Access {
    pub(super) async fn find(global: &Global, client: &Client) -> Result<Self> {
        let (mut config, name) = global.load()?;
        let context = global::context(&mut config, &name)?;
        let info = client.info().await?;
        Ok(Self {
            server: Server::find(context, info.ca_bundle).await?,
            token: context.token.trim().into(),
            is_brokers_admin: info.workspace.is_empty(),
        })
    }

    pub(super) fn token_for(&self, destination: &Destination) -> String {
        destination.mark(&self.token)
    }

    /// `user` says how to sign in to each. Of several, none is current, so that a forgotten
    /// `--context` reaches no cluster by chance.
    pub(super) fn kubeconfig(
        &self,
        destinations: &[Destination],
        namespace: Option<&str>,
        user: impl Fn(&Destination) -> Value,
    ) -> Value {
        let mut clusters = Vec::new();
        let mut users = Vec::new();
        let mut contexts = Vec::new();
        for destination in destinations {
            let name = context_name(destination);
            let mut context = json!({"cluster": name, "user": name});
            if let Some(namespace) = namespace {
                context["namespace"] = namespace.into();
            }
            clusters.push(json!({"name": name, "cluster": self.server.entry(destination)}));
            users.push(json!({"name": name, "user": user(destination)}));
            contexts.push(json!({"name": name, "context": context}));
        }
        let mut document = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": clusters,
            "users": users,
            "contexts": contexts,
        });
        if let [only] = destinations {
            document["current-context"] = context_name(only).into();
        }
        document
    }
}

/// Its cluster and its user have it too, so that the files of several clusters can be merged.
fn context_name(destination: &Destination) -> String {
    format!("towline/{}/{}", destination.workspace, destination.cluster)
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

    fn entry(&self, destination: &Destination) -> Value {
        let mut entry =
            json!({"server": format!("https://{}{}", self.address, destination.path())});
        if !self.ca.is_empty() {
            entry["certificate-authority-data"] = BASE64_STANDARD.encode(&self.ca).into();
        }
        if self.needs_name {
            entry["tls-server-name"] = BROKER_NAME.into();
        }
        entry
    }
}
