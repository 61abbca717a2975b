//! Tells an install from an upgrade.

use towline_common::model::{
    spec::{
        marks::{DeletionCause, KeepMark},
        rules::is_kept_by_default,
    },
    states::ObjectState,
};

use super::step::Presence;
use crate::executor::decide::{
    object::{kinds::runs_to_completion, ownership::Ownership},
    plan::{
        Target,
        delivery::{Delivery, DeliveryKind},
    },
};

/// What one object of the Work says of its past on this cluster.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum InstallSign {
    NotReadYet,
    /// Its kind cannot be read just now.
    Unreadable,
    Absent,
    Current,
    Outdated,
    /// It is about to be adopted or taken over, as from a Helm release or another Work.
    Inherited,
    Refused,
    UnfinishedHook,
}

impl InstallSign {
    pub(crate) fn of(target: &Target, presence: &Presence<'_>) -> Option<Self> {
        let Presence::Present {
            live,
            stamp,
            ownership,
            examination,
        } = presence
        else {
            let is_unseen = matches!(presence, Presence::Unseen);
            // A Job may have been cleaned up.
            return (target.shows_install() && !runs_to_completion(&target.id)).then_some(
                if is_unseen {
                    Self::NotReadYet
                } else {
                    Self::Absent
                },
            );
        };
        if target.is_hook_run() {
            return (*ownership == Ownership::Ours
                && examination.health.state != ObjectState::Healthy)
                .then_some(Self::UnfinishedHook);
        }
        // An uninstall leaves these behind.
        let is_kept = || {
            is_kept_by_default(&target.id)
                || KeepMark::on(&live.value(), DeletionCause::Other).is_some()
        };
        match ownership {
            _ if !target.shows_install() => None,
            Ownership::Ours
                if stamp.is_some_and(|stamp| stamp.hash == target.hash)
                    || target.creates_only() =>
            {
                Some(Self::Current)
            }
            Ownership::Ours => Some(Self::Outdated),
            Ownership::Take | Ownership::Adopt => (!is_kept()).then_some(Self::Inherited),
            Ownership::Refused(_) => Some(Self::Refused),
            Ownership::Fill | Ownership::Use => None,
        }
    }
}

impl Delivery {
    /// The kind of a delivery that the agent has no record of. None while that cannot be told.
    pub(crate) fn kind_from_signs(
        self,
        signs: &[InstallSign],
        is_rollback: bool,
    ) -> Option<DeliveryKind> {
        let count = |wanted: InstallSign| {
            signs
                .iter()
                .filter(|install_sign| **install_sign == wanted)
                .count()
        };
        let ours = count(InstallSign::Current) + count(InstallSign::Outdated);
        let is_blind = !signs.is_empty() && count(InstallSign::Unreadable) == signs.len();
        // Like Helm, it runs no hook while an object is somebody else's.
        if count(InstallSign::NotReadYet) > 0
            || is_blind
            || ours == 0 && count(InstallSign::Refused) > 0
        {
            return None;
        }
        // One Secret that was made beforehand is no installation.
        if ours == 0 && count(InstallSign::Inherited) <= count(InstallSign::Absent) {
            return Some(DeliveryKind::Install);
        }
        let is_whole = count(InstallSign::Current) + count(InstallSign::Unreadable) == signs.len();
        if is_whole && self.sequence != 0 {
            Some(DeliveryKind::Found)
        } else if is_rollback {
            Some(DeliveryKind::Rollback)
        } else {
            Some(DeliveryKind::Upgrade)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{DeliveryKind::*, InstallSign::*, *};

    #[test]
    fn the_members_objects_tell_an_install_from_an_upgrade() {
        let cases: [(&[InstallSign], _); 11] = [
            (&[], Some(Install)),
            (&[Absent, Unreadable], Some(Install)),
            (&[Absent, Absent, Inherited], Some(Install)),
            (&[Absent, Inherited, Inherited], Some(Upgrade)),
            (&[Current, Current], Some(Found)),
            (&[Current, Absent], Some(Upgrade)),
            (&[Current, UnfinishedHook], Some(Upgrade)),
            (&[Outdated, Refused], Some(Upgrade)),
            (&[Absent, Refused], None),
            (&[Current, NotReadYet], None),
            (&[Unreadable], None),
        ];
        for (signs, kind) in cases {
            assert_eq!(
                Delivery {
                    kind: Unknown,
                    sequence: 1
                }
                .kind_from_signs(signs, false),
                kind,
                "{signs:?}"
            );
        }
    }
}
