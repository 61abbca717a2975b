//! What holds a cluster at a given time. The layers above obey it.

pub(crate) mod active;
pub(crate) mod barrier;
pub(crate) mod window;
