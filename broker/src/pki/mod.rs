//! Certificates: the broker's CA, what it issues, and what it serves.

mod authority;
mod client;
mod fallback;
mod possession;
mod serving;
#[cfg(test)]
mod tests;

pub(crate) use authority::{PkiError, PublicKey};
pub(crate) use client::{AgentCertificate, is_peer};
pub(crate) use fallback::{FallbackCa, FallbackCertificate};
pub(crate) use serving::{CertificateFiles, Serving};
