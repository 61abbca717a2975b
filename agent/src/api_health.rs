//! Joins the reasons for which a connected cluster is not ready into the one report that the broker
//! gets.

use std::sync::Arc;

use parking_lot::Mutex;
use towline_common::model::states::AGENT_CANNOT_WRITE;
use towline_proto::v1::ApiHealth;

use crate::reports::Reports;

/// The cluster's readiness as the broker is told it. The API server's problem outranks the agent's.
pub(crate) struct Health {
    reports: Arc<Reports>,
    problems: Mutex<Problems>,
}

#[derive(Default)]
struct Problems {
    api_server: Option<String>,
    own_state: Option<String>,
}

impl Health {
    /// It starts as ready, since the agent has only just heard from its API server.
    pub(crate) fn new(reports: Arc<Reports>) -> Self {
        let problems = Problems::default();
        reports.set_api_health(problems.report());
        Self {
            reports,
            problems: Mutex::new(problems),
        }
    }

    pub(crate) fn set_api_server(&self, problem: Option<String>) {
        let mut problems = self.problems.lock();
        problems.api_server = problem;
        self.reports.set_api_health(problems.report());
    }

    /// About the agent's namespace, Lease and Secrets.
    pub(crate) fn set_own_state(&self, problem: Option<String>) {
        let mut problems = self.problems.lock();
        problems.own_state = problem;
        self.reports.set_api_health(problems.report());
    }
}

impl Problems {
    fn report(&self) -> ApiHealth {
        match (&self.api_server, &self.own_state) {
            (Some(message), _) => ApiHealth {
                ready: false,
                message: message.clone(),
                reason: String::new(),
            },
            (None, Some(message)) => ApiHealth {
                ready: false,
                message: message.clone(),
                reason: AGENT_CANNOT_WRITE.into(),
            },
            (None, None) => ApiHealth {
                ready: true,
                ..ApiHealth::default()
            },
        }
    }
}
