//! Deletes a cluster's record: at once, or when its Works have been removed.

use super::record::cluster_to_edit;
use crate::fleet::{
    assignment::removal::drop_assignment,
    model::{
        error::{ClusterProblem, Result},
        event::Event,
        tx::Tx,
    },
    placement::edits::{place_cluster, place_without},
    records::{Key, Member, Revocation},
};

/// What becomes of the Works on a cluster that is deleted or unshared.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Workloads {
    Keep,
    Purge,
}

pub(crate) fn delete_cluster(
    tx: &mut Tx,
    key: &Key,
    workloads: Workloads,
    expected_version: &str,
) -> Result<()> {
    if cluster_to_edit(tx, key, expected_version)?.share.is_some() {
        return Err(ClusterProblem::DeletedByGuest.of(key));
    }
    let event = |message| Event::new("ClusterDeleted", message).on_cluster(key);
    match workloads {
        Workloads::Keep => {
            tx.record_action(event("its workloads stay"));
            erase_cluster(tx, key);
        }
        Workloads::Purge => {
            tx.record_action(event("its Works are removed first"));
            for record in tx.records_of(key) {
                start_removing_cluster(tx, &record)?;
            }
            finish_removing_cluster(tx, key);
        }
    }
    Ok(())
}

/// Removes a record and its guests' records. No tombstone is sent, so the workloads stay.
pub(crate) fn erase_cluster(tx: &mut Tx, key: &Key) {
    for record in tx.records_of(key).into_iter().rev() {
        let had = tx.copy_assignments_on(&record);
        for (at, _) in &had {
            drop_assignment(tx, at);
        }
        let cluster = tx.clusters[&record].clone();
        for member in cluster.member_and_applicant() {
            revoke_member(tx, member);
        }
        tx.put_cluster(&record, None);
        if tx.secrets.contains_key(&record) {
            tx.put_secrets(&record, None);
        }
        place_without(tx, &record, &had);
    }
}

/// Its certificates no longer count, and no other member takes its place.
pub(crate) fn revoke_member(tx: &mut Tx, member: &Member) {
    let revocation = Revocation {
        time: tx.now,
        replaced: false,
    };
    tx.put_revocation(member.identity.clone(), Some(revocation));
}

/// Sends tombstones for everything on a record, which goes when the last is confirmed.
pub(crate) fn start_removing_cluster(tx: &mut Tx, key: &Key) -> Result<()> {
    let mut cluster = cluster_to_edit(tx, key, "")?;
    cluster.removing = true;
    cluster.applicant = None;
    tx.put_cluster(key, Some(cluster));
    place_cluster(tx, key);
    Ok(())
}

/// Erases the record, and then its owner's, if it is being removed and has no assignment left.
pub(crate) fn finish_removing_cluster(tx: &mut Tx, key: &Key) {
    for key in [key.clone(), key.host()] {
        let is_removing = tx.clusters.get(&key).is_some_and(|it| it.removing);
        let is_empty = |record: &Key| tx.assignments_on(record).next().is_none();
        if is_removing && tx.records_of(&key).iter().all(is_empty) {
            erase_cluster(tx, &key);
        }
    }
}
