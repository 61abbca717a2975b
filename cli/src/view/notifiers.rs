//! Notifiers as rows of a table.

use towline_common::model::clock::Time;
use towline_proto::v1;

use super::{age, rows::Row};

impl Row for v1::Notifier {
    const COLUMNS: &[&str] = &["NAME", "STATE", "SINCE", "BACKLOG", "FORMAT", "HOST"];
    const WIDE: &[&str] = &["LAST SENT", "SIGNED", "REASONS"];
    const OPTIONAL: &[&str] = &["LOST", "MESSAGE"];

    fn cells(&self, now: Time) -> Vec<String> {
        let metadata = self.metadata.clone().unwrap_or_default();
        let status = self.status.clone().unwrap_or_default();
        let reasons = if self.default_reasons {
            "default".into()
        } else {
            self.reasons.join(",")
        };
        vec![
            metadata.name,
            status.state,
            age(status.since, now),
            status.backlog.to_string(),
            self.format.clone(),
            self.host.clone(),
            age(status.last_delivery_time, now),
            self.signed.to_string(),
            reasons,
        ]
    }

    fn optional_cells(&self) -> Vec<String> {
        let status = self.status.clone().unwrap_or_default();
        let lost = match status.lost {
            0 => String::new(),
            lost => lost.to_string(),
        };
        vec![lost, status.message]
    }
}
