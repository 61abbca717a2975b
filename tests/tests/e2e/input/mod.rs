//! Manifests as users bring them: files, other tools' output and formats, and input past the
//! limits.

mod files;
mod flags;
mod limits;
mod mistakes;
mod moving;
mod peers;
mod support;
mod tools;
mod yaml;
