//! Reads a notifier's next message out of the event log.

use super::{grouping::Grouper, message::Message};
use crate::{
    fleet::{
        notifier::{Parcel, Subscription, is_news, is_sent_to},
        records::Notifier,
    },
    store::{EventQuery, Store, StoreError},
};

/// Other readers of the store get their turn between pages.
const PAGE_SIZE: usize = 1000;

pub(super) struct Outgoing {
    pub(super) parcel: Parcel,
    pub(super) message: Message,
}

/// `notifier` is as of the commit `sequence`, and has a backlog. All of that is looked for, as what
/// is missing from the log is lost. It blocks.
pub(super) fn read_next(
    store: &Store,
    subscription: Subscription,
    notifier: &Notifier,
    sequence: u64,
) -> Result<Outgoing, StoreError> {
    let status = &notifier.status;
    let mut query = EventQuery {
        workspace: subscription.key.workspace.to_string(),
        ids: status.cursor + 1..sequence + 1,
        limit: PAGE_SIZE,
        ..EventQuery::default()
    };
    let mut grouper = Grouper::new(status.sending);
    let mut missing = status.backlog;
    while missing > 0 {
        let page = store.events(&query)?;
        let Some(last) = page.last() else {
            break;
        };
        query.ids.start = last.id + 1;
        for event in page {
            if missing > 0 && is_sent_to(&subscription.key, &notifier.spec, &event) {
                missing -= 1;
                grouper.offer(event);
            }
        }
    }
    let group = grouper.finish();
    let last_event = group.last().map(|event| event.id);
    let reasons = group.reasons();
    let parcel = Parcel {
        subscription,
        after: status.cursor,
        through: status.sending.or(last_event).unwrap_or(sequence),
        events: group.count(),
        lost: missing,
        is_only_news: !reasons.is_empty() && reasons.iter().all(|(reason, _)| is_news(reason)),
    };
    let message = Message::new(&notifier.meta.uid, &parcel, group);
    Ok(Outgoing { parcel, message })
}
