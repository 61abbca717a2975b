//! What is known of one Work between passes.

pub(crate) mod desired;
pub(crate) mod progress;
pub(crate) mod tracked;
pub(crate) mod work;
