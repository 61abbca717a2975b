//! Certificates: the broker's CA, what it issues, and what it serves.

mod authority;
mod client;
mod error;
mod fallback;
mod possession;
mod serving;
#[cfg(test)]
mod tests;

pub(crate) use authority::PublicKey;
pub(crate) use client::{AgentCertificate, is_peer};
pub(crate) use error::PkiError;
pub(crate) use fallback::{FallbackCa, FallbackCertificate};
pub(crate) use serving::{CertificateFiles, Serving};
