//! What the store takes for a large Work in which one value differs from cluster to cluster.

use towline_tests::prelude::*;

use super::{swarm::Swarm, waits::fan_out, work_for};
use crate::{report, sizes::Sizes};

const CONFIG_MAPS: usize = 8;

pub(crate) async fn run(sizes: &Sizes) -> Result<()> {
    let clusters = if sizes.tiny { 10 } else { 100 };
    let mebibytes = if sizes.tiny { 1 } else { 4 };
    let brokers = [Broker::start().await?];
    let _swarm = Swarm::joined(&brokers, clusters, sizes).await?;
    let [broker] = &brokers;
    let growth_by = async |name: &str, site: &str| {
        let before = bytes_in_use(broker)?;
        let work = large_work(name, mebibytes << 20, site)?;
        fan_out(&broker.client()?, work, clusters).await?;
        let growth = bytes_in_use(broker)?.saturating_sub(before);
        anyhow::Ok(report::mebibytes(growth))
    };
    let plain = growth_by("plain", "central").await?;
    let rendered = growth_by("rendered", "${cluster.name}").await?;
    let what = format!(
        "the store's growth for a {mebibytes} MiB Work with one variable on {clusters} clusters \
         (baseline: with none)"
    );
    report::compare(&what, "MiB", rendered, plain);
    Ok(())
}

fn large_work(name: &str, bytes: usize, site: &str) -> Result<v1::Work> {
    let part = |index| config_map(name, &format!("part-{index}"), &noise(bytes / CONFIG_MAPS));
    let mut objects: Vec<_> = (0..CONFIG_MAPS).map(part).collect();
    objects[CONFIG_MAPS / 2]["data"]["site"] = site.into();
    let mut work = work_for(name, "", &objects)?;
    work.spec.get_or_insert_default().substitute = site.contains('$');
    Ok(work)
}

/// The size of the file would also count free pages, and miss those that are still in the log.
fn bytes_in_use(broker: &Broker) -> Result<u64> {
    let store = rusqlite::Connection::open(broker.file("towline.db"))?;
    let query = "SELECT (page_count - freelist_count) * page_size \
                 FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    let bytes: i64 = store.query_row(query, [], |row| row.get(0))?;
    Ok(bytes.try_into()?)
}
