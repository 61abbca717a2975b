//! Decisions about Works and clusters, through whole histories.

use proptest::{prelude::*, test_runner::RngSeed};
use towline_common::{
    model::{
        bundle::Digest,
        clock::Time,
        selector,
        states::{AssignmentState, WorkState},
    },
    runtime::refusal::Refusal,
};
use towline_proto::v1;

use super::world::{World, key, spec};
use crate::{
    api::error::ApiError,
    fleet::{
        auth::approval::deny_cluster,
        brake::checks::Confirmed,
        cluster::{
            remove::{Workloads, delete_cluster},
            settings::configure_clusters,
        },
        model::{
            error::DecisionError,
            fleet::Fleet,
            held_work::HeldWork,
            replay::{Commit, Record, replay_commits},
        },
        records::{DeleteRequest, Desired},
        recovery::resolve::resolve_for_broker,
        session::{
            lifecycle::{Hello, open_session},
            report::record_update,
            update::StatusUpdate,
        },
        work::{delete::delete_work, settings::edit_settings},
    },
};

#[test]
fn a_work_takes_the_first_state_that_fits() {
    let mut world = World::with_clusters(&["a", "b"]);
    world.apply("web", "env=none", &["one"], "", false).unwrap();
    assert_eq!(world.state("web"), WorkState::Pending);
    world.apply("web", "", &["one"], "", false).unwrap();
    world.disconnect("b", world.agents["b"].1);
    assert_eq!(world.state("web"), WorkState::Progressing);
    world.answer("a", "web", AssignmentState::Healthy);
    assert_eq!(world.state("web"), WorkState::Unknown);
    world.connect("b");
    world.answer("b", "web", AssignmentState::Failed);
    assert_eq!(world.state("web"), WorkState::Failed);
    world.answer("b", "web", AssignmentState::Healthy);
    assert_eq!(world.state("web"), WorkState::Healthy);
    world.apply("web", "", &["two"], "", false).unwrap();
    assert_eq!(
        world.state("web"),
        WorkState::Progressing,
        "the old revision's health counts for nothing"
    );
}

#[test]
fn what_is_said_twice_is_stored_once() {
    let mut world = World::with_clusters(&["a"]);
    world.apply("web", "", &["one", "two"], "", false).unwrap();
    world.answer("a", "web", AssignmentState::Healthy);
    let sequence = world.fleet.sequence;
    world.apply("web", "", &["two", "one"], "", false).unwrap();
    world.answer("a", "web", AssignmentState::Healthy);
    assert_eq!(world.fleet.sequence, sequence);
}

#[test]
fn an_old_session_can_neither_report_nor_mark_the_new_one_silent() {
    let mut world = World::with_clusters(&["a"]);
    let (identity, old) = world.agents["a"].clone();
    world.connect("a");
    world.disconnect("a", old);
    assert!(world.fleet.clusters[&key("a")].agent.connected);
    assert_eq!(
        world.commit(|tx| record_update(tx, &identity, old, StatusUpdate::default())),
        Err(DecisionError::SessionSuperseded.into())
    );
}

#[test]
fn the_brake_holds_past_half_and_leaves_nothing_behind() {
    let mut world = World::with_clusters(&["a", "b"]);
    world.apply("web", "env!=off", &["one"], "", false).unwrap();
    world.label("a", "off", false).unwrap();
    let sequence = world.fleet.sequence;
    assert!(matches!(
        world.label("b", "off", false),
        Err(ApiError::Refused(Refusal::NeedsConfirmation, _))
    ));
    assert!(matches!(
        world.apply("web", "env!=off", &[], "", false),
        Err(ApiError::Refused(Refusal::NeedsConfirmation, _))
    ));
    assert_eq!(world.fleet.sequence, sequence);
    world.label("b", "off", true).unwrap();
    assert!(world.directive("b", "web").tombstone.is_some());
}

#[test]
fn a_keep_that_a_cluster_slept_through_travels_until_it_has_cleaned_up() {
    let mut world = World::with_clusters(&["a"]);
    world
        .apply("web", "", &["one", "two"], "Keep", false)
        .unwrap();
    world.apply("web", "", &["one"], "", false).unwrap();
    world
        .apply("web", "", &["one", "three"], "", false)
        .unwrap();
    let departures = world.directive("a", "web").departures;
    assert_eq!(
        departures
            .iter()
            .map(|left| (&*left.name, &*left.deletion))
            .collect::<Vec<_>>(),
        [("two", "Keep")]
    );
    world.answer("a", "web", AssignmentState::Healthy);
    world.apply("web", "", &["one"], "", false).unwrap();
    assert!(world.fleet.works[&key("web")].history.departures.is_empty());
}

#[test]
fn a_tombstone_keeps_what_it_was_sent_to_keep_when_the_work_is_made_again_elsewhere() {
    let mut world = World::with_clusters(&["a", "b"]);
    world.label("b", "new", false).unwrap();
    world.apply("web", "!env", &["one"], "Keep", false).unwrap();
    world
        .commit(|tx| {
            delete_work(
                tx,
                &key("web"),
                DeleteRequest {
                    keep_resources: false,
                    forced: false,
                },
                "",
            )
        })
        .unwrap();
    world.apply("web", "env=new", &["one"], "", false).unwrap();
    let directive = world.directive("a", "web");
    assert_eq!(
        (
            directive.tombstone.is_some(),
            &*directive.departures[0].deletion
        ),
        (true, "Keep")
    );
    assert!(world.directive("b", "web").departures.is_empty());
}

#[test]
fn sessions_that_never_catch_up_do_not_keep_a_cluster_green() {
    let mut world = World::with_clusters(&["a"]);
    let (identity, old) = world.agents["a"].clone();
    let hello = Hello {
        freezes: Vec::new(),
        member_uid: "a".into(),
        agent_version: String::new(),
        capabilities: Default::default(),
        certificate_expiry: Time(9),
        broker: String::new(),
    };
    world
        .commit(|tx| open_session(tx, &identity, hello, &Default::default()))
        .unwrap();
    world.disconnect("a", old);
    assert!(!world.fleet.clusters[&key("a")].agent.connected);
}

#[test]
fn ten_revisions_are_kept_and_older_bundles_go() {
    let mut world = World::with_clusters(&[]);
    for revision in 0..12 {
        world
            .apply("web", "", &[&format!("m{revision}")], "", false)
            .unwrap();
    }
    assert_eq!(
        (
            world.fleet.works[&key("web")].latest.number,
            world.fleet.bundle_uses.len()
        ),
        (12, 10)
    );
    assert_eq!(
        world
            .changes
            .bundles
            .values()
            .filter(|bundle| bundle.is_none())
            .count(),
        2
    );
}

#[test]
fn the_brake_names_every_work_that_one_confirmation_would_cover() {
    let mut world = World::with_clusters(&["a"]);
    world
        .apply_all(
            [("web", spec("", &["one"])), ("api", spec("", &["two"]))],
            false,
        )
        .unwrap();
    let refusal = world
        .apply_all(
            [("web", spec("", &[])), ("api", spec("env=none", &["two"]))],
            false,
        )
        .unwrap_err();
    assert!(
        ["empty work \"web\"", "take work \"api\""]
            .iter()
            .all(|words| refusal.to_string().contains(words))
    );
}

#[test]
fn a_denied_cluster_leaves_no_secrets_to_the_next_holder_of_its_name() {
    let mut world = World::with_clusters(&[]);
    world.ask_to_join(
        "a",
        "a",
        v1::JoinGrant {
            manual_approval: true,
            ..Default::default()
        },
    );
    let secrets = v1::ConfigureClusterRequest {
        set_secrets: [("db".into(), "x".into())].into(),
        ..Default::default()
    };
    world
        .commit(|tx| configure_clusters(tx, &[key("a")], secrets))
        .unwrap();
    world.commit(|tx| deny_cluster(tx, &key("a"), "")).unwrap();
    assert!(world.fleet.secrets.is_empty() && world.fleet.clusters.is_empty());
}

#[test]
fn a_follower_keeps_track_of_a_cluster_that_changes_its_name_in_one_commit() {
    let mut world = World::with_clusters(&["z"]);
    let follower = world.follower.clone();
    world
        .commit(|tx| delete_cluster(tx, &key("z"), Workloads::Keep, ""))
        .unwrap();
    world.ask_to_join("a", "z", Default::default());
    let record = |name| {
        Record::Cluster(
            key(name),
            world
                .fleet
                .clusters
                .get(&key(name))
                .map(|it| (**it).clone().into()),
        )
    };
    let commit = Commit {
        sequence: world.fleet.sequence,
        last_event: None,
        records: vec![record("a"), record("z")],
    };
    assert_eq!(
        replay_commits(&follower, vec![commit]).0.members.get("z"),
        Some(&key("a"))
    );
}

#[test]
fn overruling_one_work_covers_a_cluster_that_wakes_later_and_no_other_work() {
    let mut world = World::with_clusters(&["awake", "asleep"]);
    world
        .apply_all(
            [("web", spec("", &["one"])), ("api", spec("", &["two"]))],
            false,
        )
        .unwrap();
    let lost = HeldWork {
        sequence: world.fleet.sequence + 1,
        revision: 2,
        digest: Some(Digest::of(b"lost")),
    };
    for cluster in ["awake", "asleep"] {
        world.held.insert(
            cluster.into(),
            [(key("web"), lost.clone()), (key("api"), lost.clone())].into(),
        );
    }
    world.now = Time(lost.sequence + 100);
    world.restart();
    world.connect("awake");
    world.run(|tx| resolve_for_broker(tx, &[key("web")]));
    world.connect("asleep");
    let diverged = |work| {
        world
            .fleet
            .state_counts(&key(work))
            .of(AssignmentState::Diverged)
    };
    assert_eq!((diverged("web"), diverged("api")), (0, 2));
    assert!(world.directive("asleep", "web").sequence > lost.sequence);
}

/// `web` has left cluster a, whose agent then says that it holds it.
fn revived(leave: impl FnOnce(&mut World)) -> World {
    let mut world = World::with_clusters(&["a", "b"]);
    world.apply("web", "env!=off", &["one"], "", false).unwrap();
    let had = world.directive("a", "web");
    leave(&mut world);
    for cluster in ["a", "b"] {
        world.answer(cluster, "web", AssignmentState::Healthy);
    }
    let held = HeldWork {
        sequence: had.sequence,
        revision: had.revision,
        digest: had.digest.parse().ok(),
    };
    world.held.insert("a".into(), [(key("web"), held)].into());
    world.connect("a");
    world
}

#[test]
fn a_deleted_work_that_a_member_s_restore_brings_back_is_shown_and_stands_still_until_somebody_decides()
 {
    let mut world = revived(|world| world.delete("web"));
    let directive = world.directive("a", "web");
    assert!(directive.suspend && directive.tombstone.unwrap().as_held);
    assert_eq!(
        world.assignment("a", "web").status.unwrap().reason,
        "Revived"
    );
    world.label("a", "on", false).unwrap();
    assert!(world.directive("a", "web").suspend);
    world.delete("web");
    assert!(!world.directive("a", "web").suspend);
    world.answer("a", "web", AssignmentState::Healthy);
    assert!(world.fleet.works.is_empty());

    let mut world = revived(|world| world.delete("web"));
    world
        .apply("web", "env=elsewhere", &["two"], "", false)
        .unwrap();
    let directive = world.directive("a", "web");
    assert!(!directive.suspend && directive.tombstone.unwrap().keep_resources);
}

#[test]
fn a_work_that_comes_back_on_a_cluster_that_it_had_left_is_removed_again() {
    let world = revived(|world| world.label("a", "off", false).unwrap());
    let directive = world.directive("a", "web");
    assert!(!directive.suspend && !directive.tombstone.unwrap().keep_resources);
}

const CLUSTERS: [&str; 3] = ["a", "b", "c"];

/// Kinds 0 to 2 are what users do, and the others what agents do.
fn take_step(world: &mut World, kind: u8, first: usize, second: usize) {
    let values = ["x1", "x2", "x3"];
    let cluster = CLUSTERS[first];
    let work = ["u", "v", "w"][second];
    // A refusal is part of a history like any other outcome, so results are dropped.
    match kind {
        0 => {
            let selector = format!("env!={}", values[first]);
            drop(world.apply(work, &selector, &[cluster], "", second == 0));
        }
        1 => drop(world.label(cluster, values[second], first == 0)),
        2 => {
            let request = DeleteRequest {
                keep_resources: false,
                forced: first == 0,
            };
            drop(world.commit(|tx| delete_work(tx, &key(work), request, "")));
        }
        3 => world.disconnect(cluster, world.agents[cluster].1),
        4 => {
            world.connect(cluster);
        }
        5 => world.answer(cluster, work, AssignmentState::Healthy),
        _ => world.answer(cluster, work, AssignmentState::Failed),
    }
}

fn running(fleet: &Fleet) -> usize {
    let assignments = fleet.assignments.values();
    assignments
        .filter(|it| matches!(it.desired, Desired::Run { .. }) && !it.retained)
        .count()
}

fn assert_consistent(fleet: &Fleet) {
    for (key, work) in &fleet.works {
        let counts = fleet.state_counts(key);
        let assignments: Vec<_> = fleet
            .assignments
            .iter()
            .filter(|(at, _)| at.work == key.name)
            .collect();
        for state in AssignmentState::ALL {
            let in_state = assignments
                .iter()
                .filter(|(at, assignment)| fleet.assignment_state(at, assignment) == *state);
            assert_eq!(counts.of(*state) as usize, in_state.count());
        }
        let wanted = work.placement().selector.as_ref().unwrap();
        let matching = fleet.clusters.values().filter(|cluster| {
            work.deletion.is_none() && selector::matches(wanted, &cluster.meta.labels)
        });
        assert_eq!(counts.targets() as usize, matching.count());
        assert!(
            work.deletion.is_none() || !assignments.is_empty(),
            "a deleted Work goes with its last tombstone"
        );
    }
    assert!(
        fleet
            .assignments
            .keys()
            .all(|at| fleet.works.contains_key(&at.work_key()))
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn counts_and_placements_hold_through_any_history(
        steps in prop::collection::vec((0..7u8, 0..3usize, 0..3usize), 0..60),
    ) {
        let mut world = World::with_clusters(&CLUSTERS);
        for (kind, first, second) in steps {
            let before = running(&world.fleet);
            take_step(&mut world, kind, first, second);
            prop_assert!(
                kind < 3 || running(&world.fleet) == before,
                "neither silence nor a report removes anything"
            );
            assert_consistent(&world.fleet);
        }
    }
}

#[test]
fn an_apply_overrules_a_diverged_cluster_and_a_patch_does_not() {
    let mut world = World::with_clusters(&["a", "b"]);
    world.apply("web", "", &["one"], "", false).unwrap();
    world.answer_because("a", "web", AssignmentState::Diverged, "Diverged");
    let diverged = |world: &World| {
        world
            .fleet
            .state_counts(&key("web"))
            .of(AssignmentState::Diverged)
    };
    let decided = world.fleet.works[&key("web")].decided;

    let suspend = |work: &v1::Work| {
        let mut work = work.clone();
        work.spec.get_or_insert_default().suspend = true;
        Ok(work)
    };
    world
        .commit(|tx| edit_settings(tx, &key("web"), "", Confirmed::No, suspend))
        .unwrap();
    assert!(world.directive("b", "web").suspend);
    assert_eq!(diverged(&world), 1);
    assert_eq!(world.fleet.works[&key("web")].decided, decided);

    world.apply("web", "", &["one"], "", false).unwrap();
    assert_eq!(diverged(&world), 0);
}
