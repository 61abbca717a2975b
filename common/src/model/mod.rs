//! The values and rules that the programs must agree on. Nothing here opens a file or a socket.
//!
//! [`manifest`] reads Kubernetes objects, and [`spec`] says what a Work's settings mean for each of
//! them. [`bundle`] packs both for sending. The other modules are small value types.

pub mod address;
pub mod bundle;
pub mod clock;
pub mod crypto;
pub mod delta;
pub mod encoding;
pub mod evaluator;
pub mod exports;
pub mod files;
mod invalid;
pub mod manifest;
pub mod names;
pub mod proto_json;
pub mod quantity;
pub mod selector;
mod short_text;
pub mod spec;
pub mod states;
mod string_enum;
pub mod text;
pub mod token;
pub mod values;

pub use invalid::{AtField, Invalid};
pub use string_enum::UnknownWord;
