//! The file of results: the runs of each part, and the tables that are made from them.

use std::{collections::BTreeMap, fmt::Write, fs, path::Path};

use serde::{Deserialize, Serialize};
use towline_tests::prelude::*;

use crate::{
    figure::{Figure, Summary},
    part::Part,
    targets,
};

type Run = Vec<Figure>;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Results(BTreeMap<Part, Vec<Run>>);

impl Results {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        match fs::read(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Self::default()),
            read => serde_json::from_slice(&read?)
                .with_context(|| format!("{} is no file of results", path.display())),
        }
    }

    pub(crate) fn save(&self, path: &Path) -> Result<()> {
        fs::write(path, serde_json::to_string_pretty(self)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub(crate) fn add(&mut self, part: Part, run: Run) {
        self.0.entry(part).or_default().push(run);
    }

    pub(crate) fn forget(&mut self, part: Part) {
        self.0.remove(&part);
    }

    pub(crate) fn summaries(&self) -> Vec<Summary> {
        self.0.values().flat_map(|runs| summarise(runs)).collect()
    }

    pub(crate) fn markdown(&self) -> Result<String> {
        let mut text = String::new();
        for (part, runs) in &self.0 {
            writeln!(text, "### {}\n", part.title())?;
            writeln!(text, "| | Measured | Baseline | Ratio | Runs | Target |")?;
            writeln!(text, "|---|--:|--:|--:|--:|---|")?;
            for summary in summarise(runs) {
                let Summary { what, runs, .. } = &summary;
                let cells = summary.cells().join(" | ");
                let verdict = targets::verdict(&summary).unwrap_or_default();
                writeln!(text, "| {what} | {cells} | {runs} | {verdict} |")?;
            }
            text.push('\n');
        }
        Ok(text)
    }
}

/// Each figure once. Runs may have made different steps, so the fullest one gives the order.
fn summarise(runs: &[Run]) -> Vec<Summary> {
    let fullest = runs.iter().max_by_key(|run| run.len());
    let mut names = Vec::new();
    for figure in fullest.into_iter().chain(runs).flatten() {
        if !names.contains(&&figure.what) {
            names.push(&figure.what);
        }
    }
    let summary_of = |name: &String| {
        let figures = runs.iter().flatten().filter(|figure| figure.what == *name);
        Summary::of(&figures.collect::<Vec<_>>())
    };
    names.into_iter().filter_map(summary_of).collect()
}
