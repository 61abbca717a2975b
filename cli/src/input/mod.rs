//! Turns what users bring into Works and Clusters. Every error names its file and line.

mod draft;
mod foreign;
pub(crate) mod health_rules;
mod karmada;
mod ocm;
pub(crate) mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde_json::Value;
use towline_common::model::{
    AtField, Invalid,
    manifest::{ManifestSet, split_api_version},
    names::{LabelError, Name, check_labels},
    proto_json, spec,
    text::quote,
};
use towline_proto::v1;

use self::{
    draft::{Draft, own_work, without_output},
    source::Source,
};
use crate::document::API_VERSION;

/// The documents that `apply -f` takes without a name.
#[derive(Clone, Copy)]
enum Kind {
    Work,
    Cluster,
    Karmada,
    Ocm,
}

impl Kind {
    fn of(value: &Value) -> Option<Self> {
        match (
            split_api_version(value["apiVersion"].as_str()?).0,
            value["kind"].as_str()?,
        ) {
            ("towline.dev", "Work") => Some(Self::Work),
            ("towline.dev", "Cluster") => Some(Self::Cluster),
            ("work.karmada.io", "Work") => Some(Self::Karmada),
            ("work.open-cluster-management.io", "ManifestWork") => Some(Self::Ocm),
            _ => None,
        }
    }

    fn api_version(self) -> &'static str {
        match self {
            Self::Work | Self::Cluster => API_VERSION,
            Self::Karmada => "work.karmada.io/v1alpha1",
            Self::Ocm => "work.open-cluster-management.io/v1",
        }
    }
}

/// The manifests of `apply NAME`.
pub(crate) fn manifests(
    sources: Vec<Source>,
    default_namespace: &str,
) -> Result<ManifestSet, Invalid> {
    let mut set = ManifestSet::new(default_namespace);
    for source in sources {
        let warnings = source.visit(&mut |value, origin| match Kind::of(&value) {
            None => set.add(value, origin),
            Some(_) => {
                let kind = value["kind"].as_str().unwrap_or_default();
                let advice = "apply it without a name: `towline apply -f FILE`";
                Err(Invalid::new(
                    origin,
                    format!("this is a whole {kind}, not a manifest; {advice}"),
                ))
            }
        })?;
        for warning in warnings {
            set.warn(warning);
        }
    }
    Ok(set)
}

/// What `apply -f` was given.
#[derive(Default)]
pub(crate) struct Resources {
    pub(crate) works: Vec<v1::Work>,
    pub(crate) clusters: Vec<v1::Cluster>,
    pub(crate) warnings: Vec<String>,
    /// The file and line of each resource, by kind, workspace and name.
    origins: BTreeMap<(&'static str, String, String), String>,
}

/// Decides the workspace of each document.
pub(crate) struct Workspaces<'a> {
    /// From `-w`, which no document may contradict.
    pub(crate) explicit: Option<&'a str>,
    /// For documents that name none.
    pub(crate) default: &'a str,
}

/// Why a document's metadata is refused.
#[derive(Debug, thiserror::Error)]
enum MetadataError {
    #[error("metadata.labels: {0}")]
    Labels(#[from] LabelError),
    #[error("metadata.workspace is {}, but -w says {}", quote(.stated), quote(.explicit))]
    OtherWorkspace { stated: String, explicit: String },
    #[error("{kind} {} is given twice; it is also at {first}", quote(.name))]
    Duplicate {
        kind: &'static str,
        name: String,
        first: String,
    },
}

impl Resources {
    /// `extra` holds more manifests, for the only Work.
    pub(crate) fn read(
        sources: Vec<Source>,
        extra: Option<&[Source]>,
        workspaces: &Workspaces,
    ) -> Result<Self, Invalid> {
        let mut all = Self::default();
        for source in sources {
            let warnings = source.visit(&mut |value, origin| {
                all.add(value, origin, extra.unwrap_or_default(), workspaces)
            })?;
            all.warnings.extend(warnings);
        }
        if extra.is_some() && all.works.len() != 1 {
            return Err(Invalid::new(
                "--manifests",
                format!("-f must hold one Work, and holds {}", all.works.len()),
            ));
        }
        if extra.is_none()
            && let [work] = &all.works[..]
            && work
                .spec
                .as_ref()
                .is_none_or(|spec| spec.manifests.is_empty())
        {
            all.warnings.push(
                "the Work has no manifests of its own; --manifests FILE|DIR|- adds them".into(),
            );
        }
        Ok(all)
    }

    fn add(
        &mut self,
        value: Value,
        origin: &str,
        extra: &[Source],
        workspaces: &Workspaces,
    ) -> Result<(), Invalid> {
        let kind = Kind::of(&value).ok_or_else(|| Invalid::new(origin, not_a_resource(&value)))?;
        if value["apiVersion"] != kind.api_version() {
            return Err(Invalid::new(
                origin,
                format!("apiVersion: only {} is known", kind.api_version()),
            ));
        }
        let draft = match kind {
            Kind::Work => own_work(value),
            Kind::Karmada => karmada::convert(value, checked_objects(extra)?),
            Kind::Ocm => ocm::convert(value, checked_objects(extra)?),
            Kind::Cluster => return self.add_cluster(value, origin, workspaces),
        };
        let Draft {
            mut metadata,
            mut spec,
            manifests,
            field,
            warnings,
        } = draft.at(origin)?;
        Name::subdomain(&metadata.name)
            .at("metadata.name")
            .at(origin)?;
        spec::validate(&spec)
            .map_err(|invalid| invalid.within("spec"))
            .at(origin)?;
        self.register("Work", &mut metadata, origin, workspaces)
            .at(origin)?;

        let mut set = ManifestSet::new(&spec.default_namespace);
        for (index, manifest) in manifests.into_iter().enumerate() {
            let place = format!("{origin}, {field}[{index}]");
            match manifest {
                Value::String(text) => set.add_text(&text, &place)?,
                object => set.add(object, &place)?,
            }
        }
        if matches!(kind, Kind::Work) {
            for source in extra {
                let warnings = source.visit(&mut |value, origin| set.add(value, origin))?;
                for warning in warnings {
                    set.warn(warning);
                }
            }
        }
        let named = |warning| format!("work/{}: {warning}", metadata.name);
        self.warnings
            .extend(warnings.iter().chain(&set.warnings).map(named));
        spec.manifests = set.into_texts();
        self.works.push(v1::Work {
            metadata: Some(metadata),
            spec: Some(spec),
            status: None,
        });
        Ok(())
    }

    fn add_cluster(
        &mut self,
        value: Value,
        origin: &str,
        workspaces: &Workspaces,
    ) -> Result<(), Invalid> {
        let mut cluster: v1::Cluster = proto_json::read(without_output(value)).at(origin)?;
        let metadata = cluster.metadata.get_or_insert_default();
        Name::cluster(&metadata.name)
            .at("metadata.name")
            .at(origin)?;
        self.register("Cluster", metadata, origin, workspaces)
            .at(origin)?;
        self.clusters.push(cluster);
        Ok(())
    }

    /// Settles the workspace, and sees that the name is used once.
    fn register(
        &mut self,
        kind: &'static str,
        metadata: &mut v1::Metadata,
        origin: &str,
        workspaces: &Workspaces,
    ) -> Result<(), MetadataError> {
        check_labels(&metadata.labels)?;
        if metadata.workspace.is_empty() {
            metadata.workspace = workspaces.default.into();
        } else if let Some(explicit) = workspaces.explicit
            && explicit != metadata.workspace
        {
            return Err(MetadataError::OtherWorkspace {
                stated: metadata.workspace.clone(),
                explicit: explicit.into(),
            });
        }
        let key = (kind, metadata.workspace.clone(), metadata.name.clone());
        match self.origins.insert(key, origin.into()) {
            Some(first) => Err(MetadataError::Duplicate {
                kind,
                name: metadata.name.clone(),
                first,
            }),
            None => Ok(()),
        }
    }
}

/// The objects as they are written. They are checked here, where a mistake can still be named by
/// its file and line.
fn checked_objects(sources: &[Source]) -> Result<Vec<Value>, Invalid> {
    let mut set = ManifestSet::new("");
    let mut objects = Vec::new();
    for source in sources {
        source.visit(&mut |value, origin| {
            objects.push(value.clone());
            set.add(value, origin)
        })?;
    }
    Ok(objects)
}

fn not_a_resource(value: &Value) -> String {
    let advice = "to deliver Kubernetes manifests, name a Work for them: `towline apply NAME -f FILE --cluster CLUSTER`, \
                  or add them to a Work's file with --manifests";
    match value["kind"].as_str() {
        Some(kind @ ("Work" | "Cluster"))
            if !value["apiVersion"]
                .as_str()
                .is_some_and(|text| text.contains('/')) =>
        {
            format!("a {kind} needs `apiVersion: {API_VERSION}`")
        }
        Some(kind) if value["apiVersion"] == API_VERSION => {
            format!(
                "kind {} is not known; expected Work or Cluster",
                quote(kind)
            )
        }
        Some(kind) => format!(
            "kind {} is not a Work or a Cluster of {API_VERSION}; {advice}",
            quote(kind)
        ),
        None => format!("the document has no kind; expected a Work or a Cluster of {API_VERSION}"),
    }
}
