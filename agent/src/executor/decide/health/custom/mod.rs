//! The health of a custom resource: by its generation, then its operator's rules, then the
//! conventions.

mod convention;
pub(crate) mod definition;
mod operators;
mod pause;
#[cfg(test)]
mod tests;

use serde_json::Value;
use towline_common::model::{manifest::ObjectId, states::ObjectState};

use self::{convention::Subject, operators::StatusNeed, pause::Switch};
use super::status::{is_behind, not_observed};
use crate::executor::decide::object::finding::Finding;

const OBSERVED_GENERATIONS: &[&str] = &[
    "observedGeneration",
    "lastObservedGeneration",
    "reconciledGeneration",
    "lastReconciledGeneration",
];

pub(super) fn assess(id: &ObjectId, object: &Value, has_status_subresource: bool) -> Finding {
    let finding = by_status(&Subject::new(id, object), has_status_subresource);
    if finding.state == ObjectState::Failed {
        return finding;
    }
    if let Some(switch) = pause::suspension(&id.group, object) {
        return suspended(switch, object);
    }
    match pause::pause(object) {
        Some(switch) => paused(switch, &finding),
        None => finding,
    }
}

fn suspended(switch: &Switch, object: &Value) -> Finding {
    let field = switch.name();
    if switch.is_from_manifest(object) {
        let message = format!("its manifest suspends it, with {field}");
        Finding::new(ObjectState::Healthy, "Suspended", message)
    } else {
        let message = format!("it is suspended with {field}, and not by this Work");
        Finding::progressing("Suspended", message)
    }
}

/// What is paused goes on running, so it must still be well, and up to date.
fn paused(switch: &Switch, finding: &Finding) -> Finding {
    let rest = if finding.message.is_empty() {
        String::new()
    } else {
        format!("; {}", finding.message)
    };
    Finding::new(
        finding.state,
        "Paused",
        format!("it is paused with {}{rest}", switch.name()),
    )
}

fn by_status(subject: &Subject<'_>, has_status_subresource: bool) -> Finding {
    let Subject { id, object, .. } = *subject;
    let status = &object["status"];
    let need = operators::status_need(subject);
    let is_written = is_written(object);
    let is_old = OBSERVED_GENERATIONS
        .iter()
        .any(|field| is_behind(object, &status[field]));
    if is_old && (is_written || need != Some(StatusNeed::Optional)) {
        return not_observed();
    }
    let finding = if is_written {
        operators::assess(subject).or_else(|| convention::assess(subject))
    } else {
        None
    };
    // Some controllers write a status without a subresource for it.
    let expects_status =
        has_status_subresource || subject.runs_once() || need == Some(StatusNeed::Required);
    match finding {
        Some(finding) => finding,
        None if need == Some(StatusNeed::Optional) => Finding::HEALTHY,
        None if is_written => convention::unknown_status(id, status),
        None if expects_status => convention::no_status(id),
        None => Finding::HEALTHY,
    }
}

/// A status that no manager holds is only the definition's default.
fn is_written(object: &Value) -> bool {
    let is_blank = match &object["status"] {
        Value::Object(fields) => fields.is_empty(),
        Value::String(text) => text.is_empty(),
        _ => true,
    };
    let managers = object["metadata"]["managedFields"]
        .as_array()
        .map_or(&[][..], Vec::as_slice);
    // The server names that manager where the record of who wrote what was lost.
    let may_have_written = |entry: &Value| {
        entry["fieldsV1"].get("f:status").is_some() || entry["manager"] == "before-first-apply"
    };
    !is_blank && (managers.is_empty() || managers.iter().any(may_have_written))
}
