//! Decides what a freeze or a closed window keeps the agent from doing for one Work.
//!
//! A change has begun once something has been written for it, or its first removal is due. A
//! revision becomes the active one before that, so a hold that comes in between takes it back.

use std::sync::Arc;

use towline_common::model::states::{AssignmentState, HELD};
use towline_proto::v1::Directive;

use super::status::StatusOverride;
use crate::{
    executor::decide::state::{desired::Desired, progress::Progress},
    freezes::Freeze,
};

/// What lies on one Work at one moment.
#[derive(Default)]
pub(crate) struct Holds {
    /// The strictest that covers it.
    pub(crate) freeze: Option<Arc<Freeze>>,
    /// The latest directive's `start_within` has run out.
    pub(crate) is_window_closed: bool,
    /// A freeze that stopped repair was lifted with a change on its way.
    pub(crate) has_lifted_stop: bool,
}

impl Holds {
    pub(crate) fn stops_repair(&self) -> bool {
        self.freeze.as_ref().is_some_and(|it| it.stops_repair())
    }

    fn is_any(&self) -> bool {
        self.freeze.is_some() || self.is_window_closed
    }

    fn forbids(&self, directive: &Directive) -> bool {
        self.stops_repair() || self.is_any() && !directive.repeats
    }

    /// Whether the active revision, which has not begun, gives way to what ran before it.
    pub(crate) fn takes_back(&self, desired: &Desired, progress: &Progress) -> bool {
        progress.before.as_ref().is_some_and(|before| {
            self.forbids(&desired.directive) || self.is_any() && before.has_content_of(desired)
        })
    }

    /// Whether the latest directive must wait.
    pub(crate) fn keeps_back(&self, desired: &Desired, progress: &Progress) -> bool {
        self.takes_back(desired, progress)
            || self.forbids(&desired.directive) && !progress.has_content_of(desired)
    }

    /// Whether nothing at all may be written for the active revision.
    pub(crate) fn stops_writes(&self, desired: &Desired, progress: &Progress) -> bool {
        self.stops_repair() || self.takes_back(desired, progress)
    }

    /// Whether a stop outlasts its freeze, as the change that follows it is not active yet.
    pub(crate) fn prolongs_stop(&self, desired: &Desired, progress: &Progress) -> bool {
        self.has_lifted_stop && !progress.has_content_of(desired)
    }

    /// Of a directive that is kept back.
    pub(crate) fn waiting(&self, directive: &Directive) -> StatusOverride {
        let change = change_of(directive);
        let message = match &self.freeze {
            Some(freeze) => format!("{} keeps {change} from starting", freeze.describe()),
            None => format!("the window closed before {change} had started, so it waits"),
        };
        StatusOverride::new(AssignmentState::Pending, HELD, message)
    }

    /// Of a change that has begun and has more to write, if a freeze stops that.
    pub(crate) fn interrupted(&self, directive: &Directive) -> Option<StatusOverride> {
        let freeze = self.freeze.as_ref().filter(|it| it.stops_repair())?;
        let message = format!(
            "{} stops all writes, so {} is only partly done",
            freeze.describe(),
            change_of(directive)
        );
        Some(StatusOverride::new(AssignmentState::Pending, HELD, message))
    }
}

fn change_of(directive: &Directive) -> String {
    match directive.tombstone {
        Some(_) => "its removal".into(),
        None => format!("revision {}", directive.revision),
    }
}
