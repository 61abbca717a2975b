//! Makes one cluster's content from a revision, for the renderer and for previews. It has two
//! stages: helm's output, which is stored and used again, and then the pure steps of `render`.
//!
//! Each module imports only those listed after it:
//!
//! - `forecast` tries a change on some clusters before it is decided.
//! - `maker` joins the two stages.
//! - `charts` decides whether helm must run for a cluster, and with what.
//! - `helm` runs it, keeps generated values and marks secrets.
//! - `member` asks the cluster.
//! - `sharing` lets clusters with equal inputs have one output.
//! - `revision` and `error` declare what their names say.

mod charts;
mod deltas;
mod error;
mod forecast;
mod helm;
mod maker;
mod member;
mod revision;
mod sharing;

pub(crate) use charts::Purpose;
pub(crate) use error::ContentError;
pub(crate) use forecast::Forecaster;
pub(crate) use maker::{ContentCache, ContentMaker};
pub(crate) use revision::OpenRevision;
