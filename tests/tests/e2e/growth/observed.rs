//! Facts and lists of objects are in no record, and every broker shows them all the same.

use tonic::Streaming;
use towline_tests::{FakeAgent, Session, next, postgres::Postgres, prelude::*};

fn facts(ready: u32) -> v1::ReportStatusRequest {
    let facts = v1::ClusterFacts {
        kubernetes_version: "v1.34.0".into(),
        claims: [("zone".into(), "north".into())].into(),
        nodes: Some(v1::Nodes { total: 9, ready }),
        apis: vec![v1::ServedApi {
            group_version: "v1".into(),
            kinds: vec!["Pod".into()],
        }],
        endpoint: Some(v1::ApiEndpoint {
            urls: vec!["https://edge.example.com".into()],
            ..Default::default()
        }),
        ..Default::default()
    };
    v1::ReportStatusRequest {
        facts: Some(facts),
        ..Default::default()
    }
}

fn ready_nodes(cluster: Option<&v1::Cluster>) -> Option<u32> {
    Some(cluster?.status.as_ref()?.facts.as_ref()?.nodes?.ready)
}

async fn watch_until_ready(
    watch: &mut Streaming<v1::WatchClustersResponse>,
    ready: u32,
) -> Result<String> {
    loop {
        let event = next(watch).await?;
        ensure!(event.r#type != "Reset", "the watch started again");
        if ready_nodes(event.cluster.as_ref()) == Some(ready) {
            return Ok(event.resume_token);
        }
    }
}

/// The agent is connected to `own`, and everything is read through `other`.
async fn facts_reach_readers_without_a_change_to_the_cluster(
    own: &Broker,
    other: &Broker,
) -> Result<Session> {
    let mut session = FakeAgent::join(own, "edge").await?.connect(vec![]).await?;
    session.report(facts(1)).await?;
    let client = other.client()?;
    assert_eq!(client.cluster_status("edge").await?.facts, facts(1).facts);
    let request = v1::ListClustersRequest::default();
    let listed = client.clusters().list_clusters(request).await?.into_inner();
    assert_eq!(ready_nodes(listed.clusters.first()), Some(1));

    let watch_from = async |resume_token| {
        let request = v1::WatchClustersRequest {
            resume_token,
            ..Default::default()
        };
        anyhow::Ok(
            client
                .clusters()
                .watch_clusters(request)
                .await?
                .into_inner(),
        )
    };
    let mut watch = watch_from(listed.resume_token.clone()).await?;
    session.report(facts(2)).await?;
    watch_until_ready(&mut watch, 2).await?;

    // A watcher that was away hears of it too.
    drop(watch);
    session.report(facts(3)).await?;
    eventually("the facts", async || {
        ensure!(client.cluster_status("edge").await?.facts == facts(3).facts);
        Ok(())
    })
    .await?;
    watch_until_ready(&mut watch_from(listed.resume_token).await?, 3).await?;
    Ok(session)
}

#[tokio::test]
async fn new_facts_are_shown_watched_and_kept_with_no_commit() -> Result<()> {
    let broker = Broker::start().await?;
    let mut session = facts_reach_readers_without_a_change_to_the_cluster(&broker, &broker).await?;
    let commits = async || {
        let metrics = broker.telemetry.metrics().await?;
        anyhow::Ok(metrics.sum("towline_store_commit_seconds_count", &[]))
    };
    let before = commits().await?;
    session.report(facts(4)).await?;
    let client = broker.client()?;
    eventually("the facts", async || {
        ensure!(client.cluster_status("edge").await?.facts == facts(4).facts);
        Ok(())
    })
    .await?;
    assert_eq!(commits().await?, before);

    broker.restart().await?;
    let status = broker.client()?.cluster_status("edge").await?;
    assert_eq!(status.facts, facts(4).facts);
    Ok(())
}

#[tokio::test]
async fn new_facts_reach_the_readers_of_another_broker_and_not_its_log() -> Result<()> {
    let postgres = Postgres::start().await?;
    let [own, other] = postgres.brokers().await?;
    let mut session = facts_reach_readers_without_a_change_to_the_cluster(&own, &other).await?;
    // A row's xmin is the transaction that last wrote it.
    let written_by = "SELECT xmin::text FROM towline_records WHERE kind = 'cluster'";
    let before = postgres.sql(written_by).await?;
    session.report(facts(4)).await?;
    let client = other.client()?;
    eventually("the facts", async || {
        ensure!(client.cluster_status("edge").await?.facts == facts(4).facts);
        Ok(())
    })
    .await?;
    assert_eq!(postgres.sql(written_by).await?, before);
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_takes_a_deleted_ones_name_shows_none_of_its_facts() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    let mut session = FakeAgent::join(&broker, "edge")
        .await?
        .connect(vec![])
        .await?;
    session.report(facts(1)).await?;
    session.report(facts(2)).await?;
    let request = v1::DeleteClusterRequest {
        name: "edge".into(),
        ..Default::default()
    };
    client.clusters().delete_cluster(request).await?;
    let mut session = FakeAgent::join(&broker, "edge")
        .await?
        .connect(vec![])
        .await?;
    assert_eq!(client.cluster_status("edge").await?.facts, None);
    session.report(facts(7)).await?;
    assert_eq!(client.cluster_status("edge").await?.facts, facts(7).facts);
    Ok(())
}

fn objects(message: &str) -> Vec<v1::ObjectStatus> {
    let object = |index| v1::ObjectStatus {
        kind: "ConfigMap".into(),
        name: format!("settings-{index}"),
        state: "Healthy".into(),
        message: message.into(),
        ..Default::default()
    };
    (0..30).map(object).collect()
}

#[tokio::test]
async fn another_broker_shows_the_objects_of_a_report_that_keeps_changing() -> Result<()> {
    let postgres = Postgres::start().await?;
    let [own, other] = postgres.brokers().await?;
    let client = other.client()?;
    let agent = FakeAgent::join(&own, "edge").await?;
    let manifests = [config_map("shop", "settings-0", "1")];
    client.apply(work("web", &["edge"], &manifests)).await?;
    let mut session = agent.connect(vec![]).await?;
    let directive = next(&mut session.directives).await?.directives.remove(0);
    let report = |round: u32| v1::ReportStatusRequest {
        works: vec![v1::WorkReport {
            workspace: directive.workspace.clone(),
            name: directive.name.clone(),
            sequence: directive.sequence,
            status: Some(v1::AssignmentStatus {
                state: "Healthy".into(),
                message: round.to_string(),
                objects: objects(&round.to_string()),
                ..Default::default()
            }),
            removed: false,
        }],
        ..Default::default()
    };
    session.report(report(0)).await?;

    let last = 100;
    let reporting = async {
        for round in 1..=last {
            session.report(report(round)).await?;
        }
        anyhow::Ok(())
    };
    let reading = async {
        loop {
            let status = client.assignment("web", "edge").await?;
            ensure!(status.objects == objects(&status.message), "{status:?}");
            if status.message == last.to_string() {
                return Ok(());
            }
        }
    };
    let watching = async {
        let request = v1::WatchAssignmentsRequest {
            work: "web".into(),
            ..Default::default()
        };
        let mut watch = client
            .works()
            .watch_assignments(request)
            .await?
            .into_inner();
        loop {
            let assignment = next(&mut watch).await?.assignment;
            let Some(status) = assignment.and_then(|it| it.status) else {
                continue;
            };
            ensure!(status.objects == objects(&status.message), "{status:?}");
            if status.message == last.to_string() {
                return Ok(());
            }
        }
    };
    tokio::try_join!(reporting, reading, watching)?;
    let bundles = postgres.sql("SELECT count(*)::text FROM towline_bundles");
    assert_eq!(bundles.await?, ["2"], "the Work's, and one list");
    Ok(())
}
