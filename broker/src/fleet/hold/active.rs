//! Finds the freezes, pins and closed windows that bear on a cluster or an assignment.

use std::{fmt, sync::Arc};

use towline_common::model::{clock::Time, names::Name, selector};

use super::window::{WindowState, window_state};
use crate::fleet::{
    model::fleet::Fleet,
    records::{Assignment, AssignmentKey, Cluster, Freeze, FreezeKey, Key, Pin, Work},
};

/// One reason why a cluster does not change.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hold<'a> {
    Freeze(&'a Freeze),
    Pin {
        work: &'a Name,
        pin: &'a Pin,
    },
    Window {
        author: &'a str,
        opens: Option<Time>,
    },
}

impl fmt::Display for Hold<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Freeze(freeze) => {
                write!(f, "a freeze of {} by {}", freeze.scope, freeze.author)?;
                if freeze.stop_repair {
                    f.write_str(", with repair stopped,")?;
                }
                match freeze.ends {
                    Some(end) => write!(f, " until {end}: {}", freeze.reason),
                    None => write!(f, " until it is thawed: {}", freeze.reason),
                }
            }
            Self::Pin { work, pin } => {
                let Pin {
                    revision, author, ..
                } = pin;
                write!(
                    f,
                    "a pin of {work} at revision {revision} by {author} until it is unpinned"
                )?;
                match pin.reason.as_str() {
                    "" => Ok(()),
                    reason => write!(f, ": {reason}"),
                }
            }
            Self::Window { author, opens } => {
                write!(f, "a closed window, set by {author}")?;
                match opens {
                    Some(time) => write!(f, ", until {time}"),
                    None => Ok(()),
                }
            }
        }
    }
}

/// A share that its owner has ended waits for nothing that the guest has set.
fn has_a_say(cluster: &Cluster) -> bool {
    !(cluster.removing && cluster.share.is_some())
}

/// The records whose holds count for a cluster as one workspace knows it: its own, and a guest's
/// also the owner's.
fn records_with_a_say<'a>(
    fleet: &'a Fleet,
    cluster: &Key,
) -> impl Iterator<Item = (&'a Key, &'a Arc<Cluster>)> + use<'a> {
    let own = fleet.clusters.get_key_value(cluster);
    let is_guest = own.is_some_and(|(_, record)| record.share.is_some());
    let host = is_guest.then(|| fleet.clusters.get_key_value(&cluster.host()));
    let own = own.filter(|(_, record)| has_a_say(record));
    own.into_iter().chain(host.flatten())
}

/// With `None`, those that are bound to no one cluster.
pub(crate) fn freezes_only_on<'a>(
    fleet: &'a Fleet,
    workspace: &'a Name,
    only_on: Option<&'a Name>,
) -> impl Iterator<Item = (&'a FreezeKey, &'a Freeze)> {
    let from_there = fleet.freezes.range(FreezeKey::first(workspace, only_on)..);
    from_there
        .take_while(move |(key, _)| key.workspace == *workspace && key.only_on.as_ref() == only_on)
        .map(|(key, freeze)| (key, &**freeze))
}

/// Those of a record's own workspace that cover it, for any Work.
pub(crate) fn own_freezes<'a>(
    fleet: &'a Fleet,
    key: &'a Key,
    cluster: &'a Cluster,
) -> impl Iterator<Item = (&'a FreezeKey, &'a Freeze)> {
    let by_labels = freezes_only_on(fleet, &key.workspace, None)
        .filter(|(_, freeze)| selector::matches(&freeze.scope.selector, &cluster.meta.labels));
    let by_name = freezes_only_on(fleet, &key.workspace, Some(&key.name));
    by_labels.chain(by_name).filter(|_| has_a_say(cluster))
}

/// Those that cover some Work of the cluster's workspace there. An owner's freeze of one of its own
/// Works is nothing to a guest.
fn freezes_on<'a>(fleet: &'a Fleet, cluster: &Key) -> Vec<&'a Freeze> {
    if fleet.freezes.is_empty() {
        return Vec::new();
    }
    records_with_a_say(fleet, cluster)
        .flat_map(|(key, record)| own_freezes(fleet, key, record))
        .filter(|(key, freeze)| key.workspace == cluster.workspace || freeze.scope.work.is_none())
        .map(|(_, freeze)| freeze)
        .collect()
}

/// Those that cover a Work on every cluster.
pub(crate) fn freezes_of_work<'a>(
    fleet: &'a Fleet,
    work: &'a Key,
) -> impl Iterator<Item = &'a Freeze> {
    freezes_only_on(fleet, &work.workspace, None)
        .map(|(_, freeze)| freeze)
        .filter(|freeze| freeze.scope.has_every_cluster() && freeze.scope.has_work(&work.name))
}

/// One record's windows at some time.
pub(super) struct Windows<'a> {
    author: &'a str,
    pub(super) state: WindowState,
}

/// Of the records that have any. With `work`, only those that it obeys: a guest's Work cannot
/// ignore the owner's.
pub(super) fn windows_on<'a>(
    fleet: &'a Fleet,
    cluster: &'a Key,
    work: Option<&'a Work>,
    now: Time,
) -> impl Iterator<Item = Windows<'a>> {
    records_with_a_say(fleet, cluster)
        .filter(|(_, record)| !record.settings.windows.is_empty())
        .filter(move |(key, _)| *key != cluster || !work.is_some_and(Work::ignores_windows))
        .map(move |(_, record)| Windows {
            author: &record.windows_author,
            state: window_state(&record.settings.windows, now),
        })
}

fn if_closed(windows: Windows<'_>) -> Option<Hold<'_>> {
    let WindowState::Closed { opens } = windows.state else {
        return None;
    };
    let author = windows.author;
    Some(Hold::Window { author, opens })
}

pub(crate) fn pin_on<'a>(
    fleet: &Fleet,
    at: &AssignmentKey,
    assignment: &'a Assignment,
) -> Option<&'a Pin> {
    let pin = assignment.pin.as_deref()?;
    has_a_say(fleet.clusters.get(&at.cluster)?).then_some(pin)
}

pub(super) fn freezes_over<'a>(
    fleet: &'a Fleet,
    at: &'a AssignmentKey,
) -> impl Iterator<Item = &'a Freeze> {
    let freezes = freezes_on(fleet, &at.cluster).into_iter();
    freezes.filter(|freeze| freeze.scope.has_work(&at.work))
}

pub(crate) fn holds_on_assignment<'a>(
    fleet: &'a Fleet,
    at: &'a AssignmentKey,
    assignment: &'a Assignment,
    now: Time,
) -> Vec<Hold<'a>> {
    let work = fleet.works.get(&at.work_key()).map(Arc::as_ref);
    let freezes = freezes_over(fleet, at).map(Hold::Freeze);
    let pin = pin_on(fleet, at, assignment).map(|pin| Hold::Pin {
        work: &at.work,
        pin,
    });
    let windows = windows_on(fleet, &at.cluster, work, now).filter_map(if_closed);
    freezes.chain(pin).chain(windows).collect()
}

/// With those that hold only one of its Works.
pub(crate) fn holds_on_cluster<'a>(fleet: &'a Fleet, cluster: &'a Key, now: Time) -> Vec<Hold<'a>> {
    let freezes = freezes_on(fleet, cluster).into_iter().map(Hold::Freeze);
    let pins = fleet
        .assignments_on(cluster)
        .filter_map(|(at, assignment)| {
            let pin = pin_on(fleet, at, assignment)?;
            let work = &at.work;
            Some(Hold::Pin { work, pin })
        });
    let windows = windows_on(fleet, cluster, None, now).filter_map(if_closed);
    freezes.chain(pins).chain(windows).collect()
}
