//! A live object: its stamp, its owner and its field managers, and what there is to report of it.

pub(crate) mod fields;
pub(crate) mod finding;
pub(crate) mod immutable;
pub(crate) mod kinds;
pub(crate) mod live;
pub(crate) mod managers;
pub(crate) mod ownership;
pub(crate) mod release;
pub(crate) mod text;
