//! What `apply` and `diff` are given, as the Works, Clusters and Sources to send.

mod from;

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use tonic::Code;
use towline_common::model::{selector, spec::policy::Existing, states::WorkState, text::quote};
use towline_documents::{Resources, Workspaces, has_manifest_extension, is_stdin, read_files};
use towline_proto::v1;

use self::from::FromFlags;
use crate::{
    args,
    client::{Client, Manifests},
    error::{Error, Result},
    terminal,
};

/// The expected version of a Work that must not exist.
const ABSENT: &str = "0";

/// The arguments that say what to apply.
#[derive(Args)]
#[command(group(ArgGroup::new("placement")))]
pub(super) struct DesiredFlags {
    /// The Work whose manifests and chart are replaced; of its other fields, only those whose flags
    /// are given change. Without a name, the input holds whole Works (Towline's, Karmada's or
    /// OCM's), Clusters and Sources
    #[arg(value_parser = args::work_name)]
    pub(super) name: Option<String>,
    /// A file, a folder (read recursively), or - for standard input
    #[arg(
        short = 'f',
        long = "filename",
        required_unless_present_any = ["chart", "kustomize"],
        value_name = "FILE|DIR|-"
    )]
    files: Vec<PathBuf>,
    /// Manifests to add to the one Work in -f
    #[arg(long, conflicts_with = "name", value_name = "FILE|DIR|-")]
    manifests: Vec<PathBuf>,
    #[command(flatten)]
    from: FromFlags,
    /// Mark the Works in -f as this owner's, for --prune
    #[arg(long, conflicts_with = "name", value_name = "NAME", value_parser = owner_name)]
    pub(super) owner: Option<String>,
    /// Delete the Works of --owner that are not in -f
    #[arg(long, requires = "owner", conflicts_with = "name")]
    pub(super) prune: bool,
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

/// What `apply NAME` starts from.
pub(super) struct NamedInput {
    /// The Work as the broker has it.
    pub(super) current: Option<v1::Work>,
    pub(super) manifests: Vec<String>,
    pub(super) from: Option<v1::From>,
}

impl DesiredFlags {
    /// Refuses what would have no effect. clap's `requires` cannot, as it lapses beside a
    /// conflicting argument.
    pub(super) fn check(&self) -> Result<()> {
        let paths = self.files.iter().chain(&self.manifests);
        let paths = paths.chain(&self.from.values);
        if paths.filter(|path| is_stdin(path)).count() > 1 {
            return Err(Error::Usage("standard input can be read only once".into()));
        }
        self.from.check()?;
        if let Some(name) = &self.name {
            // `-f *.yaml` would make a name of the second file, and leave it unread.
            if has_manifest_extension(Path::new(name)) && Path::new(name).is_file() {
                let advice = "put -f before each file, or give their folder";
                return Err(Error::Usage(format!(
                    "{} is a file, and not a Work's name; {advice}",
                    quote(name)
                )));
            }
            return Ok(());
        }
        let given = [
            (self.from.chart.is_some(), "--chart", "from.helm"),
            (self.from.kustomize.is_some(), "--kustomize", "from.path"),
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

    /// The Work as `apply NAME` would send it.
    pub(super) async fn named_work(&self, client: &Client, name: &str) -> Result<v1::Work> {
        let input = self.read_named(client, name).await?;
        let (mut work, _) = self.edit(input.current, input.from, name, client.workspace())?;
        work.spec.get_or_insert_default().manifests = input.manifests;
        Ok(work)
    }

    /// `explicit` is the workspace of `-w`.
    pub(super) fn read_whole(&self, client: &Client, explicit: Option<&str>) -> Result<Resources> {
        let extra = if self.manifests.is_empty() {
            None
        } else {
            Some(read_files(&self.manifests)?)
        };
        let workspaces = Workspaces {
            explicit,
            default: &client.workspace(),
        };
        let resources = Resources::from_disk(&self.files, extra.as_deref(), &workspaces)?;
        for warning in &resources.warnings {
            terminal::warn(warning);
        }
        if resources.is_empty() {
            return Err(Error::failed(
                "the input holds no Work, Cluster or Source; in a folder, only .yaml, .yml and .json files are read",
            ));
        }
        if self.prune {
            resources.check_complete()?;
        }
        Ok(resources)
    }

    pub(super) async fn read_named(&self, client: &Client, name: &str) -> Result<NamedInput> {
        let files = read_files(&self.files)?;
        let from = self.from.read()?;
        let (set, current) = if let Some(namespace) = &self.namespace {
            let set = towline_documents::manifests(files, namespace)?;
            (set, existing_work(client, name).await?)
        } else {
            // Which objects are the same depends on the namespace, and only the broker has it.
            let current = existing_work(client, name).await?;
            let stored = current.as_ref().and_then(|work| work.spec.as_ref());
            let namespace = stored.map_or("", |spec| &spec.default_namespace);
            (towline_documents::manifests(files, namespace)?, current)
        };
        let stored = current.as_ref().and_then(|work| work.spec.as_ref());
        for warning in &set.warnings {
            terminal::warn(warning);
        }
        let stored_from = stored.and_then(|spec| spec.from.as_ref());
        if let Some(warning) = from::what_is_dropped(stored_from, from.as_ref()) {
            terminal::warn(&format!("work/{name}: {warning}"));
        }
        Ok(NamedInput {
            current,
            manifests: set.into_texts(),
            from,
        })
    }

    /// The Work with the flags applied, and the version that it replaces.
    pub(super) fn edit(
        &self,
        current: Option<v1::Work>,
        from: Option<v1::From>,
        name: &str,
        workspace: String,
    ) -> Result<(v1::Work, String)> {
        let v1::Work { metadata, spec, .. } = current.unwrap_or_default();
        let (labels, version) = metadata.map_or((Default::default(), ABSENT.into()), |old| {
            (old.labels, old.resource_version)
        });
        let mut spec = spec.unwrap_or_default();
        spec.from = from::replace(spec.from.take(), from);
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

/// `diff` also takes a Source's name, to show what a commit would do. An apply is refused that.
fn owner_name(text: &str) -> Result<String, args::ArgError> {
    match text.strip_prefix("source/") {
        Some(source) => args::subdomain_name(source).map(|_| text.into()),
        None => args::label_name(text),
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

/// Names the file and line where the broker has named a Work by its place in the request.
pub(super) fn with_origin(error: Error, resources: &Resources) -> Error {
    match &error {
        Error::Broker(status) => match resources.with_origin(status.message()) {
            located if located == status.message() => error,
            located => Error::Failed(located),
        },
        _ => error,
    }
}
