//! A real agent is sent only what differs, and ends with the whole of it.

use towline_tests::prelude::*;

/// Two MB that do not compress, and a line that names the cluster if the Work is rendered.
struct LargeWork {
    namespace: String,
    manifests: Vec<Value>,
    is_rendered: bool,
}

impl LargeWork {
    fn new(is_rendered: bool) -> Self {
        let name = unique("deltas");
        let large = |index| config_map(&name, &format!("large-{index}"), &noise(500_000));
        let mut manifests: Vec<_> = (0..4).map(large).collect();
        manifests.push(namespace(&name));
        Self {
            namespace: name,
            manifests,
            is_rendered,
        }
    }

    fn line(&self, text: &str) -> Value {
        config_map(&self.namespace, "line", text)
    }

    async fn apply(&self, fleet: &Fleet, text: &str) -> Result<()> {
        let mut manifests = self.manifests.clone();
        manifests.push(self.line(&format!("{text} ${{cluster.name}}")));
        let mut work = work("large", &[&fleet.agent().cluster], &manifests);
        work.spec.get_or_insert_default().substitute = self.is_rendered;
        fleet.client.apply(work).await.map(drop)
    }

    async fn arrives(&self, fleet: &Fleet, text: &str) -> Result<()> {
        let cluster = match self.is_rendered {
            true => &fleet.agent().cluster,
            false => "${cluster.name}",
        };
        let wanted = self.line(&format!("{text} {cluster}"));
        eventually("the line", async || {
            ensure!(fleet.plane().get(&wanted).await?["data"] == wanted["data"]);
            fleet.client.work_is("large", "Healthy").await
        })
        .await?;
        Ok(())
    }
}

async fn only_differences_are_sent(is_rendered: bool) -> Result<()> {
    let (fleet, relay) = Fleet::relayed().await?;
    let large = LargeWork::new(is_rendered);
    large.apply(&fleet, "first").await?;
    large.arrives(&fleet, "first").await?;
    let before = relay.bytes(Direction::Down);
    assert!(before > 1_000_000);

    large.apply(&fleet, "second").await?;
    large.arrives(&fleet, "second").await?;
    let sent = relay.bytes(Direction::Down) - before;
    assert!(sent < 20_000, "{sent} bytes for one line");

    // Also for an agent that has missed two changes, from a broker with nothing in memory.
    relay.refuse();
    relay.cut();
    for text in ["third", "fourth"] {
        large.apply(&fleet, text).await?;
    }
    fleet.broker.restart().await?;
    relay.restore();
    large.arrives(&fleet, "fourth").await?;
    let sent = relay.bytes(Direction::Down) - before;
    assert!(sent < 60_000, "{sent} bytes with a new session");

    // Each may overtake the one before, whose delta then has no base.
    for round in 0..6 {
        large.apply(&fleet, &format!("quick {round}")).await?;
    }
    large.arrives(&fleet, "quick 5").await?;
    let last = &large.manifests[3];
    assert!(fleet.plane().get(last).await?["data"] == last["data"]);
    Ok(())
}

#[tokio::test]
async fn one_changed_line_of_a_large_work_is_all_that_is_sent() -> Result<()> {
    only_differences_are_sent(false).await
}

#[tokio::test]
async fn the_same_holds_for_a_work_that_is_rendered_for_the_cluster() -> Result<()> {
    only_differences_are_sent(true).await
}
