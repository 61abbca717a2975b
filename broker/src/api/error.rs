//! Gives each refused decision its category, and the advice that names a command.

use towline_common::{model::Invalid, runtime::refusal::Refusal};

use crate::fleet::model::error::{
    ClusterProblem, DecisionError, IdentityError, JoinError, NotFound, SourceProblem,
    WorkspaceProblem,
};

/// A refusal as a caller gets it.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum ApiError {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{message}")]
    NotFound {
        kind: &'static str,
        name: String,
        message: String,
    },
    #[error("{0}")]
    AlreadyExists(String),
    /// Somebody else wrote first; the caller may read again and retry.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Precondition(String),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Unavailable(String),
    #[error("{1}")]
    Refused(Refusal, String),
}

impl From<DecisionError> for ApiError {
    fn from(error: DecisionError) -> Self {
        Self::from(&error)
    }
}

impl From<&DecisionError> for ApiError {
    fn from(error: &DecisionError) -> Self {
        let message = match advice(error) {
            Some(advice) => format!("{error}{advice}"),
            None => error.to_string(),
        };
        match error {
            DecisionError::Invalid(invalid) => Self::Invalid(invalid.clone()),
            DecisionError::ZeroMaxConcurrent => {
                Invalid::new("spec.rollout.maxConcurrent", message).into()
            }
            DecisionError::NotFound(missing) => not_found(missing, message),
            DecisionError::Conflict { .. } | DecisionError::CaAlreadyRotated => {
                Self::Conflict(message)
            }
            DecisionError::Workspace {
                problem: WorkspaceProblem::Exists,
                ..
            }
            | DecisionError::NotifierExists(_) => Self::AlreadyExists(message),
            DecisionError::Source {
                problem: SourceProblem::RoleTooLow { .. },
                ..
            } => Self::Denied(message),
            DecisionError::Workspace { .. }
            | DecisionError::Source { .. }
            | DecisionError::OwnedBySource { .. }
            | DecisionError::Cluster { .. }
            | DecisionError::Pin { .. }
            | DecisionError::Rollout { .. } => Self::Precondition(message),
            DecisionError::Join(error) => join_refused(error, message),
            DecisionError::Identity(IdentityError::Unrecorded { .. }) => Self::Denied(message),
            DecisionError::Identity(_) => Self::Refused(Refusal::IdentityRefused, message),
            DecisionError::SessionSuperseded => Self::Refused(Refusal::Superseded, message),
            DecisionError::LeaseLapsed | DecisionError::CaChanged => Self::Unavailable(message),
            DecisionError::NeedsConfirmation(_) => {
                Self::Refused(Refusal::NeedsConfirmation, message)
            }
        }
    }
}

fn not_found(missing: &NotFound, message: String) -> ApiError {
    let (kind, name) = match missing {
        NotFound::Workspace(name) => ("workspace", name.to_string()),
        NotFound::Cluster(key) => ("cluster", key.to_string()),
        NotFound::Work(key) => ("work", key.to_string()),
        NotFound::Source(key) => ("source", key.to_string()),
        NotFound::Credential(key) => ("credential", key.to_string()),
        NotFound::Notifier(key) => ("notifier", key.to_string()),
        NotFound::Freeze { scope } => ("freeze", scope.clone()),
        NotFound::Pin { work, cluster } => ("pin", format!("{work}@{cluster}")),
        NotFound::Revision { work, number } => ("revision", format!("{work}/{number}")),
        NotFound::Token { .. } => ("token", String::new()),
        NotFound::Share { host, .. } => ("share", host.to_string()),
    };
    ApiError::NotFound {
        kind,
        name,
        message,
    }
}

fn join_refused(error: &JoinError, message: String) -> ApiError {
    match error {
        JoinError::UnknownToken
        | JoinError::NotAJoinToken
        | JoinError::TokenExpired(_)
        | JoinError::TokenSpent => ApiError::Unauthenticated(message),
        JoinError::TokenRevoked(_) => ApiError::Precondition(message),
        JoinError::OtherName { .. } | JoinError::Denied(_) => ApiError::Denied(message),
        JoinError::NameRequired => Invalid::new("clusterName", message).into(),
        JoinError::RecordedUnderOtherName
        | JoinError::AlreadyJoined { .. }
        | JoinError::JoinedOtherWorkspace
        | JoinError::BeingRemoved(_)
        | JoinError::NameTaken { .. }
        | JoinError::RecordExists(_) => ApiError::AlreadyExists(message),
    }
}

/// What follows the error's own text, with its punctuation.
fn advice(error: &DecisionError) -> Option<String> {
    match error {
        DecisionError::ZeroMaxConcurrent => {
            Some("; `towline rollout pause` stops a rollout".into())
        }
        DecisionError::NotFound(missing) => Some(format!("; see `{}`", listing_command(missing))),
        DecisionError::Cluster { name, problem } => match problem {
            ClusterProblem::DeletedByGuest => {
                Some(format!("; use `towline cluster unshare {name}`"))
            }
            ClusterProblem::AlreadyAccepted => Some("; use `towline label cluster`".into()),
            _ => None,
        },
        DecisionError::Source {
            name,
            problem: SourceProblem::Suspended,
        } => Some(format!("; `towline source resume {name}` fetches it again")),
        DecisionError::NotifierExists(_) => {
            Some("; --replace changes them, and keeps its backlog".into())
        }
        DecisionError::OwnedBySource { work, owner } => Some(format!(
            "; change it in that repository, stop its changes with `towline freeze --work {work}`, \
             or release it with `towline delete source {owner}`, which keeps its Works"
        )),
        DecisionError::Join(error) => join_advice(error),
        DecisionError::Identity(IdentityError::Unrecorded { cluster }) => Some(format!(
            "; workloads stay, and `towline cluster approve {cluster}` lets it in again"
        )),
        _ => None,
    }
}

fn listing_command(missing: &NotFound) -> String {
    match missing {
        NotFound::Workspace(_) => "towline workspace list".into(),
        NotFound::Cluster(_) => "towline get clusters".into(),
        NotFound::Work(_) => "towline get works".into(),
        NotFound::Source(_) => "towline get sources".into(),
        NotFound::Credential(_) => "towline credential list".into(),
        NotFound::Notifier(_) => "towline notifier list".into(),
        NotFound::Freeze { .. } => "towline get freezes".into(),
        NotFound::Pin { cluster, .. } => format!("towline status --cluster {cluster}"),
        NotFound::Revision { work, .. } => format!("towline rollout history {}", work.name),
        NotFound::Token { .. } => "towline token list".into(),
        NotFound::Share { asked_as, .. } => format!("towline status --cluster {asked_as}"),
    }
}

fn join_advice(error: &JoinError) -> Option<String> {
    match error {
        JoinError::NameRequired => Some(", so --cluster-name is required".into()),
        JoinError::BeingRemoved(_) => Some("; wait for that, or delete it without --purge".into()),
        JoinError::NameTaken { name, .. } => Some(format!(
            "; to take its place, use a token from \
             `towline token create --cluster {name} --replace`"
        )),
        JoinError::RecordExists(name) => Some(format!(
            "; to claim it, use a token from `towline token create --cluster {name}`"
        )),
        _ => None,
    }
}
