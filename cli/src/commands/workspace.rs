//! `workspace`: the tenants of a broker.

use clap::Subcommand;
use towline_proto::v1;

use super::output::{Format, print_list};
use crate::{
    args,
    client::{Client, all_pages},
    error::Result,
    terminal,
};

#[derive(Subcommand)]
pub(super) enum Workspace {
    /// Create a workspace
    Create {
        #[arg(value_parser = args::label_name)]
        name: String,
    },
    /// List the workspaces
    List {
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// Delete a workspace that has no clusters or Works, with its tokens and events
    Delete {
        #[arg(value_parser = args::label_name)]
        name: String,
    },
}

impl Workspace {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Create { name } => {
                let request = v1::CreateWorkspaceRequest { name: name.clone(), validate_only: false };
                client.call(async |link| link.workspaces().create_workspace(request).await).await?;
                terminal::say(&format!("workspace/{name} created"))
            }
            Self::List { output } => {
                let workspaces = all_pages(async |page_token| {
                    let request = v1::ListWorkspacesRequest { page_token, page_size: 0 };
                    let page = client.call(async |link| link.workspaces().list_workspaces(request).await).await?;
                    Ok((page.workspaces, page.next_page_token))
                });
                print_list(&workspaces.await?, output)
            }
            Self::Delete { name } => {
                let request = v1::DeleteWorkspaceRequest { name: name.clone(), validate_only: false };
                client.call(async |link| link.workspaces().delete_workspace(request).await).await?;
                terminal::say(&format!("workspace/{name} deleted"))
            }
        }
    }
}
