//! Builds documents from a YAML parser's events, with kubectl's scalars, merge keys and a bound on aliases.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use granit_parser::{Event, Parser, ScalarStyle, ScanError, StrInput, Tag};
use serde_json::{Map, Value};

use super::{
    Document, SyntaxError,
    duplicates::{DuplicateKey, DuplicateKeys},
    scalar,
    value::{self, Size},
};
use crate::model::text::clip;

/// What anchors and aliases may copy in one text. A few lines could otherwise expand to gigabytes.
const MAX_COPIED_VALUES: usize = 1_000_000;

pub(super) fn documents(text: &str) -> impl Iterator<Item = Result<Document, SyntaxError>> {
    let mut reader = Reader {
        parser: Parser::new_from_str_with_options(
            text,
            granit_parser::options! { emit_comments: false },
        ),
        line: 1,
        used: Size::default(),
        copied: 0,
        anchors: HashMap::new(),
        duplicates: DuplicateKeys::default(),
    };
    std::iter::from_fn(move || reader.document().transpose())
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    used: Size,
    copied: usize,
    anchors: HashMap<usize, (Value, Size)>,
    duplicates: DuplicateKeys,
}

impl<'a> Reader<'a> {
    fn error(&self, problem: impl Into<String>) -> SyntaxError {
        SyntaxError {
            line: self.line,
            problem: problem.into(),
        }
    }

    fn event(&mut self) -> Result<Event<'a>, SyntaxError> {
        loop {
            let Some((event, span)) = self
                .parser
                .next()
                .transpose()
                .map_err(|error| unparsable(&error))?
            else {
                return Ok(Event::StreamEnd);
            };
            let is_structure = matches!(
                event,
                Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd
            );
            if event.is_node() || is_structure {
                self.line = span.start.line();
                return Ok(event);
            }
        }
    }

    fn document(&mut self) -> Result<Option<Document>, SyntaxError> {
        self.used = Size::default();
        self.anchors.clear();
        match self.event()? {
            Event::StreamEnd => Ok(None),
            event => {
                let line = self.line;
                let value = self.node(event, 1)?;
                let warnings = std::mem::take(&mut self.duplicates)
                    .finish()
                    .map_err(repeated)?;
                Ok(Some(Document {
                    value,
                    line,
                    warnings,
                }))
            }
        }
    }

    fn spend(&mut self, size: Size) -> Result<(), SyntaxError> {
        self.used.add(size).map_err(|problem| self.error(problem))
    }

    fn copy(&mut self, size: Size) -> Result<(), SyntaxError> {
        self.copied += size.values + size.bytes / 64;
        if self.copied > MAX_COPIED_VALUES {
            return Err(self.error(format!(
                "aliases expand past the limit of {MAX_COPIED_VALUES} values"
            )));
        }
        Ok(())
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Value, SyntaxError> {
        let (anchor, before) = (event.anchor_id(), self.used);
        let value = match event {
            Event::Scalar(text, style, _, tag) => {
                self.spend(Size::of_text(&text))?;
                resolve(&text, style, tag.as_deref()).map_err(|problem| self.error(problem))?
            }
            Event::SequenceStart(..) => self.sequence(depth)?,
            Event::MappingStart(..) => self.mapping(depth)?,
            Event::Alias(id) => self.alias(id, depth)?,
            _ => return Err(self.error("the document ends too early")),
        };
        if let Some(id) = anchor {
            let size = Size {
                values: self.used.values - before.values,
                bytes: self.used.bytes - before.bytes,
            };
            self.copy(size)?;
            self.anchors.insert(id, (value.clone(), size));
        }
        Ok(value)
    }

    fn alias(&mut self, id: usize, depth: usize) -> Result<Value, SyntaxError> {
        let unfinished =
            || self.error("an alias refers to a value that holds it, or to another document");
        let (value, size) = self.anchors.get(&id).ok_or_else(unfinished)?;
        let size = *size;
        value::check_depth(depth - 1 + value::depth(value))
            .map_err(|problem| self.error(problem))?;
        self.copy(size)?;
        self.spend(size)?;
        Ok(self.anchors[&id].0.clone())
    }

    fn sequence(&mut self, depth: usize) -> Result<Value, SyntaxError> {
        value::check_depth(depth).map_err(|problem| self.error(problem))?;
        self.spend(Size::ONE)?;
        let mut items = Vec::new();
        loop {
            match self.event()? {
                Event::SequenceEnd => return Ok(items.into()),
                event => items.push(self.node(event, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, SyntaxError> {
        value::check_depth(depth).map_err(|problem| self.error(problem))?;
        self.spend(Size::MAP)?;
        let mut own = self.duplicates.open_map();
        let mut merged = Map::new();
        loop {
            let key = match self.event()? {
                Event::MappingEnd => break,
                Event::Scalar(text, ScalarStyle::Plain, _, None) if text == "<<" => None,
                event => Some(
                    scalar::key(self.node(event, depth + 1)?)
                        .map_err(|problem| self.error(problem))?,
                ),
            };
            let line = self.line;
            let event = self.event()?;
            let value = self.node(event, depth + 1)?;
            match key {
                Some(key) => self.duplicates.insert(&mut own, key, value, Some(line)),
                None => merge(value, &mut own.fields, &mut merged)
                    .map_err(|problem| SyntaxError { line, problem })?,
            }
        }
        merged.append(&mut self.duplicates.close_map(own).map_err(repeated)?);
        Ok(merged.into())
    }
}

/// As in kubectl, a merge overrides the keys above it, and the first of several maps wins.
fn merge(
    value: Value,
    own: &mut Map<String, Value>,
    merged: &mut Map<String, Value>,
) -> Result<(), String> {
    let maps = if let Value::Array(maps) = value {
        maps
    } else {
        vec![value]
    };
    for map in maps.into_iter().rev() {
        let Value::Object(map) = map else {
            return Err("'<<' needs a map or a list of maps".into());
        };
        for (key, value) in map {
            own.remove(&key);
            merged.insert(key, value);
        }
    }
    Ok(())
}

fn resolve(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, String> {
    let Some(tag) = tag else {
        return if style == ScalarStyle::Plain {
            scalar::resolve(text)
        } else {
            Ok(text.into())
        };
    };
    let typed = |name: &str, fits: fn(&Value) -> bool| {
        scalar::resolve(text)
            .ok()
            .filter(fits)
            .ok_or_else(|| format!("the value does not fit its tag !!{name}"))
    };
    match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
        Some("int") => typed("int", |value| value.is_i64() || value.is_u64()),
        Some("float") => typed("float", Value::is_number),
        Some("bool") => typed("bool", Value::is_boolean),
        Some("null") => typed("null", Value::is_null),
        Some("binary") => {
            let bytes = STANDARD
                .decode(text.split_whitespace().collect::<String>())
                .ok();
            let decoded = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
            decoded
                .map(Value::from)
                .ok_or_else(|| "a !!binary value is not text in base64".into())
        }
        _ => Ok(text.into()),
    }
}

fn repeated(key: DuplicateKey) -> SyntaxError {
    SyntaxError {
        line: key.line.unwrap_or(1),
        problem: key.problem(),
    }
}

fn unparsable(error: &ScanError) -> SyntaxError {
    let info = error.info();
    let problem = if info.contains("recursion limit") || info.contains("nesting") {
        value::too_deep()
    } else {
        format!(
            "invalid YAML at column {}: {}",
            error.marker().col() + 1,
            clip(&info, 200)
        )
    };
    SyntaxError {
        line: error.marker().line(),
        problem,
    }
}
