//! Flags about the cluster that the agent cannot report.

use std::{io, path::PathBuf};

use towline_common::{model::names::LabelError, runtime::net::TlsSetupError};

#[derive(Debug, thiserror::Error)]
pub enum FactsError {
    #[error("--claim: {0}")]
    Claim(LabelError),
    #[error("{flag} is not a URL such as https://host:6443")]
    NotAUrl { flag: &'static str },
    #[error("{flag} must not hold a password: viewers can read it")]
    PasswordInUrl { flag: &'static str },
    #[error("--external-ca-file {}: {problem}", .path.display())]
    CaFile { path: PathBuf, problem: CaFileError },
}

#[derive(Debug, thiserror::Error)]
pub enum CaFileError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error(transparent)]
    NoCertificates(#[from] TlsSetupError),
    #[error("it must hold certificates alone, and at most 64 KiB of them")]
    KeyOrTooLarge,
}
