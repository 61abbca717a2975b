//! When the windows of watched clusters next open or close. That changes views, and no record.

use std::collections::BTreeSet;

use towline_common::model::clock::Time;

use crate::fleet::{
    Fleet,
    hold::window::{WindowState, window_state},
    records::Key,
};

/// Each cluster with a time, the earliest first.
#[derive(Default)]
pub(super) struct WindowTurns(BTreeSet<(Time, Key)>);

impl WindowTurns {
    /// Notes the first turn after `since` of each cluster's windows, and of its owner's.
    pub(super) fn note<'a>(
        &mut self,
        fleet: &Fleet,
        clusters: impl Iterator<Item = &'a Key>,
        since: Time,
    ) {
        for cluster in BTreeSet::from_iter(clusters) {
            for key in BTreeSet::from([cluster.clone(), cluster.host()]) {
                let turn = next_turn(fleet, &key, since).filter(|turn| *turn > since);
                self.0.extend(turn.map(|turn| (turn, cluster.clone())));
            }
        }
    }

    /// Never returns if there is none.
    pub(super) async fn wait_for_next(&self) {
        match self.0.first() {
            Some((turn, _)) => tokio::time::sleep(turn.since(Time::now())).await,
            None => std::future::pending().await,
        }
    }

    pub(super) fn take_due(&mut self, now: Time) -> Vec<Key> {
        let mut clusters = Vec::new();
        while self.0.first().is_some_and(|(turn, _)| *turn <= now) {
            clusters.extend(self.0.pop_first().map(|(_, cluster)| cluster));
        }
        clusters
    }
}

fn next_turn(fleet: &Fleet, cluster: &Key, since: Time) -> Option<Time> {
    match window_state(&fleet.clusters.get(cluster)?.settings.windows, since) {
        WindowState::Open { until } => until,
        WindowState::Closed { opens } => opens,
    }
}
