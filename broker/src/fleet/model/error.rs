//! Why a decision is refused. The texts lack the advice that names a CLI command: `api::error` adds
//! that and the category, so convert to its `ApiError` before showing one.

use thiserror::Error;
use towline_common::model::{
    Invalid,
    clock::Time,
    names::Name,
    states::Role,
    text::{count, list_some, quote},
};

use super::objection::Objections;
use crate::fleet::records::Key;

pub(crate) type Result<T, E = DecisionError> = std::result::Result<T, E>;

/// The transaction that returns one of these is dropped.
#[derive(Debug, PartialEq, Error)]
pub(crate) enum DecisionError {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("it must be more than 0")]
    ZeroMaxConcurrent,
    #[error(transparent)]
    NotFound(#[from] NotFound),
    #[error("{kind} {name:?} {problem}")]
    Conflict {
        kind: &'static str,
        name: Name,
        problem: Conflict,
    },
    #[error("workspace {name:?} {problem}")]
    Workspace {
        name: Name,
        problem: WorkspaceProblem,
    },
    #[error("cluster {name:?} {problem}")]
    Cluster { name: Name, problem: ClusterProblem },
    #[error("source {name:?} {problem}")]
    Source { name: Name, problem: SourceProblem },
    #[error("notifier {0:?} already exists, with other settings")]
    NotifierExists(Name),
    #[error("work {work:?} belongs to source {owner:?}")]
    OwnedBySource { work: Name, owner: Name },
    #[error("work {work:?} {problem}")]
    Rollout { work: Name, problem: RolloutProblem },
    #[error("work {work:?} cannot be pinned on cluster {cluster:?}: {problem}")]
    Pin {
        work: Name,
        cluster: Name,
        problem: PinProblem,
    },
    #[error(transparent)]
    Join(#[from] JoinError),
    #[error(transparent)]
    Identity(#[from] IdentityError),
    #[error(
        "a newer session of this cluster has opened; is a second agent running with the same identity?"
    )]
    SessionSuperseded,
    #[error("this broker's lease on the store has lapsed")]
    LeaseLapsed,
    /// Another rotation was committed first, which makes this one needless.
    #[error("the CA was rotated by somebody else just now; there is no need to rotate it again")]
    CaAlreadyRotated,
    /// Another rotation was committed first, and did not go as far as this one must.
    #[error("the CA was rotated just now; try again")]
    CaChanged,
    #[error("{0}")]
    NeedsConfirmation(Objections),
}

#[derive(Debug, PartialEq, Error)]
pub(crate) enum NotFound {
    #[error("workspace {0:?} not found")]
    Workspace(Name),
    #[error("cluster {:?} not found in workspace {:?}", .0.name, .0.workspace)]
    Cluster(Key),
    #[error("work {:?} not found in workspace {:?}", .0.name, .0.workspace)]
    Work(Key),
    #[error("source {:?} not found in workspace {:?}", .0.name, .0.workspace)]
    Source(Key),
    #[error("credential {:?} not found in workspace {:?}", .0.name, .0.workspace)]
    Credential(Key),
    #[error("notifier {:?} not found in workspace {:?}", .0.name, .0.workspace)]
    Notifier(Key),
    #[error("there is no freeze of exactly {scope}")]
    Freeze { scope: String },
    #[error("work {work:?} is not pinned on cluster {cluster:?}")]
    Pin { work: Name, cluster: Name },
    #[error("work {:?} keeps no revision {number}", work.name)]
    Revision { work: Key, number: u32 },
    /// The id is not repeated: somebody may have pasted the whole token in its place.
    #[error("no token has this id in workspace {workspace:?}")]
    Token { workspace: Name },
    /// `asked_as` is the cluster's name in the caller's workspace.
    #[error("cluster {:?} has no such share", host.name)]
    Share { host: Key, asked_as: Name },
}

/// Somebody else wrote first; the caller may read again and retry.
#[derive(Debug, PartialEq, Error)]
pub(crate) enum Conflict {
    #[error("does not exist; leave out the expected version to create it")]
    Absent,
    #[error("already exists; read it, and give its version to change it")]
    Exists,
    #[error("has been changed: it is at version {version}; read it again")]
    Changed { version: u64 },
    #[error("was changed by somebody else just now; try again")]
    StaleDraft,
}

#[derive(Debug, PartialEq, Error)]
pub(crate) enum WorkspaceProblem {
    #[error("already exists")]
    Exists,
    #[error("always exists")]
    IsDefault,
    #[error(
        "still has {} and {}; delete those first",
        count(*clusters, "cluster"),
        count(*works, "work")
    )]
    NotEmpty { clusters: usize, works: usize },
    #[error("still has {}; delete those first", count(*.0, "source"))]
    HasSources(usize),
    #[error("is at the limit of {limit} {what}; delete one first")]
    Full { limit: usize, what: &'static str },
}

#[derive(Debug, PartialEq, Error)]
pub(crate) enum SourceProblem {
    #[error("acts with the role {needed}, so this needs that role; yours is {held}")]
    RoleTooLow { needed: Role, held: Role },
    #[error("is suspended")]
    Suspended,
    #[error(
        "is not waiting for a confirmation of that revision; its status says what it is at now"
    )]
    NotHeld,
}

#[derive(Debug, PartialEq, Error)]
pub(crate) enum ClusterProblem {
    #[error("belongs to another workspace")]
    DeletedByGuest,
    #[error("is not waiting for approval")]
    NoApplicant,
    #[error("cannot be shared: only its owner may share it")]
    SharedByGuest,
    #[error("cannot be shared: it has not joined, or is being removed")]
    NotShareable,
    #[error("cannot be shared: an earlier share with that workspace is still being removed")]
    ShareBeingRemoved,
    #[error("is not on offer")]
    NotOnOffer,
    #[error("is already accepted")]
    AlreadyAccepted,
}

#[derive(Debug, PartialEq, Error)]
pub(crate) enum PinProblem {
    #[error("it is not placed there, or is leaving")]
    NotPlaced,
    #[error("it runs nothing there yet; name a revision, or freeze it there")]
    RunsNothing,
    #[error("the cluster holds a revision that the store has lost; recover it first")]
    Diverged,
}

/// Why a rollout cannot be paused, resumed or promoted.
#[derive(Debug, PartialEq, Error)]
pub(crate) enum RolloutProblem {
    #[error("has no rollout; give its spec one, or set `suspend` to hold it")]
    NoRollout,
    #[error("is at revision {latest}, not {named}; look at that one before you promote it")]
    OtherRevision { latest: u32, named: u32 },
    #[error("was rolled back; apply a changed revision to try again")]
    RolledBack,
    #[error("is not paused, and has halted; look at its failures first")]
    Halted,
    #[error(
        "cannot be promoted, as its rollout has stopped: {why}; apply a changed revision, or resume a halt"
    )]
    Stopped { why: String },
    #[error("has no stage {}; it has {}", quote(named), list_some(stages))]
    NoSuchStage { named: String, stages: Vec<String> },
    #[error("has no stage left to promote")]
    NoStageLeft,
    #[error("is at stage {stage}, and not at the one that was named; promote {stage}, or wait")]
    OtherStage { stage: String },
    #[error("waits for the approval of stage {stage}, which comes before it can pass")]
    NotApproved { stage: String },
    #[error("has nothing to promote: clusters of stage {stage} are still taking the revision")]
    StageInProgress { stage: String },
}

/// Why a cluster may not join. A `Name` is the one that it asked for, unless the variant says
/// otherwise.
#[derive(Debug, PartialEq, Error)]
pub(crate) enum JoinError {
    #[error("the join token is not valid: it is wrong, revoked or from another broker")]
    UnknownToken,
    #[error("this is not a join token")]
    NotAJoinToken,
    #[error("the join token expired at {0}; make a new one")]
    TokenExpired(Time),
    #[error("the join token is spent: it has no uses left; make a new one")]
    TokenSpent,
    #[error("the token that cluster {0:?} asked with has been revoked; deny the request")]
    TokenRevoked(Name),
    #[error("the join token is bound to the name {bound:?}")]
    OtherName { bound: Name },
    #[error("the join token is bound to no name")]
    NameRequired,
    #[error("the request to join as {0:?} was denied; it takes a new join token to ask again")]
    Denied(Name),
    #[error("the store has this cluster under another name; delete that record")]
    RecordedUnderOtherName,
    #[error(
        "this cluster has already joined as {joined:?}; delete that record before it joins as {asked:?}"
    )]
    AlreadyJoined { joined: Name, asked: Name },
    #[error("this cluster has already joined another workspace, whose admin can share it")]
    JoinedOtherWorkspace,
    #[error("cluster {0:?} is being removed")]
    BeingRemoved(Name),
    #[error("the name {name:?} is held by the cluster whose kube-system UID is {member_uid}")]
    NameTaken { name: Name, member_uid: String },
    #[error("a record named {0:?} exists")]
    RecordExists(Name),
}

/// Why a certificate from the broker's own CA does not count.
#[derive(Debug, PartialEq, Error)]
pub(crate) enum IdentityError {
    #[error(
        "this credential belongs to cluster {cluster:?}, whose kube-system UID is {member_uid}; it was copied to another cluster"
    )]
    Copied { cluster: Name, member_uid: String },
    #[error("cluster {cluster:?} has moved to a newer CA, so this certificate is retired")]
    Retired { cluster: Name },
    #[error("this identity was revoked at {time}, when cluster {cluster:?} was replaced")]
    Replaced { cluster: Name, time: Time },
    #[error("this identity was revoked at {time}, when cluster {cluster:?} was deleted")]
    Deleted { cluster: Name, time: Time },
    #[error(
        "the broker's store has no record of this identity of cluster {cluster:?}, as after a restore"
    )]
    Unrecorded { cluster: Name },
}

/// An empty `expected` asks for nothing, and "0" for absence. `kind` is such as "work".
pub(crate) fn check_version(
    kind: &'static str,
    key: &Key,
    expected: &str,
    actual: Option<u64>,
) -> Result<()> {
    if expected.is_empty() || expected == actual.unwrap_or(0).to_string() {
        return Ok(());
    }
    let problem = match actual {
        None => Conflict::Absent,
        Some(_) if expected == "0" => Conflict::Exists,
        Some(version) => Conflict::Changed { version },
    };
    Err(DecisionError::Conflict {
        kind,
        name: key.name.clone(),
        problem,
    })
}

impl ClusterProblem {
    pub(crate) fn of(self, cluster: &Key) -> DecisionError {
        DecisionError::Cluster {
            name: cluster.name.clone(),
            problem: self,
        }
    }
}

impl SourceProblem {
    pub(crate) fn of(self, source: &Key) -> DecisionError {
        DecisionError::Source {
            name: source.name.clone(),
            problem: self,
        }
    }
}

impl WorkspaceProblem {
    pub(crate) fn of(self, workspace: &Name) -> DecisionError {
        DecisionError::Workspace {
            name: workspace.clone(),
            problem: self,
        }
    }
}
