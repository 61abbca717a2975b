//! One Work, and different content on each cluster: overrides, substitution, and clusters' secrets.

mod content;
mod secrets;
