//! Two replicas of one agent, and the Lease that decides which of them works.

use std::time::{Duration, Instant};

use towline_tests::{Audit, prelude::*};

use super::token;

/// The leader is the fleet's agent.
struct Pair {
    fleet: Fleet,
    standby: Agent,
    /// The standby's requests since before it started.
    audit: Audit,
}

impl Pair {
    async fn start(lease: Duration) -> Result<Self> {
        let plane = ControlPlane::shared(1).await?;
        let broker = Broker::start().await?;
        let options = Options::new()
            .without("--leader-elect")
            .args([format!("--lease-duration={}s", lease.as_secs())]);
        let token = token(&broker, &[]).await?;
        let replica = || {
            Agent::builder(&broker, &plane, "eu-1")
                .token(&token)
                .options(options.clone())
        };
        let leader = replica().join().await?;

        let user = unique("standby");
        let audit = plane.audit_of(&user)?;
        let kubeconfig = plane.admin_kubeconfig(&user)?;
        let standby = replica()
            .namespace(&leader.namespace)
            .kubeconfig(&user, &kubeconfig)
            .start()
            .await?;
        eventually("the standby to look at the Lease", async || {
            audit
                .matching(|call| call.resource == "leases")?
                .pop()
                .context("it has not")
        })
        .await?;
        Ok(Self {
            fleet: Fleet::of(broker, vec![leader]).await?,
            standby,
            audit,
        })
    }

    async fn holder(&self) -> Result<String> {
        let lease = object(
            "coordination.k8s.io/v1",
            "Lease",
            &self.standby.namespace,
            "towline-agent",
        );
        Ok(text(&self.fleet.plane().get(&lease).await?["spec"]["holderIdentity"]).to_owned())
    }

    async fn passes_from(&self, old: &str) -> Result<()> {
        eventually("the Lease to change hands", async || {
            let holder = self.holder().await?;
            ensure!(
                !holder.is_empty() && holder != old,
                "it is held by {holder:?}"
            );
            Ok(())
        })
        .await
    }
}

/// A barrier: a standby has read the Lease, decided on it, and come back for more.
async fn lease_read_twice_more(audit: &Audit) -> Result<()> {
    audit
        .wait_for_more(2, |call| call.resource == "leases")
        .await
}

fn has_written_nothing(audit: &Audit) -> Result<()> {
    audit.none(|call| call.is_write() && call.code < 300)
}

#[tokio::test]
async fn the_standby_writes_nothing_and_a_clean_stop_hands_over_without_waiting_for_the_lease()
-> Result<()> {
    // Far longer than any wait below.
    let pair = Pair::start(10 * WAIT_TIMEOUT).await?;
    let fleet = &pair.fleet;
    let repaired = fleet.see_repaired(&fleet.deliver_one("app").await?).await?;
    lease_read_twice_more(&pair.audit).await?;
    has_written_nothing(&pair.audit)?;
    pair.standby.telemetry.expect("/healthz", 200).await?;

    let holder = pair.holder().await?;
    assert_eq!(fleet.agent().terminate().await?.code(), Some(0));
    pair.passes_from(&holder).await?;
    fleet.deliver_one("after").await?;
    fleet.plane().untouched(&repaired).await?;

    let audit = fleet.agent().audit()?;
    fleet.agent().start()?;
    fleet.see_repaired(&repaired).await?;
    lease_read_twice_more(&audit).await?;
    has_written_nothing(&audit)
}

#[tokio::test]
async fn a_killed_leader_is_replaced_once_its_lease_has_run_out() -> Result<()> {
    let lease = secs(9);
    let pair = Pair::start(lease).await?;
    let delivered = pair.fleet.deliver_one("app").await?;
    let holder = pair.holder().await?;
    has_written_nothing(&pair.audit)?;

    let killed = Instant::now();
    pair.fleet.agent().kill();
    pair.passes_from(&holder).await?;
    // The last renewal came some time before the kill.
    assert!(
        killed.elapsed() >= lease / 3,
        "the standby took a Lease that had not run out"
    );
    pair.fleet.deliver_one("after").await?;
    pair.fleet.plane().untouched(&delivered).await
}
