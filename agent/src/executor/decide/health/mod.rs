//! Whether a live object is doing what it should. A status about an older generation counts for
//! nothing.
//!
//! Kubernetes' own kinds are in `built_in`. A custom resource is judged by the conventions in
//! `custom`, unless its operator has a rule in `custom/operators/rules`.

mod built_in;
pub(crate) mod capacity;
pub(crate) mod custom;
pub(crate) mod pods;
pub(crate) mod settling;
pub(crate) mod stalls;
mod status;

use serde_json::Value;
use towline_common::model::{
    manifest::ObjectId,
    spec::{cel::EvaluationError, rules::HealthCheck},
};
use towline_proto::v1::Replicas;

use self::status::{is_behind, not_observed};
use super::object::{finding::Finding, kinds::is_built_in};

/// What the live object alone says of its health, by `check` or else by its kind. `apply::examine`
/// and `pass::apply::health` may correct it.
pub(crate) fn assess(
    id: &ObjectId,
    object: &Value,
    has_status_subresource: bool,
    check: Option<&HealthCheck>,
) -> (Finding, Option<Replicas>) {
    let replicas = built_in::replicas(id, object);
    let observed = &object["status"]["observedGeneration"];
    // These controllers always say which generation they have seen, so silence means that they have
    // seen none.
    let must_observe = replicas.is_some() || id.is("policy", "PodDisruptionBudget");
    let is_old = is_behind(object, observed) || must_observe && observed.is_null();
    let by_kind = || {
        if is_custom(&id.group) {
            // A suspended one waits by design, although its controller may never look at it.
            custom::assess(id, object, has_status_subresource)
        } else if is_old {
            not_observed()
        } else {
            built_in::assess(id, object, replicas)
        }
    };
    let finding = match check {
        Some(check) if !is_old => by_expression(check, object).unwrap_or_else(by_kind),
        Some(check) if check.healthy.is_some() => not_observed(),
        _ => by_kind(),
    };
    (finding, replicas)
}

/// Whether [`assess`] may repeat more of the object than its status.
pub(crate) fn may_quote_spec(id: &ObjectId, check: Option<&HealthCheck>) -> bool {
    check.is_some() || is_custom(&id.group)
}

/// None if the rule says only when the object has failed, and it has not.
fn by_expression(check: &HealthCheck, object: &Value) -> Option<Finding> {
    let too_costly = || {
        let message =
            "the health expression is over the cost limit for an object of this size; simplify it";
        Finding::failed("HealthTooCostly", message)
    };
    match check.failed.as_ref().map(|failed| failed.evaluate(object)) {
        Some(Ok(true)) => {
            return Some(Finding::failed(
                "HealthFailed",
                "the expression health.failed is true",
            ));
        }
        Some(Err(EvaluationError::TooCostly)) => return Some(too_costly()),
        _ => {}
    }
    Some(match check.healthy.as_ref()?.evaluate(object) {
        Ok(true) => Finding::HEALTHY,
        Ok(false) => Finding::progressing("NotHealthy", "the expression health.healthy is false"),
        Err(EvaluationError::TooCostly) => too_costly(),
        Err(error) => Finding::progressing(
            "NotHealthy",
            format!("the expression health.healthy has no answer yet: {error}"),
        ),
    })
}

fn is_custom(group: &str) -> bool {
    !is_built_in(group) && !matches!(group, "apiextensions.k8s.io" | "apiregistration.k8s.io")
}
