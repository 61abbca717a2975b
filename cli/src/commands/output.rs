//! Prints resources in the format that `-o` asks for.

use clap::ValueEnum;
use towline_common::model::{clock::Time, text::count};

use crate::{
    document::{self, Resource},
    error::Result,
    terminal,
    view::rows::Row,
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Format {
    Wide,
    Json,
    Yaml,
    Name,
}

pub(super) fn print_one<R: Resource + Row>(resource: R, format: Option<Format>) -> Result<()> {
    match format {
        Some(Format::Json) => terminal::print(&document::json(&document::write(&resource)?)),
        Some(Format::Yaml) => terminal::print(&document::yaml(&document::write(&resource)?)?),
        _ => print_list(&[resource], format),
    }
}

pub(super) fn print_list<R: Resource + Row>(items: &[R], format: Option<Format>) -> Result<()> {
    match format {
        Some(Format::Json) => terminal::print(&document::json(&document::write_list(items)?)),
        Some(Format::Yaml) => terminal::print(&document::yaml(&document::write_list(items)?)?),
        Some(Format::Name) => items
            .iter()
            .try_for_each(|item| terminal::say(&item.qualified_name())),
        _ if items.is_empty() => {
            terminal::note(&format!("Found {}.", count(0, &R::NAME.to_lowercase())));
            Ok(())
        }
        _ => terminal::print(&R::table(items, format.is_some(), Time::now())),
    }
}
