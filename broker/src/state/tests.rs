//! The writer's promises: order, group commit, and durability before anybody hears.

use std::{collections::BTreeSet, sync::Arc};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::task::{JoinHandle, yield_now};
use towline_common::model::names::Name;

use super::{
    Intent, STORE_BLOCKER, State, StateError, Writer,
    change_log::{ChangeLog, MAX_ENTRIES},
    fixture::{Fixture, config_map, key},
    published::Observers,
};
use crate::{
    fleet::{
        Changes, Fleet, Subject,
        auth::workspaces::create_workspace,
        model::error::{DecisionError, WorkspaceProblem},
    },
    store::StoreError,
};

type Pending = JoinHandle<Result<(), StateError>>;

fn name(text: &str) -> Name {
    Name::label(text).unwrap()
}

async fn write_workspace(state: State, intent: Intent, workspace: &str) -> Result<(), StateError> {
    let workspace = name(workspace);
    state
        .write(intent, move |tx| create_workspace(tx, &workspace, [0; 16]))
        .await?;
    Ok(())
}

/// Returns once the decision is in the queue.
async fn queue_workspace(fixture: &Fixture, workspace: &'static str) -> Pending {
    let pending = tokio::spawn(write_workspace(
        fixture.state.clone(),
        Intent::default(),
        workspace,
    ));
    yield_now().await;
    pending
}

/// Has the writer take what is queued, and returns how many commits that made.
async fn step(fixture: &Fixture, writer: &mut Writer) -> Result<usize, StoreError> {
    let commits = Mutex::new(0);
    let on_commit = |_: &Arc<Fleet>, _: Option<&Changes>| *commits.lock() += 1;
    writer.step(&observers(fixture, &on_commit)).await?;
    Ok(commits.into_inner())
}

fn observers<'a>(
    fixture: &'a Fixture,
    on_commit: &'a (impl Fn(&Arc<Fleet>, Option<&Changes>) + Sync),
) -> Observers<'a> {
    Observers {
        monitor: &fixture.monitor,
        metrics: &fixture.metrics,
        on_commit,
    }
}

/// Checks that memory and the store agree, and returns the workspaces.
fn workspace_names(fixture: &Fixture) -> Vec<String> {
    let names =
        |fleet: &Fleet| -> Vec<_> { fleet.workspaces.keys().map(Name::to_string).collect() };
    let published = fixture.state.fleet();
    let stored = fixture.store.load().unwrap();
    assert_eq!(published.sequence, stored.sequence);
    assert_eq!(names(&published), names(&stored));
    names(&stored)
}

#[tokio::test]
async fn waiting_decisions_share_one_commit_and_run_in_order() {
    let (fixture, mut writer) = Fixture::with_idle_writer();
    let first = queue_workspace(&fixture, "a").await;
    let again = queue_workspace(&fixture, "a").await;
    let other = queue_workspace(&fixture, "b").await;

    assert_eq!(step(&fixture, &mut writer).await.unwrap(), 1);
    first.await.unwrap().unwrap();
    let refusal = again.await.unwrap().unwrap_err();
    assert!(matches!(
        refusal,
        StateError::Refused(DecisionError::Workspace {
            problem: WorkspaceProblem::Exists,
            ..
        })
    ));
    other.await.unwrap().unwrap();
    assert_eq!(workspace_names(&fixture), ["a", "b", "default"]);
}

#[tokio::test]
async fn a_change_is_stored_then_published_and_only_then_answered() {
    let (fixture, mut writer) = Fixture::with_idle_writer();
    let write = write_workspace(fixture.state.clone(), Intent::default(), "a");
    let write = Mutex::new(Box::pin(write));
    let poll = || write.lock().as_mut().now_or_never();
    assert!(poll().is_none());

    // A later decision of the same group sees it, and nobody else does.
    let state = fixture.state.clone();
    let later = fixture.state.write_as_broker(move |tx| {
        assert!(tx.workspaces.contains_key(&name("a")));
        assert!(!state.fleet().workspaces.contains_key(&name("a")));
    });
    let mut later = Box::pin(later);
    assert!(later.as_mut().now_or_never().is_none());

    let heard = Mutex::new(Vec::new());
    let on_commit = |_: &Arc<Fleet>, _: Option<&Changes>| {
        assert!(poll().is_none());
        *heard.lock() = workspace_names(&fixture);
    };
    writer.step(&observers(&fixture, &on_commit)).await.unwrap();
    assert_eq!(*heard.lock(), ["a", "default"]);
    poll().unwrap().unwrap();
    later.await.unwrap();
}

#[tokio::test]
async fn a_refusal_and_a_dry_run_leave_no_trace() {
    let fixture = Fixture::start();
    let before = fixture.state.fleet().sequence;
    let refused = fixture.state.write(Intent::default(), |tx| {
        create_workspace(tx, &name("half"), [0; 16])?;
        create_workspace(tx, &name("default"), [0; 16])
    });
    assert!(matches!(refused.await, Err(StateError::Refused(_))));
    let dry_run = Intent {
        validate_only: true,
        ..Intent::default()
    };
    write_workspace(fixture.state.clone(), dry_run, "tried")
        .await
        .unwrap();

    assert_eq!(fixture.state.fleet().sequence, before);
    assert_eq!(workspace_names(&fixture), ["default"]);
}

#[tokio::test]
async fn a_failed_commit_fails_its_whole_group_and_the_next_one_works() {
    let (fixture, mut writer) = Fixture::with_idle_writer();
    let commits = fixture.state.subscribe();
    fixture.break_store();
    let accepted = queue_workspace(&fixture, "a").await;
    // Its refusal rests on a change that is never made.
    let refused = queue_workspace(&fixture, "a").await;
    assert_eq!(step(&fixture, &mut writer).await.unwrap(), 0);
    for pending in [accepted, refused] {
        let message = pending.await.unwrap().unwrap_err().to_string();
        assert!(message.ends_with("; the change was not made"), "{message}");
    }
    assert!(!commits.has_changed().unwrap());
    assert!(fixture.monitor.blocker(STORE_BLOCKER).is_some());

    fixture.mend_store();
    let next = queue_workspace(&fixture, "b").await;
    assert_eq!(step(&fixture, &mut writer).await.unwrap(), 1);
    next.await.unwrap().unwrap();
    assert_eq!(workspace_names(&fixture), ["b", "default"]);
    assert!(fixture.monitor.blocker(STORE_BLOCKER).is_none());
}

#[tokio::test]
async fn the_writer_stops_if_something_else_has_written_its_store() {
    let (fixture, mut writer) = Fixture::with_idle_writer();
    fixture.sql("UPDATE head SET sequence = sequence + 1");
    let pending = queue_workspace(&fixture, "a").await;
    let stopped = step(&fixture, &mut writer).await;
    assert!(matches!(stopped, Err(StoreError::Moved)));
    assert!(matches!(pending.await.unwrap(), Err(StateError::Stopping)));
}

#[tokio::test]
async fn a_cursor_gets_what_changed_up_to_the_fleet_that_its_watcher_holds() {
    let fixture = Fixture::start();
    let start = fixture.state.fleet().sequence;
    fixture.apply(vec![("a".into(), config_map("a", ""))]).await;
    let middle = fixture.state.fleet();
    fixture.apply(vec![("b".into(), config_map("b", ""))]).await;
    let end = fixture.state.fleet();

    let changed = |cursor, fleet: &Fleet| fixture.state.changed_since(cursor, fleet, |_| true);
    let works = |names: &[&str]| Some(names.iter().map(|name| Subject::Work(key(name))).collect());
    assert!(changed(start, &middle) == works(&["a"]));
    assert!(changed(start, &end) == works(&["a", "b"]));
    assert!(changed(middle.sequence, &end) == works(&["b"]));
    assert!(changed(end.sequence, &end) == works(&[]));
    assert!(changed(start - 1, &end).is_none());
    assert!(changed(end.sequence + 1, &end).is_none());
}

#[test]
fn a_cursor_that_falls_behind_the_log_must_start_again() {
    let subject = Subject::Work(key("a"));
    let mut log = ChangeLog::starting_at(0);
    log.record(1, [&subject, &subject]);
    log.record(2, std::iter::repeat_n(&subject, MAX_ENTRIES - 2));
    assert!(log.between(0, 2, |_| true).is_some());

    // Half of the first commit goes.
    log.record(3, [&subject]);
    assert!(log.between(0, 3, |_| true).is_none());
    assert!(log.between(1, 3, |_| true) == Some(BTreeSet::from([subject])));
}

#[tokio::test]
async fn a_dry_run_needs_no_writer() {
    let (fixture, _idle_writer) = Fixture::with_idle_writer();
    let dry_run = Intent {
        validate_only: true,
        ..Intent::default()
    };
    let tried = write_workspace(fixture.state.clone(), dry_run.clone(), "tried");
    tried.await.unwrap();
    let refused = write_workspace(fixture.state.clone(), dry_run, "default");
    assert!(matches!(refused.await, Err(StateError::Refused(_))));
}

#[tokio::test]
async fn a_user_does_not_wait_behind_a_full_queue_of_agents() {
    let (fixture, mut writer) = Fixture::with_idle_writer();
    for _ in 0..3 * super::queue::CAPACITY {
        let state = fixture.state.clone();
        tokio::spawn(async move { state.write_behind_agents(|_| Ok(())).await });
        yield_now().await;
    }
    let user = queue_workspace(&fixture, "a").await;
    assert_eq!(step(&fixture, &mut writer).await.unwrap(), 1);
    user.await.unwrap().unwrap();
}
