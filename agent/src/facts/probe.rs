//! Asks the API server whether it is ready, and reports when that changes.

use std::time::Duration;

use tokio::time::sleep;
use towline_common::runtime::server::Monitor;

use super::FactsCollector;
use crate::{health::Health, member::Call};

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

impl FactsCollector {
    pub(super) async fn probe(&self, health: &Health, monitor: &Monitor) {
        let mut readiness = Readiness {
            is_ready: true,
            streak: 0,
        };
        loop {
            sleep(self.options.api_probe_interval).await;
            // A server that forbids the probe has answered it.
            let problem = self
                .member
                .send(Call::get("/readyz").urgent(PROBE_TIMEOUT))
                .await
                .err()
                .filter(|error| error.code != 403);
            if !readiness.flips(
                problem.is_none(),
                self.options.api_failure_threshold,
                self.options.api_success_threshold,
            ) {
                continue;
            }
            if let Some(error) = &problem {
                monitor.block("member", error.to_string());
                tracing::warn!("the API server is not ready: {error}");
            } else {
                monitor.unblock("member");
                tracing::info!("the API server is ready again");
            }
            health.set_api_server(problem.map(|error| error.message));
        }
    }
}

struct Readiness {
    is_ready: bool,
    /// Probes in a row that said otherwise.
    streak: u32,
}

impl Readiness {
    fn flips(&mut self, passed: bool, failure_threshold: u32, success_threshold: u32) -> bool {
        self.streak = if passed == self.is_ready {
            0
        } else {
            self.streak + 1
        };
        let flips = self.streak
            >= if passed {
                success_threshold
            } else {
                failure_threshold
            };
        if flips {
            *self = Self {
                is_ready: passed,
                streak: 0,
            };
        }
        flips
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unbroken_run_of_probes_changes_readiness() {
        let mut readiness = Readiness {
            is_ready: true,
            streak: 0,
        };
        let flips: String = "--+---+-++"
            .chars()
            .map(|probe| {
                if readiness.flips(probe == '+', 3, 2) {
                    '!'
                } else {
                    '.'
                }
            })
            .collect();
        assert_eq!(flips, ".....!...!");
    }
}
