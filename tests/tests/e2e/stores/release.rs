//! Chooses between today's programs and those of the last release.

use std::{env, path::PathBuf};

use towline_tests::prelude::*;

/// The format of the store that the last release wrote.
pub(super) const RELEASED_FORMAT: u32 = 1;

#[derive(Clone, Copy)]
pub(super) enum Release {
    Last,
    Today,
}

impl Release {
    pub(super) fn program(self, name: &str) -> Result<PathBuf> {
        match self {
            Self::Today => executable(name),
            Self::Last => {
                let folder = env::var_os("RELEASED_PROGRAMS")
                    .context("RELEASED_PROGRAMS is not set; see scripts/released")?;
                Ok(PathBuf::from(folder).join(name))
            }
        }
    }

    pub(super) fn broker(self) -> Result<Options> {
        Ok(Options::new().program(self.program("towline-broker")?))
    }

    pub(super) fn agent(self) -> Result<Options> {
        Ok(Options::new().program(self.program("towline-agent")?))
    }

    /// Its `towline` as the broker's admin, with the words of `line`.
    pub(super) fn cli(self, broker: &Broker, line: &str) -> Result<Command> {
        Ok(Command::new(self.program("towline")?)
            .env("TOWLINE_CONFIG", broker.config())
            .args(line.split_whitespace()))
    }
}
