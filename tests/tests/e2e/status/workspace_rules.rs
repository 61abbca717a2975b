//! Health rules that a workspace's admin sets once for all its Works.

use tonic::Code;
use towline_tests::{FakeAgent, next, postgres::Postgres, prelude::*, refused};

use crate::support::{
    agent::stop_agent,
    works::{CLUSTER, deliver_with},
};

const SET: [&str; 4] = ["workspace", "set", "--health-rules", "-"];
const GET: [&str; 5] = ["workspace", "get", "--health-rules", "-o", "json"];

fn rule(kind: &str, health: Value) -> Value {
    json!({"match": {"kind": kind}, "health": health})
}

fn failing_maps() -> Value {
    json!([rule("ConfigMap", json!({"failed": "true"}))])
}

async fn set(broker: &Broker, rules: &Value) -> Result<String> {
    broker.cli(&SET)?.stdin(rules.to_string()).ok().await
}

#[tokio::test]
async fn a_rule_reaches_running_works_without_a_revision_and_yields_to_their_own() -> Result<()> {
    let fleet = Fleet::one().await?;
    let task = job(&fleet.namespace, "task", "busybox");
    let map = config_map(&fleet.namespace, "settings", "1");
    fleet.deliver("app", &[&task, &map]).await?;
    let finished = fleet.plane().get(&task).await?;
    let written = fleet.plane().get(&map).await?;
    let own = json!({"rules": [rule("ConfigMap", json!({"healthy": "true"}))]});
    deliver_with(
        &fleet,
        "own",
        &[config_map(&fleet.namespace, "own", "1")],
        own,
    )
    .await?;

    set(&fleet.broker, &failing_maps()).await?;
    fleet.client.wait_for_work("app", "Failed").await?;
    fleet
        .apply("later", &[config_map(&fleet.namespace, "later", "1")])
        .await?;
    fleet.client.wait_for_work("later", "Failed").await?;
    fleet.client.wait_for_work("own", "Healthy").await?;

    set(&fleet.broker, &json!([])).await?;
    assert_eq!(
        fleet.client.wait_for_work("app", "Healthy").await?.revision,
        1
    );
    assert_eq!(
        fleet.plane().get(&task).await?["metadata"]["uid"],
        finished["metadata"]["uid"]
    );
    fleet.plane().untouched(&written).await
}

#[tokio::test]
async fn an_agent_that_was_away_gets_the_rules_and_keeps_them_through_a_restart() -> Result<()> {
    let fleet = Fleet::one().await?;
    fleet.deliver_one("app").await?;
    stop_agent(&fleet).await?;
    set(&fleet.broker, &failing_maps()).await?;
    fleet.agent().start()?;
    fleet.client.wait_for_work("app", "Failed").await?;

    stop_agent(&fleet).await?;
    fleet.agent().start()?;
    fleet.client.wait_for_cluster(CLUSTER, "Ready").await?;
    fleet
        .deliver(
            "other",
            &[object("v1", "Secret", &fleet.namespace, "other")],
        )
        .await?;
    fleet.client.work_is("app", "Failed").await.map(drop)
}

#[tokio::test]
async fn the_rules_read_back_as_they_can_be_set() -> Result<()> {
    let broker = Broker::start().await?;
    assert_eq!(broker.cli(&GET)?.json().await?, json!([]));
    let rules = json!([{"match": {"group": "", "kind": "ConfigMap"}, "health": {"healthy": "has(object.data)"}}]);
    broker
        .cli(&SET)?
        .args(["--dry-run"])
        .stdin(rules.to_string())
        .ok()
        .await?;
    assert_eq!(broker.cli(&GET)?.json().await?, json!([]));

    assert!(
        set(&broker, &rules)
            .await?
            .contains("workspace/default configured")
    );
    broker.restart().await?;
    assert_eq!(broker.cli(&GET)?.json().await?, rules);
    let yaml = broker
        .cli(&["workspace", "get", "--health-rules"])?
        .ok()
        .await?;
    assert!(
        broker
            .cli(&SET)?
            .stdin(yaml)
            .ok()
            .await?
            .contains("unchanged")
    );
    assert_eq!(
        broker
            .cli(&["events"])?
            .ok()
            .await?
            .matches("WorkspaceConfigured")
            .count(),
        1
    );

    broker.client()?.create_workspace("team").await?;
    assert_eq!(
        broker.cli(&GET)?.args(["-w", "team"]).json().await?,
        json!([])
    );
    Ok(())
}

#[tokio::test]
async fn a_mistake_is_named_and_changes_nothing() -> Result<()> {
    let broker = Broker::start().await?;
    set(&broker, &failing_maps()).await?;
    for (input, complaint) in [
        ("", "one list"),
        ("health: {healthy: 'true'}", "one list"),
        ("- {helth: {healthy: 'true'}}", "helth"),
        ("- {match: {kind: Pod}}", "healthRules[0].health"),
        (
            "- {health: {healthy: self.ready}}",
            "healthRules[0].health.healthy",
        ),
    ] {
        broker
            .cli(&SET)?
            .stdin(input)
            .exits(1)
            .await?
            .complains_of(&[complaint])?;
    }
    let health_rules = Some(v1::HealthRuleList {
        rules: vec![v1::HealthRule::default()],
    });
    let request = v1::ConfigureWorkspaceRequest {
        health_rules,
        ..Default::default()
    };
    let outcome = broker
        .client()?
        .workspaces()
        .configure_workspace(request)
        .await;
    refused(outcome, Code::InvalidArgument, &["healthRules[0].health"])?;
    broker
        .client()?
        .workspaces()
        .configure_workspace(v1::ConfigureWorkspaceRequest::default())
        .await?;
    assert_eq!(broker.cli(&GET)?.json().await?, failing_maps());
    Ok(())
}

#[tokio::test]
async fn the_rules_reach_an_agent_of_another_broker_and_a_backup() -> Result<()> {
    let postgres = Postgres::start().await?;
    let [first, second] = postgres.brokers().await?;
    let mut session = FakeAgent::join(&first, CLUSTER)
        .await?
        .connect(vec![])
        .await?;
    second
        .client()?
        .apply(work(
            "app",
            &[CLUSTER],
            &[config_map("shop", "settings", "1")],
        ))
        .await?;
    let rules = json!([
        rule("Database", json!({"healthy": "true"})),
        failing_maps()[0]
    ]);
    set(&second, &rules).await?;
    let told = loop {
        let directives = next(&mut session.directives).await?.directives;
        if let Some(told) = directives
            .into_iter()
            .find(|directive| !directive.health_rules.is_empty())
        {
            break told;
        }
    };
    assert_eq!(told.revision, 1);
    assert_eq!(
        told.health_rules.len(),
        1,
        "only the rule for its kind is sent"
    );

    let folder = Folder::new("backups")?;
    first.cli(&["backup", &folder.file("backup")])?.ok().await?;
    let restored =
        Broker::prepare(Options::new().args(["--encryption-key-file", postgres.key_file()]))?;
    restored
        .restore(&folder.file("backup"), postgres.key_file())?
        .ok()
        .await?;
    restored.restart().await?;
    assert_eq!(restored.cli(&GET)?.json().await?, rules);
    Ok(())
}
