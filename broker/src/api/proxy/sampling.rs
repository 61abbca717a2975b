//! Picks which of one caller's requests get an event of their own, and counts the rest.

use std::collections::HashSet;

use http::{StatusCode, header::UPGRADE, request::Parts};
use towline_common::model::text::{clip, count};

const MAX_NAMED_READS: usize = 20;
const MAX_NAMED_CHANGES: usize = 60;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Discovery,
    Read,
    /// An upgrade too: an exec can change anything.
    Change,
}

/// What is recorded of a request. Its query is not, as that holds an exec's command line.
pub(super) struct RequestSummary {
    kind: Kind,
    method_and_path: String,
    /// None if the caller did not wait for it.
    pub(super) status: Option<StatusCode>,
}

impl RequestSummary {
    /// `path` is the one on the member.
    pub(super) fn new(head: &Parts, path: &str) -> Self {
        let method = &head.method;
        let is_upgrade = head.headers.contains_key(UPGRADE);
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
            method_and_path: format!("{} {}", clip(method.as_str(), 16), clip(path, 320)),
            status: None,
        }
    }
}

/// One caller's requests to one cluster, within one window.
#[derive(Default)]
pub(super) struct Sampler {
    /// Messages that wait to be written.
    pub(super) pending: Vec<String>,
    named_reads: HashSet<String>,
    named_changes: usize,
    /// Those that had no event of their own.
    reads: usize,
    changes: usize,
}

impl Sampler {
    pub(super) fn add(&mut self, request: &RequestSummary) {
        let message = format!(
            "{}: {}",
            request.method_and_path,
            request
                .status
                .as_ref()
                .map_or("cancelled", StatusCode::as_str)
        );
        match request.kind {
            Kind::Change if self.named_changes < MAX_NAMED_CHANGES => {
                self.named_changes += 1;
                self.pending.push(message);
            }
            Kind::Change => self.changes += 1,
            Kind::Read
                if self.named_reads.len() < MAX_NAMED_READS
                    && !self.named_reads.contains(&message) =>
            {
                self.named_reads.insert(message.clone());
                self.pending.push(message);
            }
            Kind::Read | Kind::Discovery => self.reads += 1,
        }
    }

    /// Of the requests that had no event of their own.
    pub(super) fn summary(&self) -> Option<String> {
        if self.reads + self.changes == 0 {
            return None;
        }
        let reads = count(self.reads, "more read");
        let changes = count(self.changes, "more change");
        Some(format!("{reads} and {changes}"))
    }
}
