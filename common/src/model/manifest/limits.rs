//! How large a Work, an object and a document may be.

pub const MAX_WORK_BYTES: usize = 64 << 20;
pub const MAX_WORK_OBJECTS: usize = 10_000;
pub const MAX_OBJECT_BYTES: usize = 3 << 20;
pub const MAX_OBJECT_DEPTH: usize = 120;
/// Indentation and comments make a text larger than what it holds.
pub const MAX_TEXT_BYTES: usize = 2 * MAX_WORK_BYTES;
pub const MAX_WARNINGS: usize = 100;

/// An object may sit inside a Work or a List, a few levels down.
const MAX_DOCUMENT_DEPTH: usize = MAX_OBJECT_DEPTH + 6;
/// A value takes tens of times more memory than text, so bytes alone would not bound memory.
const MAX_DOCUMENT_VALUES: usize = 3_000_000;
/// What anchors and aliases may copy in one text. A few lines could otherwise expand to gigabytes.
pub(super) const MAX_COPIED_VALUES: usize = 1_000_000;

/// The limit that some manifests are over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum LimitError {
    #[error("nesting is over the limit of {MAX_OBJECT_DEPTH} levels")]
    Depth,
    #[error("aliases expand past the limit of {MAX_COPIED_VALUES} values")]
    Aliases,
    #[error("the document is over the limit of {} MiB for a Work", MAX_WORK_BYTES >> 20)]
    DocumentBytes,
    #[error(
        "the document is over the limit of {MAX_DOCUMENT_VALUES} values; split it into several"
    )]
    DocumentValues,
    #[error("{bytes} bytes are over the limit of {} MiB for an object", MAX_OBJECT_BYTES >> 20)]
    ObjectBytes { bytes: usize },
    #[error(
        "the manifests are over the limit of {} MiB for a Work; split them into several",
        MAX_WORK_BYTES >> 20
    )]
    WorkBytes,
    #[error(
        "the manifests are over the limit of {MAX_WORK_OBJECTS} objects for a Work; split them into several"
    )]
    WorkObjects,
}

/// The size of a value, or of all that a document holds so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub(super) values: usize,
    pub(super) bytes: usize,
}

impl Size {
    /// An empty list, or a scalar that has no text.
    pub(super) const ONE: Self = Self {
        values: 1,
        bytes: 1,
    };
    /// A map's first allocation alone is as large as this many scalars.
    pub(super) const MAP: Self = Self {
        values: 4,
        bytes: 2,
    };

    pub(super) fn of_text(text: &str) -> Self {
        Self {
            values: 1,
            bytes: text.len(),
        }
    }

    /// Fails once the sum is more than a document may hold.
    pub(super) fn add(&mut self, more: Self) -> Result<(), LimitError> {
        self.values += more.values;
        self.bytes += more.bytes;
        if self.bytes > MAX_WORK_BYTES {
            return Err(LimitError::DocumentBytes);
        }
        if self.values > MAX_DOCUMENT_VALUES {
            return Err(LimitError::DocumentValues);
        }
        Ok(())
    }
}

pub(super) fn check_document_depth(depth: usize) -> Result<(), LimitError> {
    if depth > MAX_DOCUMENT_DEPTH {
        return Err(LimitError::Depth);
    }
    Ok(())
}
