//! Merges the tables that kubectl has printed for several clusters.

use crate::view::table;

const CLUSTER: &str = "CLUSTER";
/// The least that kubectl leaves between two columns.
const GAP: &str = "   ";

/// How many tables one kubectl prints.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Layout {
    /// With a blank line between them. kubectl cuts a cell at its first line break.
    TablePerKind,
    /// A blank line is a row, or part of a cell.
    OneTable,
}

struct Table {
    header: Vec<String>,
    /// What kubectl puts before names when it lists several kinds. Empty if it lists one.
    kind: String,
    /// One may be shorter than the header.
    rows: Vec<Vec<String>>,
}

/// `outputs` holds each cluster's name and text. A column that a cluster lacks is empty there.
pub(super) fn merge<'a>(
    outputs: impl IntoIterator<Item = (&'a str, &'a str)>,
    layout: Layout,
    shows_headers: bool,
) -> String {
    let mut merged: Vec<Table> = Vec::new();
    for (cluster, text) in outputs {
        let lines: Vec<_> = text.lines().collect();
        let blocks = lines.split(|line| layout == Layout::TablePerKind && line.trim().is_empty());
        for table in blocks.filter_map(|block| Table::parse(cluster, block, layout)) {
            match merged.iter_mut().find(|other| other.lists_same_as(&table)) {
                Some(other) => other.absorb(table),
                None => merged.push(table),
            }
        }
    }
    let texts = merged.into_iter().map(|it| it.render(shows_headers));
    let separator = if shows_headers { "\n\n" } else { "\n" };
    texts.collect::<Vec<_>>().join(separator)
}

/// The lines of `-o name`, each after its cluster.
pub(super) fn merge_names<'a>(outputs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let mut rows = Vec::new();
    for (cluster, text) in outputs {
        rows.extend(text.lines().map(|name| vec![cluster.into(), name.into()]));
    }
    let table = Table {
        header: vec![CLUSTER.into(), "NAME".into()],
        kind: String::new(),
        rows,
    };
    table.render(false)
}

impl Table {
    /// With the cluster as its first column.
    fn parse(cluster: &str, lines: &[&str], layout: Layout) -> Option<Self> {
        let (heading, lines) = lines.split_first()?;
        let starts = column_starts(heading);
        let led_by = |first: &str, line: &str| [vec![first.into()], cells(line, &starts)].concat();
        let header = led_by(CLUSTER, heading);
        let rows: Vec<_> = lines.iter().map(|line| led_by(cluster, line)).collect();
        let kind = kind_prefix(&header, &rows).filter(|_| layout == Layout::TablePerKind);
        let kind = kind.unwrap_or_default().to_owned();
        Some(Self { header, kind, rows })
    }

    /// Columns differ between versions of Kubernetes, and of a custom kind.
    fn lists_same_as(&self, other: &Self) -> bool {
        let has_names = |table: &Self| table.header.iter().any(|title| title == "NAME");
        match (self.kind.is_empty(), other.kind.is_empty()) {
            (false, false) => self.kind == other.kind,
            (true, true) if has_names(self) && has_names(other) => true,
            _ => self.header == other.header,
        }
    }

    fn absorb(&mut self, other: Self) {
        let places = self.make_room_for(&other.header);
        for cells in other.rows {
            let mut row = vec![String::new(); self.header.len()];
            for (cell, &place) in cells.into_iter().zip(&places) {
                row[place] = cell;
            }
            self.rows.push(row);
        }
    }

    /// Where each title's column is. A new one goes after the one that it follows in `titles`.
    fn make_room_for(&mut self, titles: &[String]) -> Vec<usize> {
        let mut places: Vec<usize> = Vec::new();
        for title in titles {
            // Two columns may have one title.
            let is_free = |place: &usize| self.header[*place] == *title && !places.contains(place);
            if let Some(place) = (0..self.header.len()).find(is_free) {
                places.push(place);
                continue;
            }
            let place = places.iter().max().map_or(0, |last| last + 1);
            self.header.insert(place, title.clone());
            for row in self.rows.iter_mut().filter(|row| row.len() > place) {
                row.insert(place, String::new());
            }
            places.push(place);
        }
        places
    }

    fn render(mut self, shows_header: bool) -> String {
        for row in &mut self.rows {
            row.resize(self.header.len(), String::new());
        }
        let header: Vec<_> = self.header.iter().map(String::as_str).collect();
        let text = table::render(&header, self.rows);
        let lines = text.lines().skip(usize::from(!shows_header));
        lines.collect::<Vec<_>>().join("\n")
    }
}

/// "pod", if every name is such as "pod/web".
fn kind_prefix<'a>(header: &[String], rows: &'a [Vec<String>]) -> Option<&'a str> {
    let column = header.iter().position(|title| title == "NAME")?;
    let prefix = |row: &'a Vec<String>| Some(row.get(column)?.split_once('/')?.0);
    let first = prefix(rows.first()?)?;
    let is_common = rows.iter().all(|row| prefix(row) == Some(first));
    is_common.then_some(first)
}

/// In characters, which is how kubectl aligns. A title may have single spaces, as "LAST SEEN".
fn column_starts(heading: &str) -> Vec<usize> {
    let heading: Vec<_> = heading.chars().collect();
    let starts_title = |&at: &usize| heading[at] != ' ' && heading[..at].ends_with(&[' ', ' ']);
    let later = (1..heading.len()).filter(starts_title);
    [0].into_iter().chain(later).collect()
}

fn cells(line: &str, starts: &[usize]) -> Vec<String> {
    let characters: Vec<_> = line.chars().collect();
    let follows_gap = |&at: &usize| match characters.get(..=at) {
        Some([.., ' ', ' ', _]) | None => true,
        Some(_) => at == 0,
    };
    if !starts.iter().all(follows_gap) {
        return unaligned_cells(line, starts.len());
    }
    let ends = starts.iter().skip(1).copied().chain([usize::MAX]);
    let cell = |(&start, end): (&usize, usize)| {
        let text: String = characters.iter().take(end).skip(start).collect();
        text.trim().to_owned()
    };
    starts.iter().zip(ends).map(cell).collect()
}

/// kubectl may widen the columns of a long list after it has printed the header.
fn unaligned_cells(line: &str, columns: usize) -> Vec<String> {
    let mut cells = Vec::new();
    let mut rest = line.trim();
    while cells.len() + 1 < columns
        && let Some((cell, after)) = rest.split_once(GAP)
    {
        cells.push(cell.to_owned());
        rest = after.trim_start();
    }
    cells.push(rest.to_owned());
    cells
}
