//! Clusters whose agents are connected to different brokers of one database.

use tokio::try_join;
use towline_tests::{postgres::Postgres, prelude::*};

use super::support::*;

#[tokio::test]
async fn services_cross_brokers_and_outlive_one() -> Result<()> {
    let ([eu, us], database) = try_join!(planes(), Postgres::start())?;
    let first = database.broker(grace("1h")).await?;
    let second = database.broker(grace("1h")).await?;
    let dialling = |brokers: &[&Broker]| {
        Options::new().args(
            brokers
                .iter()
                .map(|broker| format!("--broker={}", broker.address())),
        )
    };
    let _agents = try_join!(
        Agent::builder(&first, &eu, "eu-1")
            .options(dialling(&[&first, &second]))
            .join(),
        Agent::builder(&second, &us, "us-1")
            .options(dialling(&[&second]))
            .join(),
    )?;
    export(&eu, &http_service("web"), &["10.1.0.1"]).await?;
    export(&us, &http_service("web"), &["10.2.0.1"]).await?;
    for plane in [&eu, &us] {
        wait_for_import(
            plane,
            "web",
            &[("eu-1", &["10.1.0.1"]), ("us-1", &["10.2.0.1"])],
        )
        .await?;
    }
    eu.apply(&slice("web", "web", &["10.1.0.2"])).await?;
    wait_for_import(
        &us,
        "web",
        &[("eu-1", &["10.1.0.2"]), ("us-1", &["10.2.0.1"])],
    )
    .await?;

    let audit = us.audit()?;
    let import = us.get(&import_of("web")).await?;
    first.kill();
    eu.apply(&slice("web", "web", &["10.1.0.3"])).await?;
    wait_for_import(
        &us,
        "web",
        &[("eu-1", &["10.1.0.3"]), ("us-1", &["10.2.0.1"])],
    )
    .await?;
    us.untouched(&import).await?;
    assert!(audit.deletes()?.is_empty());

    // A broker that starts learns everything from its peer.
    first.restart().await?;
    let lists = async |wanted: &str| {
        let table = first.cli(&["get", "services"])?.ok().await?;
        ensure!(
            table.contains(wanted) && !table.contains("silent"),
            "{table}"
        );
        Ok(())
    };
    eventually("both exports", async || lists("2/2").await).await?;
    first.cli(&["delete", "cluster", "eu-1"])?.ok().await?;
    wait_for_import(&us, "web", &[("us-1", &["10.2.0.1"])]).await?;
    eventually("the one export", async || lists("1/1").await).await
}
