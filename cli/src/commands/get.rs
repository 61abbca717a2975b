//! `get`: clusters, Works, Sources and Services, once or as they change; freezes and images.

use std::collections::HashMap;

use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use towline_common::model::{clock::Time, exports::ServiceId};
use towline_proto::v1;

use super::{
    images,
    output::{Format, columns, print_list, print_one},
};
use crate::{
    args,
    client::{Client, Manifests},
    document::{self, API_VERSION, Resource},
    error::{Error, Result},
    qualified_name, terminal,
    view::{bounds::Extent, holds, rows::Row, table::StreamingTable},
    watch::{Change, Changes, Watched},
};

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    #[value(alias = "cluster")]
    Clusters,
    #[value(alias = "work")]
    Works,
    #[value(alias = "source")]
    Sources,
    #[value(aliases = ["service", "svc"])]
    Services,
    #[value(alias = "freeze")]
    Freezes,
    #[value(alias = "image")]
    Images,
}

#[derive(Args)]
#[command(after_help = "For images, the exit status is 3 if only some of the clusters answered.")]
pub(super) struct Get {
    /// It may be left out before names that start with it, as `-o name` prints them
    kind: Kind,
    /// Only these; for a Service, NAMESPACE/NAME. As JSON or YAML, a named Work comes with its
    /// manifests, unless it is watched
    #[arg(value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    names: Vec<String>,
    /// Only those with these labels; for images, on the clusters with them
    #[arg(short = 'l', long, conflicts_with = "names", value_parser = args::selector_text)]
    selector: Option<String>,
    /// For images: only those of this Work
    #[arg(long, value_name = "NAME", value_parser = args::work_name)]
    work: Option<String>,
    /// For images: only those on this cluster
    #[arg(long, value_name = "NAME", value_parser = args::cluster_name)]
    cluster: Option<String>,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Go on printing each change; as JSON, one object a line
    #[arg(long)]
    watch: bool,
}

impl Get {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        self.check()?;
        let selector = self.selector.as_deref().unwrap_or_default();
        match self.kind {
            Kind::Clusters => self.print_clusters(client, selector).await,
            Kind::Works => self.print_works(client, selector).await,
            Kind::Sources => {
                let names = self.names_of(qualified_name::Kind::Source)?;
                let one = async |name: &str| client.source(name).await;
                self.print(&fetch(&names, client.sources(selector), one).await?)
            }
            Kind::Services => {
                let names = self.names_of(qualified_name::Kind::Service)?;
                let one = async |name: &str| service(client, name).await;
                self.print(&fetch(&names, client.services(""), one).await?)
            }
            Kind::Freezes => print_list(&client.freezes().await?, self.output),
            Kind::Images => {
                let request = v1::ListImagesRequest {
                    workspace: client.workspace(),
                    label_selector: selector.into(),
                    work: self.work.unwrap_or_default(),
                    cluster: self.cluster.unwrap_or_default(),
                };
                images::print(client, request, self.output).await
            }
        }
    }

    /// Refuses flags that mean nothing for the kind.
    fn check(&self) -> Result<()> {
        let uses_names = !self.names.is_empty() || self.output == Some(Format::Name);
        let problem = match self.kind {
            Kind::Images if uses_names || self.watch => {
                "images take no NAME, -o name or --watch; narrow them with -l, --work or --cluster"
            }
            Kind::Images => return Ok(()),
            _ if self.work.is_some() || self.cluster.is_some() => {
                "--work and --cluster are for images"
            }
            Kind::Freezes if uses_names || self.watch || self.selector.is_some() => {
                "freezes take no NAME, -o name, --selector or --watch"
            }
            Kind::Services if self.watch || self.selector.is_some() => {
                "--watch and --selector are for clusters and Works, not Services"
            }
            Kind::Sources if self.watch => {
                "--watch is for clusters and Works; `towline events --watch` follows Sources"
            }
            _ if self.watch && self.names.len() > 1 => "--watch takes one name, or a selector",
            _ => return Ok(()),
        };
        Err(Error::usage(problem))
    }

    fn names_of(&self, kind: qualified_name::Kind) -> Result<Vec<&str>> {
        let names = self.names.iter().map(|text| kind.name_in(text));
        Ok(names.collect::<Result<_, _>>()?)
    }

    async fn print_clusters(&self, client: &Client, selector: &str) -> Result<()> {
        let names = self.names_of(qualified_name::Kind::Cluster)?;
        if self.watch {
            return self.print_changes::<v1::Cluster>(client, &names).await;
        }
        let one = async |name: &str| client.cluster(name).await;
        let clusters = fetch(&names, client.clusters(selector), one).await?;
        self.print(&clusters)?;
        self.note_under_table(&holds::lines(holds::on_clusters(&clusters), Extent::Screen));
        Ok(())
    }

    async fn print_works(&self, client: &Client, selector: &str) -> Result<()> {
        let names = self.names_of(qualified_name::Kind::Work)?;
        if self.watch {
            return self.print_changes::<v1::Work>(client, &names).await;
        }
        let manifests = match self.output {
            Some(Format::Json | Format::Yaml) => Manifests::Include,
            _ => Manifests::Omit,
        };
        let one = async |name: &str| client.work(name, manifests).await;
        let works = fetch(&names, client.works(selector), one).await?;
        self.print(&works)?;
        self.note_under_table(&holds::lines_of_works(&works));
        Ok(())
    }

    fn print<R: Resource + Row>(&self, resources: &[R]) -> Result<()> {
        match resources {
            [only] if self.names.len() == 1 => print_one(only.clone(), self.output),
            _ => print_list(resources, self.output),
        }
    }

    /// On standard error, so that a script still reads only rows.
    fn note_under_table(&self, lines: &[String]) {
        if matches!(self.output, None | Some(Format::Wide)) {
            for line in lines {
                terminal::note(line);
            }
        }
    }

    /// Of the one that is named, or of all.
    async fn print_changes<R: Watched + Row>(&self, client: &Client, names: &[&str]) -> Result<()> {
        let name = names.first().copied().unwrap_or_default();
        // A broker that was never there is more likely a mistake than a restart.
        client.connect().await?;
        let selector = self.selector.as_deref().unwrap_or_default();
        let mut changes = Changes::<R>::new(client, client.workspace(), name, selector);
        let columns = columns(self.output);
        let mut table = StreamingTable::new(&R::header(columns));
        let mut rows = Vec::new();
        let mut is_synced = false;
        let mut known = HashMap::new();
        loop {
            let change = changes.next().await?;
            if !record_if_new(&mut known, &change) {
                continue;
            }
            let (name, resource) = match &change {
                Change::Present(resource) => (Some(resource.name()), Some(resource)),
                Change::Gone(name) => (Some(name.as_str()), None),
                Change::Synced => {
                    is_synced = true;
                    (None, None)
                }
            };
            let text = match (self.output, name) {
                (None | Some(Format::Wide), _) => {
                    if let Some(resource) = resource {
                        rows.push(resource.row(columns, Time::now()));
                    } else if let Some(name) = name {
                        rows.push(vec![name.into(), "Deleted".into()]);
                    }
                    // The first rows wait for each other, so that they line up.
                    if !is_synced {
                        continue;
                    }
                    table.extend(rows.drain(..))
                }
                (_, None) => continue,
                (Some(Format::Json), Some(name)) => {
                    document::json_line(&as_document(name, resource)?)
                }
                (Some(Format::Yaml), Some(name)) => {
                    format!("---\n{}", document::yaml(&as_document(name, resource)?)?)
                }
                (Some(Format::Name), Some(name)) => terminal::clean(&R::qualify(name)),
            };
            if !text.is_empty() && !terminal::print_unless_closed(&text)? {
                return Ok(());
            }
        }
    }
}

/// Those that are named, or else all.
async fn fetch<R>(
    names: &[&str],
    all: impl Future<Output = Result<Vec<R>>>,
    one: impl AsyncFn(&str) -> Result<R>,
) -> Result<Vec<R>> {
    if names.is_empty() {
        return all.await;
    }
    let mut resources = Vec::new();
    for name in names {
        resources.push(one(name).await?);
    }
    Ok(resources)
}

/// A reconnection may list everything again, and only what differs from `known` is printed.
fn record_if_new<R: Resource>(known: &mut HashMap<String, Vec<u8>>, change: &Change<R>) -> bool {
    match change {
        Change::Present(resource) => {
            let encoded = resource.encode_to_vec();
            if known.get(resource.name()) == Some(&encoded) {
                return false;
            }
            known.insert(resource.name().into(), encoded);
        }
        Change::Gone(name) => {
            known.remove(name);
        }
        Change::Synced => {}
    }
    true
}

/// Without a `resource`, a stub that says it was deleted.
fn as_document<R: Resource>(name: &str, resource: Option<&R>) -> Result<Value> {
    match resource {
        Some(resource) => document::write(resource),
        None => Ok(json!({
            "apiVersion": API_VERSION,
            "kind": R::NAME,
            "metadata": {"name": name},
            "status": {"state": "Deleted"},
        })),
    }
}

async fn service(client: &Client, name: &str) -> Result<v1::Service> {
    name.parse::<ServiceId>().map_err(Error::usage)?;
    let missing = || {
        Error::Failed(format!(
            "no cluster exports the Service {name:?}; see `towline get services`"
        ))
    };
    client.services(name).await?.pop().ok_or_else(missing)
}
