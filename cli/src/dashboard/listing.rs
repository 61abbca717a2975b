//! Filters, orders and cuts a list down to the rows that a page has in sight. Nothing here does
//! I/O.

use std::collections::BTreeMap;

use prost::{Message, Name};
use serde::Deserialize;
use serde_json::{Value, json};
use towline_common::model::{
    names::Labels,
    selector,
    states::{AWAITING_APPROVAL, AssignmentState, ClusterState, WorkState},
};
use towline_proto::v1;

use crate::{
    document::{self, Resource},
    error::{Error, Result},
};

const MAX_ROWS: usize = 300;

/// A message with a state.
pub(super) trait HasState: Message + Name {
    /// Those that most need attention come first.
    const STATES: &[&str];

    fn state(&self) -> &str;

    /// Whether it goes before the others in its state.
    fn is_urgent(&self) -> bool;

    /// A state that this release does not know comes before all others.
    fn rank(&self) -> (Option<usize>, bool) {
        (
            Self::STATES.iter().position(|state| *state == self.state()),
            !self.is_urgent(),
        )
    }
}

macro_rules! has_state {
    ($kind:ident: $($state:ident),+; $is_urgent:expr) => {
        impl HasState for v1::$kind {
            const STATES: &[&str] = &[$(stringify!($state)),+];

            fn state(&self) -> &str {
                self.status.as_ref().map_or("", |status| &status.state)
            }

            fn is_urgent(&self) -> bool {
                $is_urgent(self)
            }
        }
    };
}

has_state!(
    Cluster: NotReady, Unknown, Pending, Removing, Ready;
    |cluster| awaits_approval(cluster) || is_down_or_diverged(cluster)
);
has_state!(Work: Failed, Degraded, Progressing, Pending, Unknown, Deleting, Healthy; |_| false);
has_state!(Source: Failed, Pending, Suspended, Synced; |_| false);
has_state!(
    Assignment: Failed, Degraded, Diverged, Progressing, Unknown, Deleting, Pending, Healthy;
    |_| false
);

pub(super) fn is_down(cluster: &v1::Cluster) -> bool {
    matches!(
        cluster.state().parse(),
        Ok(ClusterState::NotReady | ClusterState::Unknown)
    )
}

pub(super) fn awaits_approval(cluster: &v1::Cluster) -> bool {
    cluster
        .status
        .as_ref()
        .is_some_and(|status| status.reason == AWAITING_APPROVAL)
}

/// One that holds what the store has lost is Ready, and may have no Work left in the store to fail
/// for it.
pub(super) fn is_down_or_diverged(cluster: &v1::Cluster) -> bool {
    is_down(cluster)
        || cluster
            .status
            .as_ref()
            .is_some_and(|status| status.reason == "Diverged")
}

pub(super) fn has_broken_clusters(work: &v1::Work) -> bool {
    matches!(
        work.state().parse(),
        Ok(WorkState::Failed | WorkState::Degraded)
    )
}

pub(super) fn is_broken(assignment: &v1::Assignment) -> bool {
    matches!(
        assignment.state().parse(),
        Ok(AssignmentState::Failed | AssignmentState::Degraded | AssignmentState::Diverged)
    )
}

pub(super) fn count_by_state<'a, T: HasState + 'a>(
    rows: impl IntoIterator<Item = &'a T>,
) -> BTreeMap<&'a str, usize> {
    let mut counts = BTreeMap::new();
    for row in rows {
        *counts.entry(row.state()).or_default() += 1;
    }
    counts
}

pub(super) fn labels_of(resource: &impl Resource) -> Option<&Labels> {
    resource.metadata().map(|metadata| &metadata.labels)
}

pub(super) fn work_of(assignment: &v1::Assignment) -> &str {
    assignment.spec.as_ref().map_or("", |spec| &spec.work)
}

pub(super) fn cluster_of(assignment: &v1::Assignment) -> &str {
    assignment.spec.as_ref().map_or("", |spec| &spec.cluster)
}

/// A list's filters, and the rows that are in sight.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ListQuery {
    /// A part of the name.
    search: String,
    selector: String,
    state: String,
    offset: usize,
    limit: usize,
}

impl ListQuery {
    /// A test of a row's name and labels.
    pub(super) fn filter(&self) -> Result<impl Fn(&str, Option<&Labels>) -> bool + use<>> {
        let wanted = selector::parse(&self.selector).map_err(Error::usage)?;
        let search = self.search.trim().to_lowercase();
        let none = Labels::new();
        Ok(move |name: &str, labels: Option<&Labels>| {
            name.contains(&search) && selector::matches(&wanted, labels.unwrap_or(&none))
        })
    }

    pub(super) fn select<'a, R: Resource>(
        &self,
        all: impl Iterator<Item = &'a R>,
    ) -> Result<Vec<&'a R>> {
        let is_wanted = self.filter()?;
        Ok(all
            .filter(|row| is_wanted(row.name(), labels_of(*row)))
            .collect())
    }

    /// The offset, moved back if the list has shrunk below it, and the rows from there.
    pub(super) fn window<'a, T>(&self, rows: &'a [T]) -> (usize, &'a [T]) {
        let limit = self.limit.min(MAX_ROWS).min(rows.len());
        let offset = self.offset.min(rows.len() - limit);
        (offset, &rows[offset..offset + limit])
    }

    /// The counts come before the filter by state, as they label its choices.
    pub(super) fn by_attention<T: HasState>(&self, mut rows: Vec<&T>) -> Result<Value> {
        let counts = count_by_state(rows.iter().copied());
        rows.retain(|row| self.state.is_empty() || row.state() == self.state);
        rows.sort_by_cached_key(|row| row.rank());
        let (offset, shown) = self.window(&rows);
        let shown = shown
            .iter()
            .map(|row| document::write(*row))
            .collect::<Result<Vec<_>>>()?;
        Ok(json!({"counts": counts, "total": rows.len(), "offset": offset, "rows": shown}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_stays_inside_a_list_that_has_shrunk() {
        let window = |offset, limit| {
            ListQuery {
                offset,
                limit,
                ..ListQuery::default()
            }
            .window(&[1, 2, 3, 4])
        };
        assert_eq!(window(1, 2), (1, &[2, 3][..]));
        assert_eq!(window(usize::MAX, 2), (2, &[3, 4][..]));
        assert_eq!(window(3, usize::MAX), (0, &[1, 2, 3, 4][..]));
    }
}
