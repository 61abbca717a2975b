//! A set of export records, and the difference between two.

use imbl::{OrdMap, ordmap::DiffItem};
use towline_common::model::exports::{Content, RecordId};

/// Persistent, so that every stream can keep what it last sent at no cost, and find what has
/// changed since.
pub(crate) type Records = OrdMap<RecordId, Content>;

/// What differs in `new`; None where a record has gone.
pub(super) fn changes<'a>(
    old: &'a Records,
    new: &'a Records,
) -> impl Iterator<Item = (&'a RecordId, Option<&'a Content>)> {
    old.diff(new).map(|item| match item {
        DiffItem::Add(id, content)
        | DiffItem::Update {
            new: (id, content), ..
        } => (id, Some(content)),
        DiffItem::Remove(id, _) => (id, None),
    })
}
