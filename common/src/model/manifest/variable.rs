//! Finds `${cluster.X}` in a string. `$${` stands for `${`, and any other `${...}` is plain text.

const OPENING: &str = "${cluster.";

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
        let (part, after) = if let Some(after) = rest.strip_prefix("$${") {
            (Part::Text("${"), after)
        } else if let Some(inside) = rest.strip_prefix(OPENING) {
            inside
                .split_once('}')
                .map_or((Part::Unclosed, ""), |(name, after)| {
                    (Part::Variable(name), after)
                })
        } else {
            let first = rest.chars().next()?.len_utf8();
            let (text, after) =
                rest.split_at(rest[first..].find('$').map_or(rest.len(), |at| first + at));
            (Part::Text(text), after)
        };
        rest = after;
        Some(part)
    })
}

/// The text with a letter for each variable, so that the rest of it can be checked before there is a cluster.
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
