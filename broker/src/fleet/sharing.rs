//! Lends a cluster to another workspace, which gets a record of its own named OWNER/NAME.

use towline_common::model::{
    AtField, Invalid,
    names::{Account, Labels, Name, check_labels},
};

use super::{
    FleetError, Result, Tx,
    events::Event,
    records::{Cluster, Key, Share},
};

pub(crate) fn share(
    tx: &mut Tx,
    host: &Key,
    guest: &Name,
    account: Account,
    expected_version: &str,
) -> Result<()> {
    let cluster = tx.edit_cluster(host, expected_version)?;
    let refuse = |problem: &str| {
        Err(FleetError::Precondition(format!(
            "cluster {:?} cannot be shared: {problem}",
            host.name
        )))
    };
    tx.workspace(guest)?;
    if *guest == host.workspace {
        return Err(Invalid::new("guestWorkspace", "this is the cluster's own workspace").into());
    }
    if cluster.share.is_some() {
        return refuse("only its owner may share it");
    }
    if !cluster.accepts_work() {
        return refuse("it has not joined, or is being removed");
    }
    let key = host.as_guest_in(guest);
    let record = tx
        .edit_cluster(&key, "")
        .unwrap_or_else(|_| tx.blank_cluster());
    if record.removing {
        return refuse("an earlier share with that workspace is still being removed");
    }
    if record
        .share
        .as_ref()
        .is_some_and(|share| share.account == account)
    {
        return Ok(());
    }
    let message = format!(
        "offered by {} to {guest}, to run as {account}",
        host.workspace
    );
    let accepted = record.share.as_ref().is_some_and(|share| share.accepted);
    tx.put_cluster(
        &key,
        Some(Cluster {
            share: Some(Share { account, accepted }),
            ..record
        }),
    );
    // The account travels in each directive.
    for (key, assignment) in tx.copy_assignments_on(&key) {
        tx.issue(&key, (*assignment).clone(), true);
    }
    for side in [host, &key] {
        tx.record(Event::new("ClusterShared", &message).on_cluster(side));
    }
    Ok(())
}

pub(crate) fn accept(tx: &mut Tx, key: &Key, labels: Labels, expected_version: &str) -> Result<()> {
    check_labels(&labels).at("labels")?;
    let mut cluster = tx.edit_cluster(key, expected_version)?;
    let Some(share) = cluster.share.as_mut().filter(|_| !cluster.removing) else {
        return Err(FleetError::Precondition(format!(
            "cluster {:?} is not on offer",
            key.name
        )));
    };
    if std::mem::replace(&mut share.accepted, true) {
        // Changing labels could evict Works, which is for `label` and its brake.
        if labels
            .iter()
            .all(|(name, value)| cluster.meta.labels.get(name) == Some(value))
        {
            return Ok(());
        }
        return Err(FleetError::Precondition(format!(
            "cluster {:?} is already accepted; use `towline label cluster`",
            key.name
        )));
    }
    cluster.meta.labels.extend(labels);
    tx.put_cluster(key, Some(cluster));
    tx.place_cluster(key);
    for side in [&key.host(), key] {
        tx.record(
            Event::new("ShareAccepted", format!("accepted by {}", key.workspace)).on_cluster(side),
        );
    }
    Ok(())
}

/// `asker` is the workspace that ends the share: the owner, who may name one guest, or the guest itself.
pub(crate) fn unshare(
    tx: &mut Tx,
    asker: &Key,
    guest: Option<&Name>,
    purge: bool,
    expected_version: &str,
) -> Result<()> {
    let host = asker.host();
    let is_owner = host.workspace == asker.workspace;
    tx.edit_cluster(if is_owner { &host } else { asker }, expected_version)?;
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
        let message = format!(
            "cluster {:?} has no such share; see `towline status --cluster {}`",
            host.name, asker.name
        );
        return Err(FleetError::NotFound {
            kind: "share",
            name: host.to_string(),
            message,
        });
    }
    for record in records {
        // The agent keeps running, so it must be told to let go even of what stays.
        for (key, _) in tx
            .copy_assignments_on(&record)
            .iter()
            .filter(|(_, it)| !purge && !it.has_tombstone())
        {
            tx.release(key);
        }
        tx.start_removing(&record)?;
        for side in [&host, &record] {
            tx.record(
                Event::new(
                    "ClusterUnshared",
                    format!("no longer shared with {}", record.workspace),
                )
                .on_cluster(side),
            );
        }
        tx.finish_removing(&record);
    }
    Ok(())
}
