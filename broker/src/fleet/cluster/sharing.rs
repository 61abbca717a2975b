//! Lends a cluster to another workspace, which gets a record of its own named OWNER/NAME.

use towline_common::model::{
    AtField, Invalid,
    names::{Account, Labels, Name, check_labels},
};

use super::{
    record::{cluster_or_blank, cluster_to_edit},
    remove::{Workloads, finish_removing_cluster, start_removing_cluster},
};
use crate::fleet::{
    assignment::{
        issue::{Notify, issue},
        removal::release_objects,
    },
    model::{
        error::{ClusterProblem, NotFound, Result, check_version},
        event::Event,
        tx::Tx,
    },
    placement::edits::place_cluster,
    records::{Assignment, Key, Share},
};

pub(crate) fn share_cluster(
    tx: &mut Tx,
    host: &Key,
    guest: &Name,
    account: Account,
    expected_version: &str,
) -> Result<()> {
    let cluster = cluster_to_edit(tx, host, expected_version)?;
    tx.workspace(guest)?;
    if *guest == host.workspace {
        return Err(Invalid::new("guestWorkspace", "this is the cluster's own workspace").into());
    }
    if cluster.share.is_some() {
        return Err(ClusterProblem::SharedByGuest.of(host));
    }
    if !cluster.is_active_member() {
        return Err(ClusterProblem::NotShareable.of(host));
    }
    let key = host.as_guest_in(guest);
    let mut record = cluster_or_blank(tx, &key);
    if record.removing {
        return Err(ClusterProblem::ShareBeingRemoved.of(host));
    }
    let old = record.share.as_ref();
    if old.is_some_and(|share| share.account == account) {
        return Ok(());
    }
    let accepted = old.is_some_and(|share| share.accepted);
    let owner = &host.workspace;
    let message = format!("offered by {owner} to {guest}, to run as {account}");
    record.share = Some(Share { account, accepted });
    tx.put_cluster(&key, Some(record));
    // The account travels in each directive.
    for (at, assignment) in tx.copy_assignments_on(&key) {
        issue(tx, &at, Assignment::clone(&assignment), Notify::Always);
    }
    record_on_both_sides(tx, &key, "ClusterShared", &message);
    Ok(())
}

pub(crate) fn accept_share(
    tx: &mut Tx,
    key: &Key,
    labels: Labels,
    expected_version: &str,
) -> Result<()> {
    check_labels(&labels).at("labels")?;
    let mut cluster = cluster_to_edit(tx, key, expected_version)?;
    let share = match &mut cluster.share {
        Some(share) if !cluster.removing => share,
        _ => return Err(ClusterProblem::NotOnOffer.of(key)),
    };
    if share.accepted {
        // Changing labels could evict Works, which is for `label_clusters` and its brake.
        let is_set = |(name, value)| cluster.meta.labels.get(name) == Some(value);
        if labels.iter().all(is_set) {
            return Ok(());
        }
        return Err(ClusterProblem::AlreadyAccepted.of(key));
    }
    share.accepted = true;
    cluster.meta.labels.extend(labels);
    tx.put_cluster(key, Some(cluster));
    place_cluster(tx, key);
    let message = format!("accepted by {}", key.workspace);
    record_on_both_sides(tx, key, "ShareAccepted", &message);
    Ok(())
}

/// `asker` is the workspace that ends the share: the owner, who may name one guest, or the guest
/// itself.
pub(crate) fn unshare_cluster(
    tx: &mut Tx,
    asker: &Key,
    guest: Option<&Name>,
    workloads: Workloads,
    expected_version: &str,
) -> Result<()> {
    let host = asker.host();
    let is_owner = host.workspace == asker.workspace;
    let own_record = if is_owner { &host } else { asker };
    let version = tx.cluster(own_record)?.meta.version;
    check_version("cluster", own_record, expected_version, Some(version))?;
    let guest = if is_owner {
        guest
    } else {
        Some(&asker.workspace)
    };
    let records: Vec<_> = tx
        .guests_of(&host)
        .filter(|record| guest.is_none_or(|guest| record.workspace == *guest))
        .collect();
    if records.is_empty() {
        let asked_as = asker.name.clone();
        return Err(NotFound::Share { host, asked_as }.into());
    }
    for record in records {
        // The agent keeps running, so it must be told to let go even of what stays.
        for (at, assignment) in tx.copy_assignments_on(&record) {
            if workloads == Workloads::Keep && !assignment.has_tombstone() {
                release_objects(tx, &at);
            }
        }
        start_removing_cluster(tx, &record)?;
        let message = format!("no longer shared with {}", record.workspace);
        record_on_both_sides(tx, &record, "ClusterUnshared", &message);
        finish_removing_cluster(tx, &record);
    }
    Ok(())
}

/// Each workspace sees only its own events.
fn record_on_both_sides(tx: &mut Tx, guest: &Key, reason: &str, message: &str) {
    for side in [&guest.host(), guest] {
        tx.record_action(Event::new(reason, message).on_cluster(side));
    }
}
