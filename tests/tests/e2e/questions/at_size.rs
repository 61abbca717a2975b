//! `status` with more clusters than a screen has lines.

use towline_tests::{FakeAgent, prelude::*};

use super::towline;
use crate::support::{
    output::has_words,
    works::{apply_work, work_for_all},
};

const SHOPS: usize = 60;
const SCREEN_LINES: usize = 50;

#[tokio::test]
async fn status_fits_a_screen_with_the_worst_first_and_json_stays_whole() -> Result<()> {
    let fleet = Fleet::two().await?;
    let broker = &fleet.broker;
    for number in 0..SHOPS {
        FakeAgent::join(broker, &format!("shop-{number:02}")).await?;
    }
    // By name, the member that fails is the last of all.
    let settings = |value| config_map(&fleet.namespace, "settings", value);
    fleet.agents[1].plane.apply(&settings("theirs")).await?;
    apply_work(
        broker,
        &work_for_all("shop", &[settings("ours")], json!({})),
    )
    .await?;
    fleet
        .client
        .wait_for_assignment("shop", "us-1", "Failed", None)
        .await?;
    fleet
        .client
        .wait_for_assignment("shop", "eu-1", "Healthy", None)
        .await?;
    for member in ["eu-1", "us-1"] {
        fleet
            .cli(&["label", "cluster", member, "hub=true"])?
            .ok()
            .await?;
    }
    towline(broker, "freeze -l !hub --reason payments")?
        .ok()
        .await?;

    for line in ["status", "status shop"] {
        let status = towline(broker, line)?.ok().await?;
        assert!(status.lines().count() <= SCREEN_LINES, "{status}");
        let first = status.lines().find(|line| line.starts_with("shop on "));
        has_words(first.unwrap_or_default(), &["shop on us-1: Failed"])?;
        has_words(&status, &["and 55 more are held by", "status --all"])?;

        let all = towline(broker, line)?.args(["--all"]).ok().await?;
        assert_eq!(all.matches("shop on shop-").count(), SHOPS, "{all}");
        let json = towline(broker, line)?.args(["-o", "json"]).json().await?;
        assert_eq!(json["items"].as_array().map(Vec::len), Some(SHOPS + 2));
    }
    let overview = towline(broker, "status")?.ok().await?;
    has_words(
        &overview,
        &[
            "2 Ready; 60 held",
            "Works: 1 Failed",
            "and 57 more clusters",
        ],
    )
}
