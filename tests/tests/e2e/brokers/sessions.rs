//! Brokers that start, stop, freeze and take each other's agents.

use tokio::task::JoinSet;
use tonic::Code;
use towline_agent::simulated::Simulated;
use towline_tests::{FakeAgent, Proxy, next, refused};

use super::*;
use crate::support::{barriers::later_session_ended, output::end_of};

#[tokio::test]
async fn first_starts_at_once_make_one_authority_and_one_admin() -> Result<()> {
    let postgres = Postgres::start().await?;
    let brokers = (0..3)
        .map(|_| postgres.prepare_broker(Options::new()))
        .collect::<Result<Vec<_>>>()?;
    brokers.iter().try_for_each(|broker| broker.start())?;
    for broker in &brokers {
        eventually("a broker to be ready", async || {
            broker.telemetry.expect("/readyz", 200).await
        })
        .await?;
    }
    let tokens: Vec<_> = brokers
        .iter()
        .filter_map(|broker| broker.admin_token().ok())
        .collect();
    assert_eq!(tokens.len(), 1);
    for broker in &brokers {
        let info = broker
            .client_as(Some(&tokens[0]), None)?
            .broker()
            .get_info(v1::GetInfoRequest {})
            .await?;
        assert_eq!(info.into_inner().ca_bundle, brokers[0].ca()?);
    }
    assert_eq!(brokers[0].ca()?.matches("BEGIN CERTIFICATE").count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_newer_session_fences_the_older_on_another_broker_even_a_frozen_one() -> Result<()> {
    let postgres = Postgres::start().await?;
    let [first, second] = postgres.brokers().await?;
    let mut member = FakeAgent::join(&first, "eu-1").await?;
    let client = second.client()?;
    let mut older = member.connect(vec![]).await?;
    first.pause()?;
    member.client = second.client_as(None, Some(&member.identity))?;
    let newer = member.connect(vec![]).await?;
    assert!(newer.number > older.number);

    first.resume()?;
    let api_health = Some(v1::ApiHealth {
        ready: false,
        message: "from the past".into(),
        ..Default::default()
    });
    assert!(
        older
            .report(v1::ReportStatusRequest {
                api_health,
                ..Default::default()
            })
            .await
            .is_err()
    );
    refused(end_of(&mut older.directives).await, Code::Aborted, &[])?;
    drop(older);
    later_session_ended(&first).await?;
    client.cluster_is("eu-1", "Ready").await?;
    Ok(())
}

#[tokio::test]
async fn when_a_lease_lapses_its_clusters_turn_unknown_unless_they_have_moved() -> Result<()> {
    let postgres = Postgres::start().await?;
    let plane = ControlPlane::shared(0).await?;
    let [first, second] = postgres.brokers().await?;
    let relay = Proxy::balancer(std::slice::from_ref(&second)).await?;
    let client = second.client()?;
    let both = [
        "--broker".into(),
        first.address().to_string(),
        "--broker".into(),
        relay.address().to_string(),
    ];
    relay.kill();
    let _mover = Agent::builder(&first, &plane, "mover")
        .options(Options::new().args(both))
        .join()
        .await?;
    relay.restart().await?;
    let _session = FakeAgent::join(&first, "stayer")
        .await?
        .connect(vec![])
        .await?;
    client.cluster_is("stayer", "Ready").await?;

    first.kill();
    client.wait_for_cluster("stayer", "Unknown").await?;
    client
        .apply(work(
            "app",
            &["mover"],
            &[config_map(&plane.new_namespace().await?, "app", "1")],
        ))
        .await?;
    client.wait_for_work("app", "Healthy").await?;
    client.cluster_is("mover", "Ready").await?;
    assert_eq!(
        second
            .telemetry
            .metrics()
            .await?
            .sum("towline_brokers", &[]),
        Some(1.0)
    );
    Ok(())
}

#[tokio::test]
async fn a_stopping_broker_lets_its_agents_go_one_by_one() -> Result<()> {
    let postgres = Postgres::start().await?;
    let first = postgres
        .broker(Options::new().args(["--drain", "8s"]))
        .await?;
    let second = postgres.broker(Options::new()).await?;
    let mut members = Vec::new();
    for index in 0..4 {
        let member = FakeAgent::join(&first, &format!("member-{index}")).await?;
        members.push((member.connect(vec![]).await?, member));
    }
    first.signal(nix::sys::signal::Signal::SIGTERM)?;
    eventually("readiness to go", async || {
        first.telemetry.expect("/readyz", 503).await
    })
    .await?;

    // Each time that one is let go, it finds out whether any of the others is still served.
    let mut were_served_meanwhile = Vec::new();
    while !members.is_empty() {
        let ends = members.iter_mut().map(|(session, _)| {
            Box::pin(async { while next(&mut session.directives).await.is_ok() {} })
        });
        let (_, index, _) = futures::future::select_all(ends).await;
        let (_, mut member) = members.remove(index);
        let mut is_served = false;
        for (session, _) in &mut members {
            is_served |= session.report(Default::default()).await.is_ok();
        }
        were_served_meanwhile.push(is_served);
        member.client = second.client_as(None, Some(&member.identity))?;
        member.connect(vec![]).await?;
    }
    assert!(were_served_meanwhile[0], "all were let go at once");
    assert!(first.exited().await?.success());
    Ok(())
}

#[tokio::test]
async fn an_agent_whose_first_broker_is_full_goes_to_the_next() -> Result<()> {
    const ROOM: usize = 64;
    let postgres = Postgres::start().await?;
    let [roomy] = postgres.brokers().await?;
    let small = postgres.prepare_broker(Options::new().max_open_files(2 * ROOM))?;
    small.restart().await?;

    let client = roomy.client()?;
    let mut members = JoinSet::new();
    for serial in 0..=ROOM {
        let name = format!("shop-{serial}");
        let token = client.join_token(v1::JoinGrant::default()).await?;
        let member = Simulated::joining(&name, &token, &[small.address(), roomy.address()])?;
        members.spawn(member.run());
        client.wait_for_cluster(&name, "Ready").await?;
    }
    let metrics = roomy.telemetry.metrics().await?;
    assert_eq!(metrics.sum("towline_sessions_opened_total", &[]), Some(1.0));
    Ok(())
}
