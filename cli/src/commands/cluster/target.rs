//! The clusters that an edit is for: one by its name, or all that a selector selects.

use clap::Args;
use towline_common::model::text::count;
use towline_proto::v1;

use crate::{
    args::{self, ArgError},
    document::Resource,
    error::{Error, Result},
    terminal, view,
};

#[derive(Args)]
pub(crate) struct TargetFlags {
    /// In place of NAME: all the clusters with these labels, in one change
    #[arg(short = 'l', long, value_parser = args::selector_text)]
    selector: Option<String>,
    /// Have the broker check everything, and store nothing
    #[arg(long)]
    dry_run: bool,
}

/// For a command whose only operand is the name.
#[derive(Args)]
pub(crate) struct ClusterArgument {
    #[arg(required_unless_present = "selector", conflicts_with = "selector")]
    #[arg(value_parser = args::cluster_name)]
    name: Option<String>,
    #[command(flatten)]
    flags: TargetFlags,
}

/// The first operand of a command that takes edits after the name, which a selector replaces.
#[derive(Clone)]
pub(crate) enum NameOr<E> {
    Name(String),
    Edit(E),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum OperandError<P> {
    #[error(transparent)]
    Name(ArgError),
    #[error(transparent)]
    Edit(P),
}

impl<E> NameOr<E> {
    /// Every edit has a character that no name can have, or cannot end in.
    pub(super) fn parse<P>(
        text: &str,
        parse_edit: fn(&str) -> Result<E, P>,
    ) -> Result<Self, OperandError<P>> {
        if text.contains(['=', ':']) || text.ends_with('-') {
            return parse_edit(text).map(Self::Edit).map_err(OperandError::Edit);
        }
        let name = args::cluster_name(text).map_err(OperandError::Name)?;
        Ok(Self::Name(name))
    }
}

/// One of `name` and `selector` is empty.
pub(super) struct Target {
    pub(super) name: String,
    pub(super) selector: String,
    pub(super) dry_run: bool,
}

impl From<ClusterArgument> for Target {
    fn from(argument: ClusterArgument) -> Self {
        Self {
            name: argument.name.unwrap_or_default(),
            selector: argument.flags.selector.unwrap_or_default(),
            dry_run: argument.flags.dry_run,
        }
    }
}

impl Target {
    /// Gives all the edits too, of which `first` may be one.
    pub(super) fn with_edits<E>(
        flags: TargetFlags,
        first: NameOr<E>,
        mut edits: Vec<E>,
    ) -> Result<(Self, Vec<E>)> {
        let name = match first {
            NameOr::Name(name) => Some(name),
            NameOr::Edit(edit) => {
                edits.insert(0, edit);
                None
            }
        };
        if name.is_some() == flags.selector.is_some() {
            return Err(Error::usage(
                "give either a cluster's NAME or -l SELECTOR, and then what to change",
            ));
        }
        Ok((ClusterArgument { name, flags }.into(), edits))
    }

    /// `edited` is the broker's answer to a selector.
    pub(super) fn report(&self, edited: Option<v1::EditedClusters>, done: &str) -> Result<()> {
        let say = |name: &str| {
            let name = v1::Cluster::qualify(name);
            terminal::say(&view::outcome(&name, done, self.dry_run))
        };
        if self.selector.is_empty() {
            return say(&self.name);
        }
        let edited = edited.unwrap_or_default();
        if edited.selected == 0 {
            return Err(args::none_selected(&self.selector));
        }
        for name in &edited.changed {
            say(name)?;
        }
        let unchanged = (edited.selected as usize).saturating_sub(edited.changed.len());
        let selected = count(edited.selected, "cluster");
        terminal::note(&format!("{selected} selected, {unchanged} unchanged"));
        Ok(())
    }
}
