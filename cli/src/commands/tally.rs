//! Which clusters have answered a question to many, and the exit status that follows.

use std::collections::BTreeMap;

use towline_common::model::text::count;

use crate::{
    error::{Error, Result},
    terminal::clean,
};

/// Why a cluster whose agent is away gave no answer.
pub(super) const SILENT: &str = "silent";

#[derive(Default)]
pub(super) struct Tally {
    answered: usize,
    /// The other clusters, by cause.
    missing: BTreeMap<String, Vec<String>>,
}

impl Tally {
    pub(super) fn add_answer(&mut self) {
        self.answered += 1;
    }

    pub(super) fn add_missing(&mut self, cluster: &str, cause: impl ToString) {
        let clusters = self.missing.entry(cause.to_string()).or_default();
        clusters.push(cluster.into());
    }

    /// The error names every cluster that is missing, so that they can be asked again.
    pub(super) fn finish(self) -> Result<()> {
        let missing: usize = self.missing.values().map(Vec::len).sum();
        if missing == 0 {
            return Ok(());
        }
        let asked = count(self.answered + missing, "cluster");
        let mut message = format!("{} of {asked} answered", self.answered);
        for (cause, mut clusters) in self.missing {
            clusters.sort();
            message.push('\n');
            message += &clean(&format!("  {cause}: {}", clusters.join(", ")));
        }
        Err(match self.answered {
            0 => Error::Failed(message),
            _ => Error::Partial(message),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(answered: usize, silent: &[&str]) -> Result<()> {
        let mut tally = Tally {
            answered,
            ..Tally::default()
        };
        for cluster in silent {
            tally.add_missing(cluster, SILENT);
        }
        tally.finish()
    }

    #[test]
    fn all_some_and_none_are_told_apart() {
        assert!(outcome(2, &[]).is_ok());
        assert!(matches!(outcome(0, &["a"]), Err(Error::Failed(_))));
        let Err(Error::Partial(message)) = outcome(1, &["b", "a"]) else {
            panic!("it is not partial");
        };
        assert_eq!(message, "1 of 3 clusters answered\n  silent: a, b");
    }
}
