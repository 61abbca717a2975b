//! Makes the metric checks of a Work's soak, on a task of their own.

mod answer;
mod query;
mod tally;

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::MissedTickBehavior};
use tokio_util::task::AbortOnDropHandle;
use towline_common::model::states::CheckState;
use towline_proto::v1::{Check, CheckResult, Soak};

use self::{
    answer::{judge, without_value},
    tally::Tally,
};
use crate::member::Member;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(30);
const MIN_INTERVAL: Duration = Duration::from_millis(250);
const MAX_INTERVAL: Duration = Duration::from_hours(24);

/// The checks of one directive. Dropping this ends them.
pub(super) struct Checks {
    pub(super) soak_id: u64,
    pub(super) sequence: u64,
    results: Arc<Mutex<Vec<CheckResult>>>,
    _task: AbortOnDropHandle<()>,
}

/// What the checks of one directive share.
struct Checker {
    /// With the rights of the Work's account.
    member: Member,
    interval: Duration,
    results: Arc<Mutex<Vec<CheckResult>>>,
    /// Has the Work report again.
    wake: Arc<Notify>,
}

/// The results before any check is made. `breaches` are those that this soak has had already.
pub(super) fn first_results(soak: &Soak, breaches: &[CheckResult]) -> Vec<CheckResult> {
    let first = |check: &Check| match breaches.iter().find(|it| it.name == check.name) {
        Some(breach) => breach.clone(),
        None => without_value(check, CheckState::Pending, "it has not been made yet"),
    };
    soak.checks.iter().map(first).collect()
}

impl Checks {
    pub(super) fn start(
        soak: &Soak,
        sequence: u64,
        breaches: &[CheckResult],
        member: Member,
        wake: Arc<Notify>,
    ) -> Self {
        let results = Arc::new(Mutex::new(first_results(soak, breaches)));
        let interval = soak.interval.and_then(|it| Duration::try_from(it).ok());
        let interval = interval.unwrap_or(DEFAULT_INTERVAL);
        let checker = Checker {
            member,
            interval: interval.clamp(MIN_INTERVAL, MAX_INTERVAL),
            results: results.clone(),
            wake,
        };
        let checks = soak.checks.clone();
        let task = async move {
            let numbered = checks.iter().enumerate();
            join_all(numbered.map(|(index, check)| checker.repeat(index, check))).await;
        };
        Self {
            soak_id: soak.id,
            sequence,
            results,
            _task: AbortOnDropHandle::new(tokio::spawn(task)),
        }
    }

    pub(super) fn results(&self) -> Vec<CheckResult> {
        self.results.lock().clone()
    }
}

impl Checker {
    /// Makes one check at once and then at each interval, until it is breached.
    async fn repeat(&self, index: usize, check: &Check) {
        let query = check.prometheus.clone().unwrap_or_default();
        let mut tally = Tally::default();
        let mut ticks = tokio::time::interval(self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !self.is_breached(index) {
            ticks.tick().await;
            let result = match query::ask(&self.member, &query).await {
                Ok(values) => judge(check, &values),
                Err(error) => without_value(check, CheckState::Error, &error.to_string()),
            };
            if tally.admit(&result) {
                self.publish(index, result);
            }
        }
    }

    fn is_breached(&self, index: usize) -> bool {
        self.results.lock()[index].state == CheckState::Breached
    }

    fn publish(&self, index: usize, result: CheckResult) {
        let mut results = self.results.lock();
        if results[index] != result {
            results[index] = result;
            self.wake.notify_one();
        }
    }
}
