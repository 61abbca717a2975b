//! The steps on one real member.

use towline_tests::prelude::*;

use crate::{
    addons, burst, delivery, fleet, memory,
    sizes::{Sizes, Step},
    status,
    testbed::Testbed,
    wire,
};

pub(crate) async fn run(sizes: &Sizes) -> Result<()> {
    let steps = [Step::Single, Step::Burst, Step::Status];
    if steps.into_iter().any(|step| sizes.wants(step)) {
        deliver_small_works(sizes).await?;
    }
    if sizes.wants(Step::Wire) {
        wire::run(sizes).await?;
    }
    if sizes.wants(Step::Storage) {
        fleet::storage::run(sizes).await?;
    }
    if let Some(folder) = &sizes.addons
        && sizes.wants(Step::Addons)
    {
        addons::run(folder, sizes).await?;
    }
    Ok(())
}

async fn deliver_small_works(sizes: &Sizes) -> Result<()> {
    let plane = Testbed::plane().await?;
    let testbed = Testbed::on(plane.clone()).await?;
    memory::at_rest(&testbed, "idle", sizes).await?;
    if sizes.wants(Step::Single) {
        delivery::one_at_a_time(&testbed, sizes).await?;
    }
    let mut first_burst = None;
    if sizes.wants(Step::Burst) {
        first_burst = Some(burst::first(&testbed, sizes).await?);
        memory::at_rest(&testbed, "after those Works", sizes).await?;
    }
    if sizes.wants(Step::Status) {
        status::run(&testbed, sizes).await?;
    }
    drop(testbed);
    if let Some(first) = first_burst {
        burst::repeat(first, plane, sizes).await?;
    }
    Ok(())
}
