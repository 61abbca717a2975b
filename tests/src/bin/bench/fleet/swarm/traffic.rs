//! What agents tell their broker unasked: new facts, and reports that differ in a detail.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use towline_agent::simulated::Simulated;
use towline_tests::prelude::*;

/// A tenth of the agents every 10 s.
const FACTS_PERIOD: Duration = secs(100);
/// A fiftieth of the agents every 10 s.
const REPORTS_PERIOD: Duration = secs(500);
const TICK: Duration = Duration::from_millis(10);

/// By serial number.
pub(super) type Agents = Arc<Mutex<BTreeMap<usize, Simulated>>>;

/// The rates follow the clock, so a busy machine gets no fewer changes.
pub(super) async fn run(agents: Agents) {
    let mut facts = Rota::new(FACTS_PERIOD, Simulated::change_facts);
    let mut reports = Rota::new(REPORTS_PERIOD, Simulated::change_a_report);
    let mut last = Instant::now();
    loop {
        sleep(TICK).await;
        let elapsed = last.elapsed();
        last += elapsed;
        let agents = agents.lock();
        facts.advance(&agents, elapsed);
        reports.advance(&agents, elapsed);
    }
}

/// Has each agent in turn make a change, once in each period.
struct Rota {
    period: Duration,
    change: fn(&Simulated),
    next_serial: Option<usize>,
    changes_due: f64,
}

impl Rota {
    fn new(period: Duration, change: fn(&Simulated)) -> Self {
        Self {
            period,
            change,
            next_serial: None,
            changes_due: 0.0,
        }
    }

    fn advance(&mut self, agents: &BTreeMap<usize, Simulated>, elapsed: Duration) {
        let Some((last, _)) = agents.last_key_value() else {
            return;
        };
        self.changes_due += agents.len() as f64 * elapsed.div_duration_f64(self.period);
        // Traffic that is switched on again should not start with the same agents.
        let first = self
            .next_serial
            .unwrap_or_else(|| fastrand::usize(..=*last));
        let round = agents.range(first..).chain(agents.range(..first));
        for (serial, agent) in round.take(self.changes_due as usize) {
            (self.change)(agent);
            self.changes_due -= 1.0;
            self.next_serial = Some(serial + 1);
        }
    }
}
