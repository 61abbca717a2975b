//! Silence, refusals, half a message and a broken store never make an agent delete or change
//! anything.

use std::fs;

use tonic::Code;
use towline_common::runtime::net::HEARTBEAT_TIMEOUT;
use towline_tests::{Audit, prelude::*, refused};

use crate::support::{
    agent::stop_agent,
    barriers::{connections_failed, works_reconciled},
};

/// A member with Works delivered, and what is needed to show that they stay as they are.
struct Witness {
    fleet: Fleet,
    relay: Relay,
    audit: Audit,
    delivered: Vec<Value>,
    /// An object of one more Work, whose repair shows that the agent is at work.
    sentinel: Value,
}

impl Witness {
    async fn start() -> Result<Self> {
        let (fleet, relay) = Fleet::relayed().await?;
        let audit = fleet.agent().audit()?;
        let mut delivered = Vec::new();
        for object in config_maps(&fleet.namespace, 10, "1") {
            fleet
                .deliver(text(&object["metadata"]["name"]), &[&object])
                .await?;
            delivered.push(fleet.plane().get(&object).await?);
        }
        let sentinel = fleet.deliver_one("sentinel").await?;
        // A clean stop saves every Work, so the agent has them after each kill that follows.
        stop_agent(&fleet).await?;
        fleet.agent().start()?;
        fleet.client.wait_for_work("sentinel", "Healthy").await?;
        Ok(Self {
            fleet,
            relay,
            audit,
            delivered,
            sentinel,
        })
    }

    /// Waits until the agent has dealt with a failure of its connection and has reconciled since.
    async fn outlives_a_failure(&self) -> Result<()> {
        let agent = self.fleet.agent();
        connections_failed(agent, 1).await?;
        self.fleet.see_repaired(&self.sentinel).await?;
        // With the sentinel's there is one Work more, so one may be waiting for its bundle.
        eventually("the agent to find its Works Healthy", async || {
            let metrics = agent.telemetry.metrics().await?;
            let healthy = metrics.sum("towline_held_works", &[("state", "Healthy")]);
            ensure!(
                healthy >= Some(self.delivered.len() as f64),
                "{healthy:?} are"
            );
            Ok(())
        })
        .await?;
        self.nothing_has_changed().await
    }

    async fn nothing_has_changed(&self) -> Result<()> {
        self.fleet.agent().pid()?;
        for object in &self.delivered {
            self.fleet.plane().untouched(object).await?;
        }
        // It may tidy its own saved state.
        let deletes = self
            .audit
            .matching(|call| call.is_delete() && call.namespace != self.fleet.agent().namespace)?;
        ensure!(deletes.is_empty(), "{deletes:?}");
        Ok(())
    }

    /// Restarts the agent, which spares the wait for its backoff, and waits until it has dialled.
    async fn redial(&self) -> Result<()> {
        self.fleet.agent().kill();
        let before = self.relay.connections();
        self.fleet.agent().start()?;
        eventually("the agent to dial", async || {
            (self.relay.connections() > before)
                .then_some(())
                .context("not yet")
        })
        .await
    }
}

#[tokio::test]
async fn a_link_cut_past_every_timeout_deletes_nothing() -> Result<()> {
    let witness = Witness::start().await?;
    witness.relay.refuse();
    tokio::time::sleep(HEARTBEAT_TIMEOUT + secs(10)).await;
    witness.outlives_a_failure().await?;
    witness.fleet.client.work_is("item-0", "Unknown").await?;

    witness.relay.restore();
    within(2 * WAIT_TIMEOUT, "the link to return", async || {
        witness.fleet.client.work_is("item-0", "Healthy").await
    })
    .await?;
    works_reconciled(&witness.fleet).await?;
    witness.nothing_has_changed().await
}

#[tokio::test]
async fn a_refused_credential_deletes_nothing() -> Result<()> {
    let witness = Witness::start().await?;
    witness
        .fleet
        .cli(&["delete", "cluster", "eu-1"])?
        .ok()
        .await?;
    witness.outlives_a_failure().await?;
    witness.redial().await?;
    witness.outlives_a_failure().await?;
    refused(
        witness.fleet.client.cluster_status("eu-1").await,
        Code::NotFound,
        &[],
    )
}

#[tokio::test]
async fn a_snapshot_cut_short_deletes_nothing_until_it_arrives_whole() -> Result<()> {
    let witness = Witness::start().await?;
    let Witness { fleet, relay, .. } = &witness;
    fleet.agent().kill();
    let replacement = config_map(&fleet.namespace, "replacement", &noise(500_000));
    fleet.apply("item-0", &[&replacement]).await?;

    // From inside the TLS handshake, through the directives, to the middle of the bundle.
    for bytes in [500, 1500, 2500, 4000, 200_000] {
        fleet.agent().kill();
        relay.restore();
        relay.cut_after(Direction::Down, bytes);
        fleet.agent().start()?;
        eventually("the cut", async || {
            (!relay.is_armed())
                .then_some(())
                .context("too few bytes have passed")
        })
        .await?;
        witness.outlives_a_failure().await?;
    }

    relay.restore();
    witness.redial().await?;
    fleet.client.wait_for_work("item-0", "Healthy").await?;
    fleet.plane().get(&replacement).await?;
    fleet.plane().wait_until_gone(&witness.delivered[0]).await
}

/// Renames every table, which fails each statement that names one, whatever the schema.
fn rename_tables(store: &str, rename: impl Fn(&str) -> String) -> Result<()> {
    let mut store = rusqlite::Connection::open(store)?;
    store.busy_timeout(WAIT_TIMEOUT)?;
    let change = store.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
    let tables: Vec<String> = change
        .prepare("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'")?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    ensure!(!tables.is_empty(), "the store has no tables");
    for table in tables {
        change.execute_batch(&format!(
            r#"ALTER TABLE "{table}" RENAME TO "{}""#,
            rename(&table)
        ))?;
    }
    Ok(change.commit()?)
}

#[tokio::test]
async fn a_store_that_cannot_be_read_deletes_nothing() -> Result<()> {
    let witness = Witness::start().await?;
    let broker = &witness.fleet.broker;
    rename_tables(&broker.file("towline.db"), |table| {
        format!("hidden_{table}")
    })?;
    witness.redial().await?;
    witness.outlives_a_failure().await?;

    // A broker may refuse to start on such a store, or start and fail its calls. It may not serve
    // it as empty.
    broker.kill();
    broker.start()?;
    witness.redial().await?;
    witness.outlives_a_failure().await?;

    broker.kill();
    rename_tables(&broker.file("towline.db"), |table| {
        table.replacen("hidden_", "", 1)
    })?;
    broker.restart().await?;
    witness.redial().await?;
    witness
        .fleet
        .client
        .wait_for_work("item-0", "Healthy")
        .await?;
    works_reconciled(&witness.fleet).await?;
    witness.nothing_has_changed().await
}

#[tokio::test]
async fn a_broker_that_lost_its_store_deletes_nothing() -> Result<()> {
    let witness = Witness::start().await?;
    witness.fleet.broker.kill();
    fs::remove_dir_all(witness.fleet.broker.data_dir())?;
    witness.fleet.broker.restart().await?;
    witness.redial().await?;
    witness.outlives_a_failure().await
}
