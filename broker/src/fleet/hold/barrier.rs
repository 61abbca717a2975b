//! Whether freezes and windows let a change through to a cluster. Pins are the caller's to obey.

use std::time::Duration;

use towline_common::model::clock::Time;

use super::{
    active::{freezes_over, windows_on},
    window::WindowState,
};
use crate::fleet::{
    model::{assignment_state::Connectivity, fleet::Fleet},
    records::{AssignmentKey, Work},
};

/// A change must wait.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wait {
    /// None if only another change can end it, such as a thaw or the cluster's return.
    pub(crate) until: Option<Time>,
}

/// What stands between one Work and one cluster at one time.
#[derive(Clone, Copy, Default)]
pub(crate) struct Barrier {
    is_frozen: bool,
    closed: Option<Wait>,
    /// Set while the windows that the Work obeys are open.
    closes: Option<Time>,
    is_silent: bool,
}

impl Barrier {
    pub(crate) fn at(fleet: &Fleet, key: &AssignmentKey, work: &Work, now: Time) -> Self {
        let mut barrier = Self {
            is_frozen: freezes_over(fleet, key).next().is_some(),
            ..Self::default()
        };
        for windows in windows_on(fleet, &key.cluster, Some(work), now) {
            match windows.state {
                WindowState::Closed { opens } => barrier.closed = Some(Wait { until: opens }),
                WindowState::Open { until } => {
                    barrier.closes = barrier.closes.into_iter().chain(until).min();
                    barrier.is_silent = fleet.connectivity(&key.cluster) == Connectivity::Silent;
                }
            }
        }
        barrier
    }

    /// There is no freeze, and the Work obeys no windows.
    pub(crate) fn is_absent(self) -> bool {
        !self.is_frozen && self.closed.is_none() && self.closes.is_none()
    }

    /// How long the windows stay open. None if the Work obeys none.
    pub(crate) fn open_for(self, now: Time) -> Option<Duration> {
        match self.closed {
            Some(_) => Some(Duration::ZERO),
            None => self.closes.map(|closes| closes.since(now)),
        }
    }

    /// For a directive that has been decided on. An `urgent` one passes a closed window.
    pub(crate) fn to_directive(self, urgent: bool) -> Option<Wait> {
        if self.is_frozen {
            return Some(Wait::default());
        }
        self.closed.filter(|_| !urgent)
    }

    /// For a change to the desired state. A cluster with windows must also be connected: it might
    /// return only when they have closed, and its directive would then have to be withheld.
    pub(crate) fn to_change(self, urgent: bool) -> Option<Wait> {
        let for_return = (self.is_silent && !urgent).then(Wait::default);
        self.to_directive(urgent).or(for_return)
    }
}
