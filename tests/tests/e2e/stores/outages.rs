//! While the store is away, writes fail clearly and nothing is deleted; its return needs no
//! restart.

use tonic::Code;
use towline_tests::{postgres::Postgres, refused};

use super::*;
use crate::support::output::end_of;

/// `fail` and `mend` bring the outage on and end it.
async fn ride_out(
    fleet: &Fleet,
    fail: impl Future<Output = Result<()>>,
    mend: impl Future<Output = Result<()>>,
) -> Result<()> {
    let [kept, sentinel] = ["kept", "sentinel"].map(|name| config_map(&fleet.namespace, name, "1"));
    fleet.deliver("kept", &[&kept, &sentinel]).await?;
    let kept = fleet.plane().get(&kept).await?;
    let pid = fleet.broker.pid()?;
    let probes = &fleet.broker.telemetry;
    let late = config_map(&fleet.namespace, "late", &noise(200_000));

    fail.await?;
    refused(
        fleet.apply("late", &[&late]).await,
        Code::Unavailable,
        &["store"],
    )?;
    let reason = eventually("readiness to go", async || {
        probes.expect("/readyz", 503).await
    })
    .await?;
    assert!(reason.contains("store"), "{reason}");
    probes.expect("/healthz", 200).await?;
    // The repair shows that the agent has reconciled this Work during the outage.
    fleet.see_repaired(&sentinel).await?;
    fleet.plane().untouched(&kept).await?;
    fleet.see_repaired(&kept).await?;

    mend.await?;
    eventually("readiness to return", async || {
        probes.expect("/readyz", 200).await
    })
    .await?;
    assert_eq!(fleet.client.work_names().await?, ["kept"]);
    fleet.deliver("late", &[&late]).await?;
    fleet.client.wait_for_work("kept", "Healthy").await?;
    assert_eq!(fleet.broker.pid()?, pid);
    Ok(())
}

#[tokio::test]
async fn a_crash_of_the_database_is_ridden_out() -> Result<()> {
    let postgres = Postgres::start().await?;
    let fleet = Fleet::with(postgres.broker(Options::new()).await?, Options::new()).await?;
    ride_out(&fleet, postgres.crash(), postgres.restart()).await
}

/// A limit on the size of its files stands in for the disk, since filling a real one needs a mount.
async fn limit_files(fleet: &Fleet, bytes: &str) -> Result<()> {
    let flags = [
        format!("--pid={}", fleet.broker.pid()?),
        format!("--fsize={bytes}:"),
    ];
    Command::new("prlimit").args(flags).ok().await.map(drop)
}

#[tokio::test]
async fn a_full_disk_is_ridden_out() -> Result<()> {
    let fleet = Fleet::with(Broker::start().await?, Options::new()).await?;
    // Far below the write-ahead log's size, and far above that of the broker's own log.
    ride_out(
        &fleet,
        limit_files(&fleet, "32768"),
        limit_files(&fleet, "unlimited"),
    )
    .await
}

#[tokio::test]
async fn an_agent_that_goes_while_nothing_can_be_stored_leaves_no_green_status_behind() -> Result<()>
{
    let fleet = Fleet::with(Broker::start().await?, Options::new()).await?;
    fleet.deliver_one("app").await?;
    let mut watch = fleet.client.call("WorkService/WatchWorks", vec![]).await?;

    limit_files(&fleet, "32768").await?;
    fleet.agent().kill();
    refused(end_of(&mut watch).await, Code::Unavailable, &["stale"])?;
    refused(
        fleet.client.work_status("app").await,
        Code::Unavailable,
        &["stale"],
    )?;

    limit_files(&fleet, "unlimited").await?;
    fleet.client.wait_for_work("app", "Unknown").await.map(drop)
}
