//! `divideReplicas`.

use std::time::Duration;

use towline_tests::prelude::*;

use super::spec;
use crate::support::estate::*;

/// Waits until the shops that are named hold `total` replicas, at rest, and gives each one's share.
async fn shares(estate: &Estate, names: &str, total: u64) -> Result<Vec<u64>> {
    eventually(&format!("{total} replicas on {names}"), async || {
        let shares: Option<Vec<_>> = names
            .split(' ')
            .map(|name| estate[name].replicas())
            .collect();
        ensure!(
            shares
                .as_ref()
                .is_some_and(|shares| shares.iter().sum::<u64>() == total),
            "{shares:?}"
        );
        estate.client.work_is(WORK, "Healthy").await?;
        Ok(names
            .split(' ')
            .filter_map(|name| estate[name].replicas())
            .collect())
    })
    .await
}

#[tokio::test]
async fn shares_follow_the_weights_add_up_and_move_little() -> Result<()> {
    let mut estate = Estate::of(&[("a", "size=big"), ("b c", "")]).await?;
    let weights = json!([{"selector": {"matchLabels": {"size": "big"}}, "weight": 2}]);
    let placement = json!({"divideReplicas": {"weights": weights}});
    estate
        .apply_spec(spec("v1", 12, placement.clone()), "--wait")?
        .ok()
        .await?;
    assert_eq!(shares(&estate, "a b c", 12).await?, [6, 3, 3]);

    estate
        .apply_spec(spec("v1", 13, placement), "--wait")?
        .ok()
        .await?;
    let before = shares(&estate, "a b c", 13).await?;
    estate.add("d", "").await?;
    let after = shares(&estate, "a b c d", 13).await?;
    assert!(
        before
            .iter()
            .zip(&after)
            .all(|(before, after)| after <= before),
        "{before:?} became {after:?}"
    );
    assert!((2..=3).contains(&after[3]), "{after:?}");
    assert_eq!(estate.client.work_status(WORK).await?.revision, 2);
    Ok(())
}

#[tokio::test]
async fn a_silent_clusters_share_moves_only_with_failover() -> Result<()> {
    let estate = Estate::of(&[("a b c", "")]).await?;
    estate
        .apply_spec(spec("v1", 6, json!({"divideReplicas": {}})), "--wait")?
        .ok()
        .await?;
    estate.sleep("c").await?;
    estate.outlast(Duration::ZERO).await?;
    ensure!(estate["a"].replicas() == Some(2));
    estate
        .apply_spec(
            spec(
                "v1",
                6,
                json!({"divideReplicas": {}, "failoverAfter": "1s"}),
            ),
            "",
        )?
        .ok()
        .await?;
    assert_eq!(shares(&estate, "a b", 6).await?, [3, 3]);
    Ok(())
}

#[tokio::test]
async fn real_members_run_their_shares() -> Result<()> {
    let fleet = Fleet::two().await?;
    let mut workload = deployment(&fleet.namespace, "web", "web:1");
    workload["spec"]["replicas"] = 3.into();
    let work = work_file(
        "web",
        json!({"placement": {"selector": {}, "divideReplicas": {}}, "manifests": [workload]}),
    );
    fleet
        .cli(&["apply", "-f", "-", "--wait"])?
        .stdin(work.to_string())
        .ok()
        .await?;
    let mut ready = Vec::new();
    for agent in &fleet.agents {
        ready.push(agent.plane.get(&workload).await?["status"]["readyReplicas"].as_u64());
    }
    ready.sort();
    assert_eq!(ready, [Some(1), Some(2)]);

    fleet
        .cli(&["cluster", "taint", "us-1", "closed:NoExecute"])?
        .ok()
        .await?;
    eventually("all replicas to be on eu-1", async || {
        ensure!(fleet.plane().get(&workload).await?["spec"]["replicas"] == 3);
        fleet.agents[1].plane.absent(&workload).await
    })
    .await
}
