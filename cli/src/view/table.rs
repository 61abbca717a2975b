//! Rows as aligned columns.

use comfy_table::{Table, presets};

use crate::terminal::clean;

const GAP: usize = 3;
/// Room for any state and most names, so that a growing table seldom has to widen.
const FIRST_WIDTH: usize = 14;

fn cell(text: &str) -> String {
    if text.is_empty() {
        "-".into()
    } else {
        clean(text)
    }
}

/// In kubectl's style.
pub(crate) fn render(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(header.iter().map(|title| clean(title)).collect::<Vec<_>>());
    for row in rows {
        table.add_row(row.iter().map(|text| cell(text)).collect::<Vec<_>>());
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, GAP as u16));
    }
    table.trim_fmt()
}

/// A table that is printed as its rows arrive, so its columns can only widen.
pub(crate) struct StreamingTable {
    header: Option<Vec<String>>,
    widths: Vec<usize>,
}

impl StreamingTable {
    pub(crate) fn new(header: &[&str]) -> Self {
        Self {
            header: Some(header.iter().map(ToString::to_string).collect()),
            widths: vec![FIRST_WIDTH; header.len()],
        }
    }

    pub(crate) fn extend(&mut self, rows: impl IntoIterator<Item = Vec<String>>) -> String {
        let cells = |row: Vec<String>| row.iter().map(|text| cell(text)).collect::<Vec<_>>();
        let rows: Vec<_> = self
            .header
            .take()
            .into_iter()
            .chain(rows)
            .map(cells)
            .collect();
        for row in &rows {
            for (width, text) in self.widths.iter_mut().zip(row) {
                *width = (text.chars().count() + GAP).max(*width);
            }
        }
        let line = |row: &Vec<String>| {
            let padded: String = row
                .iter()
                .zip(&self.widths)
                .map(|(text, &width)| format!("{text:width$}"))
                .collect();
            format!("{}\n", padded.trim_end())
        };
        rows.iter().map(line).collect()
    }
}
