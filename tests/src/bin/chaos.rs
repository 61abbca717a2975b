//! `make chaos`: the long run of the chaos test.

use std::{process::ExitCode, time::Duration};

use anyhow::ensure;
use clap::Parser;
use towline_tests::{chaos, program};

/// Strikes three brokers, PostgreSQL and eight members with faults while Works change, roll back
/// and move, and checks the history.
#[derive(Parser)]
struct Arguments {
    /// Fixes the faults and the writers' choices [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// How many faults strike
    #[arg(long, default_value = "1000")]
    faults: usize,
    /// The mean time between two faults
    #[arg(long, default_value = "600ms", value_parser = humantime::parse_duration)]
    interval: Duration,
    /// Afterwards break each promise on purpose, and show what the checker says
    #[arg(long)]
    plant: bool,
}

fn main() -> ExitCode {
    let Arguments {
        seed,
        faults,
        interval,
        plant,
    } = Arguments::parse();
    let seed = seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    eprintln!(
        "seed {seed}: {faults} faults, in about {:.0?}",
        interval.mul_f64(faults as f64)
    );
    let job = async {
        let report = chaos::run(&chaos::Settings {
            seed,
            faults,
            interval,
            plant,
        })
        .await?;
        print!("{report}");
        ensure!(
            report.violations.is_empty(),
            "a promise was broken; repeat the faults with --seed {seed}"
        );
        ensure!(
            !plant || !report.planted.is_empty(),
            "the checker missed what was planted; see chaos/history.rs"
        );
        Ok(())
    };
    program::run(job, || false)
}
