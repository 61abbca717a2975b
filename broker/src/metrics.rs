//! The broker's metrics. None is labelled by cluster or Work, so their number does not grow with
//! the fleet.

use std::time::Duration;

use prometheus_client::metrics::{
    counter::Counter,
    histogram::{Histogram, exponential_buckets},
};
use towline_common::{
    model::states::SourceFailure,
    runtime::server::{CounterBy, Monitor},
};

pub(crate) const SOURCE_APPLIED: &str = "Applied";
pub(crate) const SOURCE_UNCHANGED: &str = "Unchanged";
const DELIVERED: &str = "delivered";
const FAILED: &str = "failed";

#[derive(Clone)]
pub(crate) struct Metrics {
    commit_seconds: Histogram,
    store_failures: Counter,
    delivery_seconds: Histogram,
    sessions_opened: Counter,
    sessions_ended: CounterBy,
    bundles_sent: Counter,
    refusals: CounterBy,
    source_fetches: CounterBy,
    notifications: CounterBy,
    notification_events_lost: Counter,
}

impl Metrics {
    pub(crate) fn new(monitor: &Monitor) -> Self {
        let counter = |name, help| monitor.metric(name, help, Counter::default());
        let counter_by = |name, help| monitor.metric(name, help, CounterBy::default());
        let seconds = |name, help, first| {
            monitor.metric(
                name,
                help,
                Histogram::new(exponential_buckets(first, 2.0, 15)),
            )
        };
        let metrics = Self {
            commit_seconds: seconds(
                "store_commit_seconds",
                "Time to lock the store, catch up, decide a group of changes and make it durable",
                0.0005,
            ),
            store_failures: counter("store_failures", "Reads and commits that the store failed"),
            delivery_seconds: seconds(
                "delivery_seconds",
                "Time from storing a change until a connected agent first reports on it",
                0.01,
            ),
            sessions_opened: counter("sessions_opened", "Agent sessions opened"),
            sessions_ended: counter_by("sessions_ended", "Agent sessions that ended, by reason"),
            bundles_sent: counter(
                "bundles_sent",
                "Bundles sent to an agent, whole or as a delta",
            ),
            refusals: counter_by(
                "guard_refusals",
                "Connections and requests that a guard refused",
            ),
            source_fetches: counter_by("source_fetches", "Polls and syncs of Sources, by outcome"),
            notifications: counter_by("notifications", "Tries to send a notification, by outcome"),
            notification_events_lost: counter(
                "notification_events_lost",
                "Events that left the log before a notifier was sent them",
            ),
        };
        // A series that starts at zero shows its first increase.
        let failures = SourceFailure::ALL.iter().map(|reason| reason.as_str());
        for outcome in failures.chain([SOURCE_APPLIED, SOURCE_UNCHANGED]) {
            drop(
                metrics
                    .source_fetches
                    .get_or_create(&[("outcome", outcome)]),
            );
        }
        for outcome in [DELIVERED, FAILED] {
            drop(metrics.notifications.get_or_create(&[("outcome", outcome)]));
        }
        metrics
    }

    pub(crate) fn committed(&self, took: Duration) {
        self.commit_seconds.observe(took.as_secs_f64());
    }

    pub(crate) fn store_failed(&self) {
        self.store_failures.inc();
    }

    pub(crate) fn delivered(&self, took: Duration) {
        self.delivery_seconds.observe(took.as_secs_f64());
    }

    pub(crate) fn bundle_sent(&self) {
        self.bundles_sent.inc();
    }

    pub(crate) fn session_opened(&self) {
        self.sessions_opened.inc();
    }

    pub(crate) fn session_ended(&self, reason: &'static str) {
        self.sessions_ended
            .get_or_create(&[("reason", reason)])
            .inc();
    }

    /// `outcome` is one of the two constants, or a [`SourceFailure`].
    pub(crate) fn source_fetched(&self, outcome: &'static str) {
        self.source_fetches
            .get_or_create(&[("outcome", outcome)])
            .inc();
    }

    pub(crate) fn notification_tried(&self, was_accepted: bool) {
        let outcome = if was_accepted { DELIVERED } else { FAILED };
        self.notifications
            .get_or_create(&[("outcome", outcome)])
            .inc();
    }

    pub(crate) fn notification_events_lost(&self, events: u64) {
        self.notification_events_lost.inc_by(events);
    }

    pub(crate) fn refused(&self, guard: &'static str) {
        self.refusals.get_or_create(&[("guard", guard)]).inc();
    }
}
