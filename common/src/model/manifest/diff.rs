//! Unified diffs of YAML.

use std::time::Duration;

use serde_json::Value;
use similar::TextDiff;

use super::write::to_yaml;

/// For one object: its two sides as YAML, and the diff that is kept of them.
const MAX_YAML_BYTES: usize = 16 << 20;
const MAX_DIFF_BYTES: usize = 256 << 10;
/// For all the objects of one `Differ`.
const MAX_TOTAL_BYTES: usize = 64 << 20;
/// Past this the diff is still right, and may be longer than need be.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// Writes diffs within a bound on them all: indentation can make YAML a hundred times as large as
/// its JSON.
#[derive(Default)]
pub struct Differ {
    /// Of all the sides that it has written.
    yaml_bytes: usize,
}

impl Differ {
    /// A side that does not exist is null. Empty if the two are equal.
    pub fn unified(&mut self, before: &Value, after: &Value) -> String {
        if before == after {
            return String::new();
        }
        let bytes = estimate_yaml_bytes(before, 0) + estimate_yaml_bytes(after, 0);
        if bytes > MAX_YAML_BYTES || self.yaml_bytes + bytes > MAX_TOTAL_BYTES {
            return "\\ Left out: there is too much to show\n".into();
        }
        self.yaml_bytes += bytes;
        let before = side_as_text(before);
        let after = side_as_text(after);
        let diff = TextDiff::configure()
            .timeout(DIFF_TIMEOUT)
            .diff_lines(before.as_str(), after.as_str());
        let text = diff.unified_diff().missing_newline_hint(false).to_string();
        if text.len() <= MAX_DIFF_BYTES {
            return text;
        }
        let kept = &text[..text.floor_char_boundary(MAX_DIFF_BYTES)];
        format!(
            "{kept}\n\\ The diff is cut off at {} KiB\n",
            MAX_DIFF_BYTES >> 10
        )
    }
}

fn side_as_text(side: &Value) -> String {
    if side.is_null() {
        return String::new();
    }
    to_yaml(side).unwrap_or_else(|_| format!("{side:#}\n"))
}

fn estimate_yaml_bytes(value: &Value, indent: usize) -> usize {
    let inside = match value {
        Value::String(text) => text.len() + indent * text.matches('\n').count(),
        Value::Array(items) => items
            .iter()
            .map(|item| estimate_yaml_bytes(item, indent + 2))
            .sum(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| key.len() + estimate_yaml_bytes(field, indent + 2))
            .sum(),
        _ => 0,
    };
    indent + inside + 4
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_that_indentation_would_blow_up_is_not_written_out() {
        let deep = (0..100).fold(json!(vec![0; 100_000]), |inner, _| json!({"k": inner}));
        assert!(
            Differ::default()
                .unified(&json!(null), &deep)
                .contains("Left out")
        );
    }
}
