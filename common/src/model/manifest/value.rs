//! The rules that hold while a document is built, whether from YAML or JSON.

use serde_json::Value;

use super::{MAX_OBJECT_DEPTH, MAX_WORK_BYTES};

/// An object may sit inside a Work or a List, a few levels down.
const MAX_DEPTH: usize = MAX_OBJECT_DEPTH + 6;
/// A value takes tens of times more memory than text, so size alone would not bound memory.
const MAX_VALUES: usize = 3_000_000;

/// The size of a value, or of all that a document has used so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub(super) values: usize,
    pub(super) bytes: usize,
}

impl Size {
    pub(super) fn of_text(text: &str) -> Self {
        Self {
            values: 1,
            bytes: text.len(),
        }
    }

    /// A map's first allocation alone is as large as this many scalars.
    pub(super) const MAP: Self = Self {
        values: 4,
        bytes: 2,
    };
    pub(super) const ONE: Self = Self {
        values: 1,
        bytes: 1,
    };

    pub(super) fn add(&mut self, more: Self) -> Result<(), String> {
        self.values += more.values;
        self.bytes += more.bytes;
        if self.bytes > MAX_WORK_BYTES {
            return Err(format!(
                "the document is over the limit of {} MiB for a Work",
                MAX_WORK_BYTES >> 20
            ));
        }
        if self.values > MAX_VALUES {
            return Err(format!(
                "the document is over the limit of {MAX_VALUES} values; split it into several"
            ));
        }
        Ok(())
    }
}

pub(super) fn check_depth(depth: usize) -> Result<(), String> {
    if depth > MAX_DEPTH {
        Err(too_deep())
    } else {
        Ok(())
    }
}

pub(super) fn too_deep() -> String {
    format!("nesting is over the limit of {MAX_OBJECT_DEPTH} levels")
}

/// How many maps and lists lie inside one another.
pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// The items of a list. Anything else has none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Takes out each key whose value is null, which means that it is absent. A null item of a list stays.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
