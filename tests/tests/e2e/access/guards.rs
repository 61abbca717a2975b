//! Limits that keep one client from starving the others or filling the store.

use tokio::{net::TcpStream, time::timeout};
use tonic::Code;
use towline_tests::{Applicant, FakeAgent, prelude::*, refused};

use crate::support::barriers::later_commit;

async fn has_counted(broker: &Broker, guard: &str) -> Result<()> {
    eventually(
        &format!("a refusal for {guard} in the metrics"),
        async || {
            let metrics = broker.telemetry.metrics().await?;
            let label = format!("\"{guard}\"");
            let mut refusals = metrics
                .samples()
                .filter(|(series, _)| series.contains("guard_refusals"));
            ensure!(
                refusals.any(|(series, count)| series.contains(&label) && count > 0.0),
                "{}",
                metrics.0
            );
            Ok(())
        },
    )
    .await
}

#[tokio::test]
async fn idle_anonymous_connections_keep_neither_an_agent_nor_a_user_out() -> Result<()> {
    let fleet = Fleet::one().await?;
    fleet.agent().terminate().await?;
    fleet
        .broker
        .set_options(Options::new().args(["--max-anonymous-connections", "8"]));
    fleet.broker.restart().await?;

    // These finish their handshakes and answer pings, so no timeout would ever end them.
    let mut loiterers = Vec::new();
    for _ in 0..8 {
        let client = fleet.broker.client_as(None, None)?;
        refused(client.work_names().await, Code::Unauthenticated, &[])?;
        loiterers.push(client);
    }
    let mut mutes = Vec::new();
    for _ in 0..8 {
        mutes.push(TcpStream::connect(fleet.broker.address()).await?);
    }

    fleet.agent().start()?;
    fleet.cli(&["get", "clusters"])?.ok().await?;
    fleet.deliver_one("app").await?;
    has_counted(&fleet.broker, "anonymous_connections").await
}

#[tokio::test]
async fn a_request_without_a_credential_may_not_pass_64_kib() -> Result<()> {
    let broker = Broker::start().await?;
    let register = async |bytes| {
        let request = v1::RegisterRequest {
            csr: "x".repeat(bytes),
            ..Default::default()
        };
        anyhow::Ok(
            broker
                .client_as(None, None)?
                .agents()
                .register(request)
                .await?,
        )
    };
    refused(register(63 << 10).await, Code::Unauthenticated, &["token"])?;
    refused(register(65 << 10).await, Code::OutOfRange, &["65536"])
}

#[tokio::test]
async fn a_connection_at_its_limit_of_streams_holds_up_only_itself() -> Result<()> {
    let broker = Broker::start_with(Options::new().args(["--max-streams", "4"])).await?;
    let greedy = broker.client()?;
    let mut watches = Vec::new();
    for _ in 0..4 {
        watches.push(greedy.call("WorkService/WatchWorks", vec![]).await?);
    }
    let mut fifth = std::pin::pin!(greedy.work_names());
    // These start later, and have a connection to open first.
    let later_calls = async {
        let other = broker.client()?;
        other.work_names().await?;
        later_commit(&other).await
    };
    tokio::select! {
        biased;
        _ = &mut fifth => bail!("a fifth stream was answered"),
        outcome = later_calls => outcome?,
    }

    watches.pop();
    timeout(WAIT_TIMEOUT, fifth).await?.map(drop)
}

#[tokio::test]
async fn an_address_with_many_failed_tokens_is_told_so_and_its_good_tokens_still_work() -> Result<()>
{
    let broker = Broker::start().await?;
    let mistaken = broker.client_as(Some("not-a-token"), None)?;
    for _ in 0..20 {
        refused(mistaken.work_names().await, Code::Unauthenticated, &[])?;
    }
    refused(
        mistaken.work_names().await,
        Code::ResourceExhausted,
        &["20 failed tokens"],
    )?;
    refused(
        Applicant::new()?.join(&broker, "not-a-token", "eu-1").await,
        Code::ResourceExhausted,
        &["failed tokens"],
    )?;

    FakeAgent::join(&broker, "eu-1").await?;
    has_counted(&broker, "failed_tokens").await
}

#[tokio::test]
async fn an_oversized_report_is_refused_and_not_stored() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    let member = FakeAgent::join(&broker, "eu-1").await?;
    let facts = |bytes| {
        let facts = Some(v1::ClusterFacts {
            warnings: vec![noise(bytes)],
            ..Default::default()
        });
        v1::ReportStatusRequest {
            facts,
            ..Default::default()
        }
    };
    let modest = facts(100);
    member.connect(vec![]).await?.report(modest.clone()).await?;

    let status = Some(v1::AssignmentStatus {
        message: noise(300 << 10),
        ..Default::default()
    });
    let work = v1::WorkReport {
        workspace: "default".into(),
        name: "app".into(),
        status,
        ..Default::default()
    };
    for (report, code, limit) in [
        (facts(300 << 10), Code::ResourceExhausted, "256 KiB"),
        (
            v1::ReportStatusRequest {
                works: vec![work],
                ..Default::default()
            },
            Code::ResourceExhausted,
            "256 KiB",
        ),
        (facts(1100 << 10), Code::OutOfRange, "1048576"),
    ] {
        refused(
            member.connect(vec![]).await?.report(report).await,
            code,
            &[limit],
        )?;
        assert!(
            client.cluster_status("eu-1").await?.facts == modest.facts,
            "the facts have changed"
        );
    }
    has_counted(&broker, "report").await
}
