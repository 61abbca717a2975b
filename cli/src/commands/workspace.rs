//! `workspace`: the tenants of a broker.

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args, Subcommand, value_parser};
use serde_json::json;
use towline_proto::v1;

use super::{
    brake::with_confirmation,
    edits::{Edit, STDIN, ValueEdits, parse_edit},
    output::{Format, print_list, print_one},
};
use crate::{
    args,
    client::{Client, all_pages},
    document::{self, Resource},
    error::{Error, Result},
    terminal, view,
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
    /// Show the current workspace
    Get {
        /// Print only its health rules, in the form that `workspace set` takes
        #[arg(long)]
        health_rules: bool,
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// Change the settings of the current workspace
    Set(Set),
    /// Delete a workspace that has no clusters or Works, with its tokens and events
    Delete {
        #[arg(value_parser = args::label_name)]
        name: String,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("settings").required(true).multiple(true)))]
pub(super) struct Set {
    /// Set ${workspace.vars.K}, or remove it
    #[arg(long, group = "settings", value_name = "K=V|K-", value_parser = parse_edit)]
    var: Vec<Edit>,
    /// Set ${workspace.secrets.K} to the content of a file (- is standard input), or remove it
    #[arg(long, group = "settings", value_name = "K=FILE|K-", value_parser = parse_edit)]
    secret_file: Vec<Edit>,
    /// Replace the health rules of all its Works with this list of `match` and `health`; - is
    /// standard input
    #[arg(long, group = "settings", value_name = "FILE")]
    health_rules: Option<PathBuf>,
    /// Keep this many of each Work's newest revisions, from 1 to 1000, beside those that are pinned
    /// or in use
    #[arg(long, group = "settings", value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=1000))]
    keep_revisions: Option<u32>,
    /// Have the broker check everything, and store nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead even if this renames, and so prunes, most of a Work's objects, or removes a value
    /// that a Work uses
    #[arg(short, long)]
    yes: bool,
}

impl Workspace {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Create { name } => {
                let request = v1::CreateWorkspaceRequest {
                    name: name.clone(),
                    validate_only: false,
                };
                client
                    .call(async |api| api.workspaces().create_workspace(request).await)
                    .await?;
                terminal::say(&format!("workspace/{name} created"))
            }
            Self::List { output } => {
                let workspaces = all_pages(async |page_token| {
                    let request = v1::ListWorkspacesRequest {
                        page_token,
                        page_size: 0,
                    };
                    let page = client
                        .call(async |api| api.workspaces().list_workspaces(request).await)
                        .await?;
                    Ok((page.workspaces, page.next_page_token))
                });
                print_list(&workspaces.await?, output)
            }
            Self::Get {
                health_rules,
                output,
            } => {
                let request = v1::GetWorkspaceRequest {
                    name: client.workspace(),
                };
                let response = client
                    .call(async |api| api.workspaces().get_workspace(request).await)
                    .await?;
                let workspace = response.workspace.unwrap_or_default();
                if health_rules {
                    print_health_rules(&workspace, output)
                } else {
                    print_workspace(workspace, output)
                }
            }
            Self::Set(set) => set.run(client).await,
            Self::Delete { name } => {
                let request = v1::DeleteWorkspaceRequest {
                    name: name.clone(),
                    validate_only: false,
                };
                client
                    .call(async |api| api.workspaces().delete_workspace(request).await)
                    .await?;
                terminal::say(&format!("workspace/{name} deleted"))
            }
        }
    }
}

impl Set {
    async fn run(self, client: &Client) -> Result<()> {
        let rules_file = self.health_rules.as_deref();
        let is_stdin_taken = rules_file == Some(Path::new(STDIN));
        let edits = ValueEdits::read(self.var, self.secret_file, is_stdin_taken)?;
        let rules = rules_file
            .map(towline_documents::health_rules::read)
            .transpose()?;
        let request = v1::ConfigureWorkspaceRequest {
            name: client.workspace(),
            validate_only: self.dry_run,
            health_rules: rules.map(|rules| v1::HealthRuleList { rules }),
            set_vars: edits.set_vars,
            remove_vars: edits.remove_vars,
            set_secrets: edits.set_secrets,
            remove_secrets: edits.remove_secrets,
            kept_revisions: self.keep_revisions,
            confirm: false,
        };
        let attempt = async |confirm| {
            let request = v1::ConfigureWorkspaceRequest {
                confirm,
                ..request.clone()
            };
            client
                .call(async |api| api.workspaces().configure_workspace(request).await)
                .await
        };
        let response = with_confirmation(self.yes, attempt).await?;
        for warning in &response.warnings {
            terminal::warn(warning);
        }
        let name = response.workspace.unwrap_or_default().qualified_name();
        terminal::say(&view::outcome(&name, &response.outcome, self.dry_run))
    }
}

fn print_workspace(workspace: v1::Workspace, format: Option<Format>) -> Result<()> {
    let values = view::explain::workspace_values(&workspace);
    print_one(workspace, format)?;
    match format {
        None | Some(Format::Wide) if !values.is_empty() => terminal::print(&format!("\n{values}")),
        _ => Ok(()),
    }
}

fn print_health_rules(workspace: &v1::Workspace, format: Option<Format>) -> Result<()> {
    let rules = document::write(workspace)?
        .get("healthRules")
        .cloned()
        .unwrap_or(json!([]));
    match format {
        None | Some(Format::Yaml) => terminal::print(&document::yaml(&rules)?),
        Some(Format::Json) => terminal::print(&document::json(&rules)),
        Some(Format::Wide | Format::Name) => Err(Error::Usage(
            "--health-rules takes only -o yaml or -o json".into(),
        )),
    }
}
