//! What a server says of itself: its metrics, and its readiness as a set of named blockers.

use std::{collections::BTreeMap, fmt, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    metrics::{counter::Counter, family::Family},
    registry::{Metric, Registry},
};

/// Counters that one label tells apart.
pub type CounterBy = Family<[(&'static str, &'static str); 1], Counter>;

/// The handle through which each part of a server registers metrics and holds readiness back.
#[derive(Clone, Default)]
pub struct Monitor {
    /// Why the server is not ready, by the name of the part that says so.
    blockers: Arc<Mutex<BTreeMap<&'static str, String>>>,
    registry: Arc<Mutex<Registry>>,
}

impl Monitor {
    /// Returns whether the reason is new, so that a caller can log it once and retry quietly.
    pub fn block(&self, name: &'static str, reason: impl Into<String>) -> bool {
        let reason = reason.into();
        let earlier = self.blockers.lock().insert(name, reason.clone());
        earlier != Some(reason)
    }

    /// Returns whether it had been blocked.
    pub fn unblock(&self, name: &'static str) -> bool {
        self.blockers.lock().remove(name).is_some()
    }

    pub fn blocker(&self, name: &str) -> Option<String> {
        self.blockers.lock().get(name).cloned()
    }

    pub fn is_ready(&self) -> bool {
        self.blockers.lock().is_empty()
    }

    /// Registers `metric` as `towline_NAME`, and returns it.
    pub fn metric<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        let name = format!("towline_{name}");
        self.registry.lock().register(name, help, metric.clone());
        metric
    }

    pub fn collector(&self, collector: impl Collector) {
        self.registry.lock().register_collector(Box::new(collector));
    }

    /// A line for each blocker.
    pub(super) fn describe_blockers(&self) -> String {
        let blockers = self.blockers.lock();
        let lines = blockers
            .iter()
            .map(|(name, reason)| format!("{name}: {reason}\n"));
        lines.collect()
    }

    pub(super) fn encode_metrics(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry.lock())?;
        Ok(text)
    }
}
