//! Fetches Git repositories, OCI artifacts and charts, and posts notifications.
//!
//! Every connection is opened by `net`, which keeps the broker away from its own host's addresses
//! and gives each credential only to its own URLs.

mod chart;
mod credentials;
mod error;
mod fetcher;
mod git;
mod net;
mod oci;
mod post;
mod snapshot;
mod version;
mod web_url;

pub use chart::{FetchedChart, RemoteChart};
pub use credentials::{Credential, Credentials};
pub use error::FetchError;
pub use fetcher::{FetchOptions, Fetcher};
pub use git::check_git;
pub use oci::check_oci;
pub use post::{PostAnswer, PostError};
pub use snapshot::{Resolved, Snapshot};
pub use version::{RangeError, VersionRange};
