//! Reads, checks and packs a Work before it is applied.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use towline_common::model::{
    AtField, Invalid,
    bundle::{Digest, PackedBundle},
    manifest::{ManifestSet, ObjectId},
    names::{Labels, Name, check_labels},
    spec::{rules::Rules, validate_stored},
};
use towline_proto::v1::{Bundle, Override, Policy, WorkSpec};

use super::{changes::ContentChanges, summary::summarize};
use crate::{
    fleet::{
        model::{error::Result, fleet::Fleet, forecast::Forecast},
        records::{Chart, ContentSummary, Key, Place, RequiredVariables, Template},
        rollout::config::check_rollout,
    },
    render::{self, chart::ChartTraits},
};

/// A Work that has been read, checked and packed: all the costly steps, which the writer must not
/// wait for.
pub(crate) struct Draft {
    pub(crate) key: Key,
    pub(crate) labels: Labels,
    pub(crate) spec: Arc<WorkSpec>,
    pub(crate) rules: Rules,
    pub(crate) bundle: PackedBundle,
    /// What `bundle` holds.
    pub(crate) content: Arc<WorkSpec>,
    pub(crate) objects: BTreeSet<ObjectId>,
    pub(crate) places: BTreeSet<Place>,
    pub(crate) replicas: BTreeSet<u32>,
    pub(crate) template: Option<Arc<Template>>,
    pub(crate) expected_version: String,
    pub(crate) summary: Arc<ContentSummary>,
    pub(crate) origin: Origin,
    pub(crate) warnings: Vec<String>,
    /// Another Work of the same apply could take some of its objects, and reach a cluster later.
    pub(crate) may_lose_objects: bool,
    /// Its apply also edits clusters, or prunes Works.
    pub(crate) has_company: bool,
    /// The objects of the revision that this replaces, where [`Draft::needs_objects_of`] asked for
    /// them.
    pub(crate) replaced: Option<ReplacedRevision>,
    /// For the event, where [`Draft::replaces`] has named a revision.
    pub(crate) changes: Option<ContentChanges>,
}

/// The content that a draft replaces, as it was read before the transaction.
pub(crate) struct ReplacedRevision {
    pub(crate) digest: Digest,
    pub(crate) objects: BTreeSet<ObjectId>,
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
    pub(crate) fn read(
        fleet: &Fleet,
        key: Key,
        labels: Labels,
        mut spec: WorkSpec,
        expected_version: String,
    ) -> Result<Self> {
        check_fields(&labels, &spec)?;
        let mut set = ManifestSet::new(&spec.default_namespace);
        let texts = std::mem::take(&mut spec.manifests);
        for (index, text) in texts.into_iter().enumerate() {
            set.add_text(&text, &format!("spec.manifests[{index}]"))?;
        }
        let places = places_of(&set, &spec);
        let objects = set.objects.keys().cloned().collect();
        let mut warnings = std::mem::take(&mut set.warnings);
        warnings.append(&mut set.broker_warnings);

        normalize(&mut spec);
        let rules = Rules::compile(spec.policy.as_ref(), &spec.rules)?;
        let manifests = set
            .objects
            .iter()
            .map(|(id, manifest)| (id, manifest.json.as_str()));
        let summary = Arc::new(summarize(&spec, &rules, manifests));
        let overrides = std::mem::take(&mut spec.overrides);
        let from = spec.from.take();
        let mut content = WorkSpec {
            manifests: set.into_texts(),
            overrides,
            from,
            placement: None,
            rollout: None,
            suspend: false,
            ..spec.clone()
        };
        let needs = render::inspect(&mut content).map_err(|invalid| invalid.within("spec"))?;
        warnings.extend(needs.warnings);
        let template = template_of(&content, needs.variables).map_err(|it| it.within("spec"))?;
        let salt = Bytes::copy_from_slice(&fleet.workspace(&key.workspace)?.salt);
        let bundle = Bundle {
            salt,
            spec: Some(content),
            has_cluster_secrets: false,
            ..Default::default()
        };
        Ok(Self {
            key,
            labels,
            spec: Arc::new(spec),
            rules,
            bundle: PackedBundle::new(&bundle),
            content: Arc::new(bundle.spec.unwrap_or_default()),
            objects,
            places,
            replicas: needs.replicas,
            template: template.map(Arc::new),
            expected_version,
            summary,
            origin: Origin::Caller,
            warnings,
            may_lose_objects: false,
            has_company: false,
            replaced: None,
            changes: None,
        })
    }

    pub(crate) fn has_chart(&self) -> bool {
        self.template.as_ref().is_some_and(|it| it.chart.is_some())
    }

    /// With those that trying its chart has brought up.
    pub(crate) fn all_warnings(&self, forecast: &Forecast) -> Vec<String> {
        let of_chart = forecast.get(&self.key).map_or(&[][..], |it| &it.warnings);
        [&self.warnings, of_chart].concat()
    }

    pub(crate) fn is_rendered(&self) -> bool {
        let placement = self.spec.placement.as_ref();
        self.template.is_some() || placement.is_some_and(|it| it.divide_replicas.is_some())
    }

    /// The bundle of the live revision that this is to replace.
    pub(crate) fn replaces(&self, fleet: &Fleet) -> Option<Digest> {
        let digest = fleet.live_work(&self.key)?.latest.digest;
        (digest != self.bundle.digest).then_some(digest)
    }

    /// Whether the revision that this replaces is not the one whose objects were read.
    pub(crate) fn is_stale(&self, fleet: &Fleet) -> bool {
        let Some(needed) = self.needs_objects_of(fleet) else {
            return false;
        };
        let replaced = self.replaced.as_ref();
        replaced.is_none_or(|read| read.digest != needed)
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
            || self.rules.has_deletion_choices()
            || policy_rules(&old.spec).is_ok_and(|rules| rules.has_deletion_choices());
        matters.then_some(old.latest.digest)
    }
}

/// The checks that parse no manifest.
pub(super) fn check_fields(labels: &Labels, spec: &WorkSpec) -> Result<()> {
    check_labels(labels).at("metadata.labels")?;
    validate_stored(spec).map_err(|invalid| invalid.within("spec"))?;
    if let Some(rollout) = &spec.rollout {
        check_rollout(rollout)?;
    }
    Ok(())
}

fn places_of(set: &ManifestSet, spec: &WorkSpec) -> BTreeSet<Place> {
    let mut places = BTreeSet::new();
    for (id, manifest) in &set.objects {
        places.insert(Place {
            api_version: manifest.api_version.clone(),
            kind: id.kind.clone(),
            namespace: id.namespace.clone(),
        });
    }
    if spec.create_namespace {
        places.insert(Place {
            api_version: "v1".into(),
            kind: "Namespace".into(),
            namespace: String::new(),
        });
    }
    places
}

/// Makes specs that mean the same equal, so that applying one over the other changes nothing.
pub(super) fn normalize(spec: &mut WorkSpec) {
    spec.depends_on.sort();
    spec.depends_on.dedup();
    if let Some(placement) = &mut spec.placement {
        placement.clusters.sort();
        placement.clusters.dedup();
    }
    if spec.policy == Some(Policy::default()) {
        spec.policy = None;
    }
}

fn template_of(
    content: &WorkSpec,
    variables: BTreeSet<String>,
) -> Result<Option<Template>, Invalid> {
    let has_chart = content
        .from
        .as_ref()
        .is_some_and(|from| from.helm.is_some());
    if !has_chart && !content.substitute && content.overrides.is_empty() {
        return Ok(None);
    }
    let target_only = |change: &Override| Override {
        selector: change.selector.clone(),
        clusters: change.clusters.clone(),
        ..Override::default()
    };
    let targets = WorkSpec {
        overrides: content.overrides.iter().map(target_only).collect(),
        ..WorkSpec::default()
    };
    Ok(Some(Template {
        targets: Arc::new(targets),
        variables,
        required: content.substitute.then(|| required_variables(content)),
        chart: has_chart.then(|| chart_of(content)).transpose()?,
    }))
}

fn required_variables(content: &WorkSpec) -> RequiredVariables {
    let by_override = content.overrides.iter().map(render::required_by_override);
    let by_override = by_override.enumerate();
    RequiredVariables {
        everywhere: render::required_by_content(content),
        by_override: by_override.filter(|(_, names)| !names.is_empty()).collect(),
    }
}

fn chart_of(content: &WorkSpec) -> Result<Chart, Invalid> {
    let traits = ChartTraits::of(content)?;
    Ok(Chart {
        title: traits.title,
        reads_version: traits.reads_version,
        api_groups: traits.api_groups,
        may_look_up: traits.may_look_up,
        renders_to_agree: traits.renders_to_agree,
        expected: Vec::new(),
    })
}

/// A spec's rules without their expressions, which the writer must not wait for.
pub(crate) fn policy_rules(spec: &WorkSpec) -> Result<Rules, Invalid> {
    Rules::compile_policies(spec.policy.as_ref(), &spec.rules)
}
