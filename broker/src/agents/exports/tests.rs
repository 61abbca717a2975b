//! When a workspace's exports are withdrawn, and when they are not.

use std::{sync::Arc, time::Duration};

use prometheus_client::metrics::gauge::Gauge;
use tokio::time::Instant;
use towline_common::model::{
    exports::{Content, RecordId, ServiceId},
    names::Name,
};

use super::{
    records::Records,
    workspace::{Exporter, Revoked, WorkspaceExports},
};
use crate::fleet::records::Key;

const GRACE: Duration = Duration::from_secs(60);

fn name(text: &str) -> Name {
    Name::label(text).unwrap()
}

/// Connects a cluster that exports one record.
fn connect(
    exports: &mut WorkspaceExports,
    cluster: &str,
    session: u64,
    now: Instant,
) -> Option<Arc<Exporter>> {
    let key = Key {
        workspace: name("default"),
        name: name(cluster),
    };
    let exporter = Arc::new(Exporter {
        cluster: key,
        identity: cluster.into(),
        session,
        is_local: true,
    });
    exports.claim(&exporter, now)?;
    let id = RecordId {
        service: ServiceId::default(),
        cluster: name(cluster),
        slice: None,
    };
    assert!(exports.publish(&exporter, &Records::unit(id, Content::of(&session)), now));
    Some(exporter)
}

fn exporters_at(exports: &mut WorkspaceExports, now: Instant) -> Vec<String> {
    exports.sweep(now, GRACE, &nobody());
    exports
        .records
        .borrow()
        .keys()
        .map(|id| id.cluster.to_string())
        .collect()
}

fn nobody() -> Revoked<'static> {
    Revoked {
        contains: &|_| false,
        new: Default::default(),
    }
}

#[test]
fn a_cluster_that_was_never_heard_is_not_empty_until_the_grace_is_over() {
    let mut exports = WorkspaceExports::new(Gauge::default());
    let start = Instant::now();
    connect(&mut exports, "a", 1, start);
    assert_eq!(
        exports.sweep(start + GRACE / 2, GRACE, &nobody()),
        Some(start + GRACE)
    );
    assert!(exports.is_settled(&name("a")) && !exports.is_settled(&name("b")));
    assert_eq!(exports.sweep(start + GRACE, GRACE, &nobody()), None);
    assert!(exports.is_settled(&name("b")));
}

#[test]
fn silence_counts_only_while_somebody_is_heard() {
    let mut exports = WorkspaceExports::new(Gauge::default());
    let start = Instant::now();
    for exporter in ["a", "b"].map(|cluster| connect(&mut exports, cluster, 1, start).unwrap()) {
        exports.release(&exporter, start);
    }
    let back = start + 10 * GRACE;
    assert_eq!(exporters_at(&mut exports, back), ["a", "b"]);
    connect(&mut exports, "b", 2, back);
    assert_eq!(exporters_at(&mut exports, back + GRACE / 2), ["a", "b"]);
    assert_eq!(exporters_at(&mut exports, back + GRACE), ["b"]);
}

#[test]
fn an_older_session_can_neither_speak_nor_silence() {
    let mut exports = WorkspaceExports::new(Gauge::default());
    let start = Instant::now();
    let old = connect(&mut exports, "a", 1, start).unwrap();
    connect(&mut exports, "a", 2, start).unwrap();
    assert!(
        !exports.publish(&old, &Records::new(), start)
            && connect(&mut exports, "a", 1, start).is_none()
    );
    exports.release(&old, start);
    assert!(!exports.is_silent(&name("a")));
    assert_eq!(exporters_at(&mut exports, start + 2 * GRACE), ["a"]);
}

#[test]
fn a_revoked_cluster_goes_at_once_and_leaves_nothing() {
    let bytes = Gauge::default();
    let start = Instant::now();
    let mut exports = WorkspaceExports::new(bytes.clone());
    let exporter = connect(&mut exports, "a", 1, start).unwrap();
    assert!(bytes.get() > 0);
    exports.sweep(start, GRACE, &nobody());
    let revoked = Revoked {
        contains: &|identity| identity == "a",
        new: ["a"].into(),
    };
    exports.sweep(start, GRACE, &revoked);
    assert!(
        exports.is_empty()
            && bytes.get() == 0
            && !exports.publish(&exporter, &Records::new(), start)
    );
}
