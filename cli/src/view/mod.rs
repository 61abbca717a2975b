//! Resources as text for people. Nothing here does I/O.

pub(crate) mod assignments;
pub(crate) mod bounds;
pub(crate) mod explain;
pub(crate) mod freezes;
pub(crate) mod holds;
pub(crate) mod images;
mod notifiers;
pub(crate) mod overview;
pub(crate) mod recovery;
pub(crate) mod rollout;
pub(crate) mod rows;
pub(crate) mod shares;
pub(crate) mod sources;
pub(crate) mod table;

use std::time::Duration;

use towline_common::model::{clock::Time, names::Labels, quantity::Quantity, selector};
use towline_proto::v1;

use crate::terminal::clean;

/// "Failed (Conflict): it belongs to another Work".
pub(crate) fn format_state(state: &str, reason: &str, message: &str) -> String {
    let reason = if reason.is_empty() || reason == state {
        String::new()
    } else {
        format!(" ({reason})")
    };
    format!(
        "{state}{reason}{}{message}",
        if message.is_empty() { "" } else { ": " }
    )
}

/// "work/shop configured (dry run)".
pub(crate) fn outcome(name: &str, done: &str, dry_run: bool) -> String {
    format!("{name} {done}{}", if dry_run { " (dry run)" } else { "" })
}

fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let given = fields.into_iter().filter(|(_, value)| !value.is_empty());
    given
        .map(|(name, value)| format!("{:13}{}\n", format!("{name}:"), clean(&value)))
        .collect()
}

/// Fit for a terminal, and with a line break after each.
pub(crate) fn paragraph(lines: &[String]) -> String {
    lines.iter().map(|line| clean(line) + "\n").collect()
}

fn format_duration(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

fn age(time: Option<impl Into<Time>>, now: Time) -> String {
    time.map(|time| format_duration(now.since(time.into())))
        .unwrap_or_default()
}

fn date(time: Option<impl Into<Time>>) -> String {
    time.map(|time| time.into().to_string()).unwrap_or_default()
}

fn pairs(labels: &Labels) -> String {
    labels
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect::<Vec<_>>()
        .join(",")
}

/// What pods request over what is allocatable: "1.5/8".
fn usage(resources: &v1::ClusterResources, name: &str, unit: f64, suffix: &str) -> String {
    let amount = |text: &String| {
        Quantity::parse(text).map(|amount| (amount.milli as f64 / unit / 100.0).round() / 10.0)
    };
    let Some(allocatable) = resources.allocatable.get(name).and_then(amount) else {
        return String::new();
    };
    format!(
        "{}/{allocatable}{suffix}",
        resources
            .allocated
            .get(name)
            .and_then(amount)
            .unwrap_or_default()
    )
}

/// As kubectl writes them.
fn taints(cluster: &v1::Cluster) -> String {
    let text = |v1::Taint { key, value, effect }: &v1::Taint| match value.as_str() {
        "" => format!("{key}:{effect}"),
        _ => format!("{key}={value}:{effect}"),
    };
    cluster
        .spec
        .iter()
        .flat_map(|spec| &spec.taints)
        .map(text)
        .collect::<Vec<_>>()
        .join(",")
}

fn placement(work: &v1::Work) -> String {
    let placement = work
        .spec
        .as_ref()
        .and_then(|spec| spec.placement.clone())
        .unwrap_or_default();
    let format = |selector: Option<v1::LabelSelector>| {
        selector.as_ref().map(selector::format).unwrap_or_default()
    };
    let among = match (
        towline_common::model::text::list_some(placement.clusters),
        format(placement.selector),
    ) {
        (named, selected) if named.is_empty() && selected.is_empty() => "all clusters".into(),
        (named, selected) if named.is_empty() || selected.is_empty() => named + &selected,
        (named, selected) => format!("{named} with {selected}"),
    };
    let preferred: Vec<_> = placement
        .prefer
        .into_iter()
        .map(|it| format(it.selector))
        .collect();
    let division = |division: v1::DivideReplicas| match division.by.as_str() {
        "" => "divided".into(),
        by => format!("divided by {}", by.to_lowercase()),
    };
    let details = [
        ("claiming", format(placement.claim_selector)),
        ("spread by", placement.spread_by),
        (
            "only where it",
            if placement.fit {
                "fits".into()
            } else {
                String::new()
            },
        ),
        ("preferring", preferred.join(", then ")),
        ("failing over after", placement.failover_after),
        (
            "failing over when unhealthy for",
            placement.failover_unhealthy_after,
        ),
        ("rescheduling after", placement.reschedule_after),
        ("failing back after", placement.fail_back_after),
        (
            "replicas",
            placement.divide_replicas.map(division).unwrap_or_default(),
        ),
    ];
    let details = details
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("; {name} {value}"));
    let count = placement
        .count
        .map(|count| format!("{count} of "))
        .unwrap_or_default();
    format!("{count}{among}{}", details.collect::<String>())
}
