//! The file of results: each part's latest figures, and the tables that are made from them.

use std::{collections::BTreeMap, fmt::Write, fs, path::Path};

use serde::{Deserialize, Serialize};
use towline_tests::prelude::*;

use crate::{Part, targets};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Figure {
    pub(crate) what: String,
    pub(crate) unit: String,
    pub(crate) measured: f64,
    pub(crate) baseline: Option<f64>,
}

impl Figure {
    pub(crate) fn ratio(&self) -> Option<f64> {
        self.baseline
            .filter(|baseline| *baseline > 0.0)
            .map(|baseline| self.measured / baseline)
    }

    pub(crate) fn cells(&self) -> [String; 5] {
        let amount = |number: f64| {
            let decimals = if number.fract() == 0.0 || number >= 100.0 {
                0
            } else if number >= 10.0 {
                1
            } else {
                2
            };
            format!("{number:.decimals$} {}", self.unit)
                .trim_end()
                .to_owned()
        };
        let ratio = self
            .ratio()
            .map(|ratio| format!("{ratio:.2}"))
            .unwrap_or_default();
        let baseline = self.baseline.map(amount).unwrap_or_default();
        [
            self.what.clone(),
            amount(self.measured),
            baseline,
            ratio,
            targets::verdict(self).unwrap_or_default(),
        ]
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Results(BTreeMap<Part, Vec<Figure>>);

impl Results {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        match fs::read(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Self::default()),
            read => serde_json::from_slice(&read?)
                .with_context(|| format!("{} is no file of results", path.display())),
        }
    }

    pub(crate) fn update(path: &Path, part: Part, figures: Vec<Figure>) -> Result<()> {
        let mut results = Self::load(path)?;
        results.0.insert(part, figures);
        Ok(fs::write(path, serde_json::to_string_pretty(&results)?)?)
    }

    pub(crate) fn figures(&self) -> impl Iterator<Item = &Figure> {
        self.0.values().flatten()
    }

    pub(crate) fn markdown(&self) -> Result<String> {
        let mut text = String::new();
        for (part, figures) in &self.0 {
            writeln!(
                text,
                "### {}\n\n| | Measured | Baseline | Ratio | Target |\n|---|--:|--:|--:|---|",
                part.title()
            )?;
            for figure in figures {
                writeln!(text, "| {} |", figure.cells().join(" | "))?;
            }
            text.push('\n');
        }
        Ok(text)
    }
}
