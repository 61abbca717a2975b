//! `token`: credentials for joining clusters, and for people and programs.

use clap::{Args, Subcommand};
use towline_common::model::{
    clock::Time,
    names::parse_label,
    states::{ClusterState, Role},
};
use towline_proto::v1;

use super::output::{Format, print_list};
use crate::{
    args,
    client::{Client, all_pages},
    document::Resource,
    error::{Error, Result},
    terminal,
};

#[derive(Subcommand)]
pub(super) enum Token {
    /// Make a join token, or with --role an access token. Only the token goes to standard output
    Create(Create),
    /// List tokens, without their secrets
    List {
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// Revoke a token, and end the streams that were opened with it
    Revoke {
        /// As `token list` shows it; it is also the token's second dot-separated part
        id: String,
    },
}

#[derive(Args)]
pub(super) struct Create {
    /// The only name that the token can take; needed to claim an existing record
    #[arg(long, value_name = "NAME", value_parser = args::own_cluster_name)]
    cluster: Option<String>,
    /// Take over a cluster that has already joined, revoking its old identity
    #[arg(long, requires = "cluster")]
    replace: bool,
    /// A label for each cluster that joins
    #[arg(long, value_name = "K=V", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// How many clusters may join with it
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    uses: u32,
    /// Hold each cluster until `cluster approve`
    #[arg(long)]
    manual_approval: bool,
    /// Make an access token: viewer, editor or admin
    #[arg(long, requires = "user", conflicts_with_all = JOIN_FLAGS)]
    role: Option<Role>,
    /// Whom the access token is for
    #[arg(long, requires = "role", conflicts_with_all = JOIN_FLAGS, value_name = "NAME")]
    user: Option<String>,
    /// How long it lasts [default: 24h to join, 720h for access]
    #[arg(long, value_name = "DURATION", value_parser = args::duration_text)]
    ttl: Option<String>,
}

const JOIN_FLAGS: [&str; 5] = ["cluster", "replace", "label", "uses", "manual_approval"];

impl Token {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Create(create) => create.run(client).await,
            Self::List { output } => {
                let tokens = all_pages(async |page_token| {
                    let request = v1::ListTokensRequest {
                        workspace: client.workspace(),
                        page_token,
                        page_size: 0,
                    };
                    let page = client
                        .call(async |api| api.tokens().list_tokens(request).await)
                        .await?;
                    Ok((page.tokens, page.next_page_token))
                });
                print_list(&tokens.await?, output)
            }
            // A whole token would come back in an error message.
            Self::Revoke { id } if id.contains('.') => Err(Error::Usage(
                "give the token's id, which is its second dot-separated part".into(),
            )),
            Self::Revoke { id } => {
                let request = v1::RevokeTokenRequest {
                    workspace: client.workspace(),
                    name: id.clone(),
                    validate_only: false,
                };
                client
                    .call(async |api| api.tokens().revoke_token(request).await)
                    .await?;
                terminal::say(&format!("token/{id} revoked"))
            }
        }
    }
}

impl Create {
    async fn run(self, client: &Client) -> Result<()> {
        let workspace = client.workspace();
        let ttl = self.ttl.unwrap_or_default();
        let (token, secret) = if let (Some(role), Some(user)) = (self.role, self.user) {
            let grant = Some(v1::AccessGrant {
                user,
                role: role.to_string(),
            });
            let request = v1::CreateAccessTokenRequest {
                workspace,
                grant,
                ttl,
                validate_only: false,
            };
            let created = client
                .call(async |api| api.tokens().create_access_token(request).await)
                .await?;
            (created.token, created.secret)
        } else {
            let grant = Some(v1::JoinGrant {
                cluster: self.cluster.clone().unwrap_or_default(),
                replace: self.replace,
                labels: self.label.into_iter().collect(),
                uses: self.uses,
                manual_approval: self.manual_approval,
            });
            let request = v1::CreateJoinTokenRequest {
                workspace,
                grant,
                ttl,
                validate_only: false,
            };
            let created = client
                .call(async |api| api.tokens().create_join_token(request).await)
                .await?;
            (created.token, created.secret)
        };
        let token = token.unwrap_or_default();
        if let Some(expiry) = token.status.as_ref().and_then(|status| status.expire_time) {
            terminal::note(&format!(
                "{} created; it expires at {}",
                token.qualified_name(),
                Time::from(expiry)
            ));
        }
        if let Some(name) = &self.cluster
            && !self.replace
        {
            warn_if_name_taken(client, name).await;
        }
        terminal::say(&secret)
    }
}

/// Only advice: the token is made, and the name may be free by the time it is used. So a failed
/// lookup is no error.
async fn warn_if_name_taken(client: &Client, name: &str) {
    let status = client
        .cluster(name)
        .await
        .ok()
        .and_then(|cluster| cluster.status)
        .unwrap_or_default();
    if !status.member_uid.is_empty() {
        let held = if status.state == ClusterState::Pending {
            "is waiting for approval"
        } else {
            "has already joined"
        };
        terminal::warn(&format!(
            "cluster/{name} {held}, so its token will be refused unless made with --replace"
        ));
    }
}
