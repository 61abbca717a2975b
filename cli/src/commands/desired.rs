//! What `apply` and `diff` are given, as the Works or Clusters to send.

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use tonic::Code;
use towline_common::model::{selector, spec::policy::Existing, states::WorkState, text::quote};
use towline_proto::v1;

use crate::{
    args,
    client::{Client, Manifests},
    error::{Error, Result},
    input::{self, Resources, Workspaces, source},
    terminal,
};

/// The expected version of a Work that must not exist.
const ABSENT: &str = "0";

/// The arguments that say what to apply.
#[derive(Args)]
#[command(group(ArgGroup::new("placement")))]
pub(super) struct DesiredFlags {
    /// The Work whose manifests are replaced; of its other fields, only those whose flags are given
    /// change. Without a name, the input holds whole Works (Towline's, Karmada's or OCM's) or
    /// Clusters
    #[arg(value_parser = args::work_name)]
    pub(super) name: Option<String>,
    /// A file, a folder (read recursively), or - for standard input
    #[arg(
        short = 'f',
        long = "filename",
        required = true,
        value_name = "FILE|DIR|-"
    )]
    files: Vec<PathBuf>,
    /// Manifests to add to the one Work in -f
    #[arg(long, conflicts_with = "name", value_name = "FILE|DIR|-")]
    manifests: Vec<PathBuf>,
    /// Place the Work on these clusters
    #[arg(
        long,
        group = "placement",
        num_args = 1..,
        value_delimiter = ',',
        value_name = "NAME",
        value_parser = args::cluster_name
    )]
    cluster: Vec<String>,
    /// Place the Work on the clusters with these labels
    #[arg(short = 'l', long, group = "placement", value_parser = args::selector_text)]
    selector: Option<String>,
    /// Place the Work on every cluster
    #[arg(long, group = "placement")]
    all: bool,
    /// The namespace for objects that name none
    #[arg(short, long, value_parser = args::label_name)]
    namespace: Option<String>,
    /// Create the namespaces that the objects use
    #[arg(
        long,
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true",
        value_name = "BOOL"
    )]
    create_namespace: Option<bool>,
    /// Take over objects that already exist and have no owner
    #[arg(
        long,
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true",
        value_name = "BOOL"
    )]
    adopt: Option<bool>,
}

/// What the input holds when no name is given.
pub(super) enum WholeResources {
    Works(Vec<v1::Work>),
    Clusters(Vec<v1::Cluster>),
}

impl DesiredFlags {
    /// Refuses what would have no effect. clap's `requires` cannot, as it lapses beside a
    /// conflicting argument.
    pub(super) fn check(&self) -> Result<()> {
        if let Some(name) = &self.name {
            // `-f *.yaml` would make a name of the second file, and leave it unread.
            if source::has_manifest_extension(Path::new(name)) && Path::new(name).is_file() {
                let advice = "put -f before each file, or give their folder";
                return Err(Error::Usage(format!(
                    "{} is a file, and not a Work's name; {advice}",
                    quote(name)
                )));
            }
            return Ok(());
        }
        let given = [
            (!self.cluster.is_empty(), "--cluster", "placement"),
            (self.selector.is_some(), "--selector", "placement"),
            (self.all, "--all", "placement"),
            (self.namespace.is_some(), "--namespace", "defaultNamespace"),
            (
                self.create_namespace.is_some(),
                "--create-namespace",
                "createNamespace",
            ),
            (self.adopt.is_some(), "--adopt", "policy.existing"),
        ];
        match given.iter().find(|(is_given, ..)| *is_given) {
            Some((_, flag, field)) => Err(Error::Usage(format!(
                "{flag} needs a Work's NAME. Without one, -f holds whole Works and no flag changes them: \
                 set spec.{field} in the file, or give a NAME and the manifests in -f"
            ))),
            None => Ok(()),
        }
    }

    /// The Works as an apply would send them. `explicit` is the workspace of `-w`.
    pub(super) async fn works(
        &self,
        client: &Client,
        explicit: Option<&str>,
    ) -> Result<Vec<v1::Work>> {
        if let Some(name) = &self.name {
            let (current, manifests) = self.read_named(client, name).await?;
            let (mut work, _) = self.edit(current, name, client.workspace())?;
            work.spec.get_or_insert_default().manifests = manifests;
            return Ok(vec![work]);
        }
        match self.read_whole(client, explicit)? {
            WholeResources::Works(works) => Ok(works),
            WholeResources::Clusters(_) => Err(Error::failed(
                "diff compares Works, and the input holds Clusters; check them with `towline apply --dry-run`",
            )),
        }
    }

    fn read_files(&self) -> Result<Vec<source::Source>> {
        let paths = self.files.iter().chain(&self.manifests);
        if paths.filter(|path| source::is_stdin(path)).count() > 1 {
            return Err(Error::Usage("standard input can be read only once".into()));
        }
        Ok(source::read(&self.files)?)
    }

    pub(super) fn read_whole(
        &self,
        client: &Client,
        explicit: Option<&str>,
    ) -> Result<WholeResources> {
        let sources = self.read_files()?;
        let extra = if self.manifests.is_empty() {
            None
        } else {
            Some(source::read(&self.manifests)?)
        };
        let workspaces = Workspaces {
            explicit,
            default: &client.workspace(),
        };
        let Resources {
            works,
            clusters,
            warnings,
            ..
        } = Resources::read(sources, extra.as_deref(), &workspaces)?;
        for warning in &warnings {
            terminal::warn(warning);
        }
        match (works.is_empty(), clusters.is_empty()) {
            (false, true) => Ok(WholeResources::Works(works)),
            (true, false) => Ok(WholeResources::Clusters(clusters)),
            (true, true) => Err(Error::failed(
                "the input holds no Work and no Cluster; in a folder, only .yaml, .yml and .json files are read",
            )),
            (false, false) => Err(Error::failed(
                "Works and Clusters cannot be accepted together; apply them separately",
            )),
        }
    }

    /// The Work as the broker has it, and its new manifests.
    pub(super) async fn read_named(
        &self,
        client: &Client,
        name: &str,
    ) -> Result<(Option<v1::Work>, Vec<String>)> {
        let sources = self.read_files()?;
        let current = existing_work(client, name).await?;
        let stored = current
            .as_ref()
            .and_then(|work| work.spec.as_ref())
            .map(|spec| &spec.default_namespace);
        let set = input::manifests(
            sources,
            self.namespace
                .as_ref()
                .or(stored)
                .map_or("", String::as_str),
        )?;
        for warning in &set.warnings {
            terminal::warn(warning);
        }
        Ok((current, set.into_texts()))
    }

    /// The Work with the flags applied, and the version that it replaces.
    pub(super) fn edit(
        &self,
        current: Option<v1::Work>,
        name: &str,
        workspace: String,
    ) -> Result<(v1::Work, String)> {
        let v1::Work { metadata, spec, .. } = current.unwrap_or_default();
        let (labels, version) = metadata.map_or((Default::default(), ABSENT.into()), |old| {
            (old.labels, old.resource_version)
        });
        let mut spec = spec.unwrap_or_default();
        spec.placement = self.placement(spec.placement.take())?;
        if spec.placement.is_none() {
            let advice = "give --cluster NAME, -l SELECTOR or --all";
            return Err(Error::Usage(format!(
                "work {} is new, so it needs a placement: {advice}",
                quote(name)
            )));
        }
        spec.default_namespace = self.namespace.clone().unwrap_or(spec.default_namespace);
        spec.create_namespace = self.create_namespace.unwrap_or(spec.create_namespace);
        if let Some(adopt) = self.adopt {
            let existing = if adopt {
                Existing::Adopt
            } else {
                Existing::Refuse
            };
            spec.policy.get_or_insert_default().existing = existing.to_string();
        }
        towline_common::model::spec::validate(&spec).map_err(|invalid| invalid.within("spec"))?;
        let metadata = v1::Metadata {
            name: name.into(),
            workspace,
            labels,
            ..Default::default()
        };
        let work = v1::Work {
            metadata: Some(metadata),
            spec: Some(spec),
            status: None,
        };
        Ok((work, version))
    }

    /// The flags choose the clusters; tolerations, `count` and the rest stay.
    fn placement(&self, old: Option<v1::Placement>) -> Result<Option<v1::Placement>> {
        if self.cluster.is_empty() && self.selector.is_none() && !self.all {
            return Ok(old);
        }
        let mut placement = old.unwrap_or_default();
        // Where a Work has both names and a selector, dropping the one that no flag names would
        // widen it.
        if self.all || placement.clusters.is_empty() || placement.selector.is_none() {
            placement.clusters.clear();
            placement.selector = None;
        }
        if self.cluster.is_empty() {
            let text = self.selector.as_deref().unwrap_or_default();
            placement.selector = Some(selector::parse(text).map_err(Error::usage)?);
        } else {
            placement.clusters.clone_from(&self.cluster);
        }
        Ok(Some(placement))
    }
}

/// A Work that is being deleted passes nothing on to its successor.
pub(super) async fn existing_work(client: &Client, name: &str) -> Result<Option<v1::Work>> {
    match client.work(name, Manifests::Omit).await {
        Ok(work) => match &work.status {
            Some(status) if status.state == WorkState::Deleting => Ok(None),
            _ => Ok(Some(work)),
        },
        Err(error) if error.is(Code::NotFound) => Ok(None),
        Err(error) => Err(error),
    }
}
