//! How long delivery and repair take.

use std::time::{Duration, Instant};

use tokio::{time::sleep, try_join};
use towline_tests::prelude::*;

use crate::{
    report,
    sizes::Sizes,
    testbed::{CLUSTER, SAMPLE_INTERVAL, Testbed, concurrently, created, healthy, payload},
};

#[derive(Default)]
struct Samples {
    object: Vec<Duration>,
    healthy: Vec<Duration>,
    repair: Vec<Duration>,
}

/// The two sides take turns, so that a busy moment on the machine falls on both.
pub(crate) async fn one_at_a_time(testbed: &Testbed, sizes: &Sizes) -> Result<()> {
    let fleet = &testbed.fleet;
    let plane = testbed.fleet.plane();
    let namespace = plane.new_namespace().await?;
    let (_, mut objects) = plane.watch("v1", "ConfigMap", &namespace).await?;
    let mut works = testbed.watch_works().await?;
    let mut towline = Samples::default();
    let mut bare = Samples::default();
    let mut pairs = Vec::new();

    for index in 0..sizes.samples.get() {
        let name = format!("single-{index}");
        let ours = payload(&namespace, &name);
        let theirs = payload(&namespace, &format!("bare-{index}"));
        let request = work(&name, &[CLUSTER], &[&ours]);
        sleep(SAMPLE_INTERVAL).await;
        let start = Instant::now();
        let (_, seen, done) = try_join!(
            fleet.client.apply(request),
            created(&mut objects, &ours),
            healthy(&mut works, &name, 1)
        )?;
        towline.object.push(seen - start);
        towline.healthy.push(done - start);

        sleep(SAMPLE_INTERVAL).await;
        let start = Instant::now();
        let answered = async { testbed.bare.apply(&theirs).await.map(|_| Instant::now()) };
        let (done, seen) = try_join!(answered, created(&mut objects, &theirs))?;
        bare.object.push(seen - start);
        bare.healthy.push(done - start);
        pairs.push((ours, theirs));
    }
    report::latency(
        "submit to object on the member",
        &towline.object,
        &bare.object,
    );
    report::latency(
        "submit to Healthy, seen by a watcher",
        &towline.healthy,
        &bare.healthy,
    );

    drop(works);
    for (ours, theirs) in &pairs {
        sleep(SAMPLE_INTERVAL).await;
        let start = Instant::now();
        let (_, seen) = try_join!(plane.delete(ours), created(&mut objects, ours))?;
        towline.repair.push(seen - start);

        sleep(SAMPLE_INTERVAL).await;
        let start = Instant::now();
        let replace = async {
            plane.delete(theirs).await?;
            testbed.bare.apply(theirs).await
        };
        let (_, seen) = try_join!(replace, created(&mut objects, theirs))?;
        bare.repair.push(seen - start);
    }
    report::latency(
        "deleted object repaired (bare: delete, then apply)",
        &towline.repair,
        &bare.repair,
    );
    Ok(())
}

pub(crate) async fn large_works(testbed: &Testbed, sizes: &Sizes) -> Result<()> {
    let large = sizes.large_work.get();
    let mut times = Vec::new();
    let small = large.div_ceil(10);
    for count in [small, large] {
        let theirs = testbed.payloads(count).await?;
        let ours = testbed.payloads(count).await?;
        let name = unique("large");
        testbed.settled_writes(sizes.settle()).await?;
        let bare = apply_bare(testbed, &theirs).await?;
        testbed.settled_writes(sizes.settle()).await?;
        let towline = deliver(testbed, &name, vec![work(&name, &[CLUSTER], &ours)]).await?;
        testbed.verify(&ours).await?;
        report::seconds(
            &format!("one Work of {count} objects, until Healthy"),
            towline,
            bare,
        );
        times.push((towline, bare));
    }
    let (small_towline, small_bare) = times[0];
    let (large_towline, large_bare) = times[1];
    report::compare(
        &format!("cost of {large} objects over that of {small}"),
        "x",
        large_towline.div_duration_f64(small_towline),
        large_bare.div_duration_f64(small_bare),
    );
    Ok(())
}

pub(crate) async fn apply_bare(testbed: &Testbed, objects: &[Value]) -> Result<Duration> {
    let start = Instant::now();
    concurrently(objects.iter().map(|object| testbed.bare.apply(object))).await?;
    Ok(start.elapsed())
}

pub(crate) async fn deliver(
    testbed: &Testbed,
    prefix: &str,
    works: Vec<v1::Work>,
) -> Result<Duration> {
    let mut watch = testbed.watch_works().await?;
    let count = works.len();
    let start = Instant::now();
    let submit = concurrently(
        works
            .into_iter()
            .map(|work| testbed.fleet.client.apply(work)),
    );
    let ((), done) = try_join!(submit, healthy(&mut watch, prefix, count))?;
    Ok(done - start)
}
