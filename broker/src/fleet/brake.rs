//! Holds back a change that would take a Work off most of its clusters, until somebody confirms it.

use towline_common::{
    names::Name,
    refusal::Refusal,
    text::{count, some_of},
};

use super::{Fleet, FleetError, Result, records::Key};

const SPELT_OUT: usize = 5;

/// The clusters that had `work` before a change, and no longer do.
pub(super) fn lost_clusters(before: &Fleet, after: &Fleet, work: &Key) -> Vec<Name> {
    before.holders(work).filter(|cluster| !after.holds(work, cluster)).cloned().collect()
}

/// The objection to taking `work` off more than half of the clusters that it had `before`.
pub(super) fn evacuating(before: &Fleet, work: &Key, lost: &[Name]) -> Option<String> {
    let targets = before.tally(work).targets();
    (lost.len() * 2 > targets as usize).then(|| {
        let (name, clusters) = (&work.name, count(targets, "cluster"));
        format!("this would take work {name:?} off {} of its {clusters} ({})", lost.len(), some_of(lost))
    })
}

/// One confirmation lifts every objection, so it tells of them all.
pub(super) fn brake(mut objections: impl Iterator<Item = String>) -> Result<()> {
    let mut said: Vec<_> = objections.by_ref().take(SPELT_OUT).collect();
    if let more @ 1.. = objections.count() {
        said.push(format!("and {more} more like these"));
    }
    if said.is_empty() { Ok(()) } else { Err(FleetError::Refused(Refusal::NeedsConfirmation, said.join("; "))) }
}
