//! A request that the API server refused, or never answered.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Status, StatusCause, StatusDetails};
use towline_common::model::text::{causes, clip};

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ApiError {
    /// 0 if no request was made, or no answer could be read.
    pub(crate) code: u16,
    /// The server's own words, which may quote the object.
    pub(crate) message: String,
    pub(crate) details: Box<StatusDetails>,
    /// The agent's own words on it, which quote nothing.
    pub(crate) note: Option<String>,
}

impl ApiError {
    /// A failure for which the server gave no status.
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
        let cause = match error {
            kube::Error::Service(_) | kube::Error::HyperError(_) => root_cause(error).to_string(),
            _ => causes(error),
        };
        Self::unreachable(format!(
            "cannot reach the API server: {}",
            clip(&cause, 300)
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
        let seconds = self.details.retry_after_seconds?.try_into().ok()?;
        Some(Duration::from_secs(seconds))
    }

    /// The server knows the kind and says that this object is not there. A bare 404 says only that
    /// a path is not served.
    pub(crate) fn is_absence_of(&self, name: &str) -> bool {
        self.code == 404 && self.details.name.as_deref() == Some(name)
    }

    pub(crate) fn is_conflict(&self) -> bool {
        self.code == 409
    }

    /// What the server says of each field that an apply without force would take from another
    /// manager.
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

    /// The words for a request that carried a Secret: the server's own only where they cannot have
    /// come from it.
    pub(crate) fn without_values(&self) -> String {
        if self.cannot_quote_object() {
            return self.message.clone();
        }
        let detail = match self.admission_controller() {
            Some(name) => format!("by {} with status {}", clip(name, 253), self.code),
            None => format!("with status {}{}", self.code, self.refused_fields()),
        };
        format!(
            "refused {detail}; the server's own words are left out, as they may quote a secret; \
             to see them, apply the object with kubectl --dry-run=server"
        )
    }

    /// Whether the message is of a kind that Kubernetes words itself, without the object's values.
    fn cannot_quote_object(&self) -> bool {
        let message = &self.message;
        let is_denial = message.contains("denied");
        match self.code {
            0 | 401 | 404 | 429 | 503 => !is_denial && !message.contains("webhook"),
            403 => {
                let is_rbac = message.contains(" is forbidden: User \"") && !is_denial;
                // A quota only counts Secrets.
                let is_quota = message.starts_with("secrets \"")
                    && message.contains("\" is forbidden: exceeded quota: ");
                is_rbac || is_quota
            }
            _ => false,
        }
    }

    /// The name of the webhook or the admission policy that refused the request.
    fn admission_controller(&self) -> Option<&str> {
        const PREFIXES: [&str; 3] = [
            "admission webhook \"",
            "calling webhook \"",
            "ValidatingAdmissionPolicy '",
        ];
        PREFIXES.into_iter().find_map(|prefix| {
            let (_, rest) = self.message.split_once(prefix)?;
            rest.split(['"', '\'']).next()
        })
    }

    /// " at FIELD (REASON), ...", or nothing if the server names no field.
    fn refused_fields(&self) -> String {
        let mut fields = Vec::new();
        for cause in self.details.causes.iter().flatten() {
            if let (Some(field), Some(reason)) = (&cause.field, &cause.reason) {
                fields.push(format!("{field} ({reason})"));
            }
        }
        if fields.is_empty() {
            return String::new();
        }
        format!(" at {}", fields.join(", "))
    }
}

fn root_cause(mut error: &dyn std::error::Error) -> &dyn std::error::Error {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}
