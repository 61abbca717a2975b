//! Leases, on a paused clock.

use std::time::Duration;

use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Lease;
use crate::{
    agents::sessions::Sessions,
    fleet::session::brokers::{LEASE_RENEW_INTERVAL, MISSED_RENEWALS, end_lease},
    state::fixture::{Fixture, key},
};

/// Takes a lease, or renews it.
async fn renew(fixture: &Fixture, id: &str) -> Lease {
    let lease = Lease {
        id: id.into(),
        address: format!("{id}:7443"),
    };
    let renewing = lease.clone();
    let renewal = fixture.state.write_as_broker(move |tx| renewing.renew(tx));
    renewal.await.unwrap();
    lease
}

/// Returns a moment after its start, so that each wait of `LEASE_RENEW_INTERVAL` passes one renewal.
async fn keep(fixture: &Fixture, lease: Lease) -> AbortOnDropHandle<()> {
    let state = fixture.state.clone();
    let task = tokio::spawn(async move {
        lease.keep(&state, &Sessions::default()).await;
    });
    sleep(Duration::from_millis(10)).await;
    AbortOnDropHandle::new(task)
}

fn broker_ids(fixture: &Fixture) -> Vec<String> {
    fixture.state.fleet().brokers.keys().cloned().collect()
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_renewed_at_each_interval_even_after_it_has_lapsed() {
    let fixture = Fixture::start();
    let _keeping = keep(&fixture, renew(&fixture, "a").await).await;
    let renewed = || fixture.state.fleet().brokers["a"].renewed;
    let first = renewed();
    sleep(LEASE_RENEW_INTERVAL / 2).await;
    assert_eq!(renewed(), first);
    sleep(LEASE_RENEW_INTERVAL / 2).await;
    assert!(renewed() > first);

    let lapse = fixture
        .state
        .write_as_broker(|tx| end_lease(tx, &"a".to_owned(), None));
    lapse.await.unwrap();
    sleep(LEASE_RENEW_INTERVAL).await;
    assert_eq!(broker_ids(&fixture), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_broker_goes_after_five_renewals_and_its_clusters_disconnect() {
    let fixture = Fixture::start();
    renew(&fixture, "a").await;
    fixture.connect(&fixture.join("edge").await, "a").await;
    let _keeping = keep(&fixture, renew(&fixture, "b").await).await;
    let is_connected = || fixture.state.fleet().clusters[&key("edge")].agent.connected;

    // The first renewal only sees the other lease.
    sleep(LEASE_RENEW_INTERVAL * MISSED_RENEWALS).await;
    assert_eq!(broker_ids(&fixture), ["a", "b"]);
    assert!(is_connected());
    sleep(LEASE_RENEW_INTERVAL).await;
    assert_eq!(broker_ids(&fixture), ["b"]);
    assert!(!is_connected());
}

#[tokio::test(start_paused = true)]
async fn a_late_renewal_starts_the_count_again() {
    let fixture = Fixture::start();
    let _keeping = keep(&fixture, renew(&fixture, "b").await).await;
    for _ in 0..3 {
        renew(&fixture, "a").await;
        sleep(LEASE_RENEW_INTERVAL * MISSED_RENEWALS).await;
        assert_eq!(broker_ids(&fixture), ["a", "b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_store_counts_against_nobody() {
    let fixture = Fixture::start();
    renew(&fixture, "a").await;
    let _keeping = keep(&fixture, renew(&fixture, "b").await).await;
    sleep(LEASE_RENEW_INTERVAL * MISSED_RENEWALS).await;
    fixture.break_store();
    sleep(LEASE_RENEW_INTERVAL * MISSED_RENEWALS * 2).await;
    fixture.mend_store();
    sleep(LEASE_RENEW_INTERVAL * MISSED_RENEWALS).await;
    assert_eq!(broker_ids(&fixture), ["a", "b"]);
    sleep(LEASE_RENEW_INTERVAL).await;
    assert_eq!(broker_ids(&fixture), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn the_oldest_broker_leads_until_it_leaves() {
    let fixture = Fixture::start();
    let is_leader = |lease: &Lease| lease.is_leader(&fixture.state.fleet());
    assert!(is_leader(&Lease::default()));

    let older = renew(&fixture, "a").await;
    let newer = renew(&fixture, "b").await;
    assert!(is_leader(&older) && !is_leader(&newer));
    older.release(&fixture.state).await;
    assert!(is_leader(&newer));
}
