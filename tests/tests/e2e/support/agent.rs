//! Stops a fleet's first agent, and sees that it is at rest.

use towline_tests::{Audit, prelude::*};

use super::barriers::works_reconciled;

/// Stops the agent cleanly, and waits until the broker no longer believes its reports.
pub(crate) async fn stop_agent(fleet: &Fleet) -> Result<()> {
    fleet.agent().terminate().await?;
    fleet
        .client
        .wait_for_cluster("eu-1", "Unknown")
        .await
        .map(drop)
}

/// Requires that the agent has written nothing but its own state since `audit` began, even after it
/// has reconciled its Works again.
pub(crate) async fn stays_quiet(fleet: &Fleet, audit: &Audit) -> Result<()> {
    works_reconciled(fleet).await?;
    audit.none(|request| request.is_write() && request.namespace != fleet.agent().namespace)
}

/// Requires that reconciling the Works again writes nothing.
pub(crate) async fn at_rest(fleet: &Fleet) -> Result<()> {
    stays_quiet(fleet, &fleet.agent().audit()?).await
}

/// Requires that an agent which starts again finds nothing to write for a Work that is Healthy.
pub(crate) async fn restart_writes_nothing(fleet: &Fleet, work: &str) -> Result<()> {
    fleet.client.wait_for_work(work, "Healthy").await?;
    stop_agent(fleet).await?;
    let audit = fleet.agent().audit()?;
    fleet.agent().start()?;
    fleet.client.wait_for_work(work, "Healthy").await?;
    stays_quiet(fleet, &audit).await
}
