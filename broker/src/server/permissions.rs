//! Who may call what. A call that is not in the table is refused.

use towline_common::model::states::Role;

/// What a call needs of its sender.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Permission {
    /// Health, reflection, and `Register`, which checks its own token.
    Anyone,
    Agent,
    /// An agent whose record the store may have lost.
    ReturningAgent,
    /// An agent whose certificate may have expired, within the grace, or may be its fallback
    /// certificate.
    RenewingAgent,
    /// Another broker of the same store.
    Peer,
    /// A token with at least this role.
    Role(Role),
    BrokerAdmin,
}

/// `path` is `/PACKAGE.SERVICE/METHOD`.
pub(super) fn required_for(path: &str) -> Option<Permission> {
    let (service, method) = path.strip_prefix('/')?.split_once('/')?;
    if matches!(
        service,
        "grpc.health.v1.Health"
            | "grpc.reflection.v1.ServerReflection"
            | "grpc.reflection.v1alpha.ServerReflection"
    ) {
        return Some(Permission::Anyone);
    }
    Some(match (service.strip_prefix("towline.v1.")?, method) {
        ("AgentService", "Register") => Permission::Anyone,
        ("AgentService", "RenewCertificate") => Permission::RenewingAgent,
        ("AgentService", "SyncWork") => Permission::ReturningAgent,
        ("AgentService", "ReportStatus" | "SyncServices" | "Tunnel" | "RunErrand") => {
            Permission::Agent
        }
        ("PeerErrandService" | "PeerExportService" | "PeerTunnelService", _) => Permission::Peer,

        ("BrokerService", "GetInfo")
        | ("ClusterService", "ListClusters" | "GetCluster" | "WatchClusters")
        | ("EventService", "ListEvents" | "WatchEvents")
        | ("ExportService", "ListServices")
        | ("HoldService", "ListFreezes")
        | ("PreviewService", "RenderWork" | "DiffRevisions")
        | ("SourceService", "GetSource" | "ListSources")
        | ("WorkspaceService", "GetWorkspace")
        | (
            "WorkService",
            "ExplainPlacement" | "ListRevisions" | "WatchAssignments" | "ListImages",
        )
        | ("WorkService", "GetWork" | "ListWorks" | "WatchWorks" | "ListAssignments") => {
            Permission::Role(Role::Viewer)
        }

        ("ClusterService", "LabelCluster" | "ConfigureCluster" | "TaintCluster")
        | ("CredentialService", "ListCredentials")
        | ("HoldService", "SetFreeze" | "Thaw" | "PinCluster" | "UnpinCluster")
        | ("NotifierService", "ListNotifiers")
        | ("PreviewService", "DiffWorks")
        | ("SourceService", "ApplySource" | "DeleteSource")
        | ("SourceService", "SyncSource" | "SuspendSource" | "ResumeSource")
        | ("WorkService", "PauseRollout" | "ResumeRollout" | "PromoteRollout" | "UndoRollout")
        | (
            "WorkService",
            "ApplyWork" | "ApplyWorks" | "PatchWork" | "DeleteWork" | "RebalanceWork",
        ) => Permission::Role(Role::Editor),

        (
            "ClusterService",
            "ApplyClusters" | "ApproveCluster" | "DenyCluster" | "DeleteCluster",
        )
        | ("ClusterService", "ShareCluster" | "AcceptCluster" | "UnshareCluster")
        | ("CredentialService", "SetCredential" | "DeleteCredential")
        | ("NotifierService", "AddNotifier" | "TestNotifier" | "DeleteNotifier")
        | ("WorkspaceService", "ConfigureWorkspace")
        | (
            "TokenService",
            "CreateJoinToken" | "CreateAccessToken" | "ListTokens" | "RevokeToken",
        ) => Permission::Role(Role::Admin),

        ("BackupService", "CreateBackup")
        | ("RecoveryService", "PlanRecovery" | "Recover")
        | ("BrokerService", "RotateCa")
        | ("WorkspaceService", "CreateWorkspace" | "ListWorkspaces" | "DeleteWorkspace") => {
            Permission::BrokerAdmin
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use prost_reflect::DescriptorPool;

    use super::*;

    #[test]
    fn every_call_of_the_protocol_is_in_the_table() {
        let pool = DescriptorPool::decode(towline_proto::DESCRIPTORS).unwrap();
        for service in pool.services() {
            for method in service.methods() {
                let path = format!("/{}/{}", service.full_name(), method.name());
                assert!(required_for(&path).is_some(), "nobody may call {path}");
            }
        }
        assert_eq!(required_for("/towline.v1.WorkService/Other"), None);
    }
}
