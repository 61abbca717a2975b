//! Three members: two preferred ones, and one to spill over to.

use towline_tests::prelude::*;

use super::{add_nodes, fleet_of, remove_nodes, runs, sized};
use crate::support::works::{deliver_work, work_for_all};

#[tokio::test]
async fn a_burst_fills_the_preferred_clusters_and_spills_over_with_no_pod_left_unschedulable()
-> Result<()> {
    let fleet = fleet_of(&["own-1", "own-2", "cloud"]).await?;
    for (member, nodes) in [2, 2, 12].into_iter().enumerate() {
        add_nodes(&fleet, member, nodes, 4).await?;
    }
    for name in ["own-1", "own-2"] {
        fleet
            .cli(&["label", "cluster", name, "site=own"])?
            .ok()
            .await?;
    }
    let work = |index: usize| {
        let name = format!("app-{index}");
        let mut placement = json!({"selector": {}, "fit": true, "prefer": [{"selector": {"matchLabels": {"site": "own"}}}]});
        match index % 3 {
            0 => placement["count"] = 1.into(),
            1 => placement["divideReplicas"] = json!({"by": "Capacity"}),
            _ => placement["divideReplicas"] = json!({"by": "Packing"}),
        }
        let cpu = ["500m", "1", "500m", "1500m"][index % 4];
        work_for_all(
            &name,
            &[sized(&fleet.namespace, &name, 2, cpu)],
            json!({"placement": placement}),
        )
    };
    let works: Vec<_> = (0..24).map(work).collect();
    fleet
        .cli(&["apply", "-f", "-", "--wait"])?
        .stdin(documents(&works))
        .ok()
        .await?;

    let mut used = Vec::new();
    for agent in &fleet.agents {
        let pods = agent.plane.list("v1", "Pod", &fleet.namespace).await?;
        ensure!(pods.iter().all(|pod| pod["spec"]["nodeName"].is_string()));
        let cpu = |pod: &Value| {
            towline_common::model::quantity::Quantity::parse(text(
                &pod["spec"]["containers"][0]["resources"]["requests"]["cpu"],
            ))
        };
        used.push(pods.iter().filter_map(cpu).map(|it| it.milli).sum::<i128>());
    }
    println!("millicores used: {used:?}");
    ensure!(used.iter().sum::<i128>() == 42_000, "{used:?}");
    // Each has 8 CPUs, and what is left on a node is less than the largest pod.
    ensure!(used[0] >= 6000 && used[1] >= 6000, "{used:?}");
    Ok(())
}

#[tokio::test]
async fn a_cluster_loses_its_nodes_and_its_replicas_move_and_come_back() -> Result<()> {
    let fleet = fleet_of(&["a", "b", "c"]).await?;
    for member in 0..3 {
        add_nodes(&fleet, member, 2, 4).await?;
    }
    let web = sized(&fleet.namespace, "web", 12, "1");
    let placement = json!({"selector": {}, "divideReplicas": {"by": "Capacity"}, "rescheduleAfter": "3s", "failBackAfter": "6s"});
    deliver_work(
        &fleet,
        &work_for_all("web", &[&web], json!({"placement": placement})),
    )
    .await?;
    runs(&fleet, &web, &[4, 4, 4]).await?;

    remove_nodes(fleet.plane(), &fleet.namespace).await?;
    runs(&fleet, &web, &[0, 6, 6]).await?;
    fleet.broker.restart().await?;
    let returned = std::time::Instant::now();
    add_nodes(&fleet, 0, 2, 4).await?;
    runs(&fleet, &web, &[4, 4, 4]).await?;
    ensure!(returned.elapsed() >= secs(6), "they came back at once");
    let events = fleet.cli(&["events"])?.ok().await?;
    ensure!(
        events.contains("ReplicasRescheduled") && events.contains("WorkFailedBack"),
        "{events}"
    );

    add_nodes(&fleet, 2, 4, 4).await?;
    let moves = fleet.cli(&["rebalance", "web", "--dry-run"])?.ok().await?;
    ensure!(
        moves.contains("4 -> 8") && moves.contains("4 -> 2") && moves.contains("dry run"),
        "{moves}"
    );
    fleet.deliver_one("barrier").await?;
    runs(&fleet, &web, &[4, 4, 4]).await?;
    fleet.cli(&["rebalance", "web"])?.ok().await?;
    runs(&fleet, &web, &[2, 2, 8]).await
}
