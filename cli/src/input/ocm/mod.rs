//! Open Cluster Management's ManifestWork as a Towline Work.
//!
//! There the first matching entry wins, and here the last. So entries are resolved for each manifest, and each object
//! that one affects gets a rule of its own.

mod schema;

use serde_json::Value;
use towline_common::{
    manifest::{ObjectId, split_api_version},
    spec::policy::{Deletion, Existing, Update},
    text::{glob, quote},
};
use towline_proto::v1;

use self::schema::{Config, FeedbackType, Identifier, Propagation, Spec, StrategyType};
use super::{Draft, foreign};

struct Object<'a> {
    value: &'a Value,
    id: ObjectId,
    /// The names that its resource may have. Only a member knows for sure.
    plurals: Vec<String>,
}

impl<'a> Object<'a> {
    fn new(value: &'a Value, definitions: &[&Value]) -> Result<Self, String> {
        let id = ObjectId::of(value, "")?;
        let kind = id.kind.to_lowercase();
        let defined = definitions.iter().find(|spec| spec["group"] == *id.group && spec["names"]["kind"] == *id.kind);
        let plurals = match (defined.and_then(|spec| spec["names"]["plural"].as_str()), kind.strip_suffix('y')) {
            (Some(plural), _) => vec![plural.into()],
            (None, Some(stem)) => vec![format!("{stem}ies"), format!("{kind}s")],
            (None, None) => vec![format!("{kind}s"), format!("{kind}es"), kind],
        };
        Ok(Self { value, id, plurals })
    }

    fn has_the_name(&self, wanted: &Identifier) -> bool {
        let namespaces = [foreign::stated_namespace(self.value), &self.id.namespace];
        wanted.group == self.id.group
            && glob(&wanted.name, &self.id.name)
            && namespaces.iter().any(|namespace| glob(&wanted.namespace, namespace))
    }

    fn is(&self, wanted: &Identifier) -> bool {
        self.has_the_name(wanted) && self.plurals.contains(&wanted.resource)
    }
}

pub(super) fn convert(value: Value) -> Result<Draft, String> {
    let (mut draft, spec) = foreign::read::<Spec>(value, "")?;
    if let Some(executor) = spec.executor {
        let account = executor.subject.service_account;
        draft.spec.service_account = format!("{}/{}", account.namespace, account.name);
    }
    let option = spec.delete_option.unwrap_or_default();
    let (deletion, orphans) = match option.propagation_policy {
        Propagation::Foreground => (Deletion::Delete, Vec::new()),
        Propagation::Orphan => (Deletion::Keep, Vec::new()),
        Propagation::SelectivelyOrphan => (Deletion::Delete, option.selectively_orphans.orphaning_rules),
    };
    let (existing, deletion) = (Existing::Adopt.to_string(), deletion.to_string());
    draft.spec.policy = Some(v1::Policy { existing, deletion, ..Default::default() });

    let definitions = draft.manifests.iter().filter(|object| object["kind"] == "CustomResourceDefinition");
    let definitions: Vec<_> = definitions.map(|object| &object["spec"]).collect();
    let objects =
        draft.manifests.iter().map(|value| Object::new(value, &definitions)).collect::<Result<Vec<_>, _>>()?;
    for wanted in spec.manifest_configs.iter().map(|config| &config.resource_identifier).chain(&orphans) {
        draft.warnings.extend(check_used(wanted, &objects)?);
    }
    for object in &objects {
        let mut rule = v1::Rule::default();
        if let Some(index) = spec.manifest_configs.iter().position(|config| object.is(&config.resource_identifier)) {
            rule = configure(object, &spec.manifest_configs[index], &mut draft.warnings)
                .map_err(|problem| format!("spec.manifestConfigs[{index}]: {problem}"))?;
        }
        if orphans.iter().any(|wanted| object.is(wanted)) {
            rule.policy.get_or_insert_default().deletion = Deletion::Keep.to_string();
        }
        if rule != v1::Rule::default() {
            draft.spec.rules.push(v1::Rule { r#match: Some(foreign::exactly(object.value)?), ..rule });
        }
    }
    Ok(draft)
}

/// An entry that matches nothing earns a warning. One that may mean an irregular plural is refused, because dropping
/// it could delete or overwrite what it was to protect.
fn check_used(wanted: &Identifier, objects: &[Object]) -> Result<Option<String>, String> {
    if objects.iter().any(|object| object.is(wanted)) {
        return Ok(None);
    }
    let (resource, name) = (quote(&wanted.resource), quote(&wanted.name));
    match objects.iter().find(|object| foreign::is_custom(&object.id) && object.has_the_name(wanted)) {
        Some(Object { id, plurals, .. }) => Err(format!(
            "cannot tell whether the resource {resource} means {id}; write {} if it does, else remove the entry",
            plurals[0]
        )),
        None => Ok(Some(format!("the entry for {resource} named {name} matches no manifest"))),
    }
}

fn configure(object: &Object, config: &Config, warnings: &mut Vec<String>) -> Result<v1::Rule, String> {
    let mut rule = v1::Rule::default();
    let policy = |update: Update| Some(v1::Policy { update: update.to_string(), ..Default::default() });
    match config.update_strategy.r#type {
        StrategyType::Update => {}
        StrategyType::CreateOnly => rule.policy = policy(Update::CreateOnly),
        StrategyType::ReadOnly => rule.policy = policy(Update::Observe),
        StrategyType::ServerSideApply => {
            let options = &config.update_strategy.server_side_apply;
            if !matches!(options.field_manager.as_str(), "" | "work-agent") {
                warnings.push(format!("{}: fieldManager is not used; Towline applies as \"towline\"", object.id));
            }
            for ignored in &options.ignore_fields {
                rule.ignore_fields.extend(ignored.json_pointers.iter().cloned());
                for path in &ignored.json_paths {
                    let refusal = || {
                        format!("jsonPaths: {} has no counterpart; name one field, as .spec.replicas does", quote(path))
                    };
                    rule.ignore_fields.push(pointer(path).ok_or_else(refusal)?);
                }
            }
        }
    }
    let version = split_api_version(object.value["apiVersion"].as_str().unwrap_or_default()).1;
    for feedback in &config.feedback_rules {
        match feedback.r#type {
            FeedbackType::WellKnownStatus => {
                let known = well_known(&object.id);
                if known.is_empty() {
                    warnings.push(format!("{}: this kind has no WellKnownStatus", object.id));
                }
                rule.feedback.extend(known.iter().map(|(name, path)| (name.to_string(), format!("$.status.{path}"))));
            }
            FeedbackType::JsonPaths => {
                let paths =
                    feedback.json_paths.iter().filter(|path| path.version.is_empty() || path.version == version);
                rule.feedback.extend(paths.map(|path| (path.name.clone(), path.path.clone())));
            }
        }
    }
    Ok(rule)
}

/// Names, and their paths under `status`.
fn well_known(id: &ObjectId) -> &'static [(&'static str, &'static str)] {
    match (id.group.as_str(), id.kind.as_str()) {
        ("apps", "Deployment") => {
            &[("Replicas", "replicas"), ("ReadyReplicas", "readyReplicas"), ("AvailableReplicas", "availableReplicas")]
        }
        ("apps", "DaemonSet") => &[
            ("NumberReady", "numberReady"),
            ("DesiredNumberScheduled", "desiredNumberScheduled"),
            ("NumberAvailable", "numberAvailable"),
        ],
        ("batch", "Job") => {
            &[("JobComplete", "conditions[?(@.type=='Complete')].status"), ("JobSucceeded", "succeeded")]
        }
        ("", "Pod") => &[("PodReady", "conditions[?(@.type=='Ready')].status"), ("PodPhase", "phase")],
        _ => &[],
    }
}

/// The JSON pointer for a JSONPath of plain keys and indexes. Filters and wildcards have none.
pub(super) fn pointer(path: &str) -> Option<String> {
    let path = path.strip_prefix('{').and_then(|path| path.strip_suffix('}')).unwrap_or(path);
    let (mut rest, mut pointer) = (path.strip_prefix('$').unwrap_or(path), String::new());
    while !rest.is_empty() {
        let key = if let Some(inside) = rest.strip_prefix('[') {
            let (key, after) = inside.split_once(']')?;
            rest = after;
            let quoted = ['\'', '"'].iter().find_map(|&mark| key.strip_prefix(mark)?.strip_suffix(mark));
            quoted.or_else(|| key.parse::<u32>().is_ok().then_some(key)).filter(|key| !key.contains(['\'', '"']))?
        } else {
            let after = rest.strip_prefix('.')?;
            let end = after.match_indices(['.', '[']).find(|(at, _)| !after[..*at].ends_with('\\'));
            let (key, after) = after.split_at(end.map_or(after.len(), |(at, _)| at));
            rest = after;
            Some(key).filter(|key| !key.is_empty() && *key != "*")?
        };
        pointer = format!("{pointer}/{}", key.replace("\\.", ".").replace('~', "~0").replace('/', "~1"));
    }
    Some(pointer).filter(|pointer| !pointer.is_empty())
}
