//! An immutable string that is held in place if it is short. The broker's tables are ordered by
//! names, and comparing those without following a pointer halves the time of a lookup.

use std::{
    cmp::Ordering,
    hash::{Hash, Hasher},
    ops::Deref,
    sync::Arc,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// With the length and the tag, as large as the other form.
const INLINE_BYTES: usize = 22;

/// Equal texts have the same form.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum ShortText {
    /// Padded with zeros.
    Inline {
        length: u8,
        bytes: [u8; INLINE_BYTES],
    },
    Shared(Arc<str>),
}

impl Default for ShortText {
    fn default() -> Self {
        "".into()
    }
}

impl From<&str> for ShortText {
    fn from(text: &str) -> Self {
        let mut bytes = [0; INLINE_BYTES];
        let Some(room) = bytes.get_mut(..text.len()) else {
            return Self::Shared(text.into());
        };
        room.copy_from_slice(text.as_bytes());
        let length = text.len() as u8;
        Self::Inline { length, bytes }
    }
}

impl From<String> for ShortText {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl ShortText {
    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline { length, bytes } => &bytes[..usize::from(*length)],
            Self::Shared(text) => text.as_bytes(),
        }
    }
}

impl Deref for ShortText {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        match self {
            Self::Inline { .. } => str::from_utf8(self.bytes()).expect("it was made from a str"),
            Self::Shared(text) => text,
        }
    }
}

/// Numbers that sort as the text does.
#[inline]
fn as_numbers(bytes: &[u8; INLINE_BYTES], length: u8) -> (u128, u64, u8) {
    let head = u128::from_be_bytes(std::array::from_fn(|index| bytes[index]));
    let tail = u64::from_be_bytes(std::array::from_fn(|index| bytes[INLINE_BYTES - 8 + index]));
    (head, tail, length)
}

impl Ord for ShortText {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (
                Self::Inline { length, bytes },
                Self::Inline {
                    length: other_length,
                    bytes: other_bytes,
                },
            ) => as_numbers(bytes, *length).cmp(&as_numbers(other_bytes, *other_length)),
            (Self::Shared(own), Self::Shared(other)) if Arc::ptr_eq(own, other) => Ordering::Equal,
            _ => self.bytes().cmp(other.bytes()),
        }
    }
}

impl PartialOrd for ShortText {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for ShortText {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl Serialize for ShortText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for ShortText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_reads_and_sorts_as_its_text_does(
            start in "[aé]{0,20}",
            one in "[\\x00a-]{0,6}",
            other in "[\\x00a-]{0,6}",
        ) {
            let one = format!("{start}{one}");
            let other = format!("{start}{other}");
            let short = |text: &str| ShortText::from(text);
            prop_assert_eq!(&*short(&one), &one);
            prop_assert_eq!(short(&one).cmp(&short(&other)), one.cmp(&other));
            prop_assert_eq!(short(&one) == short(&other), one == other);
        }
    }
}
