//! A Job that ends and is cleaned up while the agent is away.

use towline_tests::prelude::*;

use crate::support::{
    agent::stop_agent,
    works::{wait_for_reason, wait_for_verdict},
};

#[tokio::test]
async fn a_job_whose_end_nothing_shows_is_no_success_and_does_not_run_again() -> Result<()> {
    let fleet = Fleet::one().await?;
    let mut task = job(&fleet.namespace, "task", node::ENDLESS_IMAGE);
    task["spec"]["ttlSecondsAfterFinished"] = 0.into();
    fleet.apply("app", &[&task]).await?;
    wait_for_reason(&fleet, "app", &task, "Running").await?;
    stop_agent(&fleet).await?;
    fleet.plane().delete(&task).await?;

    fleet.agent().start()?;
    wait_for_verdict(&fleet, "app", &task, "Failed", "OutcomeUnknown").await?;
    fleet.plane().absent(&task).await
}
