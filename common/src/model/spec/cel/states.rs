//! How many states a search for a pattern can be in at once, which bounds its time for each byte.
//!
//! The compiled size overstates that: `.` or `\pL` takes many states, and a search is in only one
//! of them.

use super::scan::{take_char, take_until};

/// A state that looks a byte up in the ranges of a Unicode class, such as `\pL`, takes as long as
/// this many others.
const UNICODE_CLASS_STATES: u64 = 3;
/// The ranges of a class are tried in turn, so a long one counts as several states.
const CLASS_BYTES_PER_STATE: u64 = 12;
const MAX_CLASS_STATES: u64 = 5;
/// A group records where it starts and ends.
const GROUP_STATES: u64 = 2;

/// The states of a group that is being read.
#[derive(Default)]
struct Group {
    /// Of all its items but the last.
    earlier: u64,
    /// Of the item that a repetition would apply to.
    last: u64,
}

impl Group {
    fn add(&mut self, item: u64) {
        self.earlier = self.total();
        self.last = item;
    }

    fn total(&self) -> u64 {
        self.earlier.saturating_add(self.last)
    }
}

/// `pattern` is a translation that compiles. None if it may have comments, which could hide its
/// structure.
pub(super) fn count(pattern: &str) -> Option<u64> {
    let mut outer = Vec::new();
    let mut group = Group::default();
    let mut rest = pattern;
    while let Some(next) = take_char(&mut rest) {
        match next {
            '\\' => group.add(take_escape(&mut rest)?),
            '[' => group.add(take_class(&mut rest)?),
            '(' => {
                skip_group_header(&mut rest)?;
                outer.push(std::mem::take(&mut group));
            }
            ')' => {
                let inner = std::mem::replace(&mut group, outer.pop()?);
                group.add(inner.total().saturating_add(GROUP_STATES));
            }
            '?' | '*' | '+' => group.last = group.last.saturating_add(2),
            '{' => group.last = repeated(group.last, take_until(&mut rest, '}')?)?,
            _ => group.add(1),
        }
    }
    Some(group.total())
}

/// `counts` is as in `{2}`, `{2,}` or `{2,5}`. Each copy that is optional also has a branch.
fn repeated(item: u64, counts: &str) -> Option<u64> {
    let least: u64 = counts.split(',').next()?.parse().ok()?;
    let last_count = counts.rsplit(',').next()?;
    let most = last_count.parse().unwrap_or(least.saturating_add(1));
    let branches = most.saturating_sub(least);
    Some(item.saturating_mul(most).saturating_add(branches))
}

/// `rest` follows a backslash.
fn take_escape(rest: &mut &str) -> Option<u64> {
    let letter = take_char(rest)?;
    let is_unicode_class = "pP".contains(letter);
    if "pPxuU".contains(letter) && rest.starts_with('{') {
        take_until(rest, '}')?;
    } else if is_unicode_class {
        take_char(rest)?;
    }
    Some(if is_unicode_class {
        UNICODE_CLASS_STATES
    } else {
        1
    })
}

/// `rest` follows the opening bracket. A translation escapes every bracket that stands for itself.
fn take_class(rest: &mut &str) -> Option<u64> {
    let whole = *rest;
    let mut states = 1;
    let mut depth = 1;
    while depth > 0 {
        match take_char(rest)? {
            '\\' => states = states.max(take_escape(rest)?),
            '[' => depth += 1,
            ']' => depth -= 1,
            _ => {}
        }
    }
    let length = (whole.len() - rest.len()) as u64;
    let by_length = 1 + length / CLASS_BYTES_PER_STATE;
    Some(states.max(by_length).min(MAX_CLASS_STATES))
}

/// `rest` follows the opening parenthesis.
fn skip_group_header(rest: &mut &str) -> Option<()> {
    if rest.starts_with("?P<") || rest.starts_with("?<") {
        take_until(rest, '>')?;
    } else if rest.starts_with('?') {
        let flags = &rest[..rest.find([':', ')'])?];
        if flags.contains('x') {
            return None;
        }
        *rest = &rest[flags.len()..];
        *rest = rest.strip_prefix(':').unwrap_or(rest);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repetition_multiplies_the_item_before_it() {
        for (pattern, states) in [
            ("ab|c", 4),
            ("ab{10}", 11),
            ("a{2,5}", 8),
            ("a{2,}", 4),
            ("(?i:ab){10}", 40),
            ("(?P<n[>ab]){10}", 50),
            ("(a{10}){10}", 120),
            ("a{10}{10}", 100),
            (r"[[0-9]\]]{10}\(", 11),
            (r"\pL{10}\x{100}", 31),
        ] {
            assert_eq!(count(pattern), Some(states), "{pattern}");
        }
        assert_eq!(count("(?x)(abc) {100}"), None);
    }
}
