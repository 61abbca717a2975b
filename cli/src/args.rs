//! The kinds of value that several commands take as arguments.

use clap::ValueEnum;
use towline_common::model::{names::Name, selector};

use crate::qualified_name::{Kind, QualifiedName};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Json {
    Json,
}

// An empty value usually comes from an unset shell variable, and to the broker it would mean "any". These refuse it.

pub(crate) fn label_name(text: &str) -> Result<String, String> {
    Name::label(text)
        .map(|_| text.into())
        .map_err(|error| error.to_string())
}

pub(crate) fn subdomain_name(text: &str) -> Result<String, String> {
    Name::subdomain(text)
        .map(|_| text.into())
        .map_err(|error| error.to_string())
}

/// With or without its kind in front, as are all that follow.
fn name_of(kind: Kind, text: &str) -> Result<&str, String> {
    kind.name_in(text).map_err(|error| error.to_string())
}

pub(crate) fn work_name(text: &str) -> Result<String, String> {
    subdomain_name(name_of(Kind::Work, text)?)
}

pub(crate) fn workspace_name(text: &str) -> Result<String, String> {
    label_name(name_of(Kind::Workspace, text)?)
}

pub(crate) fn cluster(text: &str) -> Result<Name, String> {
    Name::cluster(name_of(Kind::Cluster, text)?).map_err(|error| error.to_string())
}

pub(crate) fn cluster_name(text: &str) -> Result<String, String> {
    cluster(text).map(|name| name.to_string())
}

/// Not a shared one.
pub(crate) fn own_cluster_name(text: &str) -> Result<String, String> {
    label_name(name_of(Kind::Cluster, text)?)
}

/// OWNER/NAME, so only a third part can be a kind.
pub(crate) fn offered_cluster_name(text: &str) -> Result<String, String> {
    match QualifiedName::parse(text) {
        Some(qualified) if qualified.name.contains('/') => cluster_name(text),
        _ => Name::cluster(text)
            .map(|_| text.into())
            .map_err(|error| error.to_string()),
    }
}

pub(crate) fn selector_text(text: &str) -> Result<String, String> {
    if text.trim().is_empty() {
        return Err("the selector is empty".into());
    }
    selector::parse(text)
        .map(|_| text.into())
        .map_err(|error| error.to_string())
}

pub(crate) fn duration_text(text: &str) -> Result<String, String> {
    towline_common::model::clock::parse_duration(text)
        .map(|_| text.into())
        .map_err(|error| error.to_string())
}
