//! Freezes as agents are told them, and as they tell them back.

use std::time::Duration;

use towline_common::model::{clock::Time, names::Name, text::clip};
use towline_proto::v1::{self, FreezeOrder};

use crate::fleet::{
    freeze::{check_reason, freeze_message, read_scope},
    hold::active::own_freezes,
    model::fleet::Fleet,
    records::{AssignmentKey, Freeze, Key},
};

const MAX_AUTHOR_BYTES: usize = 256;
/// As for any duration that a user gives.
const MAX_LEFT: Duration = Duration::from_hours(100 * 366 * 24);
/// Of those in one hello.
const MAX_ORDERS: usize = 1000;

/// All that bear on a cluster, in any workspace. `host` is the owner's record of it.
pub(crate) fn freeze_orders(fleet: &Fleet, host: &Key, now: Time) -> Vec<FreezeOrder> {
    let mut orders = Vec::new();
    if fleet.freezes.is_empty() {
        return orders;
    }
    for record in fleet.records_of(host) {
        let Some(cluster) = fleet.clusters.get(&record) else {
            continue;
        };
        for (key, freeze) in own_freezes(fleet, &record, cluster) {
            orders.push(FreezeOrder {
                workspace: key.workspace.to_string(),
                freeze: Some(freeze_message(key, freeze)),
                sequence: freeze.sequence,
                ends_in: freeze.ends.and_then(|end| end.since(now).try_into().ok()),
            });
        }
    }
    orders
}

/// Keeps repair stopped for a Work whose next content is being rendered. Otherwise a thaw would
/// have the agent put the old content back over a hand edit, just before the new one comes.
pub(crate) fn stop_while_rendering(at: &AssignmentKey) -> FreezeOrder {
    let scope = v1::FreezeScope {
        work: at.work.to_string(),
        ..Default::default()
    };
    let freeze = v1::Freeze {
        scope: Some(scope),
        reason: "its next content is being rendered".into(),
        stop_repair: true,
        ..Default::default()
    };
    FreezeOrder {
        workspace: at.cluster.workspace.to_string(),
        freeze: Some(freeze),
        ..Default::default()
    }
}

/// Leaves out those that no broker could have sent.
pub(crate) fn read_freeze_orders(orders: Vec<FreezeOrder>, now: Time) -> Vec<(Name, Freeze)> {
    let orders = orders.into_iter().take(MAX_ORDERS);
    orders.filter_map(|order| read_order(order, now)).collect()
}

fn read_order(order: FreezeOrder, now: Time) -> Option<(Name, Freeze)> {
    let freeze = order.freeze?;
    check_reason(&freeze.reason).ok()?;
    let ends_in = order.ends_in.map(Duration::try_from).transpose().ok()?;
    let read = Freeze {
        scope: read_scope(freeze.scope).ok()?,
        author: clip(&freeze.author, MAX_AUTHOR_BYTES),
        reason: freeze.reason,
        stop_repair: freeze.stop_repair,
        created: now.min(freeze.create_time?.into()),
        ends: ends_in.map(|left| now + left.min(MAX_LEFT)),
        sequence: order.sequence,
    };
    Some((Name::label(&order.workspace).ok()?, read))
}
