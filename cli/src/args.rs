//! The kinds of value that several commands take as arguments.

use clap::ValueEnum;
use towline_common::{names::Name, selector};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Json {
    Json,
}

// An empty value usually comes from an unset shell variable, and to the broker it would mean "any". These refuse it.

pub(crate) fn label_name(text: &str) -> Result<String, String> {
    Name::label(text).map(|_| text.into())
}

pub(crate) fn work_name(text: &str) -> Result<String, String> {
    Name::subdomain(text).map(|_| text.into())
}

pub(crate) fn cluster_name(text: &str) -> Result<String, String> {
    Name::cluster(text).map(|_| text.into())
}

pub(crate) fn selector_text(text: &str) -> Result<String, String> {
    if text.trim().is_empty() {
        return Err("the selector is empty".into());
    }
    selector::parse(text).map(|_| text.into())
}

pub(crate) fn duration_text(text: &str) -> Result<String, String> {
    towline_common::clock::parse_duration(text).map(|_| text.into())
}
