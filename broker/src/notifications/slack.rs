//! A message for Slack's incoming webhooks, in which nobody's text becomes a mention, a link or
//! formatting.

use serde_json::{Value, json};
use towline_common::model::text::{count, is_display_control};

use super::message::Message;
use crate::fleet::model::event::Event;

pub(super) const CONTENT_TYPE: &str = "application/json; charset=utf-8";

/// Slack cuts a message at 40,000 characters, which fifty such lines stay under.
const MAX_LINE_BYTES: usize = 750;
const ZERO_WIDTH_SPACE: char = '\u{200b}';

pub(super) fn format(message: &Message) -> Value {
    let workspace = &message.key.workspace;
    let mut lines = vec![format!(
        "Towline, workspace {workspace}: {}",
        message.summary()
    )];
    if message.lost > 0 {
        lines.push(format!(
            "The event log dropped {} that had not been sent.",
            count(message.lost, "event")
        ));
    }
    let listed = message.group.listed();
    lines.extend(listed.iter().copied().map(line));
    let unlisted = message.group.count() - listed.len() as u64;
    if unlisted > 0 {
        lines.push(format!(
            "{unlisted} more are not listed; see: towline events -w {workspace}"
        ));
    }
    json!({
        "text": lines.join("\n"),
        "mrkdwn": false,
        "unfurl_links": false,
        "unfurl_media": false,
    })
}

fn line(event: &Event) -> String {
    let mut text = event.reason.clone();
    for (label, value) in [
        ("work", &event.work),
        ("cluster", &event.cluster),
        ("by", &event.actor),
    ] {
        if !value.is_empty() {
            text += &format!(", {label} {value}");
        }
    }
    if !event.message.is_empty() {
        text += &format!(": {}", event.message);
    }
    format!("{} {}", event.time, inert(&text))
}

/// One line that Slack only shows. Escaping takes away its `<...>` syntax, but its clients also
/// link whatever looks like an address, so those are broken where no reader sees it.
fn inert(text: &str) -> String {
    let mut shown = String::new();
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        if shown.len() >= MAX_LINE_BYTES {
            return shown + "...";
        }
        match character {
            '&' => shown.push_str("&amp;"),
            '<' => shown.push_str("&lt;"),
            '>' => shown.push_str("&gt;"),
            _ if is_display_control(character) => shown.push(' '),
            _ => shown.push(character),
        }
        let next = characters.peek().copied().unwrap_or(' ');
        let starts_markup = match character {
            '@' | '#' | ':' => !next.is_whitespace(),
            '.' => next.is_alphabetic(),
            ']' => next == '(',
            _ => false,
        };
        if starts_markup {
            shown.push(ZERO_WIDTH_SPACE);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text_of(message: &Message) -> String {
        format(message)["text"].as_str().unwrap().into()
    }

    #[test]
    fn an_event_is_a_line_under_the_summary() {
        let expected = "Towline, workspace default: 1 AssignmentFailed\n\
            1970-01-01T00:00:01Z AssignmentFailed, work shop, cluster eu-1: no image";
        let message = Message::of_failures(&["no image"]);
        assert_eq!(text_of(&message), expected);
        assert_eq!(format(&message)["mrkdwn"], false);
    }

    #[test]
    fn no_mention_link_or_line_comes_from_a_members_text() {
        for (hostile, shown) in [
            ("<!channel>", "&lt;!channel&gt;"),
            ("<@U1> @here #ops", "&lt;@|U1&gt; @|here #|ops"),
            ("<https://a.test>", "&lt;https:|//a.|test&gt;"),
            ("www.a.test me@a.test", "www.|a.|test me@|a.|test"),
            ("[pay](//a) :fire:", "[pay]|(//a) :|fire:"),
            ("&lt;!here&gt;", "&amp;lt;!here&amp;gt;"),
            ("ok\nWorkHealthy\u{2028}\u{202e}", "ok WorkHealthy  "),
            ("1.5 of 2: done.", "1.5 of 2: done."),
        ] {
            assert_eq!(inert(hostile).replace(ZERO_WIDTH_SPACE, "|"), shown);
        }
    }

    #[test]
    fn a_message_fits_slacks_limit_and_says_what_it_leaves_out() {
        let swelling = "&".repeat(600);
        assert!(text_of(&Message::of_failures(&[swelling.as_str(); 50])).len() < 40_000);
        let mut burst = Message::of_failures(&["no image"; 300]);
        burst.lost = 2;
        let text = text_of(&burst);
        assert!(text.contains("300 AssignmentFailed; 2 events lost\nThe event log dropped 2"));
        assert!(text.ends_with("280 more are not listed; see: towline events -w default"));
    }
}
