//! What each figure should reach, at the default sizes.

use towline_common::model::text::glob;

use crate::figure::Summary;

enum AtMost {
    /// Times its baseline.
    Ratio(f64),
    /// In its own unit.
    Value(f64),
}

use AtMost::{Ratio, Value};

const TARGETS: &[(&str, AtMost)] = &[
    ("submit to object on the member, p50", Ratio(1.35)),
    ("submit to Healthy, seen by a watcher, p50", Ratio(1.6)),
    ("2000 one-ConfigMap Works at once*", Ratio(1.3)),
    ("member writes an object", Value(1.2)),
    ("agent memory, idle", Value(18.0)),
    ("agent memory, after those Works", Value(30.0)),
    ("agent memory with the add-ons*", Value(40.0)),
    ("a one-line change to a 2 MB Work*", Value(20.0)),
    ("one Work of 10000 objects*", Ratio(1.25)),
    ("agent memory beside*", Value(30.0)),
    ("broker memory, idle", Value(25.0)),
    ("cost of 10000 objects*", Value(10.0)),
    ("Tunnel: GET*, p50", Ratio(2.0)),
    ("Tunnel: list*", Ratio(1.5)),
    (
        "10000 agents: broker memory for each connection, with its Works",
        Value(65.0),
    ),
    ("10000 agents: broker CPU at rest", Value(10.0)),
    ("* agents: commits to the store at rest", Value(0.0)),
    ("10000 agents: one Work to all*", Ratio(1.6)),
    ("10000 agents: broker killed*no Works)", Ratio(1.4)),
    ("*, p99 (baseline: p50 at rest)", Ratio(10.0)),
    (
        "100000 clusters, 50000 connected: memory of the largest broker*",
        Value(3072.0),
    ),
    (
        "100000 clusters, 50000 connected: one Work to all*",
        Ratio(3.0),
    ),
    ("*: a broker lost: * on the others", Value(0.0)),
    ("from 10000 to 100000 clusters*", Value(10.0)),
    ("*: bundles sent again", Value(0.0)),
    ("from 1000 to 10000 agents*", Value(10.0)),
    ("100000 assignments: broker memory*", Value(400.0)),
    ("100000 assignments: one more Work*", Ratio(3.0)),
    ("100000 assignments: broker killed*", Ratio(5.0)),
    ("from 10000 to 100000 assignments*", Value(10.0)),
    ("1 MiB Work to 1000 agents: copies stored", Value(1.0)),
    (
        "1 MiB Work to 1000 agents: broker memory after*",
        Value(200.0),
    ),
    (
        "PostgreSQL, 10000 agents: one Work to all, on two*",
        Ratio(2.0),
    ),
    ("PostgreSQL, 10000 agents: one broker killed*", Value(10.0)),
    ("push to Healthy by webhook*", Ratio(1.5)),
    ("* polls with no new commit: *", Value(0.0)),
    ("a chart for * sets of values: renders", Value(5.0)),
    ("10000 agents: a freeze, until all have it", Ratio(2.0)),
    ("* agents: commits for a freeze or a thaw", Value(1.0)),
    ("10000 closed windows*: CPU at rest*", Ratio(1.0)),
    ("* closed windows*: commits at rest", Value(0.0)),
    ("1000 Works over 1000 clusters, *", Ratio(3.0)),
    ("a join among 10000 clusters*", Ratio(1.0)),
    ("an estimate for 5000 nodes*", Value(50.0)),
];

/// By the median of its runs.
pub(crate) fn verdict(figure: &Summary) -> Option<String> {
    let (limit, is_met) = match TARGETS
        .iter()
        .find(|(pattern, _)| glob(pattern, &figure.what))?
        .1
    {
        Ratio(most) => (format!("{most}x"), figure.ratio?.median <= most),
        Value(most) => (
            format!("{most} {}", figure.unit),
            figure.measured.median <= most,
        ),
    };
    Some(format!(
        "{}: {}",
        limit.trim_end(),
        if is_met { "met" } else { "missed" }
    ))
}
