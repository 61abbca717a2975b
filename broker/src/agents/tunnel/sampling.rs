//! Picks which of one caller's requests get an event of their own, and counts the rest.

use std::collections::HashSet;

use http::{Method, StatusCode};
use towline_common::model::text::{clip, count};

const NAMED_READS: usize = 20;
const NAMED_CHANGES: usize = 60;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Discovery,
    Read,
    /// An upgrade too: an exec can change anything.
    Change,
}

/// What is recorded of a request. Its query is not, as that holds an exec's command line.
pub(super) struct Line {
    kind: Kind,
    request: String,
    /// None if the caller did not wait for it.
    pub(super) status: Option<StatusCode>,
}

impl Line {
    pub(super) fn new(method: &Method, path: &str, is_upgrade: bool) -> Self {
        let kind = match path.split('/').skip(1).take(4).collect::<Vec<_>>()[..] {
            _ if is_upgrade || !method.is_safe() => Kind::Change,
            ["api"]
            | ["api", _]
            | ["apis"]
            | ["apis", _]
            | ["apis", _, _]
            | ["version"]
            | ["openapi", ..] => Kind::Discovery,
            _ => Kind::Read,
        };
        Self {
            kind,
            request: format!("{} {}", clip(method.as_str(), 16), clip(path, 320)),
            status: None,
        }
    }
}

#[derive(Default)]
pub(super) struct Tally {
    /// Messages that wait to be written.
    pub(super) pending: Vec<String>,
    named_reads: HashSet<String>,
    named_changes: usize,
    reads: usize,
    changes: usize,
}

impl Tally {
    pub(super) fn add(&mut self, line: &Line) {
        let message = format!(
            "{}: {}",
            line.request,
            line.status.as_ref().map_or("cancelled", StatusCode::as_str)
        );
        match line.kind {
            Kind::Change if self.named_changes < NAMED_CHANGES => {
                self.named_changes += 1;
                self.pending.push(message);
            }
            Kind::Change => self.changes += 1,
            Kind::Read
                if self.named_reads.len() < NAMED_READS
                    && self.named_reads.insert(message.clone()) =>
            {
                self.pending.push(message);
            }
            Kind::Read | Kind::Discovery => self.reads += 1,
        }
    }

    /// Of the requests that had no event of their own.
    pub(super) fn summary(&self) -> Option<String> {
        let (reads, changes) = (
            count(self.reads, "more read"),
            count(self.changes, "more change"),
        );
        (self.reads + self.changes > 0).then(|| format!("{reads} and {changes}"))
    }
}
