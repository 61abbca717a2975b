//! Freezes as rows and as phrases.

use towline_common::model::clock::Time;
use towline_proto::v1;

use super::{date, rows::Row};
use crate::document::Resource;

/// "work/shop on clusters with env=prod".
pub(crate) fn scope(scope: &v1::FreezeScope) -> String {
    let clusters = if !scope.cluster.is_empty() {
        v1::Cluster::qualify(&scope.cluster)
    } else if !scope.label_selector.is_empty() {
        format!("clusters with {}", scope.label_selector)
    } else {
        "every cluster".into()
    };
    match scope.work.as_str() {
        "" => clusters,
        work => format!("{} on {clusters}", v1::Work::qualify(work)),
    }
}

/// What follows "until".
pub(crate) fn end(freeze: &v1::Freeze) -> String {
    match freeze.end_time {
        Some(time) => date(Some(time)),
        None => "thawed".into(),
    }
}

/// As `thaw` takes it.
fn scope_flags(scope: &v1::FreezeScope) -> String {
    let mut flags = Vec::new();
    if scope.all {
        flags.push("--all".into());
    }
    if !scope.cluster.is_empty() {
        flags.push(format!("--cluster {}", scope.cluster));
    }
    if !scope.label_selector.is_empty() {
        flags.push(format!("-l '{}'", scope.label_selector));
    }
    if !scope.work.is_empty() {
        flags.push(format!("--work {}", scope.work));
    }
    flags.join(" ")
}

impl Row for v1::Freeze {
    const COLUMNS: &[&str] = &["SCOPE", "AUTHOR", "SINCE", "UNTIL", "REPAIR", "REASON"];
    const OPTIONAL: &[&str] = &["RECOVERED FROM"];

    fn optional_cells(&self) -> Vec<String> {
        vec![self.recovered_from.clone()]
    }

    fn cells(&self, _: Time) -> Vec<String> {
        vec![
            self.scope.as_ref().map(scope_flags).unwrap_or_default(),
            self.author.clone(),
            date(self.create_time),
            end(self),
            if self.stop_repair { "stopped" } else { "on" }.into(),
            self.reason.clone(),
        ]
    }
}
