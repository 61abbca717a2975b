//! Sends events to notifiers. On the leader, `supervisor` keeps a `sender` for each. That reads its
//! `backlog` from the event log, and `grouping` says how much of it goes into one `message`. The
//! `courier` words it in the notifier's format, signs it and posts it.

mod backlog;
mod cloud_events;
mod courier;
mod grouping;
mod message;
mod sender;
mod signature;
mod slack;
mod supervisor;

pub(crate) use courier::Courier;
pub(crate) use message::Message;
pub(crate) use sender::Dispatch;
pub(crate) use signature::{SigningKey, new_secret};
pub(crate) use supervisor::send_notifications;
