//! Turns what users bring into Works and Clusters. Every error names its file and line.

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
    AtField, Invalid, document,
    manifest::{ManifestSet, split_api_version},
    names::{Name, check_labels},
    spec,
    text::quote,
};
use towline_proto::v1;

use self::source::Source;
use crate::document::API_VERSION;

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
        warnings.into_iter().for_each(|warning| set.warn(warning));
    }
    Ok(set)
}

/// A Work whose manifests are not yet checked.
struct Draft {
    metadata: v1::Metadata,
    spec: v1::WorkSpec,
    /// Objects, or text.
    manifests: Vec<Value>,
    /// Where the document keeps them.
    field: &'static str,
    warnings: Vec<String>,
}

/// What `apply -f` was given.
#[derive(Default)]
pub(crate) struct Resources {
    pub(crate) works: Vec<v1::Work>,
    pub(crate) clusters: Vec<v1::Cluster>,
    pub(crate) warnings: Vec<String>,
    origins: BTreeMap<(&'static str, String, String), String>,
}

pub(crate) struct Workspaces<'a> {
    /// From `-w`, which no document may contradict.
    pub(crate) explicit: Option<&'a str>,
    /// For documents that name none.
    pub(crate) default: &'a str,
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
            Kind::Cluster => {
                let mut cluster: v1::Cluster = document::read(without_output(value)).at(origin)?;
                let metadata = cluster.metadata.get_or_insert_default();
                Name::cluster(&metadata.name)
                    .at("metadata.name")
                    .map_err(|invalid| invalid.to_string())
                    .at(origin)?;
                self.register("Cluster", metadata, origin, workspaces)
                    .at(origin)?;
                self.clusters.push(cluster);
                return Ok(());
            }
        };
        let Draft {
            mut metadata,
            mut spec,
            manifests,
            field,
            warnings,
        } = draft.at(origin)?;
        let checked = Name::subdomain(&metadata.name).at("metadata.name");
        let checked =
            checked.and_then(|_| spec::validate(&spec).map_err(|invalid| invalid.within("spec")));
        checked.map_err(|invalid| invalid.to_string()).at(origin)?;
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
                warnings.into_iter().for_each(|warning| set.warn(warning));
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

    /// Settles the workspace, and sees that the name is used once.
    fn register(
        &mut self,
        kind: &'static str,
        metadata: &mut v1::Metadata,
        origin: &str,
        workspaces: &Workspaces,
    ) -> Result<(), String> {
        check_labels(&metadata.labels).map_err(|problem| format!("metadata.labels: {problem}"))?;
        if metadata.workspace.is_empty() {
            metadata.workspace = workspaces.default.into();
        } else if let Some(explicit) = workspaces
            .explicit
            .filter(|explicit| *explicit != metadata.workspace)
        {
            return Err(format!(
                "metadata.workspace is {}, but -w says {}",
                quote(&metadata.workspace),
                quote(explicit)
            ));
        }
        match self.origins.insert(
            (kind, metadata.workspace.clone(), metadata.name.clone()),
            origin.into(),
        ) {
            Some(first) => Err(format!(
                "{kind} {} is given twice; it is also at {first}",
                quote(&metadata.name)
            )),
            None => Ok(()),
        }
    }
}

/// The objects as they are written. They are checked here, where a mistake can still be named by its file and line.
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

fn without_output(mut value: Value) -> Value {
    for (parent, keys) in [
        ("", ["apiVersion", "kind", "status"]),
        ("/metadata", ["uid", "resourceVersion", "createTime"]),
    ] {
        if let Some(map) = value.pointer_mut(parent).and_then(Value::as_object_mut) {
            map.retain(|key, _| !keys.contains(&key.as_str()));
        }
    }
    value
}

/// Manifests leave the document before the rest is read, because a type error would quote them.
fn take_manifests(value: &mut Value, field: &str) -> Result<Vec<Value>, String> {
    match value.pointer_mut(&format!("/{}", field.replace('.', "/"))) {
        None | Some(Value::Null) => Ok(Vec::new()),
        Some(Value::Array(manifests)) => Ok(std::mem::take(manifests)),
        Some(_) => Err(format!("{field} must be a list")),
    }
}

fn own_work(mut value: Value) -> Result<Draft, String> {
    let field = "spec.manifests";
    let manifests = take_manifests(&mut value, field)?;
    if manifests.is_empty()
        && value["status"]["objects"]
            .as_u64()
            .is_some_and(|objects| objects > 0)
    {
        return Err("this Work comes from a list, which leaves out manifests and overrides; \
                    get it whole with `towline get work NAME -o yaml`, or remove `status` if this spec is complete"
            .into());
    }
    let v1::Work { metadata, spec, .. } =
        document::read(without_output(value)).map_err(|error| error.to_string())?;
    let (metadata, spec) = (metadata.unwrap_or_default(), spec.unwrap_or_default());
    Ok(Draft {
        metadata,
        spec,
        manifests,
        field,
        warnings: Vec::new(),
    })
}
