//! Hides the secrets of a cluster and of its workspace in what its agent reports.

use std::cmp::Reverse;

use base64::{Engine, engine::general_purpose::STANDARD};
use towline_common::model::manifest::secret::REDACTED;
use towline_proto::v1::AssignmentStatus;

use crate::fleet::{model::fleet::Fleet, records::Key};

/// A shorter secret is not hidden in reports: it would match ordinary words, and so give itself
/// away.
const MIN_REDACTED_BYTES: usize = 4;

fn secrets_for<'a>(fleet: &'a Fleet, cluster: &Key) -> impl Iterator<Item = &'a String> {
    let own = fleet.secrets.get(cluster).map(|secrets| &secrets.0);
    let shared = fleet.workspace_secrets.get(&cluster.workspace);
    own.into_iter()
        .chain(shared.map(|secrets| &secrets.0))
        .flat_map(|secrets| secrets.values())
}

pub(crate) fn has_secrets(fleet: &Fleet, cluster: &Key) -> bool {
    secrets_for(fleet, cluster).next().is_some()
}

/// Wherever a Work has put them, and in the forms that an API server quotes them in.
pub(crate) fn redact_secrets(fleet: &Fleet, cluster: &Key, text: &mut String) {
    let mut secrets: Vec<_> = secrets_for(fleet, cluster).collect();
    // One that is part of another would otherwise leave the rest of that one in sight.
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    for secret in secrets {
        if secret.trim().len() < MIN_REDACTED_BYTES {
            continue;
        }
        let quoted = serde_json::Value::from(secret.as_str()).to_string();
        let escaped = &quoted[1..quoted.len() - 1];
        for form in [&STANDARD.encode(secret), escaped, secret.trim()] {
            if text.contains(form) {
                *text = text.replace(form, REDACTED);
            }
        }
    }
}

pub(crate) fn redact_status(fleet: &Fleet, cluster: &Key, status: &mut AssignmentStatus) {
    redact_secrets(fleet, cluster, &mut status.message);
    for result in &mut status.checks {
        redact_secrets(fleet, cluster, &mut result.message);
    }
    if let Some(repair) = &mut status.last_repair {
        redact_secrets(fleet, cluster, &mut repair.message);
    }
    for object in &mut status.objects {
        redact_secrets(fleet, cluster, &mut object.name);
        redact_secrets(fleet, cluster, &mut object.message);
        for text in object
            .warnings
            .iter_mut()
            .chain(object.feedback.values_mut())
        {
            redact_secrets(fleet, cluster, text);
        }
    }
}
