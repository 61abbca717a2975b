//! Renders a Work for one cluster: its share of replicas first, then overrides, then variables.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_common::model::{
    Invalid,
    bundle::{Digest, PackedBundle},
    manifest::{IdentityError, Manifest, ManifestSet, ObjectId, variable::Scope},
};
use towline_proto::v1::{Bundle, Match, WorkSpec};

use super::{
    division::{Division, Portions},
    edit::{Budget, Edit},
    edit_error::EditError,
    marks::Marks,
    object::{CHANGES_IDENTITY, ManifestError, read_object},
    substitute::{SubstituteError, Substitution, escape},
    variables::is_secret,
};

/// All that rendering takes from one cluster. Equal recipes give equal content.
///
/// Its serialised form is hashed, so the names and order of its fields must stay.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub(crate) struct Recipe {
    /// The overrides that select the cluster, by index.
    pub(crate) overrides: Vec<usize>,
    /// Those of the Work's variables that the cluster or the workspace has.
    pub(crate) values: BTreeMap<String, String>,
    /// The cluster's share of each number of replicas. Empty unless they are divided.
    pub(crate) shares: BTreeMap<u32, u32>,
    /// Of what the Work's chart reads about the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) facts: Option<Digest>,
    /// The revision lists a variable of the workspace. In one that lists none, such as an earlier
    /// release's, `${workspace.` is plain text.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) reads_workspace: bool,
    /// In place of `shares`, where the scheduler divides the replicas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) portions: Option<Portions>,
}

/// Why a Work cannot be rendered for a cluster. The text is stored in the assignment's status, and
/// each `id` is the object's as its manifest has it, before any variable is replaced.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RenderError {
    #[error("there is no overrides[{0}]")]
    NoSuchOverride(usize),
    #[error(transparent)]
    InvalidOverride(Invalid),
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error("overrides[{index}].{field} on {id}: {cause}")]
    Edit {
        index: usize,
        field: &'static str,
        id: Box<ObjectId>,
        cause: EditError,
    },
    /// It says nothing of the new identity, which a patch could have copied from a Secret.
    #[error("overrides[{index}].{field} on {id}: {CHANGES_IDENTITY}")]
    ChangesIdentity {
        index: usize,
        field: &'static str,
        id: Box<ObjectId>,
    },
    #[error("{id}: {cause}")]
    Substitute {
        id: Box<ObjectId>,
        cause: SubstituteError,
    },
    #[error("the chart's values: {0}")]
    SubstituteInValues(SubstituteError),
    #[error("{id}: {cause}")]
    Identity {
        id: Box<ObjectId>,
        cause: IdentityError,
    },
    #[error("{0}: it may not be turned into a list")]
    BecomesList(Box<ObjectId>),
    #[error("{0}: it may not be turned into a hook that is skipped")]
    BecomesSkippedHook(Box<ObjectId>),
    #[error(
        "{0} is both in the chart and in the Work's manifests; remove it from one, and use an override to change the chart's"
    )]
    AlsoInChart(Box<ObjectId>),
    #[error("{0}: its replicas have yet to be divided")]
    NotDivided(Box<ObjectId>),
    #[error("the chart has not been rendered")]
    ChartMissing,
    /// The problem names the object already.
    #[error("{}", .0.problem)]
    InvalidObject(Invalid),
    /// The field is the object's name before its variables were replaced.
    #[error(transparent)]
    InvalidRenamedObject(Invalid),
}

impl Recipe {
    /// `chart` holds the objects that the template's chart makes for this cluster.
    pub(crate) fn render_bundle(
        &self,
        template: &Bundle,
        chart: Option<&Bundle>,
        plain: &PlainObjects,
    ) -> Result<PackedBundle, RenderError> {
        let chart_spec = chart.and_then(|chart| chart.spec.as_ref());
        let chart_manifests = chart_spec.map_or(&[][..], |spec| &spec.manifests);
        let spec = match &template.spec {
            // Without its objects, the cluster would prune them.
            Some(spec) if has_chart(spec) && chart.is_none() => {
                return Err(RenderError::ChartMissing);
            }
            Some(spec) => Some(render_with(spec, chart_manifests, self, plain)?),
            None => None,
        };
        let has_cluster_secrets = self.values.keys().any(|name| is_secret(name))
            || chart.is_some_and(|chart| chart.has_cluster_secrets);
        Ok(PackedBundle::new(&Bundle {
            salt: template.salt.clone(),
            spec,
            has_cluster_secrets,
            release: chart.and_then(|chart| chart.release.clone()),
            facts: None,
        }))
    }

    pub(super) fn scopes(&self) -> &'static [Scope] {
        if self.reads_workspace {
            &[Scope::Cluster, Scope::Workspace]
        } else {
            &[Scope::Cluster]
        }
    }
}

pub(super) fn has_chart(spec: &WorkSpec) -> bool {
    spec.from.as_ref().is_some_and(|from| from.helm.is_some())
}

pub(super) fn read_override(template: &WorkSpec, index: usize) -> Result<Edit, RenderError> {
    let Some(entry) = template.overrides.get(index) else {
        return Err(RenderError::NoSuchOverride(index));
    };
    Edit::read(entry)
        .map_err(|invalid| invalid.within(format!("overrides[{index}]")))
        .map_err(RenderError::InvalidOverride)
}

/// An override that selects the cluster.
struct SelectedOverride {
    /// Among all of the Work's overrides.
    index: usize,
    matcher: Match,
    edit: Edit,
}

impl SelectedOverride {
    fn apply(
        &self,
        object: &mut Value,
        marks: &mut Marks,
        budget: &mut Budget,
    ) -> Result<(), EditError> {
        if !marks.must_follow_patches() {
            return self.edit.apply(object, budget);
        }
        budget.spend_on_object()?;
        let before = object.clone();
        self.edit.apply(object, budget)?;
        marks.follow(&before, object);
        Ok(())
    }
}

/// The result has no overrides and no `from`, and does not substitute.
pub(super) fn render(
    template: &WorkSpec,
    chart_manifests: &[String],
    recipe: &Recipe,
) -> Result<WorkSpec, RenderError> {
    render_with(template, chart_manifests, recipe, &PlainObjects::default())
}

/// By their index among a template's manifests: those without a variable, as they come out for
/// every cluster that does not patch or divide them. The default has none, which only costs time.
#[derive(Default)]
pub(crate) struct PlainObjects(Vec<Option<(ObjectId, Manifest)>>);

impl PlainObjects {
    pub(crate) fn of(template: &WorkSpec) -> Self {
        let no_inputs = Recipe::default();
        let render_alone = |text: &String| {
            if text.contains("${") {
                return None;
            }
            let mut renderer = Renderer::new(template, &no_inputs).ok()?;
            renderer.add_manifest(text).ok()?;
            renderer.rendered.objects.pop_first()
        };
        Self(template.manifests.iter().map(render_alone).collect())
    }
}

fn render_with(
    template: &WorkSpec,
    chart_manifests: &[String],
    recipe: &Recipe,
    plain: &PlainObjects,
) -> Result<WorkSpec, RenderError> {
    let mut renderer = Renderer::new(template, recipe)?;
    if let Some(portions) = &recipe.portions {
        renderer.division = match Division::by_workloads(template, chart_manifests, portions) {
            Ok(division) => division,
            // The scheduler knows no workload of content that cannot be rendered, which is then the news.
            Err(workload) => {
                render(
                    template,
                    chart_manifests,
                    &Recipe {
                        portions: None,
                        ..recipe.clone()
                    },
                )?;
                return Err(RenderError::NotDivided(workload));
            }
        };
    } else if !recipe.shares.is_empty() {
        renderer.division = Division::by_totals(template, chart_manifests, &recipe.shares);
    }
    for (index, text) in template.manifests.iter().enumerate() {
        let plain = plain.0.get(index).and_then(Option::as_ref);
        if !plain.is_some_and(|(id, manifest)| renderer.add_plain(text, id, manifest)) {
            renderer.add_manifest(text)?;
        }
    }
    for text in chart_manifests {
        renderer.add_chart_object(text)?;
    }
    Ok(WorkSpec {
        manifests: renderer.rendered.into_texts(),
        overrides: Vec::new(),
        substitute: false,
        from: None,
        ..template.clone()
    })
}

/// Renders one object after another.
struct Renderer<'a> {
    template: &'a WorkSpec,
    recipe: &'a Recipe,
    overrides: Vec<SelectedOverride>,
    division: Division,
    budget: Budget,
    rendered: ManifestSet,
}

impl<'a> Renderer<'a> {
    fn new(template: &'a WorkSpec, recipe: &'a Recipe) -> Result<Self, RenderError> {
        let mut overrides = Vec::with_capacity(recipe.overrides.len());
        for &index in &recipe.overrides {
            let edit = read_override(template, index)?;
            if !matches!(edit, Edit::Values(_)) {
                overrides.push(SelectedOverride {
                    index,
                    matcher: edit.matcher(&template.overrides[index]),
                    edit,
                });
            }
        }
        Ok(Self {
            template,
            recipe,
            overrides,
            division: Division::default(),
            budget: Budget::default(),
            rendered: ManifestSet::new(&template.default_namespace),
        })
    }

    fn add_manifest(&mut self, text: &str) -> Result<(), RenderError> {
        let (id, mut object) = read_object(text, &self.template.default_namespace)?;
        self.budget.begin_object(text.len());
        self.change(&id, &mut object, Marks::default())?;
        self.add_checked(id, object)
    }

    /// Returns false, and changes nothing, if it must be rendered for this cluster.
    fn add_plain(&mut self, text: &str, id: &ObjectId, manifest: &Manifest) -> bool {
        let may_be_divided = self.division.may_change(id);
        let is_patched = self.overrides.iter().any(|it| id.matches(&it.matcher));
        if may_be_divided || is_patched || !self.rendered.add_normal(id, manifest) {
            return false;
        }
        self.budget.begin_object(text.len());
        true
    }

    fn add_chart_object(&mut self, text: &str) -> Result<(), RenderError> {
        let (id, mut object) = read_object(text, &self.template.default_namespace)?;
        if self.rendered.objects.contains_key(&id) {
            return Err(RenderError::AlsoInChart(Box::new(id)));
        }
        let marks = Marks::take_from(&mut object);
        // A chart's text may have been looked up or chosen by the member, and must not be able to
        // name a secret. Only what overrides bring in is left to be replaced.
        if self.template.substitute {
            escape(&mut object);
        }
        self.budget.begin_object(text.len());
        self.change(&id, &mut object, marks)?;
        self.add_checked(id, object)
    }

    fn change(
        &mut self,
        id: &ObjectId,
        object: &mut Value,
        mut marks: Marks,
    ) -> Result<(), RenderError> {
        self.division.apply(id, object);
        self.apply_overrides(id, object, &mut marks)?;
        if self.template.substitute {
            let mut substitution = Substitution::new(&self.recipe.values, self.recipe.scopes());
            let secret_fields = substitution.visit(object).map_err(|cause| {
                let id = Box::new(id.clone());
                RenderError::Substitute { id, cause }
            })?;
            marks.extend(secret_fields);
        }
        marks.write_to(object);
        Ok(())
    }

    fn apply_overrides(
        &mut self,
        id: &ObjectId,
        object: &mut Value,
        marks: &mut Marks,
    ) -> Result<(), RenderError> {
        let identify = |object: &Value| ObjectId::of(object, &self.template.default_namespace);
        // A chart's object may have had its name escaped.
        let unedited = identify(object);
        for selected in self.overrides.iter().filter(|it| id.matches(&it.matcher)) {
            let index = selected.index;
            let field = selected.edit.field();
            if let Err(cause) = selected.apply(object, marks, &mut self.budget) {
                let id = Box::new(id.clone());
                return Err(RenderError::Edit {
                    index,
                    field,
                    id,
                    cause,
                });
            }
            if identify(object) != unedited {
                let id = Box::new(id.clone());
                return Err(RenderError::ChangesIdentity { index, field, id });
            }
        }
        Ok(())
    }

    fn add_checked(&mut self, id: ObjectId, object: Value) -> Result<(), RenderError> {
        if self.division.leaves_out(&id) {
            return Ok(());
        }
        add_checked(
            &mut self.rendered,
            id,
            object,
            &self.template.default_namespace,
        )
    }
}

fn final_id(object: &Value, default_namespace: &str) -> Result<ObjectId, IdentityError> {
    let id = ObjectId::of(object, default_namespace)?;
    id.check_final()?;
    Ok(id)
}

/// Checks a rendered object as any manifest is checked, and adds it to `set`.
fn add_checked(
    set: &mut ManifestSet,
    template_id: ObjectId,
    object: Value,
    default_namespace: &str,
) -> Result<(), RenderError> {
    let id = match final_id(&object, default_namespace) {
        Ok(id) => id,
        Err(cause) => {
            let id = Box::new(template_id);
            return Err(RenderError::Identity { id, cause });
        }
    };
    // The set would take the items for objects, and quote their kinds and names, which may hold
    // secrets.
    let has_items = matches!(object.get("items"), Some(Value::Array(_) | Value::Null));
    if id.kind.ends_with("List") && has_items {
        return Err(RenderError::BecomesList(Box::new(template_id)));
    }
    match set.add(object, &template_id.to_string()) {
        Ok(()) => {}
        Err(invalid) if id == template_id => return Err(RenderError::InvalidObject(invalid)),
        Err(invalid) => return Err(RenderError::InvalidRenamedObject(invalid)),
    }
    // An object that dropped out here would be pruned from the cluster.
    if !set.objects.contains_key(&id) {
        return Err(RenderError::BecomesSkippedHook(Box::new(template_id)));
    }
    Ok(())
}
