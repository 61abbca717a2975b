//! The choices of a policy.

use std::{str::FromStr, time::Duration};

use towline_proto::v1::Policy;

use crate::model::UnknownWord;
use crate::{
    model::{
        AtField, Invalid,
        clock::{DurationError, parse_duration},
    },
    string_enum,
};

string_enum! { pub enum Existing { Refuse, Adopt, Merge } }
string_enum! { pub enum Update { Apply, ApplyUnforced, CreateOnly, Observe } }
string_enum! { pub enum OnImmutable { Fail, Recreate } }
string_enum! { pub enum Drift { Repair, Report } }
string_enum! { pub enum Deletion { Delete, Keep } }
string_enum! { pub enum Prune { AfterHealthy, AfterApply } }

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
        fn choice<T: FromStr<Err = UnknownWord>>(
            text: &str,
            field: &str,
        ) -> Result<Option<T>, Invalid> {
            (!text.is_empty())
                .then(|| text.parse())
                .transpose()
                .at(field)
        }
        let Some(policy) = policy else {
            return Ok(Self::default());
        };
        Ok(Self {
            existing: choice(&policy.existing, "existing")?,
            update: choice(&policy.update, "update")?,
            on_immutable: choice(&policy.on_immutable, "onImmutable")?,
            drift: choice(&policy.drift, "drift")?,
            deletion: choice(&policy.deletion, "deletion")?,
            prune: choice(&policy.prune, "prune")?,
            settle: (!policy.settle.is_empty())
                .then(|| parse_settle(&policy.settle))
                .transpose()
                .at("settle")?,
        })
    }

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

/// Unlike other durations, this one may be zero.
pub fn parse_settle(text: &str) -> Result<Duration, DurationError> {
    if matches!(text, "0" | "0s") {
        Ok(Duration::ZERO)
    } else {
        parse_duration(text)
    }
}
