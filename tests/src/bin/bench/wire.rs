//! The bytes between the broker and a real agent when one line of a large Work changes.

use std::time::Duration;

use tokio::time::sleep;
use towline_tests::prelude::*;

use crate::{
    report,
    sizes::Sizes,
    testbed::{CLUSTER, Testbed},
};

const CONFIG_MAPS: usize = 4;
const LINE_BYTES: usize = 80;
/// For reports and acknowledgements that follow the Healthy one.
const AFTERMATH: Duration = secs(1);

pub(crate) async fn run(sizes: &Sizes) -> Result<()> {
    let plane = Testbed::plane().await?;
    let broker = Broker::start().await?;
    let relay = Relay::start(broker.address())?;
    let agent = Agent::builder(&broker, &plane, CLUSTER).via(&relay);
    let agent = agent.join().await?;
    let fleet = Fleet::of(broker, vec![agent]).await?;
    let megabytes = if sizes.tiny { 1 } else { 2 };
    for (name, site, which) in [
        ("plain", "central", ""),
        ("rendered", "${cluster.name}", " that is rendered"),
    ] {
        let mut objects = config_maps(&fleet.namespace, name, megabytes * 1_000_000);
        objects[0]["data"]["site"] = site.into();
        let whole = kilobytes_to_deliver(&fleet, &relay, name, &objects).await?;
        change_a_line(&mut objects[CONFIG_MAPS / 2]);
        let change = kilobytes_to_deliver(&fleet, &relay, name, &objects).await?;
        let what = format!(
            "a one-line change to a {megabytes} MB Work{which}, on the wire (baseline: all of it)"
        );
        report::compare(&what, "kB", change, whole);
    }
    Ok(())
}

/// With so many `bytes` in all, as lines of random text.
fn config_maps(namespace: &str, name: &str, bytes: usize) -> Vec<Value> {
    let part = |index| {
        let lines = std::iter::repeat_with(|| noise(LINE_BYTES - 1) + "\n");
        let text: String = lines.take(bytes / CONFIG_MAPS / LINE_BYTES).collect();
        config_map(namespace, &format!("{name}-{index}"), &text)
    };
    (0..CONFIG_MAPS).map(part).collect()
}

/// The new line has another length, so that all that follows it moves.
fn change_a_line(config_map: &mut Value) {
    let value = &mut config_map["data"]["value"];
    let mut lines: Vec<_> = text(value).split('\n').map(String::from).collect();
    let middle = lines.len() / 2;
    lines[middle] = noise(LINE_BYTES / 2);
    *value = lines.join("\n").into();
}

/// Counts both ways, with TLS, until the member has the content and the Work is Healthy.
async fn kilobytes_to_deliver(
    fleet: &Fleet,
    relay: &Relay,
    name: &str,
    objects: &[Value],
) -> Result<f64> {
    let mut work = work(name, &[CLUSTER], objects);
    let has_variable = text(&objects[0]["data"]["site"]).contains('$');
    work.spec.get_or_insert_default().substitute = has_variable;
    let before = relay.bytes(Direction::Both);
    fleet.client.apply(work).await?;
    for object in objects {
        eventually("the content on the member", async || {
            let live = fleet.plane().get(object).await?;
            ensure!(
                live["data"]["value"] == object["data"]["value"],
                "it differs"
            );
            Ok(())
        })
        .await?;
    }
    fleet.client.wait_for_work(name, "Healthy").await?;
    sleep(AFTERMATH).await;
    Ok((relay.bytes(Direction::Both) - before) as f64 / 1000.0)
}
