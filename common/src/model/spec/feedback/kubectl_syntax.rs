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
            '\'' | '"' => standard.push_str(&json(quoted(&mut rest, next)?)),
            '[' if rest.next_if_eq(&']').is_some() => standard.push_str("[0]"),
            '.' if is_in_number(&standard) => standard.push('.'),
            '.' => {
                if rest.next_if_eq(&'.').is_some() {
                    standard.push_str("..");
                    if rest.peek() == Some(&'[') {
                        continue;
                    }
                }
                standard.push_str(&field(&mut rest)?);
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
fn field(rest: &mut Rest) -> Option<String> {
    if rest.next_if_eq(&'*').is_some() {
        return Some("[*]".into());
    }
    let mut name = String::new();
    while let Some(next) =
        rest.next_if(|next| !next.is_whitespace() && !".,[]()$@'\"=!<>&|".contains(*next))
    {
        name.push(if next == '\\' { rest.next()? } else { next });
    }
    (!name.is_empty()).then(|| format!("[{}]", json(name)))
}

/// Reads up to the closing quote. A backslash may also stand before a dot.
fn quoted(rest: &mut Rest, quote: char) -> Option<String> {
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

fn json(text: String) -> String {
    Value::String(text).to_string()
}

/// The characters that are neither quoted nor escaped.
pub(super) fn outside_quotes(path: &str) -> String {
    let mut syntax = String::new();
    let mut quote = None;
    let mut rest = path.chars();
    while let Some(next) = rest.next() {
        match quote {
            _ if next == '\\' => drop(rest.next()),
            None if next == '"' || next == '\'' => quote = Some(next),
            None => syntax.push(next),
            Some(open) if next == open => quote = None,
            Some(_) => {}
        }
    }
    syntax
}
