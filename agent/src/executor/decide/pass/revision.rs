//! Decides whether the latest directive may become the active revision.

use towline_common::model::{
    names::Name,
    spec::removal::RemovalTerms,
    states::{AssignmentState, Capability},
};

use super::status::StatusOverride;
use crate::executor::decide::{
    plan::jobs::Transition,
    state::{
        desired::{Desired, account},
        progress::Progress,
    },
};

pub(crate) enum Readiness<'a> {
    Ready,
    /// Once these Works are Healthy on this cluster.
    After(&'a [Name]),
    /// The revision that is active stays so.
    Blocked(StatusOverride),
}

pub(crate) fn readiness<'a>(desired: &'a Desired, progress: &Progress) -> Readiness<'a> {
    let directive = &desired.directive;
    let is_known = |name: &String| {
        let known = [
            Capability::Work,
            Capability::SafeChange,
            Capability::Chart,
            Capability::Hold,
            Capability::Check,
        ];
        known.iter().any(|capability| *name == *capability)
    };
    if let Some(missing) = directive.requires.iter().find(|name| !is_known(name)) {
        return unsupported(format!("it lacks the capability {missing:?}; upgrade it"));
    }
    if let Err(error) = account(directive, None) {
        return unsupported(error);
    }
    if let Err(error) = RemovalTerms::of(directive) {
        return unsupported(error);
    }
    if desired.is_disputed() {
        let message = "the broker does not know this Work, so nothing is enforced or removed; see `towline recover`";
        return Readiness::Blocked(StatusOverride::new(
            AssignmentState::Pending,
            "Suspended",
            message,
        ));
    }
    let Some(content) = &desired.content else {
        return match directive.tombstone {
            None => unsupported("it names no bundle"),
            Some(_) if directive.suspend => suspended("its removal"),
            Some(_) => Readiness::Ready,
        };
    };
    let plan = match &content.plan {
        Ok(plan) => plan,
        Err(error) => return unsupported(error),
    };
    if progress.has_content_of(desired) {
        return Readiness::Ready;
    }
    if directive.suspend {
        return suspended(&format!("revision {}", directive.revision));
    }
    // The revision that is taken back may be what broke the dependency.
    if matches!(progress.transition_to(directive), Transition::Rollback(_)) {
        return Readiness::Ready;
    }
    Readiness::After(&plan.depends_on)
}

fn unsupported(problem: impl std::fmt::Display) -> Readiness<'static> {
    let message = format!("this agent cannot carry it out, and changes nothing: {problem}");
    Readiness::Blocked(StatusOverride::new(
        AssignmentState::Failed,
        "Unsupported",
        message,
    ))
}

fn suspended(what: &str) -> Readiness<'static> {
    let message = format!("the Work is suspended, so {what} waits");
    Readiness::Blocked(StatusOverride::new(
        AssignmentState::Pending,
        "Suspended",
        message,
    ))
}
