//! What holds clusters and Works, as sentences.

use std::{cmp::Reverse, collections::BTreeMap};

use towline_common::model::{states::HoldKind, text::list_some};
use towline_proto::v1;

use super::bounds::Extent;
use crate::document::Resource;

const HOLDS_SHOWN: usize = 4;

/// A cluster's name, and one thing that holds it.
pub(crate) type Held<'a> = (&'a str, &'a v1::Hold);

pub(crate) fn on_clusters(clusters: &[v1::Cluster]) -> impl Iterator<Item = Held<'_>> {
    clusters.iter().flat_map(|cluster| {
        let holds = cluster.status.iter().flat_map(|status| &status.holds);
        holds.map(|hold| (cluster.name(), hold))
    })
}

pub(crate) fn on_assignments(assignments: &[v1::Assignment]) -> impl Iterator<Item = Held<'_>> {
    assignments.iter().flat_map(|assignment| {
        let cluster = assignment.spec.as_ref().map_or("", |spec| &spec.cluster);
        let holds = assignment.status.iter().flat_map(|status| &status.holds);
        holds.map(move |hold| (cluster, hold))
    })
}

/// One line for each hold, however many clusters it holds. What a person has set comes first.
pub(crate) fn lines<'a>(held: impl Iterator<Item = Held<'a>>, extent: Extent) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (cluster, hold) in held {
        let kinds = [HoldKind::Freeze, HoldKind::Pin, HoldKind::Window];
        let rank = kinds.iter().position(|kind| hold.kind == *kind);
        groups
            .entry((rank, &hold.message))
            .or_default()
            .push(cluster);
    }
    for clusters in groups.values_mut() {
        clusters.sort_unstable();
        clusters.dedup();
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|((rank, _), clusters)| (*rank, Reverse(clusters.len())));
    let lines = groups.into_iter().map(|((_, message), clusters)| {
        let verb = if clusters.len() == 1 { "is" } else { "are" };
        format!("{} {verb} held by {message}", list_some(clusters))
    });
    extent.fit(lines.collect(), HOLDS_SHOWN)
}

pub(crate) fn of_work(work: &v1::Work) -> &[v1::Hold] {
    work.status.as_ref().map_or(&[], |status| &status.holds)
}

/// A freeze of the whole Work is told of even if it is placed on no cluster.
pub(crate) fn lines_of_work(
    work: &v1::Work,
    assignments: &[v1::Assignment],
    extent: Extent,
) -> Vec<String> {
    if assignments.is_empty() {
        return lines_of_works(std::slice::from_ref(work));
    }
    lines(on_assignments(assignments), extent)
}

/// One line for each hold, however many Works it holds.
pub(crate) fn lines_of_works(works: &[v1::Work]) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for work in works {
        for hold in of_work(work) {
            let names = groups.entry(&hold.message).or_default();
            names.push(work.qualified_name());
        }
    }
    let lines = groups
        .into_iter()
        .map(|(message, works)| format!("{}: held by {message}", list_some(works)));
    Extent::Screen.fit(lines.collect(), HOLDS_SHOWN)
}

/// As `cluster set --window` takes it.
pub(crate) fn window(window: &v1::Window) -> String {
    let opening = format!("{} for {}", window.cron, window.duration);
    match window.time_zone.as_str() {
        "" => opening,
        zone => format!("{opening} in {zone}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_hundred_shops_are_one_line_below_a_single_pin() {
        let hold = |kind: HoldKind, message: &str| v1::Hold {
            kind: kind.to_string(),
            message: message.into(),
            ..Default::default()
        };
        let window = hold(HoldKind::Window, "its window");
        let pin = hold(HoldKind::Pin, "a pin");
        let shops: Vec<_> = (100..400).map(|number| format!("s{number}")).collect();
        let closed = shops.iter().map(|shop| (shop.as_str(), &window));
        let held = closed.chain([("s100", &window), ("s399", &pin)]);
        let expected = [
            "s399 is held by a pin",
            "s100, s101, s102, s103, s104 and 295 more are held by its window",
        ];
        assert_eq!(lines(held, Extent::Screen), expected);
    }
}
