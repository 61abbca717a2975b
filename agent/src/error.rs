//! The failures that stop an agent, because waiting would not cure them.

use towline_common::kubernetes::OpenError;

use crate::{executor::NewerFormat, facts::FactsError, link::JoinTokenError};

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    Arguments(#[from] clap::Error),
    #[error(transparent)]
    Runtime(std::io::Error),
    #[error(transparent)]
    Kubeconfig(#[from] OpenError),
    #[error(transparent)]
    Facts(#[from] FactsError),
    #[error(transparent)]
    JoinToken(#[from] JoinTokenError),
    #[error(transparent)]
    SavedWorks(#[from] NewerFormat),
}
