//! Finds what differs between the contents of two revisions. That takes both bundles, so it is done
//! before a decision.

use std::collections::{BTreeMap, HashSet};

use towline_common::model::{bundle::Digest, manifest::ObjectId};
use towline_proto::v1::{HelmChart, WorkSpec};

use crate::render::{ManifestError, read_object};

/// One object's manifest on each side that has it.
#[derive(Default)]
pub(crate) struct Versions<'a> {
    pub(crate) old: Option<&'a str>,
    pub(crate) new: Option<&'a str>,
}

/// How a draft's content differs from a revision's. It has names, and no value.
pub(crate) struct ContentChanges {
    /// Of that revision.
    pub(crate) from: Digest,
    pub(crate) added: Vec<ObjectId>,
    pub(crate) changed: Vec<ObjectId>,
    pub(crate) removed: Vec<ObjectId>,
    /// The other parts that only a bundle has, such as "overrides".
    pub(crate) parts: Vec<&'static str>,
}

impl ContentChanges {
    pub(crate) fn between(
        from: Digest,
        old: &WorkSpec,
        new: &WorkSpec,
    ) -> Result<Self, ManifestError> {
        let mut changes = Self {
            from,
            added: Vec::new(),
            changed: Vec::new(),
            removed: Vec::new(),
            parts: differing_parts(old, new),
        };
        for (id, versions) in differing_objects(old, new)? {
            match (versions.old, versions.new) {
                (None, _) => changes.added.push(id),
                (_, None) => changes.removed.push(id),
                _ => changes.changed.push(id),
            }
        }
        Ok(changes)
    }
}

pub(crate) fn differing_objects<'a>(
    old: &'a WorkSpec,
    new: &'a WorkSpec,
) -> Result<BTreeMap<ObjectId, Versions<'a>>, ManifestError> {
    let mut objects = BTreeMap::<_, Versions<'_>>::new();
    for (id, text) in manifests_by_id(old, Some(new))? {
        objects.entry(id).or_default().old = Some(text);
    }
    for (id, text) in manifests_by_id(new, Some(old))? {
        objects.entry(id).or_default().new = Some(text);
    }
    objects.retain(|_, versions| versions.old != versions.new);
    Ok(objects)
}

/// Leaves out, unparsed, those that `except` has too, as most are. Under another default namespace,
/// the same text may be another object.
pub(crate) fn manifests_by_id<'a>(
    spec: &'a WorkSpec,
    except: Option<&WorkSpec>,
) -> Result<BTreeMap<ObjectId, &'a str>, ManifestError> {
    let except = except.filter(|other| other.default_namespace == spec.default_namespace);
    let shared: HashSet<_> = except.into_iter().flat_map(|it| &it.manifests).collect();
    let mut manifests = BTreeMap::new();
    for text in spec.manifests.iter().filter(|text| !shared.contains(text)) {
        let (id, _) = read_object(text, &spec.default_namespace)?;
        manifests.insert(id, text.as_str());
    }
    Ok(manifests)
}

fn differing_parts(old: &WorkSpec, new: &WorkSpec) -> Vec<&'static str> {
    let mut parts = Vec::new();
    if let Some((old, new)) = chart_of(old).zip(chart_of(new)) {
        if old.archive != new.archive {
            parts.push("chart");
        }
        if old.values != new.values || old.integers != new.integers {
            parts.push("values");
        }
        if old.release_name != new.release_name {
            parts.push("releaseName");
        }
    }
    if old.overrides != new.overrides {
        parts.push("overrides");
    }
    parts
}

fn chart_of(spec: &WorkSpec) -> Option<&HelmChart> {
    spec.from.as_ref()?.helm.as_ref()
}
