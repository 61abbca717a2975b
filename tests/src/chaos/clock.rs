//! A broker's wall clock, which libfaketime reads from a file.

use std::fs;

use anyhow::Result;

use crate::{Options, component, sandbox::Folder};

const FILE: &str = "offset";

pub(super) struct Clock(Folder);

impl Clock {
    pub(super) fn new() -> Result<Self> {
        let clock = Self(Folder::new("clock")?);
        clock.set(0)?;
        Ok(clock)
    }

    /// For a process that is to follow this clock. It sees a step within two seconds.
    pub(super) fn options(&self) -> Result<Options> {
        Ok(Options::new()
            .env("LD_PRELOAD", component("libfaketime")?.display())
            .env("FAKETIME_TIMESTAMP_FILE", self.0.file(FILE))
            .env("FAKETIME_CACHE_DURATION", 1)
            .env("FAKETIME_DONT_FAKE_MONOTONIC", 1))
    }

    /// `seconds` is how far it is ahead of the real one.
    pub(super) fn set(&self, seconds: i64) -> Result<()> {
        let next = self.0.write("next", format!("{seconds:+}\n"))?;
        Ok(fs::rename(next, self.0.file(FILE))?)
    }

    /// The library removes its shared memory only at a clean exit. A process that has started needs
    /// no name for it.
    pub(super) fn unlink_memory_of(pid: u32) {
        for name in ["faketime_shm", "sem.faketime_sem"] {
            // Not every release of the library makes them.
            drop(fs::remove_file(format!("/dev/shm/{name}_{pid}")));
        }
    }
}
