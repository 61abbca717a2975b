//! What passes between this broker and its agents without being stored. The streams themselves are
//! read and written in `api`.

pub(crate) mod exports;
pub(crate) mod peers;
pub(crate) mod queries;
pub(crate) mod sessions;
pub(crate) mod stream_error;
pub(crate) mod tunnels;
