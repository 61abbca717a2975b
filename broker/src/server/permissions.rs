//! Who may call what. A call that is not in the table is refused.

use std::time::Duration;

use tonic::Status;
use towline_common::{model::states::Role, runtime::refusal::Refusal};

use crate::{
    auth::{Caller, check_agent, check_expiry},
    fleet::Fleet,
    pki::AgentCertificate,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Need {
    /// Health, reflection, and `Register`, which checks its own token.
    Nothing,
    Agent,
    /// An agent whose record the store may have lost.
    ReturningAgent,
    /// An agent whose certificate may have expired, within the grace, or may be its fallback certificate.
    RenewingAgent,
    /// Another broker of the same store.
    Peer,
    Role(Role),
    BrokerAdmin,
}

pub(super) fn need(path: &str) -> Option<Need> {
    let (service, method) = path.strip_prefix('/')?.split_once('/')?;
    if matches!(
        service,
        "grpc.health.v1.Health"
            | "grpc.reflection.v1.ServerReflection"
            | "grpc.reflection.v1alpha.ServerReflection"
    ) {
        return Some(Need::Nothing);
    }
    Some(match (service.strip_prefix("towline.v1.")?, method) {
        ("AgentService", "Register") => Need::Nothing,
        ("AgentService", "RenewCertificate") => Need::RenewingAgent,
        ("AgentService", "SyncWork") => Need::ReturningAgent,
        ("AgentService", "ReportStatus" | "SyncServices" | "Tunnel" | "RunErrand") => Need::Agent,
        ("PeerErrandService" | "PeerExportService" | "PeerTunnelService", _) => Need::Peer,

        ("BrokerService", "GetInfo")
        | ("ClusterService", "ListClusters" | "GetCluster" | "WatchClusters")
        | ("EventService", "ListEvents" | "WatchEvents")
        | ("ExportService", "ListServices")
        | ("PreviewService", "RenderWork")
        | ("WorkspaceService", "GetWorkspace")
        | ("WorkService", "ExplainPlacement" | "ListRevisions")
        | ("WorkService", "GetWork" | "ListWorks" | "WatchWorks" | "ListAssignments") => {
            Need::Role(Role::Viewer)
        }

        ("ClusterService", "LabelCluster" | "ConfigureCluster" | "TaintCluster")
        | ("PreviewService", "DiffWorks")
        | ("WorkService", "PauseRollout" | "ResumeRollout" | "PromoteRollout" | "UndoRollout")
        | ("WorkService", "ApplyWork" | "ApplyWorks" | "DeleteWork") => Need::Role(Role::Editor),

        (
            "ClusterService",
            "ApplyClusters" | "ApproveCluster" | "DenyCluster" | "DeleteCluster",
        )
        | ("ClusterService", "ShareCluster" | "AcceptCluster" | "UnshareCluster")
        | ("WorkspaceService", "ConfigureWorkspace")
        | (
            "TokenService",
            "CreateJoinToken" | "CreateAccessToken" | "ListTokens" | "RevokeToken",
        ) => Need::Role(Role::Admin),

        ("BackupService", "CreateBackup")
        | ("RecoveryService", "PlanRecovery" | "Recover")
        | ("BrokerService", "RotateCa")
        | ("WorkspaceService", "CreateWorkspace" | "ListWorkspaces" | "DeleteWorkspace") => {
            Need::BrokerAdmin
        }
        _ => return None,
    })
}

impl Caller {
    pub(super) fn authorise(&self, need: Need) -> Result<(), Status> {
        let (needed, cure) = match need {
            Need::Role(role) if self.role >= role => return Ok(()),
            Need::BrokerAdmin if self.home.is_none() => return Ok(()),
            Need::Role(role) => (
                format!("the role {role}"),
                "an admin can make another token",
            ),
            _ => (
                "the broker's admin".into(),
                "that credential is in the broker's admin.yaml",
            ),
        };
        Err(Status::permission_denied(format!(
            "this call needs {needed}; {} is a workspace's {}, and {cure}",
            self.user, self.role
        )))
    }
}

pub(super) fn check_agent_call(
    fleet: &Fleet,
    certificate: &AgentCertificate,
    need: Need,
    grace: Duration,
) -> Result<(), Status> {
    if need == Need::ReturningAgent && fleet.is_unrecorded(&certificate.identity) {
        // A retired CA's key could have made this one up. A real agent comes back with its fallback certificate.
        if certificate.identity.generation < fleet.authority.generation() {
            let problem = "the store has no record of this identity, and its certificate is from a retired CA";
            return Err(Refusal::IdentityRefused.status(problem));
        }
        // It gets no further than asking for approval.
        return check_expiry(certificate, Some(grace));
    }
    check_agent(
        fleet,
        certificate,
        (need == Need::RenewingAgent).then_some(grace),
    )
}
