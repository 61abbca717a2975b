//! Asks the API server whether it is ready, and reports when that changes.

use std::time::Duration;

use tokio::time::sleep;
use towline_common::runtime::server::Monitor;

use crate::{
    api_health::Health,
    blockers,
    member::{Call, Member},
    options::FactOptions,
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn run(
    member: &Member,
    options: &FactOptions,
    health: &Health,
    monitor: &Monitor,
) {
    let mut readiness = ProbeState {
        is_ready: true,
        streak: 0,
    };
    loop {
        sleep(options.api_probe_interval).await;
        let problem = match member
            .send(Call::get("/readyz").urgent(PROBE_TIMEOUT))
            .await
        {
            // A server that forbids the probe has answered it.
            Err(error) if error.code != 403 => Some(error),
            _ => None,
        };
        let has_flipped = readiness.record(
            problem.is_none(),
            options.api_failure_threshold,
            options.api_success_threshold,
        );
        if !has_flipped {
            continue;
        }
        if let Some(error) = &problem {
            monitor.block(blockers::MEMBER, error.to_string());
            tracing::warn!("the API server is not ready: {error}");
        } else {
            monitor.unblock(blockers::MEMBER);
            tracing::info!("the API server is ready again");
        }
        health.set_api_server(problem.map(|error| error.message));
    }
}

struct ProbeState {
    is_ready: bool,
    /// Probes in a row that said otherwise.
    streak: u32,
}

impl ProbeState {
    /// Returns whether this probe has changed the readiness.
    fn record(&mut self, passed: bool, failure_threshold: u32, success_threshold: u32) -> bool {
        self.streak = if passed == self.is_ready {
            0
        } else {
            self.streak + 1
        };
        let threshold = if passed {
            success_threshold
        } else {
            failure_threshold
        };
        let flips = self.streak >= threshold;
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
        let mut readiness = ProbeState {
            is_ready: true,
            streak: 0,
        };
        let flips: String = "--+---+-++"
            .chars()
            .map(|probe| {
                if readiness.record(probe == '+', 3, 2) {
                    '!'
                } else {
                    '.'
                }
            })
            .collect();
        assert_eq!(flips, ".....!...!");
    }
}
