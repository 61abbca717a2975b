//! How soon a member's status is seen, and whether an object whose status keeps changing slows
//! another Work.

use std::time::{Duration, Instant};

use tokio::{
    time::{interval, sleep, timeout},
    try_join,
};
use towline_tests::prelude::*;

use crate::{
    report,
    sizes::Sizes,
    testbed::{
        CLUSTER, SAMPLE_INTERVAL, STATUS_INTERVAL, STEP_TIMEOUT, Testbed, healthy, payload,
        status_samples,
    },
};

/// The status of a Deployment of one replica, as its controller would write it.
pub(crate) fn rolled_out(is_ready: bool) -> Value {
    let ready = u32::from(is_ready);
    json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": ready, "availableReplicas": ready})
}

pub(crate) async fn run(testbed: &Testbed, sizes: &Sizes) -> Result<()> {
    let fleet = &testbed.fleet;
    let plane = testbed.fleet.plane();
    let web = deployment(&plane.new_namespace().await?, "web", "app:1");
    fleet.apply("web", &[&web]).await?;
    eventually("the Deployment", async || plane.get(&web).await).await?;
    // A workload settles once after a change, which is a setting and no cost.
    for (is_ready, state) in [(true, "Healthy"), (false, "Degraded")] {
        plane.patch_status(&web, rolled_out(is_ready)).await?;
        fleet.client.wait_for_work("web", state).await?;
    }
    let mut works = testbed.watch_works().await?;
    let (_, mut direct) = plane
        .watch("apps/v1", "Deployment", text(&web["metadata"]["namespace"]))
        .await?;
    let mut towline = Vec::new();
    let mut bare = Vec::new();
    for sample in 0..status_samples(sizes) {
        sleep(STATUS_INTERVAL).await;
        let is_ready = sample % 2 == 0;
        let start = Instant::now();
        let shown = async {
            loop {
                let work = works
                    .message()
                    .await?
                    .context("the watch ended")?
                    .work
                    .unwrap_or_default();
                if work
                    .status
                    .is_some_and(|status| (status.state == "Healthy") == is_ready)
                {
                    return anyhow::Ok(start.elapsed());
                }
            }
        };
        let seen = async { direct.next().await.map(|_| start.elapsed()) };
        let all = async { try_join!(plane.patch_status(&web, rolled_out(is_ready)), shown, seen) };
        let (_, shown, seen) = timeout(STEP_TIMEOUT, all).await??;
        towline.push(shown);
        bare.push(seen);
    }
    report::median(
        "member status seen by a watcher (bare: a watch on the member)",
        &towline,
        &bare,
    );
    drop((works, direct));

    // Both sides run beside the same load on the API server; only one of the objects is Towline's.
    let foreign = deployment(&fleet.namespace, "foreign", "app:1");
    plane.apply(&foreign).await?;
    let beside_foreign = beside(testbed, sizes, churn_status(plane, &foreign)).await?;
    let beside_ours = beside(testbed, sizes, churn_status(plane, &web)).await?;
    report::median(
        "another Work beside 100 status changes a second (baseline: of a foreign object)",
        &beside_ours,
        &beside_foreign,
    );

    let [ours, theirs] = ["doomed", "foreign"].map(|name| config_map(&fleet.namespace, name, "1"));
    fleet.deliver("doomed", &[&ours]).await?;
    let beside_foreign = beside(
        testbed,
        sizes,
        keep_deleting(testbed, &theirs, Restorer::Benchmark),
    )
    .await?;
    let beside_ours = beside(
        testbed,
        sizes,
        keep_deleting(testbed, &ours, Restorer::Agent),
    )
    .await?;
    report::median(
        "another Work beside a delete repeated 100 times a second (baseline: a foreign object deleted and put back)",
        &beside_ours,
        &beside_foreign,
    );
    Ok(())
}

async fn churn_status(plane: &ControlPlane, object: &Value) -> Result<()> {
    let mut ticks = interval(Duration::from_millis(10));
    for replicas in 2.. {
        ticks.tick().await;
        plane
            .patch_status(object, json!({"replicas": replicas}))
            .await?;
    }
    Ok(())
}

/// Who puts a deleted object back.
#[derive(PartialEq)]
enum Restorer {
    Agent,
    Benchmark,
}

async fn keep_deleting(testbed: &Testbed, object: &Value, restorer: Restorer) -> Result<()> {
    let mut ticks = interval(Duration::from_millis(10));
    loop {
        ticks.tick().await;
        // It may not be back yet.
        drop(testbed.bare.delete(object).await);
        if restorer == Restorer::Benchmark {
            testbed.bare.apply(object).await?;
        }
    }
}

/// Times small Works from submission to Healthy while `load` goes on.
async fn beside(
    testbed: &Testbed,
    sizes: &Sizes,
    load: impl Future<Output = Result<()>>,
) -> Result<Vec<Duration>> {
    let sampling = async {
        let mut works = testbed.watch_works().await?;
        let mut samples = Vec::new();
        for _ in 0..sizes.samples.get().div_ceil(3) {
            let name = format!("{}-beside", unique("work"));
            let request = work(
                &name,
                &[CLUSTER],
                &[payload(&testbed.fleet.namespace, &name)],
            );
            sleep(SAMPLE_INTERVAL).await;
            let start = Instant::now();
            samples.push(
                try_join!(
                    testbed.fleet.client.apply(request),
                    healthy(&mut works, &name, 1)
                )?
                .1 - start,
            );
        }
        Ok(samples)
    };
    tokio::select! {
        samples = sampling => samples,
        ended = load => ended.and_then(|()| bail!("the trouble ended early")),
    }
}
