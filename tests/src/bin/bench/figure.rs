//! One measured figure, and the summary of its runs.

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Figure {
    pub(crate) what: String,
    pub(crate) unit: String,
    pub(crate) measured: f64,
    pub(crate) baseline: Option<f64>,
}

impl Figure {
    fn ratio(&self) -> Option<f64> {
        let baseline = self.baseline.filter(|baseline| *baseline > 0.0)?;
        Some(self.measured / baseline)
    }
}

/// The median of some numbers, and their range.
#[derive(Clone, Copy)]
pub(crate) struct Spread {
    pub(crate) median: f64,
    least: f64,
    most: f64,
}

impl Spread {
    fn of(numbers: impl Iterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<_> = numbers.collect();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len().checked_sub(1)?;
        Some(Self {
            median: sorted[last / 2].midpoint(sorted[last.div_ceil(2)]),
            least: sorted[0],
            most: sorted[last],
        })
    }

    /// Empty if both ends read the same.
    fn range(self, write: fn(f64) -> String) -> String {
        let least = write(self.least);
        let most = write(self.most);
        if least == most {
            return String::new();
        }
        format!(" ({least} to {most})")
    }
}

pub(crate) struct Summary {
    pub(crate) what: String,
    pub(crate) unit: String,
    pub(crate) runs: usize,
    pub(crate) measured: Spread,
    baseline: Option<Spread>,
    /// Of each run's own ratio, as times drift between runs.
    pub(crate) ratio: Option<Spread>,
}

impl Summary {
    /// None without a run.
    pub(crate) fn of(runs: &[&Figure]) -> Option<Self> {
        let first = runs.first()?;
        Some(Self {
            what: first.what.clone(),
            unit: first.unit.clone(),
            runs: runs.len(),
            measured: Spread::of(runs.iter().map(|run| run.measured))?,
            baseline: Spread::of(runs.iter().filter_map(|run| run.baseline)),
            ratio: Spread::of(runs.iter().filter_map(|run| run.ratio())),
        })
    }

    pub(crate) fn amount(&self, number: f64) -> String {
        let text = format!("{} {}", rounded(number), self.unit);
        text.trim_end().to_owned()
    }

    /// The measure, its baseline and their ratio.
    pub(crate) fn cells(&self) -> [String; 3] {
        let measured = self.amount(self.measured.median) + &self.measured.range(rounded);
        let baseline = self.baseline.map(|spread| self.amount(spread.median));
        let times: fn(f64) -> String = |ratio| format!("{ratio:.2}");
        let ratio = self.ratio.map(|it| times(it.median) + &it.range(times));
        [
            measured,
            baseline.unwrap_or_default(),
            ratio.unwrap_or_default(),
        ]
    }
}

fn rounded(number: f64) -> String {
    let decimals = if number.fract() == 0.0 || number >= 100.0 {
        0
    } else if number >= 10.0 {
        1
    } else {
        2
    };
    format!("{number:.decimals$}")
}
