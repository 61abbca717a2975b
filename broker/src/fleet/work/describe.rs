//! Says what an apply has changed, for its event. It names objects and fields, and none of their
//! values.

use towline_common::model::{
    manifest::ObjectId,
    states::ApplyOutcome,
    text::{clip, count},
};

use super::{changes::ContentChanges, draft::Origin};
use crate::fleet::records::Work;

/// With these, the three lists of objects fit in an event's message.
const NAMED_OBJECTS: usize = 2;
const MAX_NAME_BYTES: usize = 48;

/// `content` counts only if it was compared with the revision that `old` has.
pub(super) fn describe_apply(
    old: Option<&Work>,
    new: &Work,
    origin: &Origin,
    content: Option<&ContentChanges>,
) -> String {
    let outcome = match old {
        Some(_) => ApplyOutcome::Configured,
        None => ApplyOutcome::Created,
    };
    let latest = &new.latest;
    let objects = count(latest.objects, "object");
    let mut parts = vec![format!("{outcome}: revision {}, {objects}", latest.number)];
    if matches!(origin, Origin::Undo { .. }) {
        parts.push(latest.note.clone());
    }
    if old.is_some_and(|old| old.spec.suspend) != new.spec.suspend {
        let word = if new.spec.suspend {
            "suspended"
        } else {
            "no longer suspended"
        };
        parts.push(word.into());
    }
    parts.extend(describe_chart(old, new));
    let Some(old) = old else {
        return parts.join("; ");
    };
    let is_replaced = old.latest.digest != latest.digest;
    let content = content.filter(|content| is_replaced && content.from == old.latest.digest);
    let mut edited = edited_fields(old, new);
    edited.extend(content.iter().flat_map(|content| &content.parts));
    if !edited.is_empty() {
        parts.push(format!("edited {}", edited.join(", ")));
    }
    if let Some(content) = content {
        parts.extend(describe_objects("added", &content.added));
        parts.extend(describe_objects("changed", &content.changed));
        parts.extend(describe_objects("removed", &content.removed));
    }
    parts.join("; ")
}

fn describe_chart(old: Option<&Work>, new: &Work) -> Option<String> {
    let title = |work: &Work| Some(clip(&work.latest.chart()?.title, MAX_NAME_BYTES));
    match (old.and_then(title), title(new)) {
        (None, None) => None,
        (None, Some(new)) => Some(format!("chart {new}")),
        (Some(old), None) => Some(format!("no chart, was {old}")),
        (Some(old), Some(new)) => (old != new).then(|| format!("chart {new}, was {old}")),
    }
}

/// Of those that a Work's own record has.
fn edited_fields(old: &Work, new: &Work) -> Vec<&'static str> {
    let was = &old.spec;
    let is = &new.spec;
    let fields = [
        ("labels", old.meta.labels != new.meta.labels),
        ("placement", was.placement != is.placement),
        ("rollout", was.rollout != is.rollout),
        ("policy", was.policy != is.policy),
        ("rules", was.rules != is.rules),
        ("dependsOn", was.depends_on != is.depends_on),
        ("serviceAccount", was.service_account != is.service_account),
        (
            "defaultNamespace",
            was.default_namespace != is.default_namespace,
        ),
        (
            "createNamespace",
            was.create_namespace != is.create_namespace,
        ),
        ("substitute", was.substitute != is.substitute),
    ];
    let edited = fields.into_iter().filter(|(_, differs)| *differs);
    edited.map(|(name, _)| name).collect()
}

fn describe_objects(verb: &str, objects: &[ObjectId]) -> Option<String> {
    if objects.is_empty() {
        return None;
    }
    let first = objects.iter().take(NAMED_OBJECTS);
    let mut names: Vec<_> = first
        .map(|id| clip(&id.to_string(), MAX_NAME_BYTES))
        .collect();
    if objects.len() > NAMED_OBJECTS {
        names.push("...".into());
    }
    Some(format!("{} {verb} ({})", objects.len(), names.join(", ")))
}
