//! The kinds of value that several commands take as arguments.

use clap::ValueEnum;
use towline_common::model::{
    clock::{DurationError, parse_duration},
    names::{Name, NameError},
    selector::{self, SelectorError},
    text::quote,
};

use crate::{
    error::Error,
    qualified_name::{Kind, QualifiedName, WrongKind},
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Json {
    Json,
}

/// Why a name or a selector is refused. clap puts the argument in front of the message.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ArgError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    WrongKind(#[from] WrongKind),
    #[error(transparent)]
    Selector(#[from] SelectorError),
    #[error("the selector is empty")]
    EmptySelector,
}

// An empty value usually comes from an unset shell variable, and to the broker it would mean "any".
// These refuse it.

pub(crate) fn label_name(text: &str) -> Result<String, ArgError> {
    Name::label(text)?;
    Ok(text.into())
}

pub(crate) fn subdomain_name(text: &str) -> Result<String, ArgError> {
    Name::subdomain(text)?;
    Ok(text.into())
}

/// With or without its kind in front, as are all that follow.
pub(crate) fn work_name(text: &str) -> Result<String, ArgError> {
    subdomain_name(Kind::Work.name_in(text)?)
}

pub(crate) fn source_name(text: &str) -> Result<String, ArgError> {
    subdomain_name(Kind::Source.name_in(text)?)
}

pub(crate) fn credential_name(text: &str) -> Result<String, ArgError> {
    subdomain_name(Kind::Credential.name_in(text)?)
}

pub(crate) fn notifier_name(text: &str) -> Result<String, ArgError> {
    subdomain_name(Kind::Notifier.name_in(text)?)
}

pub(crate) fn workspace_name(text: &str) -> Result<String, ArgError> {
    label_name(Kind::Workspace.name_in(text)?)
}

pub(crate) fn cluster(text: &str) -> Result<Name, ArgError> {
    Ok(Name::cluster(Kind::Cluster.name_in(text)?)?)
}

pub(crate) fn cluster_name(text: &str) -> Result<String, ArgError> {
    cluster(text).map(|name| name.to_string())
}

/// Not a shared one.
pub(crate) fn own_cluster_name(text: &str) -> Result<String, ArgError> {
    label_name(Kind::Cluster.name_in(text)?)
}

/// OWNER/NAME, so only a third part can be a kind.
pub(crate) fn offered_cluster_name(text: &str) -> Result<String, ArgError> {
    match QualifiedName::parse(text) {
        Some(qualified) if qualified.name.contains('/') => cluster_name(text),
        _ => {
            Name::cluster(text)?;
            Ok(text.into())
        }
    }
}

pub(crate) fn selector_text(text: &str) -> Result<String, ArgError> {
    if text.trim().is_empty() {
        return Err(ArgError::EmptySelector);
    }
    selector::parse(text)?;
    Ok(text.into())
}

/// A selector with a slip in it must not pass for a fleet with nothing to do.
pub(crate) fn none_selected(selector: &str) -> Error {
    Error::Failed(format!(
        "no cluster matches {}; `towline get clusters -o wide` shows their labels",
        quote(selector)
    ))
}

pub(crate) fn duration_text(text: &str) -> Result<String, DurationError> {
    parse_duration(text)?;
    Ok(text.into())
}
