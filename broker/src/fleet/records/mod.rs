//! What is stored. The serde names are the store's format: every field and variant states its own,
//! and `golden` pins them. A new field needs a default. It also raises the format, as a broker
//! drops the fields that it does not know. So does a new field of `WorkSpec`, which is decoded and
//! encoded again. `docs/storage.md` says how to raise the format.

mod assignments;
mod auth;
mod broker;
mod charts;
mod clusters;
mod credentials;
mod encoding;
#[cfg(test)]
mod golden;
mod history;
mod holds;
mod inventory;
mod keys;
mod meta;
pub(crate) mod notifiers;
mod platforms;
mod removal;
mod revisions;
mod rollouts;
mod schedules;
mod sources;
mod works;

pub(crate) use assignments::{
    Assignment, Desired, Divergence, RenderState, Rendering, Report, Shares,
};
pub(crate) use auth::{Grant, JoinGrant, Revocation, Token, Workspace, WorkspaceSecrets};
pub(crate) use broker::{Authority, BrokerLease, Generation, RestoreHistory};
pub(crate) use charts::{Chart, ChartOutput, ClusterChart, RunningChart};
pub(crate) use clusters::{
    AgentStatus, Applicant, Cluster, ClusterSecrets, ClusterSettings, DivergedWork, Member, Share,
    Taint,
};
pub(crate) use credentials::{Credential, CredentialSpec};
pub(crate) use encoding::Encoded;
pub(crate) use history::{Departure, History, KEEP_BY_RULE, ObjectMove, Place};
pub(crate) use holds::{
    Freeze, FreezeKey, FreezeScope, Pin, Window, WithheldChange, WithheldDirective,
};
pub(crate) use inventory::{Fingerprint, Fingerprints, Inventory, ObjectSet};
pub(crate) use keys::{AssignmentKey, Key};
pub(crate) use meta::{Meta, new_uid};
pub(crate) use notifiers::{Notifier, NotifierFormat, NotifierSpec, NotifierState, NotifierStatus};
pub(crate) use platforms::Platform;
pub(crate) use removal::{MarkedObject, RemovalSpec};
pub(crate) use revisions::{ContentSummary, Dependency, RequiredVariables, Revision, Template};
pub(crate) use rollouts::{LAST_STAGE, Phase, Rollout, RolloutProgress, Step};
pub(crate) use schedules::{
    Allotment, Displacement, Reservation, Schedule, Shortfall, Timer, Trouble,
};
pub(crate) use sources::{AppliedRevision, Source, SyncFailure};
pub(crate) use works::{DeleteRequest, Owner, Work};
