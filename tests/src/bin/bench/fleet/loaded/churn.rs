//! Clusters that join, leave and are relabelled while something else is measured.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use tokio::{
    time::{MissedTickBehavior, interval},
    try_join,
};
use tokio_util::sync::CancellationToken;
use towline_tests::prelude::*;

use crate::fleet::{
    labels::{POOLS, labels_of},
    swarm::{Swarm, cluster_name},
    waits::{retrying, until},
};

/// In each round one cluster joins, one leaves, and one moves to another pool.
pub(super) const ROUND_INTERVAL: Duration = secs(1);
/// The first so many clusters never leave, and keep their labels.
pub(super) const RESIDENTS: usize = 3;

const READY_PAUSE: Duration = Duration::from_millis(50);

/// Serial numbers count up, and the oldest cluster leaves. So those that are connected are the
/// residents and one range.
pub(super) struct Churn {
    oldest: Cell<usize>,
    next: Cell<usize>,
    rounds: Cell<usize>,
    is_joining: Cell<bool>,
    time: Cell<Duration>,
}

impl Churn {
    /// Of a fleet whose connected clusters have the serial numbers below `connected`.
    pub(super) fn new(connected: usize) -> Self {
        Self {
            oldest: Cell::new(RESIDENTS),
            next: Cell::new(connected),
            rounds: Cell::default(),
            is_joining: Cell::default(),
            time: Cell::default(),
        }
    }

    /// Those that have begun.
    pub(super) fn rounds(&self) -> usize {
        self.rounds.get()
    }

    /// Whether a cluster may have its assignments, and no session yet.
    pub(super) fn is_joining(&self) -> bool {
        self.is_joining.get()
    }

    /// A round starts only after the one before, so a slow broker gets fewer.
    pub(super) fn rounds_a_second(&self) -> f64 {
        self.rounds() as f64 / self.time.get().as_secs_f64()
    }

    /// It ends between two rounds, so the fleet keeps its size.
    pub(super) async fn run(
        &self,
        client: &Client,
        swarm: &Swarm,
        stop: &CancellationToken,
    ) -> Result<()> {
        let start = Instant::now();
        let mut ticks = interval(ROUND_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // The first tick is at once, which would count a round too many.
        ticks.reset_after(ROUND_INTERVAL / 2);
        while stop.run_until_cancelled(ticks.tick()).await.is_some() {
            self.round(client, swarm).await?;
        }
        self.time.update(|time| time + start.elapsed());
        Ok(())
    }

    async fn round(&self, client: &Client, swarm: &Swarm) -> Result<()> {
        let leaving = self.oldest.get();
        let joining = self.next.get();
        let moving = fastrand::usize(leaving + 1..joining);
        self.oldest.set(leaving + 1);
        self.next.set(joining + 1);
        self.rounds.update(|rounds| rounds + 1);
        try_join!(
            self.join(client, swarm, joining),
            leave(client, swarm, leaving),
            relabel(client, moving),
        )?;
        Ok(())
    }

    async fn join(&self, client: &Client, swarm: &Swarm, serial: usize) -> Result<()> {
        self.is_joining.set(true);
        swarm.join(serial..serial + 1).await?;
        let name = cluster_name(serial);
        let is_ready = async || {
            let status = retrying(|| client.cluster_status(&name)).await?;
            Ok(status.state == "Ready")
        };
        until(&name, READY_PAUSE, is_ready).await?;
        self.is_joining.set(false);
        Ok(())
    }
}

/// The record goes first, so that the cluster never counts as silent.
async fn leave(client: &Client, swarm: &Swarm, serial: usize) -> Result<()> {
    let request = v1::DeleteClusterRequest {
        name: cluster_name(serial),
        ..Default::default()
    };
    retrying(|| async { Ok(client.clusters().delete_cluster(request.clone()).await?) }).await?;
    swarm.remove(serial).await
}

async fn relabel(client: &Client, serial: usize) -> Result<()> {
    let request = v1::LabelClusterRequest {
        name: cluster_name(serial),
        set: labels_of(fastrand::usize(..POOLS)),
        ..Default::default()
    };
    label(client, request).await
}

/// Confirmed, because in a small fleet one cluster may be most of a Work's.
pub(super) async fn label(client: &Client, mut request: v1::LabelClusterRequest) -> Result<()> {
    request.confirm = true;
    let call = || async {
        // The answer names every cluster that has changed.
        let mut clusters = client.clusters().max_decoding_message_size(usize::MAX);
        Ok(clusters.label_cluster(request.clone()).await?)
    };
    retrying(call).await?;
    Ok(())
}
