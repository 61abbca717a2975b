//! What a database must do for several brokers.

use std::{sync::mpsc, thread, time::Duration};

use towline_tests::{Direction, Relay, WAIT_TIMEOUT};

use super::*;
use crate::fleet::model::replay::replay_commits;

async fn relayed() -> (postgres::Postgres, Relay, Postgres) {
    let server = postgres::Postgres::start().await.unwrap();
    let relay = Relay::start(server.address()).unwrap();
    let database = Postgres::open(&postgres::Postgres::url_at(relay.address()), 100).unwrap();
    (server, relay, database)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_broker_hears_of_the_others_commits_and_replays_them() {
    let backend = Backend::postgres().await;
    let writer = backend.open();
    let follower = backend.open();
    let (wake, woken) = mpsc::channel();
    follower.listen(move |_| wake.send(()).unwrap_or_default());
    woken.recv_timeout(WAIT_TIMEOUT).unwrap();
    let missed = follower.commits_since(0, LockMode::NoLock);
    assert!(matches!(missed, Ok(Some(commits)) if commits.is_empty()));

    let mut world = stored_world(&writer);
    woken.recv_timeout(WAIT_TIMEOUT).unwrap();
    let first = world.fleet.clone();
    world
        .apply("other", "", &["object"], "Keep", false)
        .unwrap();
    writer.commit(&first, &world.fleet, &world.changes).unwrap();
    for (known, count) in [(&Fleet::default(), 2), (&first, 1)] {
        let Ok(Some(commits)) = follower.commits_since(known.sequence, LockMode::NoLock) else {
            panic!("no commits")
        };
        let decode = |commit| follower.decode_commit(commit).unwrap();
        let commits: Vec<_> = commits.into_iter().map(decode).collect();
        assert_eq!(commits.len(), count);
        assert_eq!(
            commits[count - 1].last_event,
            world.changes.events.last().map(|event| event.id)
        );
        assert_eq!(
            shown(&replay_commits(known, commits).0),
            shown(&world.fleet)
        );
    }
    assert!(matches!(
        follower.commits_since(first.sequence - 1, LockMode::NoLock),
        Ok(None)
    ));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn writers_that_start_together_migrate_once_and_take_turns() {
    let backend = Backend::postgres().await;
    thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                let database = backend.open().database;
                let mut known = 0;
                for round in 0..20 {
                    known = database
                        .commits_since(known, LockMode::Lock)
                        .unwrap()
                        .unwrap()
                        .last()
                        .map_or(known, |last| last.sequence);
                    if round % 2 == 0 {
                        database.commit(&step(known)).unwrap();
                    } else {
                        database.release();
                    }
                }
            });
        }
    });
    assert_eq!(backend.open().database.sequence().unwrap(), 40);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_log_keeps_the_last_minutes_and_then_only_so_many_bytes() {
    let backend = Backend::postgres().await;
    let database = backend.open().database;
    let start = towline_common::model::clock::Time::now().0;
    let commit_noise = |from: u64, to: u64| {
        let mut noise = vec![0; 4 << 20];
        fastrand::Rng::with_seed(to).fill(&mut noise);
        let rows = vec![row("large", Some(noise))];
        let batch = Batch {
            rows,
            to,
            ..step(from)
        };
        database.commit(&batch).unwrap();
    };
    let missed = |sequence| {
        let commits = database.commits_since(sequence, LockMode::NoLock).unwrap();
        commits.map(|commits| commits.len())
    };
    commit_noise(0, start);
    for from in start..start + 10 {
        commit_noise(from, from + 1);
    }
    assert_eq!(missed(0), Some(11));

    let six_minutes = 360_000_000;
    commit_noise(start + 10, start + six_minutes);
    assert_eq!(missed(0), None);
    assert_eq!(missed(start + 8), Some(3));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_slow_holder_keeps_the_lock_and_a_silent_one_loses_it() {
    let (server, relay, holder) = relayed().await;
    holder.commits_since(0, LockMode::Lock).unwrap();
    thread::sleep(Duration::from_secs(4));
    assert!(
        server
            .sql("SELECT FROM towline_head FOR UPDATE NOWAIT")
            .await
            .is_err()
    );

    relay.stall(Direction::Both);
    let other = Postgres::open(&server.url(), 100).unwrap();
    other.commits_since(0, LockMode::Lock).unwrap();
    other.commit(&step(0)).unwrap();
    relay.restore();
    assert!(holder.commit(&Batch { to: 7, ..step(0) }).is_err());
    assert_eq!(holder.sequence().unwrap(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn writers_wait_for_a_slow_holder_longer_than_for_a_silent_server() {
    let backend = Backend::postgres().await;
    let holder = backend.open().database;
    holder.commits_since(0, LockMode::Lock).unwrap();
    thread::scope(|threads| {
        for _ in 0..2 {
            threads.spawn(|| {
                let waiter = backend.open().database;
                let missed = waiter.commits_since(0, LockMode::Lock).unwrap();
                assert_eq!(missed.unwrap().len(), 1);
                waiter.release();
            });
        }
        thread::sleep(Duration::from_secs(14));
        holder.commit(&step(0)).unwrap();
    });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_writer_waits_while_the_lock_changes_hands() {
    let backend = Backend::postgres().await;
    let databases = [(); 5].map(|()| backend.open().database);
    thread::scope(|threads| {
        for database in &databases {
            threads.spawn(|| {
                let missed = database.commits_since(0, LockMode::Lock).unwrap().unwrap();
                thread::sleep(Duration::from_millis(3500));
                database.commit(&step(missed.len() as u64)).unwrap();
            });
        }
    });
    assert_eq!(databases[0].sequence().unwrap(), 5);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_commit_whose_answer_is_lost_is_uncertain_and_a_dead_link_is_replaced() {
    let (_server, relay, database) = relayed().await;
    database.sequence().unwrap();
    database.commits_since(0, LockMode::Lock).unwrap();
    relay.stall(Direction::Down);
    thread::scope(|threads| {
        threads.spawn(|| assert!(matches!(database.sequence(), Err(StoreError::Database(_)))));
        assert!(matches!(
            database.commit(&step(0)),
            Err(StoreError::Uncertain(_))
        ));
    });
    relay.restore();
    assert_eq!(
        database
            .commits_since(0, LockMode::NoLock)
            .unwrap()
            .unwrap()
            .len(),
        1
    );
    relay.cut();
    database.commit(&step(1)).unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn commits_are_synchronous_whatever_the_server_prefers() {
    let server = postgres::Postgres::start().await.unwrap();
    server
        .sql("ALTER ROLE towline SET synchronous_commit = off")
        .await
        .unwrap();
    let database = Postgres::open(&server.url(), 100).unwrap();
    server
        .sql("ALTER TABLE towline_records ADD mode text DEFAULT current_setting('synchronous_commit')")
        .await
        .unwrap();
    database.commit(&step(0)).unwrap();
    assert_eq!(
        server
            .sql("SELECT mode FROM towline_records")
            .await
            .unwrap(),
        ["on"]
    );
}
