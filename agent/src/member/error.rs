//! A request that the API server refused, or never answered.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Status, StatusCause, StatusDetails};
use towline_common::model::text::{causes, clip};

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ApiError {
    /// 0 if there was no answer.
    pub(crate) code: u16,
    /// The server's own words, which may quote the object.
    pub(crate) message: String,
    pub(crate) details: Box<StatusDetails>,
    /// The agent's own words on it, which quote nothing.
    pub(crate) note: Option<String>,
}

impl ApiError {
    pub(crate) fn unreachable(message: impl Into<String>) -> Self {
        Self {
            code: 0,
            message: message.into(),
            details: Box::default(),
            note: None,
        }
    }

    /// As the server would refuse an apply without force.
    pub(crate) fn field_conflict(manager: &str, field: &str) -> Self {
        let message = format!("conflict with {manager:?}: {field}");
        let reason = Some("FieldManagerConflict".into());
        let cause = StatusCause {
            reason,
            message: Some(message.clone()),
            field: Some(field.into()),
        };
        let details = StatusDetails {
            causes: Some(vec![cause]),
            ..StatusDetails::default()
        };
        Self {
            code: 409,
            details: Box::new(details),
            ..Self::unreachable(message)
        }
    }

    pub(super) fn transport(error: &kube::Error) -> Self {
        let root = std::iter::successors(Some(error as &dyn std::error::Error), |error| {
            (*error).source()
        })
        .last();
        let root =
            root.filter(|_| matches!(error, kube::Error::Service(_) | kube::Error::HyperError(_)));
        Self::unreachable(format!(
            "cannot reach the API server: {}",
            clip(
                &root.map_or_else(|| causes(error), ToString::to_string),
                300
            )
        ))
    }

    pub(crate) fn from_response(code: u16, body: &[u8]) -> Self {
        let status: Status = serde_json::from_slice(body).unwrap_or_default();
        let message = status.message.unwrap_or_else(|| {
            let text = String::from_utf8_lossy(body);
            // A health check lists what passed as well.
            let failed: Vec<_> = text
                .lines()
                .filter(|line| !line.starts_with("[+]"))
                .collect();
            format!(
                "the API server answered {code}: {}",
                clip(&failed.join("; "), 300)
            )
        });
        let message = if code == 401 {
            format!("{message}: the API server refuses the agent's credential")
        } else {
            message
        };
        Self {
            code,
            message,
            details: Box::new(status.details.unwrap_or_default()),
            note: None,
        }
    }

    /// Notes the response's Retry-After, which a proxy sends without a Status that repeats it.
    pub(super) fn with_retry_after(mut self, pause: Option<Duration>) -> Self {
        if let Some(pause) = pause {
            self.details.retry_after_seconds = Some(pause.as_secs().try_into().unwrap_or(i32::MAX));
        }
        self
    }

    /// How long the server wants to be left alone.
    pub(super) fn retry_after(&self) -> Option<Duration> {
        Some(Duration::from_secs(
            self.details.retry_after_seconds?.try_into().ok()?,
        ))
    }

    /// The server knows the kind and says that this object is not there. A bare 404 says only that a path is not served.
    pub(crate) fn is_absence_of(&self, name: &str) -> bool {
        self.code == 404 && self.details.name.as_deref() == Some(name)
    }

    pub(crate) fn is_conflict(&self) -> bool {
        self.code == 409
    }

    /// What the server says of each field that an apply without force would take from another manager.
    pub(crate) fn field_conflicts(&self) -> impl Iterator<Item = &str> {
        let causes = self.details.causes.iter().flatten();
        let conflicts =
            causes.filter(|cause| cause.reason.as_deref() == Some("FieldManagerConflict"));
        conflicts.filter_map(|cause| cause.message.as_deref())
    }

    /// Asking again will not help until somebody changes RBAC, or the API gains the verb.
    pub(crate) fn is_not_allowed(&self) -> bool {
        matches!(self.code, 403 | 405)
    }

    /// The words for a request that carried a Secret: the server's own only where they cannot have come from it.
    pub(crate) fn without_values(&self) -> String {
        let is_rbac = self.code == 403
            && self.message.contains(" is forbidden: User \"")
            && !self.message.contains("denied");
        // A quota only counts Secrets.
        let is_quota = self.code == 403
            && self.message.starts_with("secrets \"")
            && self.message.contains("\" is forbidden: exceeded quota: ");
        if matches!(self.code, 0 | 401 | 404 | 429 | 503)
            && !self.message.contains("denied")
            && !self.message.contains("webhook")
            || is_rbac
            || is_quota
        {
            return self.message.clone();
        }
        let quoted_after = |lead: &str| {
            Some(
                self.message
                    .split_once(lead)?
                    .1
                    .split(['"', '\''])
                    .next()?
                    .to_owned(),
            )
        };
        let refuser = [
            "admission webhook \"",
            "calling webhook \"",
            "ValidatingAdmissionPolicy '",
        ]
        .into_iter()
        .find_map(quoted_after);
        let causes = self
            .details
            .causes
            .iter()
            .flatten()
            .filter(|_| refuser.is_none());
        let fields: Vec<_> = causes
            .filter_map(|cause| {
                Some(format!(
                    "{} ({})",
                    cause.field.as_ref()?,
                    cause.reason.as_ref()?
                ))
            })
            .collect();
        let by = refuser
            .map(|name| format!(" by {}", clip(&name, 253)))
            .unwrap_or_default();
        let at = if fields.is_empty() {
            String::new()
        } else {
            format!(" at {}", fields.join(", "))
        };
        format!(
            "refused{by} with status {}{at}; the server's own words are left out, as they may quote a secret; \
             to see them, apply the object with kubectl --dry-run=server",
            self.code
        )
    }
}
