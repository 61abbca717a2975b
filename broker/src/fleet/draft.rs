//! Reads, checks and packs a Work before it is applied.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use towline_common::model::{
    AtField, Invalid,
    bundle::{Digest, Packed},
    manifest::{ManifestSet, ObjectId},
    names::{Labels, Name, check_labels},
    spec::{self, rules::Rules},
};
use towline_proto::v1::{Bundle, Override, WorkSpec};

use super::{
    Fleet, Result,
    records::{ContentSummary, Key, Place, Template},
    rollout::RolloutConfig,
};
use crate::render;

/// A Work that has been read, checked and packed: all the costly steps, which the ledger must not wait for.
pub(crate) struct Draft {
    pub(crate) key: Key,
    pub(super) labels: Labels,
    pub(crate) spec: Arc<WorkSpec>,
    pub(super) rules: Rules,
    pub(crate) bundle: Packed,
    pub(crate) objects: BTreeSet<ObjectId>,
    pub(super) places: BTreeSet<Place>,
    pub(super) replicas: BTreeSet<u32>,
    pub(super) template: Option<Arc<Template>>,
    pub(super) expected_version: String,
    pub(super) summary: Arc<ContentSummary>,
    pub(crate) origin: Origin,
    pub(crate) warnings: Vec<String>,
    /// Another Work of the same apply could take some of its objects, and reach a cluster later.
    pub(super) may_lose_objects: bool,
    /// The objects of the revision that this replaces, where [`Draft::needs_objects_of`] asked for them.
    pub(crate) replaced: Option<(Digest, BTreeSet<ObjectId>)>,
}

/// Where a revision's content comes from.
pub(crate) enum Origin {
    Caller,
    /// An `urgent` one skips soaks and approvals, and ends a pause.
    Undo {
        revision: u32,
        urgent: bool,
    },
    /// The number of the new revision is at least `revision`.
    Recovered {
        cluster: Name,
        revision: u32,
    },
}

impl Draft {
    pub(crate) fn new(
        fleet: &Fleet,
        key: Key,
        labels: Labels,
        mut spec: WorkSpec,
        expected_version: String,
    ) -> Result<Self> {
        check_labels(&labels).at("metadata.labels")?;
        spec::validate_stored(&spec).map_err(|invalid| invalid.within("spec"))?;
        spec.rollout
            .iter()
            .try_for_each(RolloutConfig::check)
            .map_err(|invalid| invalid.within("spec.rollout"))?;
        let mut set = ManifestSet::new(&spec.default_namespace);
        for (index, text) in std::mem::take(&mut spec.manifests).into_iter().enumerate() {
            set.add_text(&text, &format!("spec.manifests[{index}]"))?;
        }
        let places = set.objects.iter().map(|(id, manifest)| Place {
            api_version: manifest.api_version.clone(),
            kind: id.kind.clone(),
            namespace: id.namespace.clone(),
        });
        let namespaces = Place {
            api_version: "v1".into(),
            kind: "Namespace".into(),
            namespace: String::new(),
        };
        let places = places
            .chain(spec.create_namespace.then_some(namespaces))
            .collect();
        let (objects, mut warnings) = (
            set.objects.keys().cloned().collect(),
            std::mem::take(&mut set.warnings),
        );
        warnings.append(&mut set.remarks);

        for names in [
            Some(&mut spec.depends_on),
            spec.placement
                .as_mut()
                .map(|placement| &mut placement.clusters),
        ]
        .into_iter()
        .flatten()
        {
            names.sort();
            names.dedup();
        }
        spec.policy = spec.policy.filter(|policy| *policy != Default::default());
        let rules = Rules::compile(spec.policy.as_ref(), &spec.rules)?;
        let manifests = set
            .objects
            .iter()
            .map(|(id, manifest)| (id, manifest.json.as_str()));
        let summary = Arc::new(ContentSummary::new(&spec, &rules, manifests));
        let overrides = std::mem::take(&mut spec.overrides);
        let mut content = WorkSpec {
            manifests: set.into_texts(),
            overrides,
            placement: None,
            rollout: None,
            suspend: false,
            ..spec.clone()
        };
        let render::Needs {
            variables,
            replicas,
            warnings: more,
        } = render::inspect(&mut content).map_err(|invalid| invalid.within("spec"))?;
        warnings.extend(more);
        let template = (content.substitute || !content.overrides.is_empty()).then(|| {
            let target = |Override {
                              selector, clusters, ..
                          }: &Override| Override {
                selector: selector.clone(),
                clusters: clusters.clone(),
                ..Override::default()
            };
            let targets = WorkSpec {
                overrides: content.overrides.iter().map(target).collect(),
                ..WorkSpec::default()
            };
            Arc::new(Template {
                targets: Arc::new(targets),
                variables,
            })
        });
        let salt = Bytes::copy_from_slice(&fleet.workspace(&key.workspace)?.salt);
        let bundle = Packed::new(&Bundle {
            salt,
            spec: Some(content),
            has_cluster_secrets: false,
        });
        Ok(Self {
            key,
            labels,
            spec: Arc::new(spec),
            rules,
            bundle,
            objects,
            places,
            replicas,
            template,
            expected_version,
            summary,
            origin: Origin::Caller,
            warnings,
            may_lose_objects: false,
            replaced: None,
        })
    }

    pub(super) fn is_rendered(&self) -> bool {
        self.template.is_some()
            || self
                .spec
                .placement
                .as_ref()
                .is_some_and(|it| it.divide_replicas.is_some())
    }

    /// Whether the revision that this replaces is not the one whose objects were read.
    pub(crate) fn is_outrun(&self, fleet: &Fleet) -> bool {
        self.needs_objects_of(fleet).is_some_and(|needed| {
            self.replaced
                .as_ref()
                .is_none_or(|(read, _)| *read != needed)
        })
    }

    /// The bundle whose objects must be known, to record what is to become of those that now leave.
    pub(crate) fn needs_objects_of(&self, fleet: &Fleet) -> Option<Digest> {
        let old = fleet
            .works
            .get(&self.key)
            .filter(|old| old.latest.digest != self.bundle.digest && !old.is_blank())?;
        let matters = self.may_lose_objects
            || !old.history.moves.is_empty()
            || old.deletion.is_some()
            || self.rules.choose_deletions()
            || rules_of(&old.spec).is_ok_and(|rules| rules.choose_deletions());
        matters.then_some(old.latest.digest)
    }
}

/// Without their expressions, which the ledger must not wait for.
pub(super) fn rules_of(spec: &WorkSpec) -> Result<Rules, Invalid> {
    Rules::compile_policies(spec.policy.as_ref(), &spec.rules)
}
