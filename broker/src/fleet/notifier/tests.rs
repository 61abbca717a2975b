//! A notifier's record through additions, events, failures and deliveries.

use towline_common::model::states::ApplyOutcome;

use super::*;
use crate::{
    api::error::ApiError,
    fleet::{
        Changes, Tx,
        model::event::Event,
        records::{NotifierFormat, NotifierSpec, NotifierState, NotifierStatus},
        tests::{World, key},
    },
};

fn addition(url: &str, reason: &str, replace: bool) -> Addition {
    Addition {
        spec: NotifierSpec {
            url: url.into(),
            host: "example.com".into(),
            format: NotifierFormat::CloudEvents,
            secret: String::new(),
            reasons: [reason.to_owned()].into(),
        },
        spare_secret: format!("spare for {url}"),
        replace,
    }
}

fn add(world: &mut World, name: &str, addition: Addition) -> Result<ApplyOutcome, ApiError> {
    world.commit(|tx| add_notifier(tx, &key(name), addition))
}

/// Afterwards, `world.changes` are those of this transaction alone.
fn run(world: &mut World, decide: impl FnOnce(&mut Tx)) {
    world.changes = Changes::default();
    let committed = world.commit(|tx| {
        decide(tx);
        Ok(())
    });
    committed.unwrap();
}

/// With the notifier "chat", which is sent Frozen.
fn world() -> World {
    let mut world = World::with_clusters(&[]);
    add(&mut world, "chat", addition("first", "Frozen", false)).unwrap();
    world
}

/// Returns the event's id.
fn happen(world: &mut World, reason: &str) -> u64 {
    let event = Event::new(reason, "").in_workspace(&key("chat").workspace);
    run(world, |tx| tx.record_state(event));
    world.fleet.last_event
}

fn status(world: &World) -> NotifierStatus {
    world.fleet.notifiers[&key("chat")].status.clone()
}

fn subscription(world: &World) -> Subscription {
    Subscription::of(&key("chat"), &world.fleet.notifiers[&key("chat")])
}

/// Begins a message of one event.
fn begin(world: &mut World, through: u64) -> Parcel {
    let parcel = Parcel {
        subscription: subscription(world),
        after: status(world).cursor,
        through,
        events: 1,
        lost: 0,
        is_only_news: false,
    };
    run(world, |tx| begin_message(tx, &parcel));
    parcel
}

#[test]
fn only_a_wanted_event_of_its_own_workspace_touches_the_record() {
    let mut world = world();
    let unwanted = happen(&mut world, "Thawed");
    assert!(world.changes.records.is_empty());
    run(&mut world, |tx| tx.record_state(Event::new("Frozen", "")));
    assert!(world.changes.records.is_empty());

    let first = happen(&mut world, "Frozen");
    happen(&mut world, "Frozen");
    assert_eq!(status(&world).backlog, 2);
    assert!((unwanted..first).contains(&status(&world).cursor));
}

#[test]
fn a_message_is_settled_once_however_many_brokers_send_it() {
    let mut world = world();
    let first = happen(&mut world, "Frozen");
    let second = happen(&mut world, "Frozen");
    let parcel = begin(&mut world, first);
    let rival = begin(&mut world, second);
    assert!(rival.sender_in(&world.fleet).is_none());
    for sent in [&rival, &parcel, &parcel] {
        run(&mut world, |tx| record_delivery(tx, sent));
    }
    assert_eq!(status(&world).cursor, first);
    assert_eq!(status(&world).backlog, 1);
    assert_eq!(status(&world).state(), NotifierState::Ready);
}

#[test]
fn a_failure_is_written_once_and_no_test_hides_it() {
    let mut world = world();
    let first = happen(&mut world, "Frozen");
    let parcel = begin(&mut world, first);
    run(&mut world, |tx| record_failure(tx, &parcel, "400".into()));
    assert_eq!(world.changes.events[0].reason, "NotifierFailing");
    run(&mut world, |tx| record_failure(tx, &parcel, "400".into()));
    assert!(world.changes.is_empty());

    let tested = subscription(&world);
    run(&mut world, |tx| record_test(tx, &tested, None));
    assert_eq!(status(&world).state(), NotifierState::Failing);
    run(&mut world, |tx| record_delivery(tx, &parcel));
    assert_eq!(world.changes.events[0].reason, "NotifierReady");
}

#[test]
fn new_settings_need_replace_and_keep_the_secret_and_the_backlog() {
    let mut world = world();
    let first = happen(&mut world, "Frozen");
    let parcel = begin(&mut world, first);
    let mut again = |url, reason, replace| add(&mut world, "chat", addition(url, reason, replace));
    assert_eq!(again("first", "Frozen", false), Ok(ApplyOutcome::Unchanged));
    let refused = again("second", "Frozen", false);
    assert!(matches!(refused, Err(ApiError::AlreadyExists(_))));
    let refused = again("second", "Thawed", true);
    assert!(matches!(refused, Err(ApiError::Invalid(_))));
    assert_eq!(
        again("second", "Frozen", true),
        Ok(ApplyOutcome::Configured)
    );

    // What the old URL accepted is still owed to the new one.
    run(&mut world, |tx| record_delivery(tx, &parcel));
    assert_eq!(status(&world).backlog, 1);
    let secret = &world.fleet.notifiers[&key("chat")].spec.secret;
    assert_eq!(secret, "spare for first");
}

#[test]
fn a_workspace_has_at_most_twenty() {
    let mut world = world();
    for number in 2..=20 {
        let name = format!("chat-{number}");
        add(&mut world, &name, addition("url", "Frozen", false)).unwrap();
    }
    let refused = add(&mut world, "more", addition("url", "Frozen", false));
    assert!(refused.unwrap_err().to_string().contains("20 notifiers"));
}
