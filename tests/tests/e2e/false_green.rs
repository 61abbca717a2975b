//! The health of an old revision never passes for that of a new one.

use tokio::time::timeout;
use towline_tests::prelude::*;

use crate::support::barriers::works_reconciled;

/// Ships a good image, a bad one and a good one again, and checks every status that a watcher was
/// shown.
async fn ship_a_bad_image(fleet: &Fleet, pause_controllers: bool) -> Result<()> {
    let plane = fleet.plane();
    let web = |image| deployment(&fleet.namespace, "web", image);
    fleet.deliver("app", &[web("web:1")]).await?;
    let mut watch = fleet
        .client
        .works()
        .watch_works(v1::WatchWorksRequest::default())
        .await?
        .into_inner();

    if pause_controllers {
        plane.pause_controllers()?;
    }
    fleet.apply("app", &[web(node::UNPULLABLE_IMAGE)]).await?;
    if pause_controllers {
        eventually("the agent to report on the new revision", async || {
            let assignment = fleet.client.assignment("app", "eu-1").await?;
            ensure!(
                assignment.revision == 2
                    && plane.get(&web("")).await?["metadata"]["generation"] == 2
            );
            Ok(())
        })
        .await?;
        assert_eq!(
            plane.get(&web("")).await?["status"]["availableReplicas"],
            1,
            "the old status should look healthy"
        );
        works_reconciled(fleet).await?;
        fleet.client.work_is("app", "Progressing").await?;
        plane.resume_controllers()?;
    }
    eventually("the pod's reason", async || {
        let status = fleet
            .cli(&["status", "app", "--cluster", "eu-1"])?
            .ok()
            .await?;
        ensure!(status.contains("ImagePullBackOff"), "{status}");
        Ok(())
    })
    .await?;
    fleet
        .cli(&["wait", "work", "app", "--timeout", "2s"])?
        .exits(1)
        .await?;

    fleet.apply("app", &[web("web:2")]).await?;
    loop {
        let event = timeout(WAIT_TIMEOUT, watch.message())
            .await??
            .context("the watch ended")?;
        let status = event.work.and_then(|work| work.status).unwrap_or_default();
        match (&*status.state, status.revision) {
            ("Healthy", 2) => bail!("the bad revision was reported Healthy: {status:?}"),
            ("Healthy", 3) => return Ok(()),
            _ => {}
        }
    }
}

#[tokio::test]
async fn an_image_that_never_gets_ready_is_never_healthy() -> Result<()> {
    ship_a_bad_image(&Fleet::one().await?, false).await
}

#[tokio::test]
async fn a_stale_status_from_a_paused_controller_is_not_believed() -> Result<()> {
    ship_a_bad_image(
        &Fleet::on(&[ControlPlane::private().controllers().start().await?]).await?,
        true,
    )
    .await
}
