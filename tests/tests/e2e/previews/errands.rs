//! How the question gets to an agent, and what is said of one that cannot be asked.

use futures::channel::mpsc::unbounded;
use tonic::Code;
use towline_proto::v1::peer_errand_service_client::PeerErrandServiceClient;
use towline_tests::{FakeAgent, next, postgres::Postgres, prelude::*, refused};

use super::*;
use crate::support::works::template;

#[tokio::test]
async fn clusters_that_cannot_be_asked_are_named_and_still_compared() -> Result<()> {
    let fleet = Fleet::one().await?;
    FakeAgent::join(&fleet.broker, "asleep").await?;
    let _session = FakeAgent::join(&fleet.broker, "older")
        .await?
        .connect(Vec::new())
        .await?;
    let work = template(
        "shop",
        &[&config_map(&fleet.namespace, "settings", "1")],
        json!({}),
    );
    let output = live_diff(&fleet.broker, &[&work])?.exits(1).await?;
    shows(&output, &["on 3 clusters: asleep, eu-1, older", "+ create"])?;
    output.complains_of(&[
        "no dry run on asleep (Offline",
        "no dry run on older (Unsupported",
        "2 clusters had no dry run",
    ])
}

#[tokio::test]
async fn only_the_summoned_cluster_can_answer_and_one_that_hangs_up_is_an_error() -> Result<()> {
    let broker = Broker::start().await?;
    let asked = FakeAgent::join(&broker, "asked").await?;
    let other = FakeAgent::join(&broker, "other").await?;
    let capabilities = ["work.v1", "errand.v1"].map(String::from).into();
    let hello = v1::Hello {
        member_uid: asked.member_uid.clone(),
        capabilities,
        ..Default::default()
    };
    let (hellos, outbound) = unbounded();
    hellos.unbounded_send(v1::SyncWorkRequest {
        hello: Some(hello),
        held_complete: true,
        ..Default::default()
    })?;
    let mut orders = asked
        .client
        .agents()
        .sync_work(outbound)
        .await?
        .into_inner();
    let session = next(&mut orders)
        .await?
        .welcome
        .context("no welcome")?
        .session;
    let (reports, outbound) = unbounded();
    reports.unbounded_send(v1::ReportStatusRequest {
        session,
        caught_up: true,
        ..Default::default()
    })?;
    let mut answers = asked
        .client
        .agents()
        .report_status(outbound)
        .await?
        .into_inner();
    next(&mut answers).await?;

    let work = template(
        "shop",
        &[&config_map("shop", "settings", "1")],
        json!({"placement": {"clusters": ["asked"]}}),
    );
    let running = live_diff(&broker, &[&work])?.spawn()?;
    let ticket = loop {
        if let Some(summons) = next(&mut orders).await?.summonses.pop() {
            break summons.ticket;
        }
    };
    let come = async |fake_agent: &FakeAgent| {
        let first = futures::stream::iter([v1::RunErrandRequest {
            ticket,
            answer: None,
        }]);
        anyhow::Ok(
            fake_agent
                .client
                .agents()
                .run_errand(first)
                .await?
                .into_inner()
                .message()
                .await?,
        )
    };
    refused(come(&other).await, Code::NotFound, &["no errand"])?;
    assert!(
        come(&asked)
            .await?
            .is_some_and(|message| message.question.is_some())
    );
    refused(come(&asked).await, Code::NotFound, &["no errand"])?;
    let output = running.wait().await?;
    assert_eq!(output.code, Some(2), "{output}");
    output.complains_of(&["Unanswered", "the dry run failed on asked"])?;

    for client in [&asked.client, &broker.client()?] {
        let first = futures::stream::iter([v1::RelayErrandRequest::default()]);
        refused(
            PeerErrandServiceClient::new(client.transport())
                .relay_errand(first)
                .await,
            Code::PermissionDenied,
            &[],
        )?;
    }
    Ok(())
}

#[tokio::test]
async fn a_large_question_and_answer_cross_from_one_broker_to_another() -> Result<()> {
    let postgres = Postgres::start().await?;
    let [near, far] = postgres.brokers().await?;
    let plane = ControlPlane::shared(0).await?;
    let _agent = Agent::builder(&far, &plane, "eu-1").join().await?;
    let ns = plane.new_namespace().await?;
    near.client()?.wait_for_cluster("eu-1", "Ready").await?;

    plane.apply(&config_map(&ns, "item-0", "theirs")).await?;
    let manifests: Vec<_> = (0..12)
        .map(|index| config_map(&ns, &format!("item-{index}"), &noise(120_000)))
        .collect();
    let work = template("shop", &manifests.iter().collect::<Vec<_>>(), json!({}));
    let output = live_diff(&near, &[&work])?.exits(2).await?;
    assert!(
        output.stderr.contains("1 conflict, 11 create"),
        "{}",
        output.stderr
    );
    assert!(
        manifests[1..]
            .iter()
            .all(|manifest| output.stdout.contains(text(&manifest["data"]["value"])))
    );
    Ok(())
}
