//! Takes pieces off the front of a regular expression's text.

pub(super) fn take_char(rest: &mut &str) -> Option<char> {
    let first = rest.chars().next()?;
    *rest = &rest[first.len_utf8()..];
    Some(first)
}

/// What stands from `open` to `close`, with both.
pub(super) fn take_enclosed<'a>(rest: &mut &'a str, open: &str, close: &str) -> Option<&'a str> {
    let inside = rest.strip_prefix(open)?.find(close)?;
    let (taken, after) = rest.split_at(open.len() + inside + close.len());
    *rest = after;
    Some(taken)
}

/// What stands before `end`, which is dropped.
pub(super) fn take_until<'a>(rest: &mut &'a str, end: char) -> Option<&'a str> {
    let (taken, after) = rest.split_once(end)?;
    *rest = after;
    Some(taken)
}
