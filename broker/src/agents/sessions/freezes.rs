//! Which freezes one agent knows of, and when it must be told anew.

use towline_common::model::clock::Time;
use towline_proto::v1::{FreezeOrder, FreezeOrders};

use crate::fleet::{
    Fleet,
    records::{AssignmentKey, Key},
    session::freeze_orders::{freeze_orders, stop_while_rendering},
};

#[derive(Default)]
pub(super) struct KnownFreezes {
    /// The owner's record of the cluster.
    host: Option<Key>,
    /// Of each order in the last list.
    sequences: Vec<u64>,
    /// Of those among them that stop repair.
    stops: Vec<u64>,
    /// Those whose repair stays stopped until their content has been rendered.
    rendering: Vec<AssignmentKey>,
    /// Set while the agent has yet to be told.
    pub(super) unsent: Option<FreezeOrders>,
}

fn stops_repair(order: &FreezeOrder) -> bool {
    order.freeze.as_ref().is_some_and(|it| it.stop_repair)
}

impl KnownFreezes {
    /// The first list is sent even if it is empty, as the agent may have saved another.
    pub(super) fn of(host: &Key) -> Self {
        Self {
            host: Some(host.clone()),
            unsent: Some(FreezeOrders::default()),
            ..Self::default()
        }
    }

    pub(super) fn awaits_rendering(&self) -> bool {
        !self.rendering.is_empty()
    }

    /// Returns the assignments whose wait for a rendering has ended. Their directives must go with
    /// the list.
    pub(super) fn update(&mut self, fleet: &Fleet) -> Vec<AssignmentKey> {
        let Some(host) = &self.host else {
            return Vec::new();
        };
        let mut orders = freeze_orders(fleet, host, Time::now());
        let stops = orders.iter().filter(|order| stops_repair(order));
        let stops: Vec<_> = stops.map(|order| order.sequence).collect();
        let is_rendered = |at: &mut AssignmentKey| !fleet.unrendered.contains(at);
        let rendered = self.rendering.extract_if(.., is_rendered).collect();
        if self.stops.iter().any(|stop| !stops.contains(stop)) {
            self.rendering.clear();
            for record in fleet.records_of(host) {
                self.rendering.extend(fleet.unrendered_on(&record).cloned());
            }
        }
        self.stops = stops;
        orders.extend(self.rendering.iter().map(stop_while_rendering));
        let sequences: Vec<_> = orders.iter().map(|order| order.sequence).collect();
        if sequences != self.sequences {
            self.sequences = sequences;
            self.unsent = Some(FreezeOrders { orders });
        }
        rendered
    }
}
