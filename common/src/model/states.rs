//! The fixed words of the API, as types.

use crate::string_enum;

string_enum! {
    /// The state of a member cluster.
    pub enum ClusterState { Pending, Ready, NotReady, Unknown, Removing }
}

string_enum! {
    /// The state of a Work, over all its clusters.
    pub enum WorkState { Deleting, Failed, Degraded, Pending, Progressing, Unknown, Healthy }
}

string_enum! {
    /// The state of one Work on one cluster.
    pub enum AssignmentState {
        Pending, Progressing, Healthy, Failed, Degraded, Diverged, Deleting, Unknown
    }
}

string_enum! {
    /// The state of one object on a cluster, in the order in which they need attention.
    pub enum ObjectState { Failed, Deleting, Progressing, Pending, Kept, Healthy }
}

string_enum! {
    /// What a token may do. Each may do all that those before it may.
    pub enum Role { Viewer = "viewer", Editor = "editor", Admin = "admin" }
}

string_enum! {
    /// What a message of a watch stream says.
    pub enum WatchEventType { Reset, Changed, Deleted, Synced }
}

string_enum! {
    /// What an apply did, in the words of kubectl.
    pub enum ApplyOutcome {
        Created = "created", Configured = "configured", Unchanged = "unchanged"
    }
}

string_enum! {
    /// What an agent can do, as its hello names it.
    pub enum Capability {
        Work = "work.v1",
        SafeChange = "work.v2",
        Chart = "chart.v1",
        Hold = "hold.v1",
        Check = "check.v1",
        Images = "images.v1",
        Delta = "delta.v1",
        Fit = "fit.v1",
        Status = "status.v1",
        Query = "errand.v1",
        Tunnel = "tunnel.v1",
        Services = "services.v1",
    }
}

string_enum! {
    /// The state of a Source.
    pub enum SourceState { Suspended, Pending, Failed, Synced }
}

string_enum! {
    /// Why a Source has failed.
    pub enum SourceFailure {
        FetchFailed, VerificationFailed, InvalidDocuments, NeedsConfirmation, Refused
    }
}

string_enum! {
    /// The state of a revision's rollout.
    pub enum RolloutState {
        Progressing, AwaitingApproval, Soaking, Paused, Halted, RolledBack, Completed
    }
}

string_enum! {
    /// The state of one stage of a rollout.
    pub enum StageState { Pending, AwaitingApproval, Progressing, Soaking, Passed, Halted }
}

string_enum! {
    /// How far a revision got, as a Work's history shows it.
    pub enum RevisionOutcome { Progressing, Completed, Superseded, Halted, RolledBack }
}

string_enum! {
    /// What a cluster's taint does to the Works that do not tolerate it.
    pub enum TaintEffect { NoSchedule, NoExecute }
}

string_enum! {
    /// What a Work's replicas are divided by.
    pub enum DivideBy { Weights, Capacity, Packing }
}

string_enum! {
    /// What keeps changes from a cluster.
    pub enum HoldKind { Freeze, Pin, Window }
}

string_enum! {
    /// Whether a Work waits for its clusters' windows.
    pub enum WindowPolicy { Obey, Ignore }
}

string_enum! {
    /// What a stage's check last found on one cluster.
    pub enum CheckState { Pending, Passed, Breached, NoData, Error }
}

/// The key of the `NoSchedule` taint that a cordon is.
pub const CORDON: &str = "towline.dev/cordoned";

string_enum! {
    /// Whose word counts in a recovery.
    pub enum RecoverySource { Agent, Broker }
}

string_enum! {
    /// What a recovery does about one Work.
    pub enum RecoveryAction { Restore, Overrule, Remove, Skip }
}

string_enum! {
    /// Whether a token can still be used.
    pub enum TokenState { Active, Spent, Expired }
}

string_enum! {
    /// Why a diff is not the whole truth for some clusters.
    pub enum DiffProblem { RenderFailed, Offline, Unsupported, Unanswered }
}

/// The reason of a cluster that asks to join, or to replace one.
pub const AWAITING_APPROVAL: &str = "AwaitingApproval";
/// The reason of a cluster whose agent cannot write its own namespace, Lease or Secrets.
pub const AGENT_CANNOT_WRITE: &str = "AgentCannotWrite";
/// The reason of the event that an agent has carried out a tombstone.
pub const WORK_REMOVED: &str = "WorkRemoved";
/// The reason of an assignment from which a hold keeps a change.
pub const HELD: &str = "Held";

/// The reason of a HorizontalPodAutoscaler that wants more replicas than its maximum.
pub const AT_MAXIMUM: &str = "AtMaximum";

/// On a workload that has an autoscaler: the cluster's share of its divided replicas.
pub const REPLICA_SHARE_ANNOTATION: &str = "towline.dev/replica-share";
