//! Hands reports to the link, and takes its copies away once they are sent. A simulated agent can
//! make them again for the next session, and they would be a third of its memory.

use std::sync::Arc;

use towline_proto::v1;

use crate::{reports::Reports, work::WorkKey};

/// The first answer may be to a message that left before the facts were set.
const ANSWERS_UNTIL_SENT: u8 = 2;

pub(super) struct Outbox {
    reports: Arc<Reports>,
    /// None while the link has no copy of the facts.
    answers_since_facts: Option<u8>,
}

impl Outbox {
    pub(super) fn new(reports: Arc<Reports>) -> Self {
        reports.set_api_health(v1::ApiHealth {
            ready: true,
            ..Default::default()
        });
        Self {
            reports,
            answers_since_facts: None,
        }
    }

    pub(super) fn set_facts(&mut self, facts: v1::ClusterFacts) {
        self.reports.set_facts(facts);
        self.answers_since_facts = Some(0);
    }

    pub(super) fn set_work(&self, key: &WorkKey, report: &v1::WorkReport) {
        // Without its earlier report, the link counts as caught up only once this one is sent.
        self.reports.forget(key);
        self.reports.set_work(key, report);
    }

    pub(super) fn want_bundle(&self, wanted: v1::WantedBundle) {
        self.reports.want_bundle(wanted);
    }

    /// The broker has answered a message. Returns whether it has now answered every Work's report.
    pub(super) fn answered(&mut self) -> bool {
        if let Some(answers) = &mut self.answers_since_facts {
            *answers = answers.saturating_add(1);
        }
        if !self.reports.is_caught_up() {
            return false;
        }
        self.reports.forget_all_works();
        if self.answers_since_facts >= Some(ANSWERS_UNTIL_SENT) {
            self.answers_since_facts = None;
            self.reports.set_facts(v1::ClusterFacts::default());
            // Only those empty facts are due, and the broker must not get them.
            drop(self.reports.take());
        }
        true
    }
}
