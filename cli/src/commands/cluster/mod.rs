//! `cluster` and `label`: what operators say of a member.

mod labels;
mod pins;
mod taints;
mod target;
mod values;
mod windows;

use clap::Subcommand;
use towline_common::model::names::{Account, parse_label};
use towline_proto::v1;

pub(super) use self::labels::Label;
use self::{
    pins::{Pin, PinTarget},
    taints::{Operation, Taint, cordon},
    target::ClusterArgument,
};
use crate::{args, client::Client, error::Result, terminal};

#[derive(Subcommand)]
pub(super) enum Cluster {
    /// Let a cluster that is waiting for approval join
    Approve {
        #[arg(value_parser = args::cluster_name)]
        name: String,
    },
    /// Refuse a cluster that is waiting for approval
    Deny {
        #[arg(value_parser = args::cluster_name)]
        name: String,
    },
    /// Set and remove the vars and secrets that Works substitute, and the windows for changes
    Set(values::Set),
    /// Hold one Work on a cluster at one revision
    Pin(Pin),
    /// Lift a pin
    Unpin(PinTarget),
    /// Place no new Work on a cluster; those it has still update
    Cordon(ClusterArgument),
    /// End a cordon
    Uncordon(ClusterArgument),
    /// Keep Works off a cluster unless they tolerate it
    Taint(Taint),
    /// Offer a cluster to another workspace
    Share {
        #[arg(value_parser = args::cluster_name)]
        name: String,
        /// The guest
        #[arg(long, value_name = "WORKSPACE", value_parser = args::workspace_name)]
        with: String,
        /// The account that the guest's Works always run as
        #[arg(long, value_name = "NAMESPACE/NAME")]
        service_account: Account,
    },
    /// Accept a cluster that another workspace offers
    Accept {
        #[arg(value_name = "OWNER/NAME", value_parser = args::offered_cluster_name)]
        name: String,
        /// A label for the cluster in this workspace
        #[arg(long, value_name = "K=V", value_parser = parse_label)]
        label: Vec<(String, String)>,
    },
    /// End a share, as its owner or as its guest
    Unshare {
        #[arg(value_name = "OWNER/NAME", value_parser = args::cluster_name)]
        name: String,
        /// For the owner: the guest to drop [default: all of them]
        #[arg(long, value_name = "WORKSPACE", value_parser = args::workspace_name)]
        with: Option<String>,
        /// Delete the guest's objects from the cluster
        #[arg(long)]
        purge: bool,
    },
}

impl Cluster {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let workspace = client.workspace();
        let (name, done) = match self {
            Self::Set(set) => return set.run(client).await,
            Self::Pin(pin) => return pin.run(client).await,
            Self::Unpin(target) => return target.unpin(client).await,
            Self::Cordon(target) => return cordon(client, target.into(), Operation::Add).await,
            Self::Uncordon(target) => {
                return cordon(client, target.into(), Operation::Remove).await;
            }
            Self::Taint(taint) => return taint.run(client).await,
            Self::Approve { name } => {
                let request = v1::ApproveClusterRequest {
                    workspace,
                    name: name.clone(),
                    ..Default::default()
                };
                client
                    .call(async |api| api.clusters().approve_cluster(request).await)
                    .await?;
                (name, "approved")
            }
            Self::Deny { name } => {
                let request = v1::DenyClusterRequest {
                    workspace,
                    name: name.clone(),
                    ..Default::default()
                };
                client
                    .call(async |api| api.clusters().deny_cluster(request).await)
                    .await?;
                (name, "denied")
            }
            Self::Share {
                name,
                with,
                service_account,
            } => {
                let request = v1::ShareClusterRequest {
                    workspace,
                    name: name.clone(),
                    guest_workspace: with,
                    service_account: service_account.to_string(),
                    ..Default::default()
                };
                client
                    .call(async |api| api.clusters().share_cluster(request).await)
                    .await?;
                (name, "shared")
            }
            Self::Accept { name, label } => {
                let labels = label.into_iter().collect();
                let request = v1::AcceptClusterRequest {
                    workspace,
                    name: name.clone(),
                    labels,
                    ..Default::default()
                };
                client
                    .call(async |api| api.clusters().accept_cluster(request).await)
                    .await?;
                (name, "accepted")
            }
            Self::Unshare { name, with, purge } => {
                let guest_workspace = with.unwrap_or_default();
                let request = v1::UnshareClusterRequest {
                    workspace,
                    name: name.clone(),
                    guest_workspace,
                    purge,
                    ..Default::default()
                };
                client
                    .call(async |api| api.clusters().unshare_cluster(request).await)
                    .await?;
                (name, "unshared")
            }
        };
        terminal::say(&format!("cluster/{name} {done}"))
    }
}
