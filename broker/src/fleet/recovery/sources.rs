//! Finds the clusters from which a lost Work can be taken back.

use std::{cmp::Reverse, collections::BTreeMap};

use towline_common::model::names::Name;

use crate::fleet::{
    model::{assignment_state::Connectivity, fleet::Fleet},
    records::{DivergedWork, Key},
};

/// A cluster that holds a Work which the store has lost, and what it says that it holds.
#[derive(Clone)]
pub(crate) struct Holder {
    pub(crate) cluster: Name,
    pub(crate) held: DivergedWork,
}

/// By Work: the clusters that hold it from a lost past, newest content first.
pub(crate) fn diverged_by_work(fleet: &Fleet) -> BTreeMap<Key, Vec<Holder>> {
    let mut works = BTreeMap::<_, Vec<_>>::new();
    for (key, cluster) in &fleet.clusters {
        for (work, held) in &cluster.diverged_works {
            let holders = works.entry(key.beside(work)).or_default();
            holders.push(Holder {
                cluster: key.name.clone(),
                held: *held,
            });
        }
    }
    for holders in works.values_mut() {
        holders.sort_by_key(|Holder { held, .. }| Reverse((held.revision, held.sequence)));
    }
    works
}

/// The members that cannot say what they hold.
pub(crate) fn silent_members(fleet: &Fleet) -> impl Iterator<Item = &Key> {
    fleet
        .clusters
        .iter()
        .filter(|(_, cluster)| cluster.member.is_some())
        .map(|(key, _)| key)
        .filter(|key| fleet.connectivity(key) == Connectivity::Silent)
}

/// Why no cluster's content can be believed.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum NoSource {
    #[error("no trusted cluster holds it")]
    NoTrustedHolder,
    #[error("each cluster holds only its share of the replicas")]
    DividedReplicas,
    #[error("its content may differ between clusters, and none was named as trusted")]
    Disputed,
}

/// The trusted clusters that hold the newest content. There is at least one.
pub(crate) fn trusted_sources(
    fleet: &Fleet,
    key: &Key,
    holders: &[Holder],
    trusted: &[String],
) -> Result<Vec<Holder>, NoSource> {
    let mut sources = holders.to_vec();
    sources.retain(|holder| trusted.is_empty() || trusted.contains(&holder.cluster.to_string()));
    let newest = sources.first().ok_or(NoSource::NoTrustedHolder)?.held;
    sources.retain(|holder| holder.held.digest == newest.digest);
    let work = fleet.work(key).ok();
    if work.is_some_and(|work| work.divides_replicas()) {
        return Err(NoSource::DividedReplicas);
    }
    let is_disputed = holders.iter().any(|Holder { held, .. }| {
        held.revision == newest.revision && held.digest != newest.digest
    });
    if trusted.is_empty() && (is_disputed || work.is_some_and(|work| work.is_rendered())) {
        return Err(NoSource::Disputed);
    }
    Ok(sources)
}

/// A holder that would lose the Work if the fleet became `after`.
pub(crate) fn evicted_holder<'a>(
    after: &Fleet,
    key: &Key,
    holders: &'a [Holder],
) -> Option<&'a Name> {
    let is_leaving = |name: &&Name| {
        let assignment = after.assignment(key, name);
        assignment.is_some_and(|assignment| assignment.is_leaving())
    };
    holders
        .iter()
        .map(|holder| &holder.cluster)
        .find(is_leaving)
}
