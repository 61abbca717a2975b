//! Many small Works at once, and how many writes they cost.

use std::{sync::Arc, time::Duration};

use towline_tests::prelude::*;

use crate::{
    delivery::{apply_bare, deliver},
    report,
    sizes::Sizes,
    testbed::{CLUSTER, Testbed},
};

/// Before each side of a burst whose writes are not counted.
const QUIET: Duration = secs(1);

pub(crate) struct Burst {
    towline: Duration,
    bare: Duration,
    /// For each object.
    towline_writes: f64,
    bare_writes: f64,
}

impl Burst {
    fn ratio(&self) -> f64 {
        self.towline.div_duration_f64(self.bare)
    }
}

/// It waits long enough for late writes to count.
pub(crate) async fn first(testbed: &Testbed, sizes: &Sizes) -> Result<Burst> {
    let burst = measure(testbed, sizes.works.get(), sizes.settle()).await?;
    report::compare(
        "member writes an object",
        "",
        burst.towline_writes,
        burst.bare_writes,
    );
    Ok(burst)
}

/// Makes the other bursts, and reports the one with the median ratio. Each has a new broker and
/// agent, so that none meets the Works of another.
pub(crate) async fn repeat(first: Burst, plane: Arc<ControlPlane>, sizes: &Sizes) -> Result<()> {
    let count = sizes.works.get();
    let mut bursts = vec![first];
    while bursts.len() < sizes.bursts.get() {
        let testbed = Testbed::on(plane.clone()).await?;
        bursts.push(measure(&testbed, count, QUIET).await?);
    }
    bursts.sort_by(|a, b| a.ratio().total_cmp(&b.ratio()));
    let median = &bursts[bursts.len() / 2];
    let what = format!(
        "{count} one-ConfigMap Works at once, until all are Healthy, median of {}",
        bursts.len()
    );
    report::seconds(&what, median.towline, median.bare);
    Ok(())
}

async fn measure(testbed: &Testbed, count: usize, quiet: Duration) -> Result<Burst> {
    let before = testbed.settled_writes(quiet).await?;
    let theirs = testbed.payloads(count).await?;
    let ours = testbed.payloads(count).await?;
    // Making the namespaces wrote too, and is neither side's cost.
    let ready = testbed.writes().await?;
    ensure!(
        ready > before,
        "the API server's metrics do not count writes"
    );
    let bare = apply_bare(testbed, &theirs).await?;
    let between = testbed.settled_writes(quiet).await?;

    let requests = ours
        .iter()
        .enumerate()
        .map(|(index, object)| work(&format!("burst-{index}"), &[CLUSTER], &[object]));
    let towline = deliver(testbed, "burst-", requests.collect()).await?;
    report::progress(format!("a burst took {towline:.2?}, and bare {bare:.2?}"));
    let after = testbed.settled_writes(quiet).await?;
    testbed.verify(&ours).await?;
    Ok(Burst {
        towline,
        bare,
        towline_writes: (after - between) / count as f64,
        bare_writes: (between - ready) / count as f64,
    })
}
