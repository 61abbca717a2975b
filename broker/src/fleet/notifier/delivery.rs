//! Records what becomes of a notifier's messages.

use std::sync::Arc;

use towline_common::model::text::count;

use super::news::news_message;
use crate::fleet::{
    model::{event::Event, fleet::Fleet, tx::Tx},
    records::{Key, Notifier, NotifierState, NotifierStatus},
};

/// A notifier with one set of settings. What was sent under others is not recorded against it.
#[derive(Clone)]
pub(crate) struct Subscription {
    pub(crate) key: Key,
    version: u64,
}

impl Subscription {
    pub(crate) fn of(key: &Key, notifier: &Notifier) -> Self {
        Self {
            key: key.clone(),
            version: notifier.meta.version,
        }
    }

    /// None once it is deleted, or has other settings.
    pub(crate) fn notifier_in<'a>(&self, fleet: &'a Fleet) -> Option<&'a Arc<Notifier>> {
        let found = fleet.notifiers.get(&self.key);
        found.filter(|notifier| notifier.meta.version == self.version)
    }
}

/// The part of a backlog that one message settles.
#[derive(Clone)]
pub(crate) struct Parcel {
    pub(crate) subscription: Subscription,
    /// The cursor before the message.
    pub(crate) after: u64,
    /// The cursor once it is delivered.
    pub(crate) through: u64,
    /// How many events it tells of.
    pub(crate) events: u64,
    /// How many of the backlog it says are lost.
    pub(crate) lost: u64,
    /// It has events, and all are about other notifiers' deliveries.
    pub(crate) is_only_news: bool,
}

impl Parcel {
    /// The notifier, if this is still the message that it is sending. Another broker may have
    /// delivered it, or the store may have gone back.
    pub(crate) fn sender_in<'a>(&self, fleet: &'a Fleet) -> Option<&'a Arc<Notifier>> {
        let found = self.subscription.notifier_in(fleet);
        found.filter(|it| self.fits(&it.status) && it.status.sending == Some(self.through))
    }

    fn fits(&self, status: &NotifierStatus) -> bool {
        status.cursor == self.after && status.backlog >= self.events + self.lost
    }
}

/// Fixes where the next message ends, unless another has been begun.
pub(crate) fn begin_message(tx: &mut Tx, parcel: &Parcel) {
    let Some(old) = parcel.subscription.notifier_in(tx) else {
        return;
    };
    if old.status.sending.is_some() || !parcel.fits(&old.status) {
        return;
    }
    let mut notifier = Notifier::clone(old);
    notifier.status.sending = Some(parcel.through);
    tx.put_notifier(&parcel.subscription.key, Some(notifier));
}

pub(crate) fn record_delivery(tx: &mut Tx, parcel: &Parcel) {
    let Some(old) = parcel.sender_in(tx) else {
        return;
    };
    let key = &parcel.subscription.key;
    let mut notifier = Notifier::clone(old);
    let status = &mut notifier.status;
    status.cursor = parcel.through;
    status.sending = None;
    status.backlog -= parcel.events + parcel.lost;
    status.lost += parcel.lost;
    if parcel.lost > 0 {
        let lost = count(parcel.lost, "event");
        let message = news_message(key, false, &format!("lost {lost} that the log had dropped"));
        tx.record_state(Event::new("NotifierLostEvents", message).in_workspace(&key.workspace));
    }
    put_ready(tx, key, notifier, parcel.is_only_news);
}

/// The same failure again writes nothing.
pub(crate) fn record_failure(tx: &mut Tx, parcel: &Parcel, why: String) {
    if let Some(old) = parcel.sender_in(tx) {
        let notifier = Notifier::clone(old);
        put_failing(
            tx,
            &parcel.subscription.key,
            notifier,
            why,
            parcel.is_only_news,
        );
    }
}

/// While there is a backlog, only its own messages set the state: a receiver that takes a test may
/// still refuse those.
pub(crate) fn record_test(tx: &mut Tx, tested: &Subscription, failure: Option<String>) {
    let key = &tested.key;
    let Some(old) = tested.notifier_in(tx) else {
        return;
    };
    let notifier = Notifier::clone(old);
    let outcome = failure.as_deref().unwrap_or("the receiver accepted it");
    let message = format!("notifier {} was sent a test: {outcome}", key.name);
    tx.record_action(Event::new("NotifierTested", message).in_workspace(&key.workspace));
    if notifier.status.backlog > 0 {
        return;
    }
    match failure {
        Some(why) => put_failing(tx, key, notifier, format!("{why} (a test)"), false),
        None => put_ready(tx, key, notifier, false),
    }
}

fn put_ready(tx: &mut Tx, key: &Key, mut notifier: Notifier, is_echo: bool) {
    let status = &mut notifier.status;
    if status.state() != NotifierState::Ready {
        status.since = tx.now;
    }
    status.last_delivery = Some(tx.now);
    if status.failure.take().is_some() {
        let message = news_message(key, is_echo, "delivers again");
        tx.record_state(Event::new("NotifierReady", message).in_workspace(&key.workspace));
    }
    tx.put_notifier(key, Some(notifier));
}

fn put_failing(tx: &mut Tx, key: &Key, mut notifier: Notifier, why: String, is_echo: bool) {
    let status = &mut notifier.status;
    if status.failure.as_ref() == Some(&why) {
        return;
    }
    if status.failure.is_none() {
        status.since = tx.now;
        let message = news_message(key, is_echo, &format!("cannot deliver: {why}"));
        tx.record_state(Event::new("NotifierFailing", message).in_workspace(&key.workspace));
    }
    status.failure = Some(why);
    tx.put_notifier(key, Some(notifier));
}
