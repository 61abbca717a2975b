//! The fixed words of the API, as types.

use crate::words;

words! {
    pub enum ClusterState { Pending, Ready, NotReady, Unknown, Removing }
}

words! {
    pub enum WorkState { Deleting, Failed, Pending, Progressing, Unknown, Healthy }
}

words! {
    pub enum AssignmentState { Pending, Progressing, Healthy, Failed, Diverged, Deleting, Unknown }
}

words! {
    /// In the order in which they need attention.
    pub enum ObjectState { Failed, Deleting, Progressing, Pending, Kept, Healthy }
}

words! {
    /// Each may do all that those before it may.
    pub enum Role { Viewer = "viewer", Editor = "editor", Admin = "admin" }
}

words! {
    pub enum WatchStep { Reset, Changed, Deleted, Synced }
}

words! {
    pub enum Outcome { Created = "created", Configured = "configured", Unchanged = "unchanged" }
}

words! {
    /// What an agent can do, as its hello names it.
    pub enum Capability {
        Work = "work.v1",
        SafeChange = "work.v2",
        Status = "status.v1",
        Errand = "errand.v1",
        Tunnel = "tunnel.v1",
        Services = "services.v1",
    }
}

words! {
    pub enum RolloutState { Progressing, AwaitingApproval, Soaking, Paused, Halted, RolledBack, Completed }
}

words! {
    pub enum StageState { Pending, AwaitingApproval, Progressing, Soaking, Passed, Halted }
}

words! {
    pub enum RevisionOutcome { Progressing, Completed, Superseded, Halted, RolledBack }
}

words! {
    pub enum TaintEffect { NoSchedule, NoExecute }
}

/// The key of the `NoSchedule` taint that a cordon is.
pub const CORDON: &str = "towline.dev/cordoned";

words! {
    /// Whose word counts in a recovery.
    pub enum Accept { Agent, Broker }
}

words! {
    pub enum RecoveryAction { Restore, Overrule, Remove, Skip }
}

words! {
    pub enum TokenState { Active, Spent, Expired }
}

words! {
    /// Why a diff is not the whole truth for some clusters.
    pub enum DiffProblem { RenderFailed, Offline, Unsupported, Unanswered }
}

/// The reason of a cluster that asks to join, or to replace one.
pub const AWAITING_APPROVAL: &str = "AwaitingApproval";
/// The reason of a cluster whose agent cannot write its own namespace, Lease or Secrets.
pub const AGENT_CANNOT_WRITE: &str = "AgentCannotWrite";
/// The reason of the event that an agent has carried out a tombstone.
pub const WORK_REMOVED: &str = "WorkRemoved";
