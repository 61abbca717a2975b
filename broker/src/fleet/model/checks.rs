//! What a cluster's last report says of its stage's checks.

use towline_common::model::states::CheckState;
use towline_proto::v1::CheckResult;

use crate::fleet::records::Assignment;

/// A breach is none of these, as it is stored with the assignment.
pub(crate) enum Verdict {
    /// All of them, if it has any.
    Passed,
    /// Some have yet to be made under the present directive.
    Pending,
    /// The first that has met an error or an empty answer.
    Unanswered(CheckResult),
}

pub(crate) fn verdict(assignment: &Assignment) -> Verdict {
    let Some(soak) = &assignment.soak else {
        return Verdict::Passed;
    };
    let answer = assignment.answer();
    let results = answer.map_or_else(Vec::new, |report| report.status.decode().checks);
    let mut verdict = Verdict::Passed;
    for check in soak.decode().checks {
        let result = results.iter().find(|result| result.name == check.name);
        match result.map(|result| (result.state.parse(), result)) {
            Some((Ok(CheckState::Passed), _)) => {}
            Some((Ok(CheckState::NoData | CheckState::Error), result)) => {
                return Verdict::Unanswered(result.clone());
            }
            _ => verdict = Verdict::Pending,
        }
    }
    verdict
}
