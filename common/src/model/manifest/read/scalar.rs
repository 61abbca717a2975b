//! What a YAML scalar means to kubectl, which follows YAML 1.1: `no` is false and `0644` is 420.

use base64::{Engine, engine::general_purpose::STANDARD};
use granit_parser::{ScalarStyle, Tag};
use serde_json::{Number, Value};

use super::document::SyntaxProblem;

const CORE_TAGS: &str = "tag:yaml.org,2002:";

pub(super) fn resolve(
    text: &str,
    style: ScalarStyle,
    tag: Option<&Tag>,
) -> Result<Value, SyntaxProblem> {
    match tag {
        Some(tag) => resolve_tagged(text, tag),
        None if style == ScalarStyle::Plain => resolve_plain(text),
        None => Ok(text.into()),
    }
}

pub(super) fn is_merge_key(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> bool {
    text == "<<"
        && match tag {
            Some(tag) => tag.suffix_in_namespace(CORE_TAGS).as_deref() == Some("merge"),
            None => style == ScalarStyle::Plain,
        }
}

fn resolve_tagged(text: &str, tag: &Tag) -> Result<Value, SyntaxProblem> {
    let of_type = |tag, has_type: fn(&Value) -> bool| match resolve_plain(text) {
        Ok(value) if has_type(&value) => Ok(value),
        _ => Err(SyntaxProblem::TagMismatch { tag }),
    };
    match tag.suffix_in_namespace(CORE_TAGS).as_deref() {
        Some("int") => of_type("int", |value| value.is_i64() || value.is_u64()),
        Some("float") => of_type("float", Value::is_number),
        Some("bool") => of_type("bool", Value::is_boolean),
        Some("null") => of_type("null", Value::is_null),
        Some("binary") => decode_binary(text).ok_or(SyntaxProblem::BinaryNotText),
        _ => Ok(text.into()),
    }
}

fn decode_binary(text: &str) -> Option<Value> {
    let base64: String = text.split_whitespace().collect();
    let bytes = STANDARD.decode(base64).ok()?;
    String::from_utf8(bytes).ok().map(Value::from)
}

fn resolve_plain(text: &str) -> Result<Value, SyntaxProblem> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF"
        | "-.inf" | "-.Inf" | "-.INF" => return Err(SyntaxProblem::NotFinite),
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            parse_number(text).unwrap_or_else(|| text.into())
        }
        _ => text.into(),
    })
}

fn parse_number(text: &str) -> Option<Value> {
    let plain = text.replace('_', "");
    if let Some(integer) = parse_integer(&plain) {
        return Some(integer);
    }
    // Rust's parser also takes words such as "+inf".
    let is_decimal = plain
        .chars()
        .all(|c| c.is_ascii_digit() || "+-.eE".contains(c));
    if !is_decimal || text.starts_with("._") {
        return None;
    }
    from_float(plain.parse().ok()?)
}

fn parse_integer(plain: &str) -> Option<Value> {
    let unsigned = plain.strip_prefix(['+', '-']).unwrap_or(plain);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    // `from_str_radix` would take a second sign.
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    if plain.starts_with('-') {
        i64::try_from(-i128::from(magnitude)).ok().map(Value::from)
    } else {
        Some(magnitude.into())
    }
}

/// A whole float becomes an integer, so that `replicas: 2.0` is valid. None if it is not finite.
pub(super) fn from_float(value: f64) -> Option<Value> {
    if value.fract() == 0.0 && value.abs() < i64::MAX as f64 {
        return Some((value as i64).into());
    }
    Number::from_f64(value).map(Value::Number)
}

/// JSON keys are strings, so `9000:` is "9000" and `on:` is "true".
pub(super) fn into_key(value: Value) -> Result<String, SyntaxProblem> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(flag) => Ok(flag.to_string()),
        Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
        // kubectl writes a float of 32 bits, with an exponent outside this range.
        Value::Number(number) => match number.as_f64() {
            Some(float) if (1e-4..1e6).contains(&float.abs()) => Ok((float as f32).to_string()),
            _ => Err(SyntaxProblem::InexactKey),
        },
        Value::Null => Err(SyntaxProblem::NullKey),
        Value::Array(_) | Value::Object(_) => Err(SyntaxProblem::CollectionKey),
    }
}
