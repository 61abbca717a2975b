//! What a Work's task remembers of one object between passes. None of it is saved.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    executor::decide::{
        apply::{
            examine::{Examination, examine},
            manifest::Scaling,
            tolerated::Tolerated,
        },
        health::{capacity::Capacity, settling::Settling},
        object::{
            finding::Finding,
            live::{Live, Stamp},
            text::JsonText,
        },
        plan::Target,
    },
    member::Resource,
};

/// So many repairs in a row go out at once. After that somebody is fighting back.
pub(crate) const FREE_REPAIRS: u32 = 3;
/// With no further change for this long after the next repair was due, the fight is taken to be
/// over.
const CONTEST_END_DELAY: Duration = Duration::from_secs(2);

/// One object that the active revision wants.
#[derive(Default)]
pub(crate) struct TrackedObject {
    /// A request for it is in flight.
    pub(crate) is_busy: bool,
    /// It is not ours, so only a watch by name shows it.
    pub(crate) is_watched_by_name: bool,
    pub(crate) was_applied: bool,
    /// It has settled, and the agent has watched it ever since it last read its pods.
    pub(crate) is_watched_since_settled: bool,
    /// Requests since the object was last at rest.
    pub(crate) attempts: u32,
    /// Of the object last seen to be ours.
    pub(crate) uid: Option<Box<str>>,
    /// The sequence at which this Work last made or changed it, if that is known.
    pub(crate) written_at: Option<u64>,
    /// Of a workload that has been seen Healthy, until it is in trouble.
    pub(crate) capacity: Option<Capacity>,
    /// With the version that was examined.
    examined: Option<(Box<str>, Arc<Examination>)>,
    /// Most objects need none of this.
    extra_state: Option<Box<ExtraState>>,
}

/// What is remembered only of an object that has failed, drifted or has to be asked about.
#[derive(Default)]
pub(crate) struct ExtraState {
    /// The last direct read of an object that no watch shows.
    pub(crate) read: Option<Retry<Option<Arc<Live>>>>,
    /// Why the last request failed.
    pub(crate) problem: Option<Retry<Finding>>,
    /// With the name of the field manager that made the change.
    pub(crate) repairs: Option<Retry<String>>,
    pub(crate) autoscaler: Option<AutoscalerCheck>,
    pub(crate) pods: Option<Retry<Option<Finding>>>,
    pub(crate) settling: Option<Box<Settling>>,
    /// The search for the outcome of a Job that is gone.
    pub(crate) events: Option<Retry<()>>,
    pub(crate) tolerated: Tolerated,
    /// Our last write did not get to record the fields as ours, so it is made again.
    pub(crate) is_unrecorded: bool,
    /// The manifest that it may have been given last, until it has this revision's.
    pub(crate) former: Option<FormerManifest>,
    /// What stands in place of its health, if it waits by design.
    pub(crate) expected_wait: Option<Retry<Option<Finding>>>,
}

#[derive(Clone)]
pub(crate) struct FormerManifest {
    /// The object was given the manifest only if its stamp has this.
    pub(crate) hash: Box<str>,
    pub(crate) manifest: JsonText,
}

/// Whether a HorizontalPodAutoscaler had the workload's replicas when the agent last looked.
#[derive(Clone, Copy)]
pub(crate) struct AutoscalerCheck {
    pub(crate) is_autoscaled: bool,
    pub(crate) at: Instant,
}

impl ExtraState {
    fn is_empty(&self) -> bool {
        let Self {
            read,
            problem,
            repairs,
            autoscaler,
            pods,
            settling,
            events,
            tolerated,
            is_unrecorded,
            former,
            expected_wait,
        } = self;
        read.is_none()
            && problem.is_none()
            && repairs.is_none()
            && autoscaler.is_none()
            && pods.is_none()
            && settling.is_none()
            && events.is_none()
            && tolerated.is_empty()
            && !is_unrecorded
            && former.is_none()
            && expected_wait.is_none()
    }
}

/// Something that is tried again later each time.
pub(crate) struct Retry<T> {
    pub(crate) value: T,
    pub(crate) attempts: u32,
    pub(crate) retry_at: Instant,
}

impl TrackedObject {
    /// What carries over when the object's target changes from `old` to `new`.
    pub(crate) fn inherited(&self, old: &Target, new: &Target) -> Self {
        let mut tracked = Self {
            uid: self.uid.clone(),
            written_at: self.written_at,
            is_watched_since_settled: self.is_watched_since_settled,
            is_watched_by_name: self.is_watched_by_name,
            ..Self::default()
        };
        let mut former = self.extra_state().former.clone();
        if former.is_none() && old.hash != new.hash && !old.creates_only() && !old.is_observed() {
            former = Some(FormerManifest {
                hash: old.hash.clone(),
                manifest: old.text().clone(),
            });
        }
        if former.is_some() {
            tracked.extra_state_mut().former = former;
        }
        tracked
    }

    /// The object has been given its manifest. If nothing else needs an `ExtraState`, that memory
    /// is given back.
    pub(crate) fn forget_former(&mut self) {
        self.update_extra_state(|extra_state| extra_state.former = None);
        self.extra_state
            .take_if(|extra_state| extra_state.is_empty());
    }

    /// The manifest that an object of ours was given, if that is an earlier one and is known. Its
    /// stamp may be wiped.
    pub(crate) fn former(&self, stamp: Option<&Stamp>) -> Option<JsonText> {
        let former = self.extra_state().former.as_ref()?;
        stamp
            .is_none_or(|stamp| stamp.hash == former.hash)
            .then(|| former.manifest.clone())
    }

    pub(crate) fn forget_examination(&mut self) {
        self.examined = None;
    }

    pub(crate) fn extra_state(&self) -> &ExtraState {
        static NONE: ExtraState = ExtraState {
            read: None,
            problem: None,
            repairs: None,
            autoscaler: None,
            pods: None,
            settling: None,
            events: None,
            tolerated: Tolerated::NOTHING,
            is_unrecorded: false,
            former: None,
            expected_wait: None,
        };
        self.extra_state.as_deref().unwrap_or(&NONE)
    }

    pub(crate) fn extra_state_mut(&mut self) -> &mut ExtraState {
        self.extra_state.get_or_insert_default()
    }

    /// Changes what is there, without making room for what is not.
    pub(crate) fn update_extra_state(&mut self, change: impl FnOnce(&mut ExtraState)) {
        if let Some(extra_state) = &mut self.extra_state {
            change(extra_state);
        }
    }

    pub(crate) fn stop_settling(&mut self) {
        self.update_extra_state(|extra_state| extra_state.settling = None);
    }

    pub(crate) fn is_autoscaled(&self) -> bool {
        self.extra_state()
            .autoscaler
            .is_some_and(|check| check.is_autoscaled)
    }

    pub(crate) fn learn_autoscaler(&mut self, answer: bool, now: Instant) {
        self.examined = None;
        self.extra_state_mut().autoscaler = Some(AutoscalerCheck {
            is_autoscaled: answer,
            at: now,
        });
    }

    pub(crate) fn examine(
        &mut self,
        target: &Target,
        resource: &Resource,
        live: &Live,
    ) -> Arc<Examination> {
        let known = self
            .examined
            .take()
            .filter(|(version, _)| *version == live.version && !version.is_empty());
        if known.is_none() {
            self.update_extra_state(|extra_state| extra_state.tolerated.forget_changed(live));
        }
        let examined = known.unwrap_or_else(|| {
            (
                live.version.clone(),
                Arc::new(examine(
                    target,
                    resource,
                    live,
                    Scaling::autoscaled_if(self.is_autoscaled()),
                )),
            )
        });
        self.examined.insert(examined).1.clone()
    }

    pub(crate) fn note_write(&mut self, tolerated: Tolerated, is_unrecorded: bool) {
        if self.extra_state.is_some() || !tolerated.is_empty() || is_unrecorded {
            let extra_state = self.extra_state_mut();
            extra_state.tolerated = tolerated;
            extra_state.is_unrecorded = is_unrecorded;
        }
    }

    /// Set while the object keeps being changed back, with when that may be taken to have stopped.
    pub(crate) fn contest(&self) -> Option<(Finding, Instant)> {
        let repairs = self
            .extra_state()
            .repairs
            .as_ref()
            .filter(|repairs| repairs.attempts > FREE_REPAIRS)?;
        let other_manager = if repairs.value.is_empty() {
            "something keeps deleting it, or fields of it".into()
        } else {
            format!("{} keeps changing it", repairs.value)
        };
        let advice = "to leave the field alone, add it to ignoreFields";
        Some((
            Finding::progressing(
                "Contested",
                format!("{other_manager}, so repairs are slowed; {advice}"),
            ),
            repairs.retry_at + CONTEST_END_DELAY,
        ))
    }
}
