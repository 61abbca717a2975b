//! Decides which of a check's results are reported, so that one lost answer starts no soak over.

use towline_common::model::states::CheckState;
use towline_proto::v1::CheckResult;

/// So many failures in a row replace a pass.
const FAILURES_THAT_COUNT: u32 = 3;

/// How one check has gone under one directive.
#[derive(Default)]
pub(super) struct Tally {
    has_passed: bool,
    failures_in_a_row: u32,
}

impl Tally {
    /// Whether this result replaces the one that is reported.
    pub(super) fn admit(&mut self, result: &CheckResult) -> bool {
        if result.state == CheckState::Passed {
            self.has_passed = true;
            self.failures_in_a_row = 0;
            return true;
        }
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        result.state == CheckState::Breached
            || !self.has_passed
            || self.failures_in_a_row >= FAILURES_THAT_COUNT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(states: &str) -> String {
        let mut tally = Tally::default();
        let is_admitted = |state: &&str| {
            tally.admit(&CheckResult {
                state: (*state).into(),
                ..CheckResult::default()
            })
        };
        let states: Vec<_> = states.split(' ').filter(is_admitted).collect();
        states.join(" ")
    }

    #[test]
    fn only_three_failures_in_a_row_replace_a_pass_and_a_breach_does_so_at_once() {
        assert_eq!(admitted("Error Passed"), "Error Passed");
        assert_eq!(admitted("Passed Error Error Passed Error"), "Passed Passed");
        assert_eq!(admitted("Passed Error Error NoData"), "Passed NoData");
        assert_eq!(admitted("Passed Breached"), "Passed Breached");
    }
}
