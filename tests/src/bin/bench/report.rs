//! Prints each figure as soon as it is known, and keeps it for the file of results.

use std::{
    fmt::Display,
    sync::LazyLock,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    figure::{Figure, Summary},
    targets,
};

static FIGURES: Mutex<Vec<Figure>> = Mutex::new(Vec::new());

fn row([what, measured, baseline, ratio, target]: [&str; 5]) {
    println!(
        "{}",
        format!("{what:<104}  {measured:>10}{baseline:>12} {ratio:>7}  {target}").trim_end()
    );
}

/// Says on standard error what is going on, and when.
pub(crate) fn progress(text: impl Display) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    eprintln!("[{:7.1} s] {text}", START.elapsed().as_secs_f64());
}

pub(crate) fn header() {
    row(["", "measured", "baseline", "ratio", "target"]);
}

/// Those since the last call.
pub(crate) fn take() -> Vec<Figure> {
    std::mem::take(&mut FIGURES.lock())
}

fn add(what: &str, unit: &str, measured: f64, baseline: Option<f64>) {
    let figure = Figure {
        what: what.into(),
        unit: unit.into(),
        measured,
        baseline,
    };
    if let Some(summary) = Summary::of(&[&figure]) {
        let [measured, baseline, ratio] = summary.cells();
        let verdict = targets::verdict(&summary).unwrap_or_default();
        row([what, &measured, &baseline, &ratio, &verdict]);
    }
    FIGURES.lock().push(figure);
}

pub(crate) fn compare(what: &str, unit: &str, measured: f64, baseline: impl Into<Option<f64>>) {
    add(what, unit, measured, baseline.into());
}

pub(crate) fn value(what: &str, unit: &str, measured: f64) {
    add(what, unit, measured, None);
}

pub(crate) fn seconds(what: &str, measured: Duration, baseline: impl Into<Option<Duration>>) {
    let baseline = baseline.into().map(|time| time.as_secs_f64());
    add(what, "s", measured.as_secs_f64(), baseline);
}

/// By nearest rank.
pub(crate) fn percentile(samples: &[Duration], percent: usize) -> Duration {
    let mut sorted = samples.to_vec();
    sorted.sort();
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

pub(crate) fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

fn compare_percentile(what: &str, percent: usize, measured: &[Duration], baseline: &[Duration]) {
    let of = |samples: &[Duration]| milliseconds(percentile(samples, percent));
    compare(
        &format!("{what}, p{percent}"),
        "ms",
        of(measured),
        of(baseline),
    );
}

pub(crate) fn median(what: &str, measured: &[Duration], baseline: &[Duration]) {
    compare_percentile(what, 50, measured, baseline);
}

pub(crate) fn latency(what: &str, measured: &[Duration], baseline: &[Duration]) {
    median(what, measured, baseline);
    compare_percentile(what, 99, measured, baseline);
}

pub(crate) fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / (1 << 20) as f64
}

pub(crate) fn memory(what: &str, bytes: u64) {
    value(what, "MiB", mebibytes(bytes));
}
