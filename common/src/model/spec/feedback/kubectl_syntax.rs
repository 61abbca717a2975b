//! Rewrites kubectl's spellings of a JSONPath as RFC 9535's.

use std::{iter::Peekable, str::Chars};

use serde_json::Value;

type Rest<'a> = Peekable<Chars<'a>>;

/// None if it cannot be a path.
pub(super) fn to_standard(path: &str) -> Option<String> {
    let path = path.trim();
    let path = match path.strip_prefix(['$', '@']) {
        Some(rest) => rest.to_owned(),
        None if path.starts_with(['.', '[']) => path.to_owned(),
        // As in kubectl's custom columns and `wait`.
        None => format!(".{path}"),
    };
    let mut standard = String::from("$");
    let mut rest = path.chars().peekable();
    while let Some(next) = rest.next() {
        match next {
            '\'' | '"' => standard.push_str(&json_string(take_quoted(&mut rest, next)?)),
            '[' if rest.next_if_eq(&']').is_some() => standard.push_str("[0]"),
            '.' if is_in_number(&standard) => standard.push('.'),
            '.' => {
                if rest.next_if_eq(&'.').is_some() {
                    standard.push_str("..");
                    if rest.peek() == Some(&'[') {
                        continue;
                    }
                }
                standard.push_str(&take_field(&mut rest)?);
            }
            other => standard.push(other),
        }
    }
    Some(standard)
}

/// Names have gone into brackets by now, so a digit can only belong to a number.
fn is_in_number(before: &str) -> bool {
    before.ends_with(|last: char| last.is_ascii_digit())
}

/// What follows a dot, in brackets.
fn take_field(rest: &mut Rest) -> Option<String> {
    if rest.next_if_eq(&'*').is_some() {
        return Some("[*]".into());
    }
    let mut name = String::new();
    let is_in_name = |next: &char| !next.is_whitespace() && !".,[]()$@'\"=!<>&|".contains(*next);
    while let Some(next) = rest.next_if(is_in_name) {
        let unescaped = if next == '\\' { rest.next()? } else { next };
        name.push(unescaped);
    }
    (!name.is_empty()).then(|| format!("[{}]", json_string(name)))
}

/// Reads up to the closing quote. A backslash may also stand before a dot.
fn take_quoted(rest: &mut Rest, quote: char) -> Option<String> {
    let mut text = String::from('"');
    loop {
        match rest.next()? {
            next if next == quote => return serde_json::from_str(&format!("{text}\"")).ok(),
            '"' => text.push_str("\\\""),
            '\\' => match rest.next()? {
                plain @ ('.' | '\'') => text.push(plain),
                escaped => text.extend(['\\', escaped]),
            },
            other => text.push(other),
        }
    }
}

fn json_string(text: String) -> String {
    Value::String(text).to_string()
}

/// The characters that are neither quoted nor escaped.
pub(super) fn outside_quotes(path: &str) -> String {
    let mut syntax = String::new();
    let mut quote = None;
    let mut rest = path.chars();
    while let Some(next) = rest.next() {
        match quote {
            _ if next == '\\' => {
                rest.next();
            }
            None if next == '"' || next == '\'' => quote = Some(next),
            None => syntax.push(next),
            Some(open) if next == open => quote = None,
            Some(_) => {}
        }
    }
    syntax
}
