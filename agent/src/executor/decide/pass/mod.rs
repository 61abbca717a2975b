//! One pass over a Work.

pub(crate) mod summary;
