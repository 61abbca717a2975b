//! Makes text from elsewhere fit for a message.

use std::error::Error;

/// Cuts `text` to at most `bytes`, marking the cut.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let end = text.floor_char_boundary(bytes.saturating_sub(3));
    format!("{}...", &text[..end])
}

/// Quotes a user's value: escaped, and short whatever its size.
pub fn quote(text: &str) -> String {
    format!("{:?}", clip(text, 80))
}

/// Whether what shows it may act on it: break the line, move the cursor, change colours, or reorder
/// the text around it.
pub fn is_display_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// "a, b, c and 4 more".
pub fn list_some<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let first: Vec<_> = items
        .by_ref()
        .take(5)
        .map(|item| item.to_string())
        .collect();
    let named = first.join(", ");
    match items.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// "1 cluster", "2 clusters".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(0);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// An error with its causes, each said once.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    let mut source = error.source();
    while let Some(cause) = source {
        let message = cause.to_string();
        if !text.contains(&message) {
            text = format!("{text}: {message}");
        }
        source = cause.source();
    }
    text
}

/// `*` stands for any run of characters.
pub fn glob(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text
        .strip_prefix(first)
        .and_then(|text| text.strip_suffix(last));
    let Some(mut unmatched) = between else {
        return false;
    };
    for part in middle.split('*') {
        match unmatched.split_once(part) {
            Some((_, after)) => unmatched = after,
            None => return false,
        }
    }
    true
}

/// The start of a commit's id or of a digest, enough to tell them apart.
pub fn short_revision(revision: &str) -> &str {
    const DIGITS: usize = 12;
    let start = revision.find(':').map_or(0, |colon| colon + 1);
    revision.get(..start + DIGITS).unwrap_or(revision)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_whole_names() {
        for (pattern, text) in [
            ("*", ""),
            ("web-*", "web-1"),
            ("*-db", "a-db"),
            ("a*b*c", "a-b-b-c"),
            ("", ""),
        ] {
            assert!(glob(pattern, text), "{pattern}");
        }
        for (pattern, text) in [
            ("web", "web-1"),
            ("a*a", "a"),
            ("a*b*c", "a-c"),
            ("", "apps"),
        ] {
            assert!(!glob(pattern, text), "{pattern}");
        }
    }

    #[test]
    fn a_digest_keeps_its_algorithm_and_as_many_digits_as_a_commit() {
        assert_eq!(short_revision("0123456789abcdef"), "0123456789ab");
        assert_eq!(
            short_revision("sha256:0123456789abcdef"),
            "sha256:0123456789ab"
        );
        assert_eq!(short_revision(""), "");
    }
}
