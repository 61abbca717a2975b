//! Keeps a Work Healthy while a workload of it is scaled, or its pods are replaced, with no loss.

use towline_common::model::states::ObjectState;

use super::{Applier, Object};
use crate::executor::decide::{
    apply::examine::Examination,
    health::capacity::Capacity,
    object::finding::{Finding, INSUFFICIENT_PODS, ROLLING_OUT},
};

const SCALING: &str = "Scaling";

impl Applier<'_> {
    /// Returns whether the object is a settled workload that is on its way, and has lost nothing.
    pub(super) fn follow_capacity(&mut self, object: &Object<'_>, found: &Examination) -> bool {
        let Some(replicas) = found.replicas else {
            return false;
        };
        let is_sound = self.is_sound(object);
        let tracked = &mut self.state.objects[object.index];
        if found.health.state == ObjectState::Healthy {
            tracked.capacity = Some(Capacity::of(replicas));
            return false;
        }
        let last = is_sound.then(|| tracked.capacity.unwrap_or(Capacity::wanted(replicas)));
        tracked.capacity = last.and_then(|it| it.follow(&found.health, replicas, self.pass.now));
        let Some(stalls_at) = tracked.capacity.and_then(|it| it.stalls_at) else {
            return false;
        };
        self.pass.requeue(stalls_at);
        // Its new pods are then read for crashes, once all are available.
        tracked.stop_settling();
        tracked.is_watched_since_settled = false;
        true
    }

    /// It has settled at a revision that has been Healthy, and no pod is known to be in trouble.
    fn is_sound(&self, object: &Object<'_>) -> bool {
        let progress = &self.state.progress;
        let record = progress.settled.get(&object.target.id);
        let extra_state = self.state.objects[object.index].extra_state();
        let pods = extra_state.pods.as_ref();
        let settling = extra_state.settling.as_ref();
        progress.was_healthy()
            && record.is_some_and(|it| !it.is_in_doubt)
            && pods.is_none_or(|it| it.value.is_none())
            && settling.is_none_or(|it| !it.has_problem())
    }

    /// `is_scaling` is what [`Self::follow_capacity`] has said of the object.
    pub(super) fn allow_for_scaling(&self, finding: Finding, is_scaling: bool) -> Finding {
        let is_any_scaling = || {
            let mut capacities = self.state.objects.iter().filter_map(|it| it.capacity);
            capacities.any(|it| it.stalls_at.is_some())
        };
        // A disruption budget counts the pods that are still to come.
        let is_expected = is_scaling && finding.reason == ROLLING_OUT
            || finding.reason == INSUFFICIENT_PODS && is_any_scaling();
        if !is_expected {
            return finding;
        }
        let message = format!("{}, and none has been lost", finding.message);
        Finding::new(ObjectState::Healthy, SCALING, message)
    }
}
