//! Builds documents from a YAML parser's events, with kubectl's scalars, merge keys and a bound on
//! aliases.
//!
//! serde-saphyr cannot do this job. It types scalars before a visitor sees them, and not as kubectl
//! does (`0X1f`, `nO`, `123e456`), which would change the digests of stored Works. Its merges
//! differ too, and one of its errors quotes the value. The test below has the inputs.

use std::collections::HashMap;

use granit_parser::{ErrorKind, Event, Parser, ScanError, StrInput};
use serde_json::{Map, Value};

use super::{
    document::{Document, SyntaxError, SyntaxProblem},
    duplicates::{DuplicateKeyError, DuplicateKeys},
    scalar,
};
use crate::model::{
    manifest::{
        limits::{LimitError, MAX_COPIED_VALUES, Size, check_document_depth},
        value,
    },
    text::clip,
};

/// A copy of this much text counts as a copy of one value.
const BYTES_PER_COPIED_VALUE: usize = 64;

pub(super) fn documents(text: &str) -> impl Iterator<Item = Result<Document, SyntaxError>> {
    let options = granit_parser::options! { emit_comments: false };
    let mut reader = Reader {
        parser: Parser::new_from_str_with_options(text, options),
        line: 1,
        copied_values: 0,
        size: Size::default(),
        anchors: HashMap::new(),
        duplicates: DuplicateKeys::default(),
    };
    std::iter::from_fn(move || reader.next_document().transpose())
}

/// The state of reading one text.
struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// Of the latest event.
    line: usize,
    /// For anchors and aliases, in all documents.
    copied_values: usize,
    /// Of the current document, so far.
    size: Size,
    /// By the parser's id.
    anchors: HashMap<usize, Anchor>,
    duplicates: DuplicateKeys,
}

/// A value that an alias may repeat.
struct Anchor {
    value: Value,
    size: Size,
}

enum Key {
    Field(String),
    /// `<<`, unquoted or tagged `!!merge`.
    Merge,
}

impl<'a> Reader<'a> {
    fn error(&self, problem: impl Into<SyntaxProblem>) -> SyntaxError {
        problem.into().on_line(self.line)
    }

    /// The next event that starts a node, or ends a collection or the text.
    fn next_event(&mut self) -> Result<Event<'a>, SyntaxError> {
        for parsed in self.parser.by_ref() {
            let (event, span) = parsed.map_err(|error| parser_error(&error))?;
            let is_end = matches!(
                event,
                Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd
            );
            if event.is_node() || is_end {
                self.line = span.start.line();
                return Ok(event);
            }
        }
        Ok(Event::StreamEnd)
    }

    fn next_document(&mut self) -> Result<Option<Document>, SyntaxError> {
        self.size = Size::default();
        self.anchors.clear();
        let event = self.next_event()?;
        if matches!(event, Event::StreamEnd) {
            return Ok(None);
        }
        let line = self.line;
        let value = self.read_node(event, 1)?;
        let duplicates = std::mem::take(&mut self.duplicates);
        let warnings = duplicates.finish().map_err(duplicate_key_error)?;
        Ok(Some(Document {
            value,
            line,
            warnings,
        }))
    }

    fn check_depth(&self, depth: usize) -> Result<(), SyntaxError> {
        check_document_depth(depth).map_err(|limit| self.error(limit))
    }

    fn add_size(&mut self, size: Size) -> Result<(), SyntaxError> {
        self.size.add(size).map_err(|limit| self.error(limit))
    }

    fn count_copy(&mut self, size: Size) -> Result<(), SyntaxError> {
        self.copied_values += size.values + size.bytes / BYTES_PER_COPIED_VALUE;
        if self.copied_values > MAX_COPIED_VALUES {
            return Err(self.error(LimitError::Aliases));
        }
        Ok(())
    }

    fn read_node(&mut self, event: Event<'a>, depth: usize) -> Result<Value, SyntaxError> {
        let anchor_id = event.anchor_id();
        let size_before = self.size;
        let value = match event {
            Event::Scalar(text, style, _, tag) => {
                self.add_size(Size::of_text(&text))?;
                scalar::resolve(&text, style, tag.as_deref())
                    .map_err(|problem| self.error(problem))?
            }
            Event::SequenceStart(..) => self.read_sequence(depth)?,
            Event::MappingStart(..) => self.read_mapping(depth)?,
            Event::Alias(id) => self.expand_alias(id, depth)?,
            _ => return Err(self.error(SyntaxProblem::UnexpectedEnd)),
        };
        if let Some(id) = anchor_id {
            let size = Size {
                values: self.size.values - size_before.values,
                bytes: self.size.bytes - size_before.bytes,
            };
            self.count_copy(size)?;
            let value = value.clone();
            self.anchors.insert(id, Anchor { value, size });
        }
        Ok(value)
    }

    fn expand_alias(&mut self, id: usize, depth: usize) -> Result<Value, SyntaxError> {
        let Some(anchor) = self.anchors.get(&id) else {
            return Err(self.error(SyntaxProblem::UnresolvedAlias));
        };
        let size = anchor.size;
        self.check_depth(depth - 1 + value::depth(&anchor.value))?;
        self.count_copy(size)?;
        self.add_size(size)?;
        Ok(self.anchors[&id].value.clone())
    }

    fn read_sequence(&mut self, depth: usize) -> Result<Value, SyntaxError> {
        self.check_depth(depth)?;
        self.add_size(Size::ONE)?;
        let mut items = Vec::new();
        loop {
            match self.next_event()? {
                Event::SequenceEnd => return Ok(items.into()),
                event => items.push(self.read_node(event, depth + 1)?),
            }
        }
    }

    fn read_mapping(&mut self, depth: usize) -> Result<Value, SyntaxError> {
        self.check_depth(depth)?;
        self.add_size(Size::MAP)?;
        let mut own = self.duplicates.open_map();
        let mut merged = Map::new();
        while let Some(key) = self.next_key(depth + 1)? {
            let line = self.line;
            let event = self.next_event()?;
            let value = self.read_node(event, depth + 1)?;
            match key {
                Key::Field(key) => self.duplicates.insert(&mut own, key, value, Some(line)),
                Key::Merge => merge(value, &mut own.fields, &mut merged)
                    .map_err(|problem| problem.on_line(line))?,
            }
        }
        let mut own = self
            .duplicates
            .close_map(own)
            .map_err(duplicate_key_error)?;
        merged.append(&mut own);
        Ok(merged.into())
    }

    /// None at the end of the mapping.
    fn next_key(&mut self, depth: usize) -> Result<Option<Key>, SyntaxError> {
        match self.next_event()? {
            Event::MappingEnd => Ok(None),
            Event::Scalar(text, style, _, tag)
                if scalar::is_merge_key(&text, style, tag.as_deref()) =>
            {
                Ok(Some(Key::Merge))
            }
            event => {
                let value = self.read_node(event, depth)?;
                let key = scalar::into_key(value).map_err(|problem| self.error(problem))?;
                Ok(Some(Key::Field(key)))
            }
        }
    }
}

/// As in kubectl, a merge overrides the keys above it, and the first of several maps wins.
fn merge(
    value: Value,
    own: &mut Map<String, Value>,
    merged: &mut Map<String, Value>,
) -> Result<(), SyntaxProblem> {
    let maps = match value {
        Value::Array(maps) => maps,
        single => vec![single],
    };
    for map in maps.into_iter().rev() {
        let Value::Object(map) = map else {
            return Err(SyntaxProblem::MergeOfNonMap);
        };
        for (key, value) in map {
            own.remove(&key);
            merged.insert(key, value);
        }
    }
    Ok(())
}

fn duplicate_key_error(error: DuplicateKeyError) -> SyntaxError {
    error.problem.on_line(error.line.unwrap_or(1))
}

fn parser_error(error: &ScanError) -> SyntaxError {
    let problem = if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
        LimitError::Depth.into()
    } else {
        SyntaxProblem::InvalidYaml {
            column: error.marker().col() + 1,
            reason: clip(&error.info(), 200),
        }
    };
    problem.on_line(error.marker().line())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The expected values are kubectl's. Once the library agrees on all, it can replace this
    /// module.
    #[test]
    fn serde_saphyr_reads_these_unlike_kubectl() {
        for (text, expected) in [
            ("0X1f", json!(31)),
            ("0O17", json!(15)),
            ("0B11", json!(3)),
            ("1__0", json!(10)),
            ("1_0.5", json!(10.5)),
            ("nO", json!("nO")),
            ("tRUE", json!("tRUE")),
            // A short commit hash.
            ("123e456", json!("123e456")),
            ("!custom 5", json!("5")),
            ("!!timestamp 2001-12-14", json!("2001-12-14")),
            ("{on: a, 0644: b}", json!({"true": "a", "420": "b"})),
            ("{q: 0, <<: {q: 1}}", json!({"q": 1})),
            ("{<<: {p: 1}, <<: {p: 2}}", json!({"p": 2})),
        ] {
            let ours = documents(text).next().unwrap().unwrap().value;
            assert_eq!(ours, expected, "{text}");

            let options = serde_saphyr::options! {
                legacy_octal_numbers: true,
                duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
            };
            let theirs = serde_saphyr::from_str_with_options::<Value>(text, options);
            assert_ne!(theirs.ok(), Some(expected), "{text}");
        }
    }
}
