//! Regular expressions with RE2's meaning, as CEL specifies, and with a known cost.

use regex::{Regex, RegexBuilder};

use super::{
    scan::{take_char, take_enclosed},
    states,
};
use crate::model::{
    evaluator::{Budget, OverBudget},
    text::quote,
};

/// The library does not tell a pattern's compiled size, so it counts as the first of these that it
/// fits in.
const SIZES: [usize; 5] = [2 << 10, 8 << 10, 32 << 10, 128 << 10, 512 << 10];
const MAX_SOURCE_BYTES: usize = 1024;
/// What a search may keep, so as to be faster the next time.
const CACHE_BYTES: usize = 64 << 10;

const COMPILE_COST: u64 = 50_000;
const SOURCE_BYTE_COST: u64 = 2_000;
/// More than the time that it takes, so that one budget also pays for no more than about 1 MiB.
const COMPILED_BYTE_COST: u64 = 30;
const UNICODE_CLASS_COST: u64 = 100_000;
/// Ignoring case takes a look at every character of a class, and there may be a million.
const FOLDING_COST: u64 = 6_000_000;
/// For each state that a search may be in, at each byte. Most searches are a hundred times faster,
/// but the library does not tell which, and the slowest take about twice this.
const STATE_COST: u64 = 6;
/// Those of a search itself, whatever its pattern.
const SEARCH_STATES: u64 = 4;
/// The compiled size bounds the cost too: the states take at least this many bytes for each unit of
/// it.
const COMPILED_BYTES_PER_COST: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("{pattern} is not a regular expression: {problem}")]
    Invalid { pattern: String, problem: String },
    #[error(
        "the regular expressions are over the cost limit; use fewer, or smaller counts in {{}}"
    )]
    TooCostly,
}

impl From<OverBudget> for PatternError {
    fn from(_: OverBudget) -> Self {
        Self::TooCostly
    }
}

/// A compiled regular expression, with what a search costs.
pub(super) struct Pattern {
    regex: Regex,
    /// For each byte of a text.
    byte_cost: u64,
}

impl Pattern {
    pub(super) fn compile(source: &str, budget: &mut Budget) -> Result<Self, PatternError> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(PatternError::TooCostly);
        }
        let translation = Translation::of(source);
        for size in SIZES {
            budget.spend(translation.cost() + COMPILED_BYTE_COST * size as u64)?;
            let built = RegexBuilder::new(&translation.text)
                .octal(true)
                .size_limit(size)
                .dfa_size_limit(CACHE_BYTES)
                .build();
            match built {
                Ok(regex) => {
                    let byte_cost = translation.byte_cost(size);
                    return Ok(Self { regex, byte_cost });
                }
                Err(regex::Error::CompiledTooBig(_)) => {}
                Err(error) => return Err(invalid_pattern(source, &error)),
            }
        }
        Err(PatternError::TooCostly)
    }

    pub(super) fn is_match(&self, text: &str, budget: &mut Budget) -> Result<bool, OverBudget> {
        budget.spend(self.byte_cost * (text.len() as u64 + 1))?;
        Ok(self.regex.is_match(text))
    }
}

fn invalid_pattern(source: &str, error: &regex::Error) -> PatternError {
    // The lines before the last draw the translation, which the user did not write.
    let message = error.to_string();
    let last_line = message.lines().last().unwrap_or_default();
    PatternError::Invalid {
        pattern: quote(source),
        problem: last_line.trim_start_matches("error: ").into(),
    }
}

/// A pattern of RE2 in the syntax of the `regex` crate.
#[derive(Default)]
struct Translation {
    text: String,
    may_ignore_case: bool,
    unicode_classes: u64,
    /// Classes that may hold much of Unicode.
    wide_classes: u64,
}

impl Translation {
    fn of(source: &str) -> Self {
        let mut translation = Self::default();
        let mut rest = source;
        while let Some(next) = take_char(&mut rest) {
            match next {
                '\\' => translation.push_escape(&mut rest),
                '[' => translation.push_class(&mut rest),
                '{' if !starts_with_count(rest) => translation.push_literal('{'),
                '(' => {
                    let flags = rest
                        .strip_prefix('?')
                        .and_then(|group| group.split([':', ')', '<']).next());
                    translation.may_ignore_case |= flags.is_some_and(|flags| flags.contains('i'));
                    translation.text.push('(');
                }
                other => translation.text.push(other),
            }
        }
        translation
    }

    fn cost(&self) -> u64 {
        let folded = if self.may_ignore_case {
            self.wide_classes
        } else {
            0
        };
        COMPILE_COST
            + SOURCE_BYTE_COST * self.text.len() as u64
            + UNICODE_CLASS_COST * self.unicode_classes
            + FOLDING_COST * folded
    }

    fn byte_cost(&self, compiled_size: usize) -> u64 {
        let by_size = (compiled_size / COMPILED_BYTES_PER_COST) as u64;
        let states = states::count(&self.text).unwrap_or(u64::MAX);
        let by_states = states
            .saturating_add(SEARCH_STATES)
            .saturating_mul(STATE_COST);
        by_size.min(by_states)
    }

    fn push_literal(&mut self, character: char) {
        self.text
            .push_str(&regex::escape(character.encode_utf8(&mut [0; 4])));
    }

    /// `rest` follows a backslash.
    fn push_escape(&mut self, rest: &mut &str) {
        let Some(letter) = take_char(rest) else {
            self.text.push('\\');
            return;
        };
        match letter {
            'd' => self.text.push_str("[0-9]"),
            'D' => self.text.push_str("[^0-9]"),
            'w' => self.text.push_str("[0-9A-Za-z_]"),
            'W' => self.text.push_str("[^0-9A-Za-z_]"),
            's' => self.text.push_str(r"[\t\n\f\r\x20]"),
            'S' => self.text.push_str(r"[^\t\n\f\r\x20]"),
            'b' => self.text.push_str(r"(?-u:\b)"),
            'B' => self.text.push_str(r"(?-u:\B)"),
            'Q' => {
                let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                self.text.push_str(&regex::escape(quoted));
                *rest = after;
            }
            'p' | 'P' => self.push_unicode_class(letter, rest),
            'x' | 'u' | 'U' => {
                self.text.extend(['\\', letter]);
                self.text
                    .push_str(take_enclosed(rest, "{", "}").unwrap_or_default());
            }
            _ if letter.is_ascii_punctuation() => self.push_literal(letter),
            _ => self.text.extend(['\\', letter]),
        }
    }

    fn push_unicode_class(&mut self, letter: char, rest: &mut &str) {
        self.unicode_classes += 1;
        self.wide_classes += 1;
        let name = take_enclosed(rest, "{", "}").unwrap_or_default();
        let negated = name.strip_prefix("{^");
        // `\P{^Greek}` is negated twice.
        let is_positive = (letter == 'P') == negated.is_some();
        self.text.push_str(if is_positive { r"\p" } else { r"\P" });
        match negated {
            Some(name) => self.text.extend(["{", name]),
            None => self.text.push_str(name),
        }
    }

    /// `rest` follows the opening bracket. RE2 has no nested classes, and no `&&`, `~~` or `--`.
    fn push_class(&mut self, rest: &mut &str) {
        let whole = *rest;
        self.text.push('[');
        if let Some(after) = rest.strip_prefix('^') {
            self.text.push('^');
            *rest = after;
        }
        let mut is_first = true;
        while !rest.is_empty() && (is_first || !rest.starts_with(']')) {
            is_first = false;
            let may_start_range = self.push_class_member(rest);
            if may_start_range
                && let Some(end) = rest.strip_prefix('-')
                && !end.starts_with(']')
            {
                self.text.push('-');
                *rest = end;
                self.push_class_member(rest);
            }
        }
        let members = &whole[..whole.len() - rest.len()];
        let wide = [
            r"\D", r"\W", r"\S", r"\p", r"\P", r"\x{", r"\u", r"\U", "[:^",
        ];
        if !members.is_ascii() || wide.iter().any(|mark| members.contains(mark)) {
            self.wide_classes += 1;
        }
        if let Some(closing) = take_char(rest) {
            self.text.push(closing);
        }
    }

    /// Returns whether it is one character.
    fn push_class_member(&mut self, rest: &mut &str) -> bool {
        if let Some(named) = take_enclosed(rest, "[:", ":]") {
            // Whatever is not a plain name must not reach the library as a nested class.
            let name = named[2..named.len() - 2].trim_start_matches('^');
            let is_name = name.bytes().all(|byte| byte.is_ascii_lowercase());
            if is_name {
                self.text.push_str(named);
            } else {
                self.text.push_str(&regex::escape(named));
            }
            return false;
        }
        let is_class = rest
            .strip_prefix('\\')
            .is_some_and(|escaped| escaped.starts_with(['d', 'D', 'w', 'W', 's', 'S', 'p', 'P']));
        match take_char(rest) {
            Some('\\') => self.push_escape(rest),
            Some(other) => self.push_literal(other),
            None => {}
        }
        !is_class
    }
}

/// Whether a brace before `rest` opens `{2}`, `{2,}` or `{2,5}`. Any other stands for itself.
fn starts_with_count(rest: &str) -> bool {
    let Some((count, _)) = rest.split_once('}') else {
        return false;
    };
    let (least, most) = count.split_once(',').unwrap_or((count, ""));
    !least.is_empty()
        && least
            .bytes()
            .chain(most.bytes())
            .all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_match(pattern: &str, text: &str) -> bool {
        let mut budget = Budget::FULL;
        Pattern::compile(pattern, &mut budget)
            .unwrap()
            .is_match(text, &mut budget)
            .unwrap()
    }

    #[test]
    fn a_pattern_means_what_it_does_in_re2() {
        for (pattern, fits, does_not) in [
            (r"^\w+$", "a_1", "é"),
            (r"^\d$", "7", "٧"),
            (r"^\s$", "\t", "\u{a0}"),
            (r"^\W\D\S$", "é٧\u{a0}", "a7 "),
            (r"\bcat\b", "écaté", "scat"),
            (r"a\Bb", "ab", "a b"),
            (r"^[\w-.]+$", "a-b.c", "a/b"),
            (r"^[^\d\s]$", "٧", "7"),
            (r"^.$", "é", "\n"),
            (r"(?i)^ready$", "READY", "unready"),
            (r"(?i)^[a-z]\pL$", "Aé", "1é"),
            (r"^\p{^Greek}\x{e9}$", "aé", "αé"),
            (r"^\Qa.b\E+$", "a.bb", "axb"),
            (r"^{a}x{2}$", "{a}xx", "axx"),
            (r"^[[a&&b]$", "&", "c"),
            (r"^[]a-]+$", "]-a", "b"),
            (r"^[[:alpha:]-]+$", "a-b", "1"),
            (r"^\<a\>\\w$", r"<a>\w", "a"),
        ] {
            assert!(is_match(pattern, fits), "{pattern} on {fits}");
            assert!(!is_match(pattern, does_not), "{pattern} on {does_not}");
        }
    }

    #[test]
    fn a_pattern_that_is_slow_to_compile_is_refused() {
        let folded = format!("(?i){}", r"\p{Any}".repeat(100));
        for pattern in [
            r"((a{100}){100}){100}",
            r"\pL{500}",
            &folded,
            &"a".repeat(2000),
        ] {
            let mut budget = Budget::FULL;
            assert_eq!(
                Pattern::compile(pattern, &mut budget).err(),
                Some(PatternError::TooCostly),
                "{pattern}"
            );
        }
    }
}
