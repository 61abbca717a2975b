//! The events about a notifier's own deliveries, and who is sent which event.
//!
//! Sending such news can make more of it. So none goes to the notifier that it is about, and what
//! comes of sending only news goes to nobody.

use crate::fleet::{
    model::event::Event,
    records::{Key, NotifierSpec},
};

const REASONS: [&str; 3] = ["NotifierFailing", "NotifierLostEvents", "NotifierReady"];
/// An event has no field for a notifier, so its message starts with this and the name.
const LEAD: &str = "notifier ";
/// It follows the name.
const ECHO: &str = "(sending news of other notifiers) ";

pub(crate) fn is_news(reason: &str) -> bool {
    REASONS.contains(&reason)
}

/// An echo is what came of a message that had nothing but news.
pub(super) fn news_message(key: &Key, is_echo: bool, what: &str) -> String {
    let echo = if is_echo { ECHO } else { "" };
    format!("{LEAD}{} {echo}{what}", key.name)
}

/// For an event of the notifier's workspace. A backlog is both counted and read by this.
pub(crate) fn is_sent_to(key: &Key, spec: &NotifierSpec, event: &Event) -> bool {
    if !spec.reasons.contains(&event.reason) {
        return false;
    }
    if !is_news(&event.reason) {
        return true;
    }
    let text = event.message.strip_prefix(LEAD).unwrap_or_default();
    let (name, what) = text.split_once(' ').unwrap_or_default();
    name != &*key.name && !what.starts_with(ECHO)
}
