//! Whose certificate still counts.

use std::sync::Arc;

use crate::fleet::{
    model::{error::IdentityError, fleet::Fleet},
    records::{Cluster, Key, Member, Revocation},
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
