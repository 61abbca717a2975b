//! What an unquoted YAML scalar means to kubectl, which follows YAML 1.1: `no` is false and `0644` is 420.

use serde_json::{Number, Value};

pub(super) fn resolve(text: &str) -> Result<Value, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF"
        | "-.inf" | "-.Inf" | "-.INF" => {
            return Err("JSON has no infinity or NaN; quote the value if it is text".into());
        }
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            number(text).unwrap_or_else(|| text.into())
        }
        _ => text.into(),
    })
}

fn number(text: &str) -> Option<Value> {
    let plain = text.replace('_', "");
    integer(&plain).or_else(|| {
        let is_decimal = !text.starts_with("._")
            && plain
                .chars()
                .all(|c| c.is_ascii_digit() || "+-.eE".contains(c));
        float(plain.parse().ok().filter(|_| is_decimal)?)
    })
}

fn integer(plain: &str) -> Option<Value> {
    let unsigned = plain.strip_prefix(['+', '-']).unwrap_or(plain);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = u64::from_str_radix(digits, radix)
        .ok()
        .filter(|_| !digits.starts_with('+'))?;
    if plain.starts_with('-') {
        i64::try_from(-i128::from(size)).ok().map(Value::from)
    } else {
        Some(size.into())
    }
}

/// A whole float becomes an integer, so that `replicas: 2.0` is valid.
pub(super) fn float(value: f64) -> Option<Value> {
    if value.fract() == 0.0 && value.abs() < i64::MAX as f64 {
        return Some((value as i64).into());
    }
    Number::from_f64(value).map(Value::Number)
}

/// JSON keys are strings, so `9000:` is "9000" and `on:` is "true".
pub(super) fn key(value: Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(flag) => Ok(flag.to_string()),
        Value::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
            None => Ok(number.to_string()),
            Some(float) if (1e-4..1e6).contains(&float.abs()) => Ok((float as f32).to_string()),
            Some(_) => {
                Err("this key reads as a number that cannot be kept exactly; quote it".into())
            }
        },
        Value::Null => Err("a key is empty or null; quote it if it is text".into()),
        _ => Err("a key is a list or a map; if this is a {{ template }}, render it first".into()),
    }
}
