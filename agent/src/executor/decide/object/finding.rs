//! What there is to say of one object, and what an API server's refusal means for it.

use std::borrow::Cow;

use towline_common::{
    model::{manifest::ObjectId, states::ObjectState, text::clip},
    string_enum,
};

use super::immutable;
use crate::member::ApiError;

const MAX_MESSAGE_BYTES: usize = 1024;

// The reasons that `health` gives and later decisions depend on.

/// Of a Job that is Healthy without having run.
pub(crate) const JOB_SUSPENDED: &str = "JobSuspended";
/// Of a custom resource whose controller has written nothing.
pub(crate) const NO_STATUS: &str = "NoStatus";
/// Of a PersistentVolumeClaim that has no volume.
pub(crate) const NOT_BOUND: &str = "NotBound";
/// Of an object whose status is about an older generation.
pub(crate) const NOT_OBSERVED: &str = "NotObserved";
/// Of a workload that has other pods than its spec wants.
pub(crate) const ROLLING_OUT: &str = "RollingOut";
/// Of a PodDisruptionBudget that waits for pods.
pub(crate) const INSUFFICIENT_PODS: &str = "InsufficientPods";
/// Of whatever the agent has yet to look at.
pub(crate) const CHECKING: &str = "Checking";
/// Of an object whose write is under way.
pub(crate) const APPLYING: &str = "Applying";
/// Of an object whose removal is under way.
pub(crate) const PRUNING: &str = "Pruning";
/// Of an object that is removed once the agent has saved its Work.
pub(crate) const SAVING: &str = "Saving";

/// One object's state, with the reason and the message that its status shows.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Finding {
    pub(crate) state: ObjectState,
    pub(crate) reason: Cow<'static, str>,
    pub(crate) message: String,
}

/// Whether a message about an object may quote its values.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sensitivity {
    /// It may, unless the object is of the kind Secret.
    Plain,
    Secret,
}

impl Sensitivity {
    pub(crate) fn secret_if(holds_secrets: bool) -> Self {
        if holds_secrets {
            Self::Secret
        } else {
            Self::Plain
        }
    }
}

/// What the server says of a node port or cluster IP that another Service has.
pub(crate) const ALLOCATED: &str = "is already allocated";

string_enum! {
    /// Why a request failed. It is the reason that a status shows.
    pub(crate) enum Cause {
        WebhookFailed,
        AdmissionDenied,
        Forbidden,
        NamespaceMissing,
        KindNotServed,
        FieldConflict,
        Retrying,
        Immutable,
        Invalid,
        ApiUnavailable,
    }
}

impl Cause {
    pub(crate) fn of(error: &ApiError, id: &ObjectId) -> Self {
        let says = |words: &str| error.message.contains(words);
        let is_about_namespace =
            error.details.kind.as_deref() == Some("namespaces") && id.kind != "Namespace";
        let is_schema_error =
            says("failed to create typed patch object") || says("strict decoding error");
        let is_denied = says("denied the request") || says("ValidatingAdmissionPolicy '");
        match error.code {
            _ if says("failed calling webhook") => Self::WebhookFailed,
            code if (is_denied || code == 422) && immutable::is_said_by(error) => Self::Immutable,
            _ if is_denied => Self::AdmissionDenied,
            401 | 403 => Self::Forbidden,
            404 if is_about_namespace => Self::NamespaceMissing,
            404 | 405 => Self::KindNotServed,
            409 if error.field_conflicts().next().is_some() => Self::FieldConflict,
            409 => Self::Retrying,
            code if matches!(code, 400 | 413 | 422) || is_schema_error || says("too large") => {
                Self::Invalid
            }
            _ => Self::ApiUnavailable,
        }
    }

    /// Only a fault in the manifest itself is Failed: anything else may be cured on the cluster.
    fn state(self) -> ObjectState {
        if matches!(self, Self::Immutable | Self::Invalid) {
            ObjectState::Failed
        } else {
            ObjectState::Progressing
        }
    }
}

impl Finding {
    pub(crate) const HEALTHY: Self = Self {
        state: ObjectState::Healthy,
        reason: Cow::Borrowed(""),
        message: String::new(),
    };

    pub(crate) fn new(
        state: ObjectState,
        reason: impl Into<Cow<'static, str>>,
        message: impl AsRef<str>,
    ) -> Self {
        let reason = match reason.into() {
            Cow::Owned(reason) => Cow::Owned(clip(&reason, 128)),
            fixed => fixed,
        };
        Self {
            state,
            reason,
            message: clip(message.as_ref(), MAX_MESSAGE_BYTES),
        }
    }

    pub(crate) fn failed(reason: impl Into<Cow<'static, str>>, message: impl AsRef<str>) -> Self {
        Self::new(ObjectState::Failed, reason, message)
    }

    pub(crate) fn progressing(
        reason: impl Into<Cow<'static, str>>,
        message: impl AsRef<str>,
    ) -> Self {
        Self::new(ObjectState::Progressing, reason, message)
    }

    pub(crate) fn of_error(error: &ApiError, id: &ObjectId) -> Self {
        Self::of_refusal(error, id, Sensitivity::Plain)
    }

    pub(crate) fn of_refusal(error: &ApiError, id: &ObjectId, sensitivity: Sensitivity) -> Self {
        let cause = Cause::of(error, id);
        let message = if sensitivity == Sensitivity::Secret || id.is("", "Secret") {
            error.without_values()
        } else {
            concise(error)
        };
        let cure = match cause {
            Cause::NamespaceMissing => {
                "; add the Namespace to the Work, or apply it with --create-namespace"
            }
            _ if error.message.contains(ALLOCATED) && !message.contains(ALLOCATED) => {
                "; it is already allocated"
            }
            _ => "",
        };
        let note = error
            .note
            .as_ref()
            .map(|note| format!("{note}: "))
            .unwrap_or_default();
        Self::new(cause.state(), cause.as_str(), note + &message + cure)
    }

    pub(crate) fn is(&self, cause: Cause) -> bool {
        self.reason == cause.as_str()
    }
}

/// The server quotes a whole pod template before it says what is wrong with it, so the middle of a
/// long cause goes.
fn concise(error: &ApiError) -> String {
    let causes = error
        .details
        .causes
        .as_deref()
        .filter(|causes| !causes.is_empty() && error.message.len() > MAX_MESSAGE_BYTES);
    let shorten = |text: &str, most: usize| {
        if text.len() <= most {
            return text.to_owned();
        }
        let tail = text.ceil_char_boundary(text.len() - most / 2);
        format!("{}{}", clip(text, most / 2), &text[tail..])
    };
    let Some(causes) = causes else {
        return shorten(&error.message, MAX_MESSAGE_BYTES);
    };
    let causes = causes.iter().map(|cause| {
        format!(
            "{}: {}",
            cause.field.as_deref().unwrap_or_default(),
            shorten(cause.message.as_deref().unwrap_or_default(), 200)
        )
    });
    causes.collect::<Vec<_>>().join("; ")
}
