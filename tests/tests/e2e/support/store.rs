//! Looks at what a broker stores.

use towline_tests::prelude::*;

pub(crate) async fn commits(broker: &Broker) -> Result<f64> {
    broker.telemetry.metrics().await?.sum("towline_store_commit_seconds_count", &[]).context("no commits are counted")
}
