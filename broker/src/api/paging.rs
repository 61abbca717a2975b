//! Cuts lists into pages. A page token is the key of the last item given.

use prost::Message;
use towline_common::model::{AtField, Invalid, names::Name, selector};
use towline_proto::v1::LabelSelector;

use super::request::optional;

const MAX_ITEMS: usize = 500;
/// Keeps a page under the 4 MiB that gRPC clients take by default, even if its last item is large.
pub(super) const MAX_BYTES: usize = 2 << 20;

pub(super) fn size(asked: u32) -> usize {
    if asked == 0 {
        MAX_ITEMS
    } else {
        MAX_ITEMS.min(asked as usize)
    }
}

/// Returns the items and the next page's token.
pub(super) fn page<K: ToString, T: Message>(
    items: impl Iterator<Item = (K, T)>,
    asked: u32,
) -> (Vec<T>, String) {
    let mut page = Vec::new();
    let mut bytes = 0;
    let mut items = items.peekable();
    while let Some((key, item)) = items.next() {
        bytes += item.encoded_len();
        page.push(item);
        if (page.len() == size(asked) || bytes >= MAX_BYTES) && items.peek().is_some() {
            return (page, key.to_string());
        }
    }
    (page, String::new())
}

pub(super) fn bad_token(field: &str) -> Invalid {
    Invalid::new(field, "this is not a token that the broker gave")
}

/// The name to go on after.
pub(super) fn after(token: &str) -> Result<Name, Invalid> {
    match token {
        "" => Ok(Name::default()),
        _ => Name::cluster(token)
            .or_else(|_| Name::subdomain(token))
            .map_err(|_| bad_token("pageToken")),
    }
}

/// The sequence that a resume token or a page token of events holds, unless it is empty.
pub(super) fn sequence(token: &str, field: &str) -> Result<Option<u64>, Invalid> {
    optional(token, str::parse).map_err(|_| bad_token(field))
}

pub(super) fn label_selector(text: &str) -> Result<LabelSelector, Invalid> {
    selector::parse(text).at("labelSelector")
}
