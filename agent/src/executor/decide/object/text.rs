//! An object's JSON as it is kept in memory, where most of it lies unread for days.

use std::sync::Arc;

use serde_json::Value;
use towline_common::model::bundle::{compress, decompress};

/// A shorter text shrinks too little to be worth the time. A CRD shrinks to a tenth.
const MIN_COMPRESSED_BYTES: usize = 4 << 10;

/// Cheap to clone. Equal texts are stored alike. No `Debug`: it may be a Secret.
#[derive(Clone, PartialEq)]
pub(crate) struct JsonText {
    stored: Arc<[u8]>,
    plain_len: usize,
}

impl JsonText {
    pub(crate) fn new(json: &str) -> Self {
        let stored = if json.len() < MIN_COMPRESSED_BYTES {
            json.as_bytes().into()
        } else {
            Arc::from(&*compress(json.as_bytes()))
        };
        Self {
            stored,
            plain_len: json.len(),
        }
    }

    pub(crate) fn plain_len(&self) -> usize {
        self.plain_len
    }

    /// Null if it is not JSON.
    pub(crate) fn value(&self) -> Value {
        if self.plain_len < MIN_COMPRESSED_BYTES {
            return serde_json::from_slice(&self.stored).unwrap_or_default();
        }
        let json = decompress(&self.stored, self.plain_len).expect("`new` has compressed it");
        serde_json::from_slice(&json).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_of_any_length_reads_as_it_was_and_a_long_one_takes_less_room() {
        for len in [2, MIN_COMPRESSED_BYTES - 1, MIN_COMPRESSED_BYTES, 1 << 20] {
            let value = Value::from("x".repeat(len - 2));
            let text = JsonText::new(&value.to_string());
            assert_eq!(text.value(), value);
            assert!(text == JsonText::new(&value.to_string()));
            assert_eq!(text.stored.len() < len, len >= MIN_COMPRESSED_BYTES);
        }
    }
}
