//! What differs between two revisions of a Work, as the broker tells it, cut to what a page can
//! show. The broker hides Secrets' values from every role.

use serde::Deserialize;
use serde_json::{Value, json};
use towline_common::model::{manifest::ObjectId, text::clip};
use towline_proto::v1;

use crate::{
    client::{Client, LONG_CALL_TIMEOUT},
    error::{Error, Result},
};

/// The title of all in a revision that is not a manifest.
const SETTINGS: &str = "Settings of the Work";
/// A revision may hold 64 MiB, which no browser should be given to lay out.
const MAX_LINES: usize = 5000;
const MAX_LINE_BYTES: usize = 2000;

#[derive(Deserialize)]
pub(super) struct RevisionRange {
    name: String,
    /// Without it, the comparison is with nothing.
    #[serde(default)]
    from: u32,
    to: u32,
}

#[derive(Default)]
struct Comparison {
    parts: Vec<Value>,
    /// With the parts that there was no room for.
    total: usize,
    lines: usize,
}

impl Comparison {
    fn add(&mut self, title: &str, change: &str, diff: &str) {
        self.total += 1;
        let room = MAX_LINES.saturating_sub(self.lines);
        // The title takes a line too.
        self.lines += 1 + diff.lines().count();
        if room > 0 {
            let lines = diff.lines().take(room - 1);
            let lines: Vec<_> = lines.map(|line| clip(line, MAX_LINE_BYTES)).collect();
            let part = json!({"title": title, "change": change, "lines": lines});
            self.parts.push(part);
        }
    }

    fn add_object(&mut self, object: v1::ObjectDiff) {
        let change = match object.action.as_str() {
            "Create" => "added",
            "Prune" => "removed",
            _ => "changed",
        };
        let id = ObjectId {
            group: object.group,
            kind: object.kind,
            name: object.name,
            namespace: object.namespace,
        };
        self.add(&id.to_string(), change, &object.diff);
    }

    fn into_page(self) -> Value {
        json!({"total": self.total, "parts": self.parts, "isCut": self.lines > MAX_LINES})
    }
}

pub(super) async fn changes(client: &Client, range: RevisionRange) -> Result<Value> {
    let request = v1::DiffRevisionsRequest {
        workspace: client.workspace(),
        name: range.name,
        from: range.from,
        to: range.to,
    };
    let mut stream = client
        .call_with_timeout(LONG_CALL_TIMEOUT, async |api| {
            api.previews().diff_revisions(request).await
        })
        .await?;
    let mut comparison = Comparison::default();
    while let Some(message) = stream.message().await.map_err(Error::Broker)? {
        if !message.settings.is_empty() {
            let change = if range.from == 0 { "added" } else { "changed" };
            comparison.add(SETTINGS, change, &message.settings);
        }
        for object in message.objects {
            comparison.add_object(object);
        }
    }
    Ok(comparison.into_page())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comparison_says_that_it_is_cut_only_when_a_line_is_missing() {
        let full = || {
            let mut comparison = Comparison::default();
            comparison.add("first", "added", &"+line\n".repeat(MAX_LINES - 1));
            comparison
        };
        assert_eq!(full().into_page()["isCut"], false);

        let mut longer = full();
        longer.add("second", "added", "+line\n");
        let page = longer.into_page();
        assert_eq!(page["isCut"], true);
        assert_eq!(page["total"], 2);
        assert_eq!(page["parts"].as_array().unwrap().len(), 1);
    }
}
