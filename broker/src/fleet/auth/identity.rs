//! Whose certificate still counts.

use std::{sync::Arc, time::Duration};

use towline_common::model::clock::Time;

use crate::fleet::{
    model::{error::IdentityError, fleet::Fleet, tx::Tx},
    records::{Cluster, Key, Member, RestoreHistory, Revocation},
};

/// What a certificate from one of the broker's own CAs says.
#[derive(Debug, Clone)]
pub(crate) struct Identity {
    pub(crate) cluster: Key,
    /// As in [`Member::identity`].
    pub(crate) id: String,
    /// Of the CA that signed it.
    pub(crate) generation: u32,
}

/// The record that has `identity` as its member.
fn recorded<'a>(fleet: &'a Fleet, identity: &Identity) -> Option<(&'a Cluster, &'a Member)> {
    let cluster = fleet.clusters.get(&identity.cluster)?;
    let member = cluster.member.as_ref()?;
    (member.identity == identity.id).then_some((cluster, member))
}

/// Neither in use nor revoked: it joined in a past that the store has lost.
pub(crate) fn is_unrecorded(fleet: &Fleet, identity: &Identity) -> bool {
    recorded(fleet, identity).is_none() && !fleet.revocations.contains_key(&identity.id)
}

/// Removes the revocations whose certificates have all run out. `lifetime` is how long one counts
/// after it is issued, with its grace.
pub(crate) fn remove_old_revocations(tx: &mut Tx, lifetime: Duration) {
    let since = tx.now - lifetime;
    let old = tx.revocations.iter().filter(|(_, it)| it.time < since);
    let old: Vec<_> = old.map(|(identity, _)| identity.clone()).collect();
    if old.is_empty() {
        return;
    }
    for identity in old {
        tx.put_revocation(identity, None);
    }
    tx.put_restores(RestoreHistory {
        revocations_since: since.max(tx.restores.revocations_since),
        ..RestoreHistory::clone(&tx.restores)
    });
}

/// Whether the revocation of a certificate from this time may have been removed. Such a one can
/// still be in date, if lifetimes were longer then or the grace is now.
pub(crate) fn may_have_been_revoked(fleet: &Fleet, issued: Time) -> bool {
    issued < fleet.restores.revocations_since
}

/// The record that a certificate speaks for. `member_uid` is checked where the request names one.
pub(crate) fn authenticate<'a>(
    fleet: &'a Fleet,
    identity: &Identity,
    member_uid: Option<&str>,
) -> Result<&'a Cluster, IdentityError> {
    let name = || identity.cluster.name.clone();
    let Some((record, member)) = recorded(fleet, identity) else {
        let cluster = name();
        return Err(match fleet.revocations.get(&identity.id).map(Arc::as_ref) {
            Some(&Revocation { time, replaced }) if replaced => {
                IdentityError::Replaced { cluster, time }
            }
            Some(&Revocation { time, .. }) => IdentityError::Deleted { cluster, time },
            None => IdentityError::Unrecorded { cluster },
        });
    };
    if member_uid.is_some_and(|uid| uid != member.member_uid) {
        return Err(IdentityError::Copied {
            cluster: name(),
            member_uid: member.member_uid.clone(),
        });
    }
    if identity.generation < member.generation {
        return Err(IdentityError::Retired { cluster: name() });
    }
    Ok(record)
}
