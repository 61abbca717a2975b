//! Standard conditions, as `kubectl wait` reads them.

pub(crate) use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

/// In characters. Far below what the API server allows, and more than anyone reads.
const MAX_MESSAGE_CHARS: usize = 2000;

/// What a controller has found out about one condition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ConditionUpdate {
    pub(crate) kind: &'static str,
    /// `None` is Unknown.
    pub(crate) status: Option<bool>,
    /// One CamelCase word.
    pub(crate) reason: String,
    pub(crate) message: String,
}

impl ConditionUpdate {
    pub(crate) fn new(
        kind: &'static str,
        status: impl Into<Option<bool>>,
        reason: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        Self {
            kind,
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
        }
    }
}

/// The conditions to write. One whose status has not changed keeps its time, so that at rest
/// nothing is written.
pub(crate) fn merge_conditions(
    earlier: &[Condition],
    updates: impl IntoIterator<Item = ConditionUpdate>,
    generation: Option<i64>,
    now: Timestamp,
) -> Vec<Condition> {
    let condition = |update: ConditionUpdate| {
        let status = match update.status {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        };
        let same = earlier
            .iter()
            .find(|old| old.type_ == update.kind && old.status == status);
        Condition {
            type_: update.kind.into(),
            status: status.into(),
            reason: update.reason,
            message: update.message.chars().take(MAX_MESSAGE_CHARS).collect(),
            observed_generation: generation,
            last_transition_time: same.map_or(Time(now), |old| old.last_transition_time.clone()),
        }
    };
    updates.into_iter().map(condition).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_of_status_moves_the_transition_time() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let first = merge_conditions(
            &[],
            [ConditionUpdate::new("Ready", false, "Starting", "")],
            Some(1),
            at(1),
        );
        let second = merge_conditions(
            &first,
            [ConditionUpdate::new("Ready", false, "Stuck", "")],
            Some(2),
            at(2),
        );
        assert_eq!(
            (
                second[0].last_transition_time.0,
                second[0].observed_generation
            ),
            (at(1), Some(2))
        );
        let third = merge_conditions(
            &second,
            [ConditionUpdate::new("Ready", None, "Silent", "")],
            Some(2),
            at(3),
        );
        assert_eq!(
            (third[0].last_transition_time.0, &*third[0].status),
            (at(3), "Unknown")
        );
    }
}
