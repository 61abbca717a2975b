//! Finds `${cluster.X}` in a string. `$${` stands for `${`, and any other `${...}` is plain text.

const OPENING: &str = "${cluster.";

/// A piece of a string that may hold variables.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part<'a> {
    Text(&'a str),
    /// What stands between `${cluster.` and `}`.
    Variable(&'a str),
    /// A `${cluster.` with no `}` after it, and the rest of the string.
    Unclosed,
}

pub fn parts(mut rest: &str) -> impl Iterator<Item = Part<'_>> {
    std::iter::from_fn(move || {
        let (part, after) = split_first_part(rest)?;
        rest = after;
        Some(part)
    })
}

/// The first part, and the text after it. None if the text is empty.
fn split_first_part(text: &str) -> Option<(Part<'_>, &str)> {
    if let Some(after) = text.strip_prefix("$${") {
        return Some((Part::Text("${"), after));
    }
    if let Some(inside) = text.strip_prefix(OPENING) {
        return Some(match inside.split_once('}') {
            Some((name, after)) => (Part::Variable(name), after),
            None => (Part::Unclosed, ""),
        });
    }
    // The first character is text even if it is a `$`.
    let skipped = text.chars().next()?.len_utf8();
    let end = text[skipped..]
        .find('$')
        .map_or(text.len(), |at| skipped + at);
    Some((Part::Text(&text[..end]), &text[end..]))
}

/// The text with a letter for each variable, so that the rest of it can be checked before there is
/// a cluster.
pub(super) fn with_placeholders(text: &str) -> String {
    let placeholder = |part| match part {
        Part::Text(text) => text,
        Part::Variable(_) => "x",
        Part::Unclosed => OPENING,
    };
    if text.contains(OPENING) {
        parts(text).map(placeholder).collect()
    } else {
        text.into()
    }
}
