//! Members on different brokers, and a user whom a real haproxy sends to any of them.

use tonic::Code;
use towline_tests::{FakeAgent, Proxy, next, refused};

use super::*;
use crate::support::output::end_of;

#[tokio::test]
async fn what_one_broker_acknowledges_the_others_know_at_once() -> Result<()> {
    let postgres = Postgres::start().await?;
    let [first, second] = postgres.brokers().await?;
    let clients = [first.client()?, second.client()?];
    let mut watch = clients[1]
        .works()
        .watch_works(v1::WatchWorksRequest::default())
        .await?
        .into_inner();
    for revision in 1..=20 {
        let writer = &clients[revision as usize % 2];
        let reader = &clients[1 - revision as usize % 2];
        writer
            .apply(work(
                "app",
                &["absent"],
                &[config_map("default", "app", &revision.to_string())],
            ))
            .await?;
        assert_eq!(reader.work_status("app").await?.revision, revision);
    }
    while next(&mut watch)
        .await?
        .work
        .and_then(|work| work.status)
        .is_none_or(|status| status.revision < 20)
    {}

    // A watch that began on one broker goes on from the same place on another.
    let resume_token = clients[1]
        .works()
        .list_works(v1::ListWorksRequest::default())
        .await?
        .into_inner()
        .resume_token;
    clients[1]
        .apply(work("later", &["absent"], &[namespace("later")]))
        .await?;
    let mut resumed = clients[0]
        .works()
        .watch_works(v1::WatchWorksRequest {
            resume_token,
            ..Default::default()
        })
        .await?;
    let change = next(resumed.get_mut()).await?;
    assert_eq!(
        (
            &*change.r#type,
            &*change
                .work
                .unwrap_or_default()
                .metadata
                .unwrap_or_default()
                .name
        ),
        ("Changed", "later")
    );

    let version = clients[0]
        .works()
        .list_works(v1::ListWorksRequest::default())
        .await?
        .into_inner()
        .works
        .remove(0);
    let expected_version = version.metadata.unwrap_or_default().resource_version;
    let race = async |index: usize| {
        let work = Some(work(
            "app",
            &["absent"],
            &[config_map("default", "app", &format!("racer {index}"))],
        ));
        let request = v1::ApplyWorkRequest {
            work,
            expected_version: expected_version.clone(),
            ..Default::default()
        };
        clients[index].works().apply_work(request).await
    };
    match tokio::join!(race(0), race(1)) {
        (Ok(_), lost) | (lost, Ok(_)) => refused(lost, Code::Aborted, &[]),
        neither => bail!("{neither:?}"),
    }
}

#[tokio::test]
async fn a_revocation_on_one_broker_ends_streams_on_another() -> Result<()> {
    let postgres = Postgres::start().await?;
    let [first, second] = postgres.brokers().await?;
    let mut session = FakeAgent::join(&first, "eu-1")
        .await?
        .connect(vec![])
        .await?;
    let token = second.client()?.access_token("default", "viewer").await?;
    let viewer = first.client_as(Some(&token), None)?;
    let mut watch = viewer
        .works()
        .watch_works(v1::WatchWorksRequest::default())
        .await?
        .into_inner();

    second.cli(&["delete", "cluster", "eu-1"])?.ok().await?;
    second.revoke(&token).await?;
    refused(viewer.work_names().await, Code::Unauthenticated, &[])?;
    refused(
        end_of(&mut watch).await,
        Code::Unauthenticated,
        &["revoked"],
    )?;
    refused(
        end_of(&mut session.directives).await,
        Code::Unauthenticated,
        &["revoked"],
    )
}

#[tokio::test]
async fn every_feature_works_through_the_balancer() -> Result<()> {
    let postgres = Postgres::start().await?;
    let brokers: [_; 3] = postgres.brokers().await?;
    let balancer = Proxy::balancer(&brokers).await?;
    let client = brokers[2].client()?;
    let config = brokers[0].config_for(&brokers[0].admin_token()?, balancer.address())?;
    let cli = |args: &[&str]| anyhow::Ok(brokers[0].cli(args)?.env("TOWLINE_CONFIG", &config));

    // Each agent has a broker of its own, so that two in three of the user's calls must cross to
    // another.
    let namespace = unique("test");
    let mut agents = Vec::new();
    for (index, name) in ["eu-1", "us-1"].iter().enumerate() {
        let plane = ControlPlane::shared(index).await?;
        plane.create_namespace(&namespace).await?;
        let token = cli(&[
            "token",
            "create",
            "--manual-approval",
            "--label",
            &format!("ring={index}"),
        ])?
        .ok()
        .await?;
        let options = Options::new().args(["--broker", &brokers[index].address().to_string()]);
        agents.push(
            Agent::builder(&brokers[index], &plane, name)
                .token(&token)
                .options(options)
                .start()
                .await?,
        );
        client.wait_for_cluster(name, "Pending").await?;
        brokers[2].cli(&["cluster", "approve", name])?.ok().await?;
        client.wait_for_cluster(name, "Ready").await?;
    }

    let stages = json!([
        {"name": "first", "selector": {"matchLabels": {"ring": "0"}}, "soak": "1s"},
        {"name": "second", "selector": {"matchLabels": {"ring": "1"}}, "manualApproval": true},
    ]);
    let settings = |value| config_map(&namespace, "settings", value);
    let file = |value, rollout: Value| {
        let spec = json!({"placement": {"selector": {}}, "manifests": [settings(value)], "rollout": rollout});
        work_file("app", spec).to_string()
    };
    cli(&["apply", "-f", "-", "--wait"])?
        .stdin(file("1", json!({})))
        .ok()
        .await?;
    cli(&["apply", "-f", "-"])?
        .stdin(file("2", json!({"stages": stages})))
        .ok()
        .await?;
    eventually("the approval to be due", async || {
        let rollout = client.work_status("app").await?.rollout.unwrap_or_default();
        ensure!(rollout.state == "AwaitingApproval", "{rollout:?}");
        Ok(())
    })
    .await?;
    assert_eq!(
        agents[0].plane.get(&settings("")).await?["data"]["value"],
        "2"
    );
    assert_eq!(
        agents[1].plane.get(&settings("")).await?["data"]["value"],
        "1"
    );
    cli(&["rollout", "promote", "app"])?.ok().await?;
    client.wait_for_work("app", "Healthy").await?;

    let folder = Folder::new("kube")?;
    for _ in &brokers {
        let diff = cli(&["diff", "-f", "-", "--live"])?
            .stdin(file("3", json!({})))
            .exits(1)
            .await?;
        assert!(
            diff.stdout.contains("eu-1") && diff.stdout.contains("us-1"),
            "{diff}"
        );
    }
    let kubeconfig = folder.write("config", cli(&["kubeconfig", "eu-1"])?.ok().await?)?;
    for _ in &brokers {
        let kubectl = Command::new(component("kubectl")?).env("KUBECONFIG", &kubeconfig);
        assert!(
            kubectl
                .args(["get", "--raw", "/version"])
                .ok()
                .await?
                .contains("gitVersion")
        );
    }

    // Three brokers saw the rollout, and each of its steps was taken once.
    let events = client
        .events()
        .list_events(v1::ListEventsRequest::default())
        .await?
        .into_inner()
        .events;
    let mut steps: Vec<_> = events
        .iter()
        .filter(|event| event.work == "app")
        .map(|event| (&event.reason, &event.message))
        .collect();
    steps.sort();
    assert!(
        steps.len() > 3 && steps.windows(2).all(|pair| pair[0] != pair[1]),
        "{steps:?}"
    );
    Ok(())
}
