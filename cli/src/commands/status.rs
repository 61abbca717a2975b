//! `status`: a Work, a cluster, one on the other, or the whole workspace.

use clap::Args;
use serde_json::json;
use tonic::Code;
use towline_common::model::clock::Time;
use towline_proto::v1;

use crate::{
    args::{self, Json},
    client::{Client, Manifests, all_pages},
    document::{self, Resource},
    error::{Error, Result},
    qualified_name::{Kind, QualifiedName},
    terminal,
    view::{self, assignments, bounds::Extent, explain, holds, overview, paragraph},
};

/// How many lines assignments get on a screen, below a workspace's tables or below one subject.
const ROOM_IN_OVERVIEW: usize = 16;
const ROOM_UNDER_SUBJECT: usize = 28;

#[derive(Args)]
pub(super) struct Status {
    /// A Work, or cluster/NAME. Without a Work or a cluster: the whole workspace, and what in it is
    /// not Healthy
    #[arg(value_name = "WORK", value_parser = parse_subject)]
    subject: Option<Subject>,
    #[arg(skip)]
    work: Option<String>,
    /// Only on this cluster. With a Work too, every object is listed
    #[arg(long, value_name = "NAME", value_parser = args::cluster_name)]
    cluster: Option<String>,
    /// Show everything, and not only the worst that fits a screen. JSON is always whole
    #[arg(long)]
    all: bool,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

#[derive(Clone)]
enum Subject {
    Work(String),
    Cluster(String),
}

fn parse_subject(text: &str) -> Result<Subject, args::ArgError> {
    match QualifiedName::parse(text) {
        Some(qualified) if qualified.kind == Kind::Cluster => {
            args::cluster_name(text).map(Subject::Cluster)
        }
        _ => args::work_name(text).map(Subject::Work),
    }
}

impl Status {
    pub(super) async fn run(mut self, client: &Client) -> Result<()> {
        match self.subject.take() {
            Some(Subject::Cluster(_)) if self.cluster.is_some() => {
                return Err(Error::Usage(
                    "give cluster/NAME or --cluster, not both".into(),
                ));
            }
            Some(Subject::Cluster(name)) => self.cluster = Some(name),
            Some(Subject::Work(name)) => self.work = Some(name),
            None => {}
        }
        let work = match &self.work {
            Some(name) => Some(named_work(client, name).await?),
            None => None,
        };
        let cluster = match &self.cluster {
            Some(name) => Some(client.cluster(name).await?),
            None => None,
        };
        let overview = work.is_none() && cluster.is_none();
        let assignments = self
            .assignments(client, overview && self.output.is_none())
            .await?;
        let unchosen = self.unchosen(client).await?;
        let shares = self.shares(client).await?;
        if self.output.is_some() {
            let mut all = json!({"items": document::write_each(&assignments)?});
            if let Some(work) = &work {
                all["work"] = document::write(work)?;
                all["unchosen"] = document::write_each(&unchosen)?;
                all["shares"] = document::write_each(&shares)?;
            }
            if let Some(cluster) = &cluster {
                all["cluster"] = document::write(cluster)?;
            }
            return terminal::print(&document::json(&all));
        }

        let now = Time::now();
        let extent = if self.all {
            Extent::All
        } else {
            Extent::Screen
        };
        let mut sections = Vec::new();
        if overview {
            let clusters = client.clusters("").await?;
            let works = client.works("").await?;
            sections = overview::sections(clusters, works, extent, now);
        }
        if let Some(work) = &work {
            sections.push(explain::work(work));
        }
        if let Some(cluster) = &cluster {
            sections.push(explain::cluster(cluster, now));
        }
        sections.push(paragraph(&match &work {
            Some(work) => holds::lines_of_work(work, &assignments, extent),
            None => holds::lines(holds::on_clusters(cluster.as_slice()), extent),
        }));
        if work.is_some() && cluster.is_some() {
            sections.extend(assignments.iter().map(assignments::in_full));
        } else {
            let room = if overview {
                ROOM_IN_OVERVIEW
            } else {
                ROOM_UNDER_SUBJECT
            };
            sections.extend(assignments::sections(&assignments, extent, room));
        }
        if let (Some(cluster), []) = (&cluster, &assignments[..]) {
            let what = work.map_or("No Work is".into(), |work| {
                format!("{} is not", work.qualified_name())
            });
            sections.push(
                terminal::clean(&format!("{what} placed on {}.", cluster.qualified_name())) + "\n",
            );
        }
        sections.push(view::shares::shares(&shares, extent));
        if !unchosen.is_empty() {
            sections.push(explain::unchosen(&unchosen, extent));
        }
        sections.retain(|section| !section.is_empty());
        terminal::print(&sections.join("\n"))
    }

    async fn shares(&self, client: &Client) -> Result<Vec<v1::ClusterShare>> {
        match &self.work {
            Some(work) => {
                client
                    .shares(work, self.cluster.as_deref().unwrap_or_default())
                    .await
            }
            None => Ok(Vec::new()),
        }
    }

    async fn unchosen(&self, client: &Client) -> Result<Vec<v1::Choice>> {
        let Some(work) = &self.work else {
            return Ok(Vec::new());
        };
        all_pages(async |page_token| {
            let request = v1::ExplainPlacementRequest {
                workspace: client.workspace(),
                work: work.clone(),
                cluster: self.cluster.clone().unwrap_or_default(),
                unchosen_only: true,
                page_token,
                ..Default::default()
            };
            let page = client
                .call(async |api| api.works().explain_placement(request).await)
                .await?;
            Ok((page.choices, page.next_page_token))
        })
        .await
    }

    async fn assignments(
        &self,
        client: &Client,
        unhealthy_only: bool,
    ) -> Result<Vec<v1::Assignment>> {
        let work = self.work.clone().unwrap_or_default();
        let cluster = self.cluster.clone().unwrap_or_default();
        client
            .assignments(v1::ListAssignmentsRequest {
                work,
                cluster,
                unhealthy_only,
                ..Default::default()
            })
            .await
    }
}

async fn named_work(client: &Client, name: &str) -> Result<v1::Work> {
    match client.work(name, Manifests::Omit).await {
        Err(error) if error.is(Code::NotFound) && client.cluster(name).await.is_ok() => {
            Err(Error::Failed(format!(
                "{error}; for the cluster, run `towline status --cluster {name}`"
            )))
        }
        found => found,
    }
}
