//! Reads a stream of JSON values under the same rules as YAML.

use std::fmt;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Deserializer, Value, value::RawValue};

use super::{
    document::{Document, SyntaxError, SyntaxProblem},
    duplicates::DuplicateKeys,
    scalar,
};
use crate::model::manifest::limits::{Size, check_document_depth};

pub(super) fn starts_with_collection(text: &str) -> bool {
    text.trim_start().starts_with(['{', '['])
}

pub(super) fn has_quoted_first_key(text: &str) -> bool {
    text.trim_start_matches(|c: char| c.is_whitespace() || "{[".contains(c))
        .starts_with('"')
}

/// Checks the syntax of the whole text, without building its values.
pub(super) fn check(text: &str) -> Result<(), SyntaxError> {
    for value in Deserializer::from_str(text).into_iter::<&RawValue>() {
        value.map_err(|error| invalid_json(&error).on_line(line_of(&error, 1)))?;
    }
    Ok(())
}

pub(super) fn documents(text: &str) -> impl Iterator<Item = Result<Document, SyntaxError>> {
    let mut values = Deserializer::from_str(text).into_iter::<&RawValue>();
    let mut line = 1;
    let mut counted_bytes = 0;
    std::iter::from_fn(move || {
        let raw = match values.next()? {
            Ok(raw) => raw.get(),
            Err(error) => return Some(Err(invalid_json(&error).on_line(line_of(&error, 1)))),
        };
        let start = values.byte_offset() - raw.len();
        line += text[counted_bytes..start].matches('\n').count();
        counted_bytes = start;
        Some(read_document(raw, line))
    })
}

fn read_document(text: &str, line: usize) -> Result<Document, SyntaxError> {
    let mut reader = Reader::default();
    let root = Node {
        reader: &mut reader,
        depth: 1,
    };
    let value = match root.deserialize(&mut Deserializer::from_str(text)) {
        Ok(value) => value,
        Err(error) => {
            let problem = reader.problem.unwrap_or_else(|| invalid_json(&error));
            return Err(problem.on_line(line_of(&error, line)));
        }
    };
    let warnings = reader
        .duplicates
        .finish()
        .map_err(|error| error.problem.on_line(line))?;
    Ok(Document {
        value,
        line,
        warnings,
    })
}

fn invalid_json(error: &serde_json::Error) -> SyntaxProblem {
    // The library has no accessor for its message without the position.
    let mut reason = error.to_string();
    if let Some(position) = reason.rfind(" at line ") {
        reason.truncate(position);
    }
    SyntaxProblem::InvalidJson { reason }
}

fn line_of(error: &serde_json::Error, first_line: usize) -> usize {
    first_line + error.line().saturating_sub(1)
}

/// The state of reading one document.
#[derive(Default)]
struct Reader {
    size: Size,
    duplicates: DuplicateKeys,
    /// Why the document was refused. serde's errors can carry only text.
    problem: Option<SyntaxProblem>,
}

impl Reader {
    fn refuse<E: Error>(&mut self, problem: SyntaxProblem) -> E {
        E::custom(self.problem.insert(problem))
    }

    fn add_size<E: Error>(&mut self, size: Size) -> Result<(), E> {
        self.size
            .add(size)
            .map_err(|limit| self.refuse(limit.into()))
    }
}

/// Reads one value, with all that is inside it.
struct Node<'a> {
    reader: &'a mut Reader,
    depth: usize,
}

impl Node<'_> {
    fn scalar<E: Error>(self, value: Value) -> Result<Value, E> {
        self.reader
            .add_size(value.as_str().map_or(Size::ONE, Size::of_text))?;
        Ok(value)
    }

    fn open_collection<E: Error>(&mut self, size: Size) -> Result<(), E> {
        check_document_depth(self.depth).map_err(|limit| self.reader.refuse(limit.into()))?;
        self.reader.add_size(size)
    }

    fn child(&mut self) -> Node<'_> {
        Node {
            reader: self.reader,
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
        match scalar::from_float(value) {
            Some(number) => self.scalar(number),
            None => Err(self.reader.refuse(SyntaxProblem::NumberOutOfRange)),
        }
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Value, E> {
        self.scalar(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        self.open_collection(Size::ONE)?;
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self.child())? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        self.open_collection(Size::MAP)?;
        let mut map = self.reader.duplicates.open_map();
        while let Some(key) = access.next_key::<String>()? {
            self.reader.add_size(Size::of_text(&key))?;
            let value = access.next_value_seed(self.child())?;
            self.reader.duplicates.insert(&mut map, key, value, None);
        }
        match self.reader.duplicates.close_map(map) {
            Ok(fields) => Ok(fields.into()),
            Err(error) => Err(self.reader.refuse(error.problem)),
        }
    }
}
