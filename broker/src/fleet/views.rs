//! Records as the API shows them.

use towline_common::{
    model::{
        clock::Time,
        names::Name,
        states::{AssignmentState, ClusterState, TokenState},
    },
    runtime::net::HEARTBEAT_TIMEOUT,
};
use towline_proto::v1::{self, token_spec::Kind};

use super::{
    Fleet,
    records::{
        Assignment, AssignmentKey, Cluster, Divergence, Grant, Key, Meta, Phase, Token, Work,
        Workspace,
    },
    rollout,
    status::{Connectivity, StatusOverride, assignment_state},
    within,
};

fn metadata(key: &Key, meta: &Meta) -> Option<v1::Metadata> {
    Some(v1::Metadata {
        name: key.name.to_string(),
        workspace: key.workspace.to_string(),
        labels: meta.labels.clone(),
        uid: meta.uid.clone(),
        resource_version: meta.version.to_string(),
        create_time: Some(meta.created.into()),
    })
}

pub(crate) fn name_only(key: &Key) -> Option<v1::Metadata> {
    Some(v1::Metadata {
        name: key.name.to_string(),
        workspace: key.workspace.to_string(),
        ..Default::default()
    })
}

/// Without manifests and overrides.
pub(crate) fn work(fleet: &Fleet, key: &Key, work: &Work) -> v1::Work {
    let (verdict, tally) = (fleet.work_verdict(key, work), fleet.tally(key));
    let status = v1::WorkStatus {
        state: verdict.state.to_string(),
        reason: verdict.reason.into(),
        message: verdict.message,
        revision: work.latest.number,
        digest: work.latest.digest.to_string(),
        objects: work.latest.objects,
        clusters: Some(v1::AssignmentCounts {
            targets: tally.targets(),
            pending: tally.of(AssignmentState::Pending),
            progressing: tally.of(AssignmentState::Progressing),
            healthy: tally.of(AssignmentState::Healthy),
            failed: tally.of(AssignmentState::Failed),
            diverged: tally.of(AssignmentState::Diverged),
            deleting: tally.of(AssignmentState::Deleting),
            unknown: tally.of(AssignmentState::Unknown),
        }),
        rollout: rollout::view::status(fleet, key, work),
    };
    v1::Work {
        metadata: metadata(key, &work.meta),
        spec: Some((*work.spec).clone()),
        status: Some(status),
    }
}

/// `heard` is the last heartbeat of an open session, which the records do not hold.
pub(crate) fn cluster(
    fleet: &Fleet,
    key: &Key,
    cluster: &Cluster,
    heard: Option<Time>,
) -> v1::Cluster {
    let verdict = fleet.cluster_verdict(key, cluster);
    let shares = if cluster.share.is_some() {
        vec![key.clone()]
    } else {
        fleet.guests_of(key).collect()
    };
    let shares = shares.iter().filter_map(|guest| {
        let share = fleet.clusters.get(guest)?.share.as_ref()?;
        Some(v1::Share {
            workspace: guest.workspace.to_string(),
            service_account: share.account.to_string(),
            accepted: share.accepted,
        })
    });
    let host = fleet.clusters.get(&key.host()).map_or(cluster, |host| host);
    let member = cluster.member.as_ref().or(cluster
        .applicant
        .as_ref()
        .map(|applicant| &applicant.member));
    // Another broker does not store each heartbeat, but would have closed a session that had been silent for longer.
    let vouched = fleet
        .brokers
        .get(&host.link.broker)
        .map(|lease| lease.renewed - HEARTBEAT_TIMEOUT);
    let heard = heard.or(vouched.max(host.link.last_seen));
    let status = v1::ClusterStatus {
        last_seen_time: heard
            .filter(|_| verdict.state != ClusterState::Unknown)
            .or(host.link.last_seen)
            .map(Into::into),
        state: verdict.state.to_string(),
        reason: verdict.reason.into(),
        message: verdict.message,
        member_uid: member
            .map(|member| member.member_uid.clone())
            .unwrap_or_default(),
        agent_version: host.link.agent_version.clone(),
        certificate_expire_time: host.link.certificate_expiry.map(Into::into),
        clock_skew_seconds: host.link.clock_skew_seconds,
        facts: host.link.facts.as_ref().map(|facts| facts.decode()),
        shares: shares.collect(),
        secret_names: fleet
            .vaults
            .get(key)
            .map(|vault| vault.0.keys().cloned().collect())
            .unwrap_or_default(),
    };
    v1::Cluster {
        metadata: metadata(key, &cluster.meta),
        spec: cluster.settings.view(),
        status: Some(status),
    }
}

pub(crate) fn assignment(
    fleet: &Fleet,
    key: &AssignmentKey,
    assignment: &Assignment,
) -> v1::Assignment {
    let connectivity = Connectivity::of(fleet, &key.cluster);
    let report = assignment.report.as_ref();
    let mut status = report
        .map(|report| report.status.decode())
        .unwrap_or_default();
    status.update_time = report.map(|report| report.time.into());
    status.state = assignment_state(assignment, connectivity).to_string();
    let work = fleet.works.get(&key.work_key());
    let stage = work.map_or("", |work| work.stage_name(assignment));
    // An agent that says so itself knows best why it has diverged.
    let has_refused = report.is_some_and(|report| report.state == AssignmentState::Diverged);
    if let Some(obstacle) = StatusOverride::of(assignment, connectivity)
        .filter(|it| *it != StatusOverride::Diverged || !has_refused)
    {
        let said = assignment
            .answer()
            .map(|report| report.state)
            .filter(|_| connectivity == Connectivity::Up);
        let (reason, message) = match obstacle {
            StatusOverride::Diverged => {
                let held = fleet
                    .clusters
                    .get(&key.cluster)
                    .and_then(|cluster| cluster.diverged_works.get(&key.work));
                if let Some(held) = held {
                    (status.revision, status.digest) = (held.revision, held.digest.to_string());
                }
                let advice = "it goes on running that until `towline recover`, or a new apply";
                (
                    "Diverged",
                    format!("the cluster holds a revision that the store has lost; {advice}"),
                )
            }
            StatusOverride::RenderFailed => (
                "RenderFailed",
                assignment.render_failure().unwrap_or_default().into(),
            ),
            StatusOverride::Late => {
                let last = if said.is_some() {
                    &status.message
                } else {
                    "no word from its agent"
                };
                (
                    "DeadlineExceeded",
                    format!("not Healthy within the rollout's deadline: {last}"),
                )
            }
            StatusOverride::Behind => behind(
                work.and_then(|work| Some(&work.rollout.as_ref()?.phase)),
                stage,
                assignment,
                said,
            ),
            StatusOverride::Unreachable(connectivity) => {
                unreachable(fleet, &key.cluster, connectivity)
            }
            StatusOverride::Rendering => (
                "Rendering",
                "the broker is making this cluster's content".into(),
            ),
            StatusOverride::AwaitsClaims => (
                "AwaitingClaims",
                "its content takes claims, and its agent has sent no facts yet".into(),
            ),
            StatusOverride::LacksHealthRules => (
                "Unsupported",
                "its agent is too old for the workspace's health rules; upgrade it".into(),
            ),
            StatusOverride::Delivering => (
                "Delivering",
                "the agent has not yet reported on this change".into(),
            ),
        };
        (status.reason, status.message) = (reason.into(), message);
        if assignment.divergence == Some(Divergence::Decided) {
            // The stored report is from before the revision that the cluster holds.
            (status.revision, status.digest) = Default::default();
        }
        if said.is_none() || !matches!(obstacle, StatusOverride::Late | StatusOverride::Behind) {
            // The objects were checked at another time or against another revision, and would read as green.
            (status.objects, status.healthy_objects, status.total_objects) = (vec![], 0, 0);
        }
    }
    if assignment.retained {
        status.reason = "WaitingForSuccessor".into();
        status.message = fleet.describe_retention(key);
    } else if work.is_some_and(|work| work.revived) {
        status.reason = "Revived".into();
        status.message = format!(
            "a restore of the cluster has brought it back; see `towline status {}`",
            key.work
        );
    }
    let revision = assignment.revision().unwrap_or_default();
    let digest = assignment.digest().filter(|_| assignment.has_content());
    let digest = digest.map(|digest| digest.to_string()).unwrap_or_default();
    let name = format!("{}@{}", key.work, key.cluster.name);
    v1::Assignment {
        metadata: Some(v1::Metadata {
            name,
            workspace: key.cluster.workspace.to_string(),
            ..Default::default()
        }),
        spec: Some(v1::AssignmentSpec {
            work: key.work.to_string(),
            cluster: key.cluster.name.to_string(),
            revision,
            digest,
            stage: stage.into(),
        }),
        status: Some(status),
    }
}

fn behind(
    phase: Option<&Phase>,
    stage: &str,
    assignment: &Assignment,
    said: Option<AssignmentState>,
) -> (&'static str, String) {
    let (reason, why) = match phase {
        Some(Phase::RolledBack(_)) => ("RolledBack", "the latest revision was rolled back".into()),
        Some(Phase::Halted(_)) => ("RolloutHalted", "the rollout has halted".into()),
        _ => (
            "AwaitingTurn",
            format!("it waits for its turn in stage {stage}"),
        ),
    };
    let runs = match (
        assignment.revision(),
        said.filter(|_| assignment.has_content()),
    ) {
        _ if assignment.divergence.is_some() => {
            "meanwhile it keeps the revision that the store has lost".into()
        }
        (Some(revision), Some(state)) => format!("it runs revision {revision}, which is {state}"),
        (Some(revision), None) => format!("it is being given revision {revision}"),
        (None, _) => "it runs nothing yet".into(),
    };
    (reason, format!("{why}; {runs}"))
}

fn unreachable(fleet: &Fleet, cluster: &Key, connectivity: Connectivity) -> (&'static str, String) {
    let last_seen = fleet
        .clusters
        .get(&cluster.host())
        .and_then(|host| host.link.last_seen);
    match connectivity {
        Connectivity::ApiDown => (
            "ClusterNotReady",
            "the agent cannot reach its API server, or write to it".into(),
        ),
        Connectivity::NotExecuting => (
            "ExecutionOff",
            "the agent runs without its execution controller".into(),
        ),
        Connectivity::NotReporting => (
            "StatusOff",
            "the agent runs without its workStatus controller".into(),
        ),
        Connectivity::Silent | Connectivity::Up => {
            let when = last_seen
                .map(|seen| format!("; it was last seen at {seen}"))
                .unwrap_or_default();
            (
                "ClusterSilent",
                format!("the cluster's agent is not connected{when}"),
            )
        }
    }
}

pub(crate) fn token(id: &str, token: &Token, now: Time) -> v1::Token {
    let (kind, used, spent) = match &token.grant {
        Grant::Access { user, role } => (
            Kind::Access(v1::AccessGrant {
                user: user.clone(),
                role: role.to_string(),
            }),
            0,
            false,
        ),
        Grant::Join(join) => {
            let grant = v1::JoinGrant {
                cluster: join.cluster.as_deref().unwrap_or_default().into(),
                replace: join.replace,
                labels: join.labels.clone(),
                uses: join.uses,
                manual_approval: join.manual_approval,
            };
            (Kind::Join(grant), join.used, join.used >= join.uses)
        }
    };
    let state = match (spent, token.has_expired(now)) {
        (true, _) => TokenState::Spent,
        (_, true) => TokenState::Expired,
        _ => TokenState::Active,
    };
    let workspace = token.workspace.as_deref().unwrap_or_default().into();
    v1::Token {
        metadata: Some(v1::Metadata {
            name: id.into(),
            workspace,
            create_time: Some(token.created.into()),
            ..Default::default()
        }),
        spec: Some(v1::TokenSpec { kind: Some(kind) }),
        status: Some(v1::TokenStatus {
            state: state.to_string(),
            expire_time: token.expires.map(Into::into),
            used,
            creator: token.creator.clone(),
        }),
    }
}

pub(crate) fn workspace(fleet: &Fleet, name: &Name, workspace: &Workspace) -> v1::Workspace {
    let owned = within(&fleet.clusters, name, Name::default())
        .filter(|(_, cluster)| cluster.share.is_none());
    let clusters = owned.count() as u32;
    let (name, uid, create_time) = (
        name.to_string(),
        workspace.uid.clone(),
        Some(workspace.created.into()),
    );
    let metadata = Some(v1::Metadata {
        name,
        uid,
        create_time,
        ..Default::default()
    });
    v1::Workspace {
        metadata,
        clusters,
        health_rules: workspace.health_rules.clone(),
    }
}
