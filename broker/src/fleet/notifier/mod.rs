//! Where a workspace's events are sent, and how far each notifier has come in the log.

mod backlog;
mod delivery;
mod news;
pub(crate) mod reasons;
mod settings;
#[cfg(test)]
mod tests;

pub(crate) use backlog::count_backlogs;
pub(crate) use delivery::{
    Parcel, Subscription, begin_message, record_delivery, record_failure, record_test,
};
pub(crate) use news::{is_news, is_sent_to};
pub(crate) use settings::{Addition, add_notifier, delete_notifier, notifier};
