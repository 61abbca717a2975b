//! Reads Kubernetes manifests as kubectl does, within limits, and without ever quoting their
//! values.
//!
//! [`documents`] turns text into JSON values, and [`ManifestSet`] turns those into the checked and
//! normalised objects of one Work. [`secret`] and [`masking`] hide values from viewers.

pub mod change;
mod diff;
mod exported;
mod hashes;
pub mod hook;
mod limits;
mod list;
pub mod masking;
mod namesakes;
mod object;
mod read;
pub mod secret;
mod set;
#[cfg(test)]
mod tests;
mod value;
pub mod variable;
mod warnings;
mod write;

pub use diff::Differ;
pub use hashes::ObjectHashes;
pub use limits::{
    LimitError, MAX_OBJECT_BYTES, MAX_OBJECT_DEPTH, MAX_TEXT_BYTES, MAX_WARNINGS, MAX_WORK_BYTES,
    MAX_WORK_OBJECTS,
};
pub use list::unwrap_lists;
pub use object::{IdentityError, OWNER_ANNOTATION, OWNER_LABEL, ObjectId, split_api_version};
pub use read::{Document, SyntaxError, SyntaxProblem, documents};
pub use set::{Manifest, ManifestSet};
pub use value::{depth, drop_nulls, items};
pub use write::{ToYamlError, to_yaml};
