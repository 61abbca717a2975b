//! The choices of a Work's `policy`, which say how its objects are written and removed.

use std::{str::FromStr, time::Duration};

use towline_proto::v1::Policy;

use crate::{
    model::{
        AtField, Invalid, UnknownWord,
        clock::{DurationError, parse_duration},
    },
    string_enum,
};

string_enum! {
    /// What to do with an object that is already there, and that the Work does not own.
    pub enum Existing { Refuse, Adopt, Merge }
}

string_enum! {
    /// Whether and how an object is written.
    pub enum Update { Apply, ApplyUnforced, CreateOnly, Observe }
}

string_enum! {
    /// What to do when an apply would change an immutable field.
    pub enum OnImmutable { Fail, Recreate }
}

string_enum! {
    /// What to do when somebody else changes an object.
    pub enum Drift { Repair, Report }
}

string_enum! {
    /// What becomes of an object that is no longer wanted.
    pub enum Deletion { Delete, Keep }
}

string_enum! {
    /// When the objects that a revision drops are removed.
    pub enum Prune { AfterHealthy, AfterApply }
}

/// A policy as it was written: what is left out stays open.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PolicyChoices {
    pub existing: Option<Existing>,
    pub update: Option<Update>,
    pub on_immutable: Option<OnImmutable>,
    pub drift: Option<Drift>,
    pub deletion: Option<Deletion>,
    pub prune: Option<Prune>,
    pub settle: Option<Duration>,
}

impl PolicyChoices {
    pub fn parse(policy: Option<&Policy>) -> Result<Self, Invalid> {
        let Some(policy) = policy else {
            return Ok(Self::default());
        };
        Ok(Self {
            existing: parse_choice(&policy.existing, "existing")?,
            update: parse_choice(&policy.update, "update")?,
            on_immutable: parse_choice(&policy.on_immutable, "onImmutable")?,
            drift: parse_choice(&policy.drift, "drift")?,
            deletion: parse_choice(&policy.deletion, "deletion")?,
            prune: parse_choice(&policy.prune, "prune")?,
            settle: match policy.settle.as_str() {
                "" => None,
                text => Some(parse_settle(text).at("settle")?),
            },
        })
    }

    /// These choices, and those of `below` where these are open.
    pub(super) fn over(self, below: Self) -> Self {
        Self {
            existing: self.existing.or(below.existing),
            update: self.update.or(below.update),
            on_immutable: self.on_immutable.or(below.on_immutable),
            drift: self.drift.or(below.drift),
            deletion: self.deletion.or(below.deletion),
            prune: self.prune.or(below.prune),
            settle: self.settle.or(below.settle),
        }
    }
}

fn parse_choice<T: FromStr<Err = UnknownWord>>(
    text: &str,
    field: &str,
) -> Result<Option<T>, Invalid> {
    if text.is_empty() {
        return Ok(None);
    }
    text.parse().map(Some).at(field)
}

/// Unlike other durations, this one may be zero.
pub fn parse_settle(text: &str) -> Result<Duration, DurationError> {
    if matches!(text, "0" | "0s") {
        Ok(Duration::ZERO)
    } else {
        parse_duration(text)
    }
}
