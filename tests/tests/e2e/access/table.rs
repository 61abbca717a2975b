//! Every call of the protocol with every kind of credential, against a table that the broker does
//! not share.

use std::collections::BTreeMap;

use futures::future::join_all;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MethodDescriptor};
use tonic::{Code, Status};
use towline_tests::{Applicant, Authority, FakeAgent, prelude::*};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Caller {
    Nobody,
    JoinToken,
    /// With the certificate of a cluster other than the one that the requests name.
    Member,
    /// With a certificate from another broker.
    ForeignMember,
    /// With a certificate that names a member, from a CA of its own.
    Forger,
    Viewer,
    Editor,
    Admin,
    AdminElsewhere,
    BrokerAdmin,
}

use Caller::*;

const USERS: &[Caller] = &[Viewer, Editor, Admin, AdminElsewhere, BrokerAdmin];
const VIEWERS: &[Caller] = &[Viewer, Editor, Admin, BrokerAdmin];
const EDITORS: &[Caller] = &[Editor, Admin, BrokerAdmin];
const ADMINS: &[Caller] = &[Admin, BrokerAdmin];

/// By method: who may call it, and a request that aims at the workspace `default` and changes
/// nothing.
fn table(token: &str, member_uid: &str) -> BTreeMap<&'static str, (&'static [Caller], Value)> {
    let list = || json!({"workspace": "default"});
    let get = |name| json!({"workspace": "default", "name": name});
    let change = |name| json!({"workspace": "default", "name": name, "validateOnly": true});
    let create = |grant| json!({"workspace": "default", "grant": grant, "validateOnly": true});
    let manifests = [config_map("shop", "app", "1").to_string()];
    let work = json!({"metadata": get("app"), "spec": {"placement": {"clusters": ["eu-1"]}, "manifests": manifests}});
    let url = "https://git.invalid/fleet.git";
    let source = json!({"metadata": get("fleet"), "spec": {"git": {"url": url}}});
    let mut credential = change("git");
    credential["url"] = url.into();
    credential["token"] = "token".into();
    let mut share = change("eu-1");
    (share["guestWorkspace"], share["serviceAccount"]) = (json!("elsewhere"), json!("shop/guest"));
    let thaw = json!({"workspace": "default", "scope": {"all": true}, "validateOnly": true});
    let mut freeze = thaw.clone();
    freeze["reason"] = "an incident".into();
    let pin =
        json!({"workspace": "default", "cluster": "eu-1", "work": "app", "validateOnly": true});
    let rows: Vec<(_, &[Caller], _)> = vec![
        (
            "AgentService/Register",
            &[JoinToken],
            json!({"joinToken": token, "clusterName": "new"}),
        ),
        (
            "AgentService/RenewCertificate",
            &[Member],
            json!({"memberUid": member_uid}),
        ),
        ("AgentService/SyncWork", &[Member], json!({})),
        ("AgentService/ReportStatus", &[Member], json!({})),
        ("AgentService/SyncServices", &[Member], json!({})),
        ("AgentService/Tunnel", &[Member], json!({})),
        ("AgentService/RunErrand", &[Member], json!({})),
        ("PeerErrandService/RelayErrand", &[], json!({})),
        ("PeerExportService/FollowExports", &[], json!({})),
        ("PeerTunnelService/RelayAgent", &[], json!({})),
        ("PeerTunnelService/RelayRequests", &[], json!({})),
        ("BackupService/CreateBackup", &[BrokerAdmin], json!({})),
        ("RecoveryService/PlanRecovery", &[BrokerAdmin], json!({})),
        ("RecoveryService/Recover", &[BrokerAdmin], json!({})),
        ("ExportService/ListServices", VIEWERS, list()),
        (
            "PreviewService/RenderWork",
            VIEWERS,
            json!({"workspace": "default", "name": "app", "cluster": "eu-1"}),
        ),
        (
            "PreviewService/DiffWorks",
            EDITORS,
            json!({"works": [work]}),
        ),
        ("PreviewService/DiffRevisions", VIEWERS, get("app")),
        ("BrokerService/GetInfo", USERS, json!({})),
        (
            "BrokerService/RotateCa",
            &[BrokerAdmin],
            json!({"validateOnly": true}),
        ),
        ("ClusterService/ListClusters", VIEWERS, list()),
        ("ClusterService/GetCluster", VIEWERS, get("eu-1")),
        ("ClusterService/WatchClusters", VIEWERS, list()),
        ("ClusterService/LabelCluster", EDITORS, change("eu-1")),
        ("ClusterService/ConfigureCluster", EDITORS, change("eu-1")),
        ("ClusterService/TaintCluster", EDITORS, change("eu-1")),
        (
            "ClusterService/ApplyClusters",
            ADMINS,
            json!({"clusters": [{"metadata": get("new")}], "validateOnly": true}),
        ),
        ("ClusterService/ApproveCluster", ADMINS, change("eu-1")),
        ("ClusterService/DenyCluster", ADMINS, change("eu-1")),
        ("ClusterService/DeleteCluster", ADMINS, change("eu-1")),
        ("ClusterService/ShareCluster", ADMINS, share),
        (
            "ClusterService/AcceptCluster",
            ADMINS,
            change("elsewhere/eu-1"),
        ),
        ("ClusterService/UnshareCluster", ADMINS, change("eu-1")),
        ("CredentialService/SetCredential", ADMINS, credential),
        ("CredentialService/ListCredentials", EDITORS, list()),
        ("CredentialService/DeleteCredential", ADMINS, change("git")),
        (
            "SourceService/ApplySource",
            EDITORS,
            json!({"source": source, "validateOnly": true}),
        ),
        ("SourceService/GetSource", VIEWERS, get("fleet")),
        ("SourceService/ListSources", VIEWERS, list()),
        ("SourceService/DeleteSource", EDITORS, change("fleet")),
        ("SourceService/SyncSource", EDITORS, change("fleet")),
        ("SourceService/SuspendSource", EDITORS, change("fleet")),
        ("SourceService/ResumeSource", EDITORS, change("fleet")),
        ("HoldService/SetFreeze", EDITORS, freeze),
        ("HoldService/Thaw", EDITORS, thaw),
        ("HoldService/ListFreezes", VIEWERS, list()),
        ("HoldService/PinCluster", EDITORS, pin.clone()),
        ("HoldService/UnpinCluster", EDITORS, pin),
        ("NotifierService/AddNotifier", ADMINS, change("chat")),
        ("NotifierService/ListNotifiers", EDITORS, list()),
        ("NotifierService/TestNotifier", ADMINS, change("chat")),
        ("NotifierService/DeleteNotifier", ADMINS, change("chat")),
        ("EventService/ListEvents", VIEWERS, list()),
        ("EventService/WatchEvents", VIEWERS, list()),
        ("TokenService/CreateJoinToken", ADMINS, create(json!({}))),
        (
            "TokenService/CreateAccessToken",
            ADMINS,
            create(json!({"user": "new", "role": "admin"})),
        ),
        ("TokenService/ListTokens", ADMINS, list()),
        ("TokenService/RevokeToken", ADMINS, change("000000000000")),
        (
            "WorkService/ApplyWork",
            EDITORS,
            json!({"work": work, "validateOnly": true}),
        ),
        (
            "WorkService/ApplyWorks",
            EDITORS,
            json!({"works": [work], "validateOnly": true}),
        ),
        (
            "WorkService/PatchWork",
            EDITORS,
            json!({"work": work, "updateMask": "spec.suspend", "validateOnly": true}),
        ),
        ("WorkService/DeleteWork", EDITORS, change("app")),
        ("WorkService/GetWork", VIEWERS, get("app")),
        ("WorkService/ListWorks", VIEWERS, list()),
        ("WorkService/WatchWorks", VIEWERS, list()),
        ("WorkService/ListAssignments", VIEWERS, list()),
        (
            "WorkService/ExplainPlacement",
            VIEWERS,
            json!({"workspace": "default", "work": "app"}),
        ),
        ("WorkService/WatchAssignments", VIEWERS, list()),
        ("WorkService/ListImages", VIEWERS, list()),
        ("WorkService/ListRevisions", VIEWERS, get("app")),
        ("WorkService/RebalanceWork", EDITORS, change("app")),
        ("WorkService/PauseRollout", EDITORS, change("app")),
        ("WorkService/ResumeRollout", EDITORS, change("app")),
        ("WorkService/PromoteRollout", EDITORS, change("app")),
        ("WorkService/UndoRollout", EDITORS, change("app")),
        (
            "WorkspaceService/CreateWorkspace",
            &[BrokerAdmin],
            json!({"name": "new", "validateOnly": true}),
        ),
        ("WorkspaceService/ListWorkspaces", &[BrokerAdmin], json!({})),
        (
            "WorkspaceService/GetWorkspace",
            VIEWERS,
            json!({"name": "default"}),
        ),
        (
            "WorkspaceService/ConfigureWorkspace",
            ADMINS,
            json!({"name": "default", "validateOnly": true}),
        ),
        (
            "WorkspaceService/DeleteWorkspace",
            &[BrokerAdmin],
            json!({"name": "elsewhere", "validateOnly": true}),
        ),
    ];
    rows.into_iter()
        .map(|(method, callers, request)| (method, (callers, request)))
        .collect()
}

fn protocol() -> Result<BTreeMap<String, MethodDescriptor>> {
    let mut methods = BTreeMap::new();
    for service in DescriptorPool::decode(towline_proto::DESCRIPTORS)?.services() {
        methods.extend(
            service
                .methods()
                .map(|method| (format!("{}/{}", service.name(), method.name()), method)),
        );
    }
    Ok(methods)
}

/// Whether the call got past the check of its credential.
async fn is_let_in(
    client: &Client,
    name: &str,
    method: &MethodDescriptor,
    request: &Value,
) -> Result<bool> {
    let message = DynamicMessage::deserialize(method.input(), request)?;
    let Err(error) = client.call(name, message.encode_to_vec()).await else {
        return Ok(true);
    };
    let status: Status = error.downcast()?;
    match status.code() {
        Code::Unauthenticated | Code::PermissionDenied => Ok(false),
        Code::ResourceExhausted if status.message().contains("failed tokens") => Ok(false),
        Code::NotFound | Code::FailedPrecondition | Code::InvalidArgument => Ok(true),
        _ => bail!("{name} answered {status}"),
    }
}

#[test]
fn the_table_lists_exactly_the_calls_of_the_protocol() -> Result<()> {
    assert_eq!(
        protocol()?.into_keys().collect::<Vec<_>>(),
        table("", "").into_keys().collect::<Vec<_>>()
    );
    Ok(())
}

#[tokio::test]
async fn every_call_is_denied_unless_the_table_allows_it() -> Result<()> {
    let broker = Broker::start().await?;
    let other_broker = Broker::start().await?;
    let admin = broker.client()?;
    admin.create_workspace("elsewhere").await?;
    admin.apply(super::some_work("app")).await?;
    FakeAgent::join(&broker, "eu-1").await?;
    let member = FakeAgent::join(&broker, "us-1").await?;
    let foreign_token = other_broker
        .client()?
        .join_token(v1::JoinGrant::default())
        .await?;
    let foreign = Applicant::new()?
        .join(&other_broker, &foreign_token, "us-1")
        .await?;
    let forged = Authority::new("Towline CA")?.client("us-1", Some("default"))?;

    let mut callers = vec![
        (Nobody, String::new(), broker.client_as(None, None)?),
        (Member, String::new(), member.client.clone()),
        (
            ForeignMember,
            foreign_token,
            broker.client_as(None, Some(&foreign.identity))?,
        ),
        (
            Forger,
            String::new(),
            broker.client_as(None, Some(&forged))?,
        ),
    ];
    for (caller, token) in [
        (Viewer, admin.access_token("default", "viewer").await?),
        (Editor, admin.access_token("default", "editor").await?),
        (Admin, admin.access_token("default", "admin").await?),
        (
            AdminElsewhere,
            admin.access_token("elsewhere", "admin").await?,
        ),
        (BrokerAdmin, broker.admin_token()?),
        (JoinToken, admin.join_token(v1::JoinGrant::default()).await?),
    ] {
        let client = broker.client_as(Some(&token), None)?;
        callers.push((caller, token, client));
    }

    let protocol = protocol()?;
    let mut mistakes = Vec::new();
    for (caller, token, client) in &callers {
        let table = table(token, &member.member_uid);
        // Side by side, because refusals come late once an address has had many.
        let checks = protocol.iter().map(async |(name, method)| {
            let (allowed, request) = table
                .get(&**name)
                .with_context(|| format!("{name} is not in the table"))?;
            let let_in = is_let_in(client, name, method, request)
                .await
                .with_context(|| format!("as {caller:?}"))?;
            let mistake = format!(
                "{caller:?} was {} {name}",
                if let_in { "let in to" } else { "kept out of" }
            );
            anyhow::Ok((let_in != allowed.contains(caller)).then_some(mistake))
        });
        for mistake in join_all(checks).await {
            mistakes.extend(mistake?);
        }
    }
    assert!(mistakes.is_empty(), "{mistakes:#?}");
    Ok(())
}
