//! Sources, their syncs, and credentials.

use std::mem::take;

use towline_common::model::{
    clock::Time,
    names::{Labels, Name},
    states::{ApplyOutcome, Role, SourceFailure, SourceState},
};
use towline_proto::v1::{self, SourceSpec};

use super::world::{World, key};
use crate::{
    api::error::ApiError,
    fleet::{
        Tx,
        auth::workspaces::{create_workspace, delete_workspace},
        records::{CredentialSpec, Key, Owner, Source, SyncFailure, WorkspaceSecrets},
        source::*,
    },
};

fn spec() -> SourceSpec {
    SourceSpec {
        git: Some(v1::GitRepository {
            url: "https://git.example.com/fleet.git".into(),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn spec_with(edit: impl FnOnce(&mut SourceSpec)) -> SourceSpec {
    let mut spec = spec();
    edit(&mut spec);
    spec
}

fn draft(key: Key, spec: SourceSpec) -> SourceDraft {
    SourceDraft::read(key, Labels::new(), spec).unwrap()
}

fn token_for(url: &str) -> CredentialSpec {
    CredentialSpec {
        url: url.into(),
        token: "hunter2".into(),
        ..Default::default()
    }
}

fn applied(revision: &str) -> Outcome {
    Outcome::Applied {
        revision: revision.into(),
        reference: "main".into(),
        subject: "Add the shop".into(),
        warnings: Vec::new(),
    }
}

fn failed(reason: SourceFailure, revision: &str, message: &str) -> Outcome {
    let failure = SyncFailure {
        reason,
        message: message.into(),
        revision: revision.into(),
    };
    Outcome::Failed {
        failure,
        wanted: None,
    }
}

/// Each acts on the Source "fleet".
impl World {
    fn synced_to(revision: &str) -> Self {
        let mut world = Self::with_clusters(&[]);
        world.apply_source(spec(), Role::Editor).unwrap();
        world.sync(applied(revision));
        world.take_source_reasons();
        world
    }

    fn apply_source(&mut self, spec: SourceSpec, role: Role) -> Result<ApplyOutcome, ApiError> {
        self.commit(|tx| apply_source(tx, &draft(key("fleet"), spec), role))
    }

    fn source(&self) -> &Source {
        &self.fleet.sources[&key("fleet")]
    }

    fn request_sync(&mut self) -> u64 {
        self.commit(|tx| ask_for_sync(tx, &key("fleet"))).unwrap()
    }

    fn begin_sync(&self) -> Attempt {
        Attempt::begin(&key("fleet"), self.source())
    }

    /// Returns whether anything was written.
    fn end_sync(&mut self, attempt: &Attempt, outcome: Outcome) -> bool {
        let before = self.fleet.sequence;
        let record = |tx: &mut Tx| {
            record_sync(tx, attempt, outcome);
            Ok(())
        };
        self.commit(record).unwrap();
        self.fleet.sequence != before
    }

    fn sync(&mut self, outcome: Outcome) -> bool {
        self.end_sync(&self.begin_sync(), outcome)
    }

    fn take_source_reasons(&mut self) -> Vec<String> {
        let events = take(&mut self.changes).events;
        events.into_iter().map(|event| event.reason).collect()
    }
}

#[test]
fn a_bad_spec_is_refused_at_its_field() {
    let verify = |keys: Vec<String>| {
        spec_with(|it| it.verify = Some(v1::Verification { public_keys: keys }))
    };
    let with_password = "https://ann:hunter2@git.example.com/fleet.git";
    for (spec, field) in [
        (SourceSpec::default(), "spec"),
        (spec_with(|it| it.oci = Some(Default::default())), "spec"),
        (spec_with(|it| it.path = "a".repeat(65 << 10)), "spec"),
        (
            spec_with(|it| it.git.as_mut().unwrap().url = with_password.into()),
            "spec.git.url",
        ),
        (spec_with(|it| it.path = "/prod".into()), "spec.path"),
        (spec_with(|it| it.path = "prod/../..".into()), "spec.path"),
        (
            spec_with(|it| it.path = "clusters\\prod".into()),
            "spec.path",
        ),
        (
            spec_with(|it| it.interval = "999ms".into()),
            "spec.interval",
        ),
        (
            spec_with(|it| it.interval = "9000h".into()),
            "spec.interval",
        ),
        (spec_with(|it| it.interval = "5".into()), "spec.interval"),
        (spec_with(|it| it.role = "viewer".into()), "spec.role"),
        (verify(Vec::new()), "spec.verify.publicKeys"),
        (verify(vec!["hunter2".into()]), "spec.verify.publicKeys[0]"),
    ] {
        let refusal = SourceDraft::read(key("fleet"), Labels::new(), spec)
            .err()
            .unwrap();
        assert_eq!(refusal.field, field, "{refusal}");
        assert!(!refusal.problem.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn a_request_is_answered_only_by_a_sync_that_began_after_it() {
    let mut world = World::synced_to("a");
    let poll = world.begin_sync();
    let first = world.request_sync();
    world.end_sync(&poll, Outcome::Unchanged);
    assert!(world.source().answered_sync < first);

    let running = world.begin_sync();
    let second = world.request_sync();
    let sequence = world.fleet.sequence;
    assert_eq!(
        [world.request_sync(), world.request_sync()],
        [second, second]
    );
    assert_eq!(world.fleet.sequence, sequence, "a flood writes nothing");
    world.end_sync(&running, Outcome::Unchanged);
    assert_eq!(world.source().answered_sync, first);

    let running = world.begin_sync();
    let third = world.request_sync();
    world.end_sync(&running, Outcome::Unchanged);
    assert_eq!(world.source().answered_sync, second);
    assert!(third > second && world.source().awaits_sync());
    world.sync(Outcome::Unchanged);
    assert!(!world.source().awaits_sync());
}

#[test]
fn an_outcome_that_is_known_writes_nothing_and_a_failure_keeps_the_last_revision() {
    let mut world = World::synced_to("a");
    world.now = Time(world.now.0 + 1_000_000);
    assert!(!world.sync(Outcome::Unchanged) && !world.sync(applied("a")));

    let away = |message| failed(SourceFailure::FetchFailed, "", message);
    assert!(world.sync(away("refused")));
    assert!(!world.sync(away("refused")));
    assert!(world.sync(away("timed out")));
    assert_eq!(world.take_source_reasons(), ["SourceFailed"]);
    assert_eq!(world.source().state(), SourceState::Failed);
    assert_eq!(world.source().applied.as_ref().unwrap().revision, "a");
    assert!(!world.source().is_synced_to("a"));

    world.sync(applied("a"));
    assert_eq!(world.take_source_reasons(), ["SourceSynced"]);
    assert!(world.follower.sources[&key("fleet")].is_synced_to("a"));
}

#[test]
fn a_new_spec_a_suspension_and_a_deletion_each_overtake_a_running_sync() {
    let mut world = World::synced_to("a");
    let fleet = key("fleet");
    let running = world.begin_sync();
    let moved = spec_with(|it| it.path = "prod".into());
    world.apply_source(moved, Role::Editor).unwrap();
    assert!(!world.end_sync(&running, applied("b")));
    assert_eq!(world.source().state(), SourceState::Pending);
    assert!(world.source().awaits_sync() && !world.source().is_synced_to("a"));

    let running = world.begin_sync();
    world
        .commit(|tx| suspend_source(tx, &fleet, Role::Editor))
        .unwrap();
    assert!(!world.end_sync(&running, applied("b")) && !world.source().awaits_sync());
    let refusal = world.commit(|tx| ask_for_sync(tx, &fleet)).unwrap_err();
    assert!(refusal.to_string().contains("towline source resume fleet"));
    world.apply_source(spec(), Role::Editor).unwrap();
    assert_eq!(world.source().state(), SourceState::Suspended);
    world
        .commit(|tx| resume_source(tx, &fleet, Role::Editor))
        .unwrap();
    assert!(world.source().awaits_sync());

    let running = world.begin_sync();
    world
        .commit(|tx| delete_source(tx, &fleet, "", Role::Editor))
        .unwrap();
    world.apply_source(spec(), Role::Editor).unwrap();
    assert!(!world.end_sync(&running, applied("b")));
}

#[test]
fn a_poll_from_before_a_suspension_does_not_answer_the_resume() {
    let mut world = World::synced_to("a");
    let fleet = key("fleet");
    let poll = world.begin_sync();
    world
        .commit(|tx| suspend_source(tx, &fleet, Role::Editor))
        .unwrap();
    world
        .commit(|tx| resume_source(tx, &fleet, Role::Editor))
        .unwrap();
    world.end_sync(&poll, Outcome::Unchanged);
    assert_eq!(world.source().state(), SourceState::Pending);
    assert!(world.source().awaits_sync());
}

#[test]
fn a_confirmation_covers_the_failed_revision_and_no_other() {
    let mut world = World::synced_to("a");
    let confirm = |world: &mut World| {
        world
            .commit(|tx| confirm_source(tx, &key("fleet"), "", Role::Editor))
            .unwrap();
        world.source().confirmed.clone()
    };
    let held = |revision| failed(SourceFailure::NeedsConfirmation, revision, "it prunes");
    assert_eq!(confirm(&mut world), None);
    world.sync(held("b"));
    assert_eq!(confirm(&mut world).as_deref(), Some("b"));
    world.sync(failed(SourceFailure::FetchFailed, "", "refused"));
    assert_eq!(world.source().confirmed.as_deref(), Some("b"));
    world.sync(held("c"));
    assert_eq!(world.source().confirmed, None);
    assert_eq!(confirm(&mut world).as_deref(), Some("c"));
    world.sync(applied("c"));
    assert_eq!(world.source().confirmed, None);
}

#[test]
fn an_editor_can_only_sync_a_source_that_acts_as_an_admin() {
    let mut world = World::synced_to("a");
    let fleet = key("fleet");
    let as_admin = spec_with(|it| it.role = "admin".into());
    let raised = world.apply_source(as_admin.clone(), Role::Editor).err();
    world.apply_source(as_admin, Role::Admin).unwrap();
    for refusal in [
        raised,
        world.apply_source(spec(), Role::Editor).err(),
        world
            .commit(|tx| suspend_source(tx, &fleet, Role::Editor))
            .err(),
        world
            .commit(|tx| resume_source(tx, &fleet, Role::Editor))
            .err(),
        world
            .commit(|tx| confirm_source(tx, &fleet, "", Role::Editor))
            .err(),
        world
            .commit(|tx| delete_source(tx, &fleet, "", Role::Editor))
            .err(),
    ] {
        assert!(matches!(refusal, Some(ApiError::Denied(_))), "{refusal:?}");
    }
    assert!(world.request_sync() > world.source().answered_sync);
}

#[test]
fn a_webhook_secret_stays_until_it_is_replaced_and_needs_no_fetch() {
    let mut world = World::synced_to("a");
    let set_secret = |world: &mut World, secret: &str| {
        let mut draft = draft(key("fleet"), spec());
        draft.set_webhook_secret(secret.into()).unwrap();
        world.commit(|tx| apply_source(tx, &draft, Role::Editor))
    };
    assert_eq!(
        set_secret(&mut world, "hunter2"),
        Ok(ApplyOutcome::Configured)
    );
    assert_eq!(
        world.changes.events[0].message,
        "source fleet configured: webhook secret"
    );
    assert_eq!(
        world.apply_source(spec(), Role::Editor),
        Ok(ApplyOutcome::Unchanged)
    );
    assert_eq!(world.source().webhook_secret, "hunter2");
    assert!(world.source().is_synced_to("a") && !world.source().awaits_sync());
    assert_eq!(set_secret(&mut world, ""), Ok(ApplyOutcome::Configured));
    assert_eq!(world.source().webhook_secret, "");
}

#[test]
fn deleting_a_source_releases_its_works_and_no_others() {
    let mut world = World::synced_to("a");
    for (work, owner) in [
        ("web", "source/fleet"),
        ("db", "source/other"),
        ("dns", "fleet"),
    ] {
        world.apply(work, "", &[work], "", false).unwrap();
        let owner = Some(Owner {
            name: owner.into(),
            applied: None,
        });
        let mark = |tx: &mut Tx| {
            tx.edit_work(&key(work), |work| work.owner = owner);
            Ok(())
        };
        world.commit(mark).unwrap();
    }
    let stale = world.commit(|tx| delete_source(tx, &key("fleet"), "0", Role::Editor));
    assert!(matches!(stale, Err(ApiError::Conflict(_))));
    world
        .commit(|tx| delete_source(tx, &key("fleet"), "", Role::Editor))
        .unwrap();
    let is_owned = |work| {
        world
            .follower
            .live_work(&key(work))
            .unwrap()
            .owner
            .is_some()
    };
    assert_eq!(["web", "db", "dns"].map(is_owned), [false, true, true]);
    assert!(world.follower.sources.is_empty());
}

#[test]
fn a_changed_credential_asks_for_a_sync_and_a_url_has_only_one() {
    let mut world = World::synced_to("a");
    let set = |world: &mut World, name, url| {
        world.commit(|tx| set_credential(tx, &key(name), token_for(url)))
    };
    let url = "https://git.example.com";
    assert_eq!(set(&mut world, "git", url), Ok(ApplyOutcome::Created));
    assert!(world.source().awaits_sync());
    world.sync(Outcome::Unchanged);
    assert_eq!(set(&mut world, "git", url), Ok(ApplyOutcome::Unchanged));
    assert!(!world.source().awaits_sync());
    let twin = set(&mut world, "twin", "https://git.example.com/").unwrap_err();
    assert!(
        twin.to_string().contains("\"git\" is for the same URL"),
        "{twin}"
    );
    world
        .commit(|tx| delete_credential(tx, &key("git")))
        .unwrap();
    assert!(world.source().awaits_sync());
    let again = world.commit(|tx| delete_credential(tx, &key("git")));
    assert!(matches!(again, Err(ApiError::NotFound { .. })));
}

#[test]
fn a_full_workspace_takes_no_more_and_still_takes_changes() {
    let mut world = World::with_clusters(&[]);
    let set = |world: &mut World, number: usize, path: &str| {
        let spec = token_for(&format!("https://{number}.example.com/{path}"));
        world.commit(|tx| set_credential(tx, &key(&format!("c{number}")), spec))
    };
    for number in 0..200 {
        set(&mut world, number, "").unwrap();
    }
    let refusal = set(&mut world, 200, "").unwrap_err().to_string();
    assert!(refusal.contains("limit of 200 credentials"), "{refusal}");
    set(&mut world, 0, "team").unwrap();

    let add = |world: &mut World, number: usize, prune| {
        let draft = draft(key(&format!("s{number}")), spec_with(|it| it.prune = prune));
        world.commit(|tx| apply_source(tx, &draft, Role::Editor))
    };
    for number in 0..500 {
        add(&mut world, number, false).unwrap();
    }
    let refusal = add(&mut world, 500, false).unwrap_err().to_string();
    assert!(refusal.contains("limit of 500 sources"), "{refusal}");
    add(&mut world, 0, true).unwrap();
}

#[test]
fn a_workspace_goes_only_after_its_sources_and_takes_its_secrets_along() {
    let mut world = World::with_clusters(&[]);
    let team = Name::label("team").unwrap();
    let in_team = Key {
        workspace: team.clone(),
        ..key("git")
    };
    world
        .commit(|tx| {
            create_workspace(tx, &team, [1; 16])?;
            let secrets = WorkspaceSecrets([("key".into(), "hunter2".into())].into());
            tx.put_workspace_secrets(&team, Some(secrets));
            for key in [&in_team, &key("git")] {
                set_credential(tx, key, token_for("https://git.example.com"))?;
            }
            apply_source(tx, &draft(in_team.clone(), spec()), Role::Editor)
        })
        .unwrap();
    let refusal = world.commit(|tx| delete_workspace(tx, &team)).unwrap_err();
    assert!(
        refusal.to_string().contains("still has 1 source"),
        "{refusal}"
    );
    world
        .commit(|tx| delete_source(tx, &in_team, "", Role::Editor))
        .unwrap();
    world.commit(|tx| delete_workspace(tx, &team)).unwrap();
    assert!(world.follower.workspace_secrets.is_empty());
    assert_eq!(
        Vec::from_iter(world.follower.credentials.keys()),
        [&key("git")]
    );
}
