//! What one notification says, whatever its format.

use towline_common::model::{
    clock::Time,
    text::{count, list_some},
};

use super::grouping::Group;
use crate::fleet::{
    model::event::Event,
    notifier::Parcel,
    records::{Key, new_uid},
};

pub(crate) struct Message {
    /// The same whenever it is sent again. It has no full stop, which a signature's parts end at.
    pub(crate) id: String,
    /// Of the notifier.
    pub(super) key: Key,
    pub(super) group: Group,
    /// How many events left the log before they could be sent.
    pub(super) lost: u64,
}

impl Message {
    pub(super) fn new(notifier_uid: &str, parcel: &Parcel, group: Group) -> Self {
        // A repeat that has more losses to tell of must not be dropped as a duplicate.
        let id = match parcel.lost {
            0 => format!("{notifier_uid}-{}", parcel.through),
            lost => format!("{notifier_uid}-{}-{lost}", parcel.through),
        };
        Self {
            id,
            key: parcel.subscription.key.clone(),
            group,
            lost: parcel.lost,
        }
    }

    pub(crate) fn test(key: &Key, actor: &str, now: Time) -> Self {
        let text = format!("a test of notifier {}", key.name);
        let mut group = Group::default();
        group.add(Event {
            time: now,
            actor: actor.into(),
            ..Event::new("NotifierTested", text).in_workspace(&key.workspace)
        });
        Self {
            id: new_uid(),
            key: key.clone(),
            group,
            lost: 0,
        }
    }

    /// Such as "300 AssignmentFailed, 1 RolloutHalted". It holds nobody's text.
    pub(super) fn summary(&self) -> String {
        let reasons = self.group.reasons().into_iter();
        let counts = list_some(reasons.map(|(reason, count)| format!("{count} {reason}")));
        let lost = count(self.lost, "event");
        match self.lost {
            0 => counts,
            _ if counts.is_empty() => format!("{lost} lost"),
            _ => format!("{counts}; {lost} lost"),
        }
    }
}

#[cfg(test)]
impl Message {
    /// Failures of the Work "shop", one a cluster, with these texts.
    pub(super) fn of_failures(texts: &[&str]) -> Self {
        let key = crate::fleet::tests::key("chat");
        let mut group = Group::default();
        for (id, text) in (1..).zip(texts) {
            group.add(Event {
                id,
                time: Time::from_seconds(id as i64),
                work: "shop".into(),
                cluster: format!("eu-{id}"),
                ..Event::new("AssignmentFailed", text).in_workspace(&key.workspace)
            });
        }
        Self {
            id: "the-id".into(),
            key,
            group,
            lost: 0,
        }
    }
}
