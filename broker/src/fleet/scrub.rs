//! Hides a cluster's secrets in what its agent reports.

use base64::{Engine, engine::general_purpose::STANDARD};
use towline_common::model::manifest::secret::REDACTED;
use towline_proto::v1::AssignmentStatus;

use super::{Fleet, records::Key};

/// A shorter secret is not hidden in reports: it would match ordinary words, and so give itself away.
const SHORTEST_SCRUBBED: usize = 4;

impl Fleet {
    /// Wherever a Work has put them, and in the forms that an API server quotes them in.
    pub(crate) fn scrub(&self, cluster: &Key, text: &mut String) {
        let secrets = self
            .vaults
            .get(cluster)
            .into_iter()
            .flat_map(|vault| vault.0.values());
        for secret in secrets.filter(|secret| secret.trim().len() >= SHORTEST_SCRUBBED) {
            let quoted = serde_json::Value::from(secret.as_str()).to_string();
            for form in [
                &STANDARD.encode(secret),
                &quoted[1..quoted.len() - 1],
                secret.trim(),
            ] {
                if text.contains(form) {
                    *text = text.replace(form, REDACTED);
                }
            }
        }
    }

    pub(super) fn scrub_status(&self, cluster: &Key, status: &mut AssignmentStatus) {
        self.scrub(cluster, &mut status.message);
        for object in &mut status.objects {
            let texts = [&mut object.name, &mut object.message]
                .into_iter()
                .chain(&mut object.warnings);
            texts
                .chain(object.feedback.values_mut())
                .for_each(|text| self.scrub(cluster, text));
        }
    }
}
