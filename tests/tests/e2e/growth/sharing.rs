//! Brokers that share a store: what does not wait for its lock, and what a stall does not cost.

use towline_tests::{FakeAgent, postgres::Postgres, prelude::*};

#[tokio::test]
async fn reads_and_dry_runs_go_on_while_a_write_waits_for_the_lock() -> Result<()> {
    let postgres = Postgres::start().await?;
    let broker = postgres.broker(Options::new()).await?;
    let client = broker.client()?;
    let named = |name| work(name, &["edge"], &[config_map("shop", name, "1")]);
    client.apply(named("first")).await?;

    let hold = "BEGIN; SELECT FROM towline_head FOR UPDATE; SELECT pg_sleep(600)";
    let sessions = async |condition: &str| {
        let select = format!("SELECT pid::text FROM pg_stat_activity WHERE {condition}");
        let found = postgres.sql(&select).await?;
        found.into_iter().next().context("there is no such session")
    };
    let beside_the_lock = async {
        let holder = eventually("the lock", async || {
            sessions("wait_event = 'PgSleep'").await
        });
        let holder = holder.await?;
        let reading = async {
            eventually("a writer", async || {
                sessions("wait_event_type = 'Lock'").await
            })
            .await?;
            assert_eq!(client.work_names().await?, ["first"]);
            let dry_run = v1::ApplyWorkRequest {
                work: Some(named("tried")),
                validate_only: true,
                ..Default::default()
            };
            client.works().apply_work(dry_run).await?;
            let end = format!("SELECT pg_terminate_backend({holder})::text");
            postgres.sql(&end).await
        };
        // The write would fail at the lock's timeout, had the others waited behind it.
        tokio::try_join!(client.apply(named("second")), reading)
    };
    let (held, beside) = tokio::join!(postgres.sql(hold), beside_the_lock);
    assert!(held.is_err());
    beside?;
    assert_eq!(client.work_names().await?, ["first", "second"]);
    Ok(())
}

#[tokio::test]
async fn a_broker_that_falls_far_behind_catches_up_from_the_log() -> Result<()> {
    let postgres = Postgres::start().await?;
    let [busy, stalled] = postgres.brokers().await?;
    FakeAgent::join(&busy, "edge").await?;
    let client = busy.client()?;
    let logged = async || {
        let total = postgres
            .sql("SELECT logged::text FROM towline_head")
            .await?;
        anyhow::Ok(total[0].parse::<u64>()?)
    };
    stalled.pause()?;
    while logged().await? < 40 << 20 {
        for _ in 0..20 {
            let request = v1::ConfigureClusterRequest {
                name: "edge".into(),
                set_vars: [("large".into(), noise(250 << 10))].into(),
                ..Default::default()
            };
            client.clusters().configure_cluster(request).await?;
        }
    }
    stalled.resume()?;
    let latest = client.cluster_metadata("edge").await?;
    eventually("the stalled broker", async || {
        ensure!(stalled.client()?.cluster_metadata("edge").await? == latest);
        Ok(())
    })
    .await?;
    assert!(!stalled.logs().contains("read again"), "{}", stalled.logs());
    Ok(())
}
