//! Checks, when a Work is applied, all of its rendering that does not depend on a cluster.

use std::collections::BTreeSet;

use json_patch::PatchOperation;
use prost::Message;
use serde_json::Value;
use towline_common::model::{
    AtField, Invalid,
    manifest::{
        ObjectId,
        masking::holds_secrets,
        secret::{REDACTED, decode_base64, is_secret, may_reach_secret},
        split_api_version,
    },
    text::quote,
};
use towline_proto::v1::{Match, Override, WorkSpec};

use super::{
    CHANGES_IDENTITY, Needs,
    edit::{Edit, source},
    read_object, replicas,
    substitute::{has_variable, takes_secret, variables},
};

const MAX_OVERRIDES: usize = 1000;
/// They travel in the bundle, beside the largest manifests.
const MAX_OVERRIDES_BYTES: usize = 2 << 20;
const MAX_VARIABLES: usize = 256;
const MAX_WARNINGS: usize = 20;
const NOT_SUBSTITUTED: &str =
    "its ${cluster...} stays as it is written; variables need `substitute: true` in the Work";
const IDENTITY_POINTERS: [&str; 3] = ["/kind", "/metadata/name", "/metadata/namespace"];

/// Checks and normalises the overrides of a spec whose manifests are already one JSON object each.
pub(crate) fn inspect(spec: &mut WorkSpec) -> Result<Needs, Invalid> {
    let (mut needs, mut objects) = (Needs::default(), Vec::new());
    // Most Works render nothing, and most of their manifests need not be parsed again.
    let matters = |text: &&String| {
        !spec.overrides.is_empty()
            || text.contains("${")
            || text.contains(r#""apiVersion":"apps/"#)
            || spec.substitute && text.contains(r#""kind":"Secret""#)
    };
    for text in spec.manifests.iter().filter(matters) {
        let (id, object) = read_object(text, &spec.default_namespace).at("manifests")?;
        needs.replicas.extend(replicas(&id, &object));
        let checked = match spec.substitute {
            true => inspect_template(&id, &object, &mut needs.variables),
            false => id
                .check_final()
                .map_err(|problem| format!("{problem}; variables need `substitute: true`")),
        };
        checked
            .map_err(|problem| format!("{id}: {problem}"))
            .at("manifests")?;
        let unreplaced = match spec.substitute {
            true => encoded_variable(&object),
            false => has_variable(text).then(|| NOT_SUBSTITUTED.into()),
        };
        needs
            .warnings
            .extend(unreplaced.map(|problem| format!("{id}: {problem}")));
        objects.push((id, text.as_str()));
    }

    if spec.overrides.len() > MAX_OVERRIDES {
        let problem = format!(
            "{} entries are over the limit of {MAX_OVERRIDES}",
            spec.overrides.len()
        );
        return Err(Invalid::new("overrides", problem));
    }
    check_size(spec.overrides.iter().map(Message::encoded_len).sum())?;
    let (mut bytes, mut is_edited) = (0, vec![false; objects.len()]);
    for (index, each) in spec.overrides.iter_mut().enumerate() {
        let within = |invalid: Invalid| invalid.within(format!("overrides[{index}]"));
        let edit = normalise(each).map_err(within)?;
        // YAML's aliases make a patch larger than its text.
        bytes += each.encoded_len();
        check_size(bytes)?;

        let matcher = each.r#match.clone().unwrap_or_default();
        let matched: Vec<_> = (0..objects.len())
            .filter(|at| objects[*at].0.fits(&matcher))
            .collect();
        let ids = matched.iter().map(|at| &objects[*at].0);
        let checked = keeps_identities(&edit, ids, &spec.default_namespace).and_then(|()| {
            let values = if spec.substitute {
                edit.values()
            } else {
                Vec::new()
            };
            let may_quote = matches!(edit, Edit::Images(_)) || !may_reach_secret(&matcher);
            values
                .iter()
                .try_for_each(|value| variables(value, may_quote, &mut needs.variables))
        });
        checked.at(edit.field()).map_err(within)?;
        if !spec.substitute
            && edit
                .values()
                .iter()
                .any(|value| has_variable(&value.to_string()))
        {
            needs
                .warnings
                .push(format!("spec.overrides[{index}]: {NOT_SUBSTITUTED}"));
        }

        let is_used = |name: &str| {
            matched
                .iter()
                .any(|at| is_edited[*at] || objects[*at].1.contains(name))
        };
        let idle = match each.images.iter().find(|image| !is_used(&image.name)) {
            _ if matched.is_empty() => Some("match selects no object".into()),
            image => image
                .map(|image| format!("images: no container has the image {}", quote(&image.name))),
        };
        needs
            .warnings
            .extend(idle.map(|idle| format!("spec.overrides[{index}].{idle}")));
        matched.into_iter().for_each(|at| is_edited[at] = true);
    }
    needs.warnings.truncate(MAX_WARNINGS);
    check_count(&needs.variables).at("substitute")?;
    Ok(needs)
}

fn check_size(bytes: usize) -> Result<(), Invalid> {
    if bytes > MAX_OVERRIDES_BYTES {
        return Err(Invalid::new(
            "overrides",
            format!(
                "they are over the limit of {} MiB",
                MAX_OVERRIDES_BYTES >> 20
            ),
        ));
    }
    Ok(())
}

fn check_count(found: &BTreeSet<String>) -> Result<(), String> {
    if found.len() > MAX_VARIABLES {
        return Err(format!(
            "the Work uses more than the limit of {MAX_VARIABLES} variables"
        ));
    }
    Ok(())
}

fn inspect_template(
    id: &ObjectId,
    object: &Value,
    found: &mut BTreeSet<String>,
) -> Result<(), String> {
    if takes_secret(&id.name) || takes_secret(&id.namespace) {
        return Err(
            "a name or a namespace cannot take a cluster's secret, as every viewer would see it"
                .into(),
        );
    }
    variables(object, !holds_secrets(object), found).and_then(|()| check_count(found))
}

/// Tools that generate a Secret encode its values, and a password would become the variable's own name.
fn encoded_variable(object: &Value) -> Option<String> {
    let holds_one = |value: &Value| {
        value
            .as_str()
            .and_then(decode_base64)
            .is_some_and(|bytes| has_variable(&String::from_utf8_lossy(&bytes)))
    };
    let (key, _) = object["data"]
        .as_object()
        .filter(|_| is_secret(object))?
        .iter()
        .find(|(_, value)| holds_one(value))?;
    Some(format!(
        "data[{}] has a variable inside its base64, which is not replaced; put it in stringData",
        quote(key)
    ))
}

fn normalise(of: &mut Override) -> Result<Edit, Invalid> {
    let edit = Edit::read(of)?;
    edit.write(of);
    of.r#match = of
        .r#match
        .take()
        .filter(|matcher| *matcher != Match::default());
    if let Some(group) = of
        .r#match
        .as_ref()
        .and_then(|matcher| matcher.group.as_deref())
        && group.contains('/')
    {
        return Err(Invalid::new(
            "match.group",
            format!("{} has a version; give the group alone", quote(group)),
        ));
    }
    if of.merge_patch.contains(REDACTED) || of.json_patch.contains(REDACTED) {
        return Err(Invalid::new(
            edit.field(),
            "it holds a redaction, not the real value; read the Work as an editor",
        ));
    }
    Ok(edit)
}

/// What only shows once a JSON patch runs is left to rendering.
fn keeps_identities<'a>(
    edit: &Edit,
    mut ids: impl Iterator<Item = &'a ObjectId>,
    default_namespace: &str,
) -> Result<(), String> {
    match edit {
        Edit::Merge(patch, _) => {
            // Anything but a string takes the field away.
            let [version, kind, name, namespace] = [
                "/apiVersion",
                "/kind",
                "/metadata/name",
                "/metadata/namespace",
            ]
            .map(|pointer| Some(patch.pointer(pointer)?.as_str().unwrap_or_default()));
            let namespace = namespace.and_then(|named| {
                [named, default_namespace, "default"]
                    .into_iter()
                    .find(|it| !it.is_empty())
            });
            let changes = |id: &&ObjectId| {
                patch
                    .get("metadata")
                    .is_some_and(|metadata| !metadata.is_object())
                    || version.is_some_and(|version| split_api_version(version).0 != id.group)
                    || kind.is_some_and(|kind| kind != id.kind)
                    || name.is_some_and(|name| name != id.name)
                    || namespace.is_some_and(|namespace| {
                        namespace != id.namespace && !id.namespace.is_empty()
                    })
            };
            ids.find(changes)
                .map_or(Ok(()), |id| Err(format!("on {id}: {CHANGES_IDENTITY}")))
        }
        Edit::Json(steps) => {
            let touches = |step: &PatchOperation| match step {
                PatchOperation::Test(_) => false,
                PatchOperation::Move(_)
                    if source(step)
                        .is_some_and(|from| IDENTITY_POINTERS.contains(&from.as_str())) =>
                {
                    true
                }
                _ => IDENTITY_POINTERS.contains(&step.path().as_str()),
            };
            steps.iter().position(touches).map_or(Ok(()), |index| {
                Err(format!("operation {index}: {CHANGES_IDENTITY}"))
            })
        }
        Edit::Images(_) => Ok(()),
    }
}
