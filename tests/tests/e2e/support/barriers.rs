//! Barriers, for showing that something did not happen.
//!
//! A test that sleeps and then finds nothing also passes when the program had no CPU. A barrier
//! sends a later change down the path that the unwanted act would take, and returns once that
//! change has come through. The test then asserts once.
//!
//! | The unwanted act would follow from | Barrier |
//! |---|---|
//! | A directive, or what the agent has already seen | [`works_reconciled`] |
//! | An edit to a Healthy object | [`edit_reconciled`] |
//! | A change to a Job, or its deletion | [`job_events_reconciled`] |
//! | A change to a ConfigMap that no Work holds | [`later_repair`] |
//! | A removal that waits for a finalizer | [`removal_retried`] |
//! | A refused or broken connection | [`connections_failed`] |
//! | A request that the broker has taken | [`later_commit`] |
//! | The end of a session | [`later_session_ended`] |
//! | A step of a rollout, or a placement | `Estate::directives_answered` |

use towline_tests::{FakeAgent, prelude::*};

use super::works::wait_for_report;

/// The reasons with which a status says that a directive or a request is still under way.
const IN_FLIGHT: [&str; 7] = [
    "Rendering",
    "Delivering",
    "Receiving",
    "Checking",
    "Applying",
    "Saving",
    "Pruning",
];

/// Whether a status is about to be replaced, with no change from outside.
pub(crate) fn is_in_flight(status: &v1::AssignmentStatus) -> bool {
    let is_passing = |reason: &str| IN_FLIGHT.contains(&reason);
    is_passing(&status.reason) || status.objects.iter().any(|it| is_passing(&it.reason))
}

/// The first agent has reconciled each running Work twice more, and has no request under way.
///
/// A change of the workspace's health rules sends each directive again, with the same content and
/// stamp. So this changes no Work, and the agent writes only its own state. A pass that wants a
/// write says `Applying` until it has the answer. The second pass starts after every Work's first,
/// which covers Works that wait for each other.
pub(crate) async fn works_reconciled(fleet: &Fleet) -> Result<()> {
    let nothing = v1::Match {
        name: "no-object-has-this-name".into(),
        ..Default::default()
    };
    let original = add_health_rule(fleet, nothing, "true").await?;
    directives_answered(fleet).await?;
    set_health_rules(fleet, original).await?;
    directives_answered(fleet).await
}

/// The agent's watch has delivered `object` as it is now, and `work` has been reconciled since.
///
/// For as long as this takes, a health rule calls the object unhealthy from its present version
/// on, so the report shows when the agent has that version. The object must be Healthy otherwise.
pub(crate) async fn edit_reconciled(fleet: &Fleet, work: &str, object: &Value) -> Result<()> {
    let live = fleet.plane().get(object).await?;
    let version = text(&live["metadata"]["resourceVersion"]);
    let only_it = v1::Match {
        kind: text(&object["kind"]).into(),
        name: text(&object["metadata"]["name"]).into(),
        ..Default::default()
    };
    let is_older = format!("int(object.metadata.resourceVersion) < {version}");
    let original = add_health_rule(fleet, only_it, &is_older).await?;
    directives_answered(fleet).await?;
    wait_for_report(fleet, work, object, "its latest version", |report| {
        report.message.ends_with("health.healthy is false")
    })
    .await?;
    set_health_rules(fleet, original).await?;
    directives_answered(fleet).await
}

/// The agent's watch on Jobs has delivered all that has happened, and Works have been reconciled.
///
/// Works share that watch, and only through it can a later Job be seen to finish. That Job is in
/// a Work and a namespace of its own.
pub(crate) async fn job_events_reconciled(fleet: &Fleet) -> Result<()> {
    let namespace = fleet.plane().new_namespace().await?;
    let sentinel = job(&namespace, "sentinel", "task:1");
    fleet.deliver(&unique("sentinel"), &[sentinel]).await?;
    works_reconciled(fleet).await
}

/// The agent has taken a later directive, seen a later event of a ConfigMap, and repaired it.
///
/// That ConfigMap is in a Work and a namespace of its own.
pub(crate) async fn later_repair(fleet: &Fleet) -> Result<()> {
    let namespace = fleet.plane().new_namespace().await?;
    let sentinel = config_map(&namespace, "sentinel", "1");
    fleet.deliver(&unique("sentinel"), &[&sentinel]).await?;
    fleet.see_repaired(&sentinel).await?;
    Ok(())
}

/// The agent has twice more looked at an object that `work` is removing and a finalizer holds.
///
/// A deleted Work gets no further directive, and an object that is being deleted takes no new
/// finalizer. So the object must have been given [`SPARE_FINALIZERS`] beforehand. This takes them
/// off one by one, and waits for the report to follow.
pub(crate) async fn removal_retried(fleet: &Fleet, work: &str, object: &Value) -> Result<()> {
    let awaited_finalizers = async || {
        let status = fleet
            .client
            .assignment(work, &fleet.agent().cluster)
            .await?;
        let report = status
            .objects
            .iter()
            .find(|it| object["metadata"]["name"] == it.name && it.reason == "Finalizing");
        anyhow::Ok(
            report
                .with_context(|| format!("{status:?}"))?
                .message
                .clone(),
        )
    };
    for spare in SPARE_FINALIZERS {
        eventually("the report to name a spare finalizer", async || {
            let message = awaited_finalizers().await?;
            ensure!(message.contains(spare), "{message}");
            Ok(())
        })
        .await?;

        let live = fleet.plane().get(object).await?;
        let finalizers = live["metadata"]["finalizers"]
            .as_array()
            .context("it has no finalizers")?;
        let others: Vec<_> = finalizers.iter().filter(|it| *it != spare).collect();
        let patch = json!({"metadata": {"finalizers": others}});
        fleet.plane().patch(object, patch).await?;

        eventually("the report to drop a spare finalizer", async || {
            let message = awaited_finalizers().await?;
            ensure!(!message.contains(spare), "{message}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// See [`removal_retried`].
const SPARE_FINALIZERS: [&str; 2] = ["example.com/spare-1", "example.com/spare-2"];

/// The patch that holds an object with `finalizer`, and prepares it for [`removal_retried`].
pub(crate) fn held_by(finalizer: &str) -> Value {
    let [first, second] = SPARE_FINALIZERS;
    json!({"metadata": {"finalizers": [finalizer, first, second]}})
}

/// How many sessions and attempts to connect the agent has lost since it started.
pub(crate) async fn failed_connections(agent: &Agent) -> Result<u32> {
    let metrics = agent.telemetry.metrics().await?;
    let count = metrics.sum("towline_reconnects_total", &[]);
    Ok(count.context("the agent does not count yet")? as u32)
}

/// The agent has dealt with `count` lost sessions or failed attempts since it started.
pub(crate) async fn connections_failed(agent: &Agent, count: u32) -> Result<()> {
    eventually("the agent to fail to connect", async || {
        let failed = failed_connections(agent).await?;
        ensure!(failed >= count, "it has failed {failed} times of {count}");
        Ok(())
    })
    .await
}

/// The broker's writer, which decides in order, has committed a later decision.
pub(crate) async fn later_commit(client: &Client) -> Result<()> {
    client.join_token(v1::JoinGrant::default()).await?;
    Ok(())
}

/// The broker has recorded the end of a later session, which is of a cluster of its own.
///
/// It records an end only after some seconds in which the agent may return, the same for each.
pub(crate) async fn later_session_ended(broker: &Broker) -> Result<()> {
    let client = broker.client()?;
    let name = unique("sentinel");
    let sentinel = FakeAgent::join(broker, &name).await?;
    let session = sentinel.connect(Vec::new()).await?;
    client.wait_for_cluster(&name, "Ready").await?;
    drop(session);
    client.wait_for_cluster(&name, "Unknown").await?;
    Ok(())
}

/// Returns the rules as they were.
async fn add_health_rule(
    fleet: &Fleet,
    objects: v1::Match,
    healthy: &str,
) -> Result<Vec<v1::HealthRule>> {
    let request = v1::GetWorkspaceRequest::default();
    let response = fleet.client.workspaces().get_workspace(request).await?;
    let workspace = response.into_inner().workspace.context("no workspace")?;
    let original = workspace.health_rules;

    let mut rules = original.clone();
    rules.push(v1::HealthRule {
        r#match: Some(objects),
        health: Some(v1::HealthCheck {
            healthy: healthy.into(),
            ..Default::default()
        }),
    });
    set_health_rules(fleet, rules).await?;
    Ok(original)
}

async fn set_health_rules(fleet: &Fleet, rules: Vec<v1::HealthRule>) -> Result<()> {
    let request = v1::ConfigureWorkspaceRequest {
        health_rules: Some(v1::HealthRuleList { rules }),
        ..Default::default()
    };
    let mut workspaces = fleet.client.workspaces();
    workspaces.configure_workspace(request).await?;
    Ok(())
}

/// Waits until the first agent has answered the latest directive of each running Work.
async fn directives_answered(fleet: &Fleet) -> Result<()> {
    let request = v1::ListAssignmentsRequest {
        cluster: fleet.agent().cluster.clone(),
        ..Default::default()
    };
    eventually("the agent to answer its directives", async || {
        let response = fleet
            .client
            .works()
            .list_assignments(request.clone())
            .await?;
        for assignment in response.into_inner().assignments {
            let status = assignment.status.context("no status")?;
            let is_answered = status.state != "Unknown" && !is_in_flight(&status);
            ensure!(is_answered || status.state == "Deleting", "{status:?}");
        }
        Ok(())
    })
    .await
}
