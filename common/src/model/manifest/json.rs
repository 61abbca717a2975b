//! Reads a stream of JSON values under the same rules as YAML.

use std::fmt;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Deserializer, Value, value::RawValue};

use super::{
    Document, SyntaxError,
    duplicates::DuplicateKeys,
    scalar,
    value::{self, Size},
};

/// Whether the text is JSON, if it starts like JSON.
pub(super) fn check(text: &str) -> Option<Result<(), SyntaxError>> {
    let mut values = Deserializer::from_str(text).into_iter::<&RawValue>();
    let check = || {
        values
            .try_for_each(|value| value.map(drop))
            .map_err(|error| located(&error, 1))
    };
    text.trim_start().starts_with(['{', '[']).then(check)
}

/// A quoted first key shows that the author meant JSON, whose errors will then say more than YAML's.
pub(super) fn looks_strict(text: &str) -> bool {
    text.trim_start_matches(|c: char| c.is_whitespace() || "{[".contains(c))
        .starts_with('"')
}

pub(super) fn documents(text: &str) -> impl Iterator<Item = Result<Document, SyntaxError>> {
    let mut values = Deserializer::from_str(text).into_iter::<&RawValue>();
    let (mut line, mut counted) = (1, 0);
    std::iter::from_fn(move || {
        let raw = match values.next()? {
            Ok(raw) => raw.get(),
            Err(error) => return Some(Err(located(&error, 1))),
        };
        let start = values.byte_offset() - raw.len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        Some(document(raw, line))
    })
}

fn document(text: &str, line: usize) -> Result<Document, SyntaxError> {
    let mut duplicates = DuplicateKeys::default();
    let root = Node {
        used: &mut Size::default(),
        duplicates: &mut duplicates,
        depth: 1,
    };
    let value = root
        .deserialize(&mut Deserializer::from_str(text))
        .map_err(|error| located(&error, line))?;
    let warnings = duplicates.finish().map_err(|key| SyntaxError {
        line,
        problem: key.problem(),
    })?;
    Ok(Document {
        value,
        line,
        warnings,
    })
}

fn located(error: &serde_json::Error, first_line: usize) -> SyntaxError {
    let text = error.to_string();
    let problem = text
        .rsplit_once(" at line ")
        .map_or(&*text, |(problem, _)| problem);
    let problem = if error.is_data() {
        problem.to_owned()
    } else {
        format!("invalid JSON: {problem}")
    };
    SyntaxError {
        line: first_line + error.line().saturating_sub(1),
        problem,
    }
}

struct Node<'a> {
    used: &'a mut Size,
    duplicates: &'a mut DuplicateKeys,
    depth: usize,
}

impl Node<'_> {
    fn scalar<E: Error>(self, value: Value) -> Result<Value, E> {
        self.used
            .add(value.as_str().map_or(Size::ONE, Size::of_text))
            .map_err(E::custom)?;
        Ok(value)
    }

    fn open<E: Error>(&mut self, size: Size) -> Result<(), E> {
        value::check_depth(self.depth)
            .and_then(|()| self.used.add(size))
            .map_err(E::custom)
    }

    fn child(&mut self) -> Node<'_> {
        Node {
            used: self.used,
            duplicates: self.duplicates,
            depth: self.depth + 1,
        }
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = Value;
    fn deserialize<D: serde::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        self.scalar(Value::Null)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Value, E> {
        self.scalar(value.into())
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Value, E> {
        self.scalar(value.into())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Value, E> {
        self.scalar(value.into())
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Value, E> {
        self.scalar(scalar::float(value).ok_or_else(|| E::custom("a number is out of range"))?)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Value, E> {
        self.scalar(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        self.open(Size::ONE)?;
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self.child())? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        self.open(Size::MAP)?;
        let mut map = self.duplicates.open_map();
        while let Some(key) = access.next_key::<String>()? {
            self.used.add(Size::of_text(&key)).map_err(Error::custom)?;
            let value = access.next_value_seed(self.child())?;
            self.duplicates.insert(&mut map, key, value, None);
        }
        self.duplicates
            .close_map(map)
            .map(Value::from)
            .map_err(|key| Error::custom(key.problem()))
    }
}
