//! Counts reconciles. Every label comes from a fixed set.

use std::time::Duration;

use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    histogram::{Histogram, exponential_buckets},
};
use towline_common::runtime::server::Monitor;

type Labels<const N: usize> = [(&'static str, String); N];

pub(super) struct Metrics {
    reconciles: Family<Labels<2>, Counter>,
    seconds: Family<Labels<1>, Histogram>,
}

impl Metrics {
    pub(super) fn new(monitor: &Monitor) -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.005, 4.0, 8));
        Self {
            reconciles: monitor.metric(
                "hub_reconciles",
                "Reconciles by kind and outcome",
                Family::default(),
            ),
            seconds: monitor.metric(
                "hub_reconcile_seconds",
                "How long reconciles take",
                Family::new_with_constructor(histogram),
            ),
        }
    }

    pub(super) fn count(&self, kind: &str, outcome: &str, took: Duration) {
        self.reconciles
            .get_or_create(&[("kind", kind.into()), ("outcome", outcome.into())])
            .inc();
        self.seconds
            .get_or_create(&[("kind", kind.into())])
            .observe(took.as_secs_f64());
    }
}
