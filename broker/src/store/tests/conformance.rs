//! What every database must do, run against each.

use towline_common::model::{clock::Time, names::Labels, states::Role};
use towline_proto::v1;

use super::*;
use crate::fleet::{
    cluster::remove::erase_cluster,
    model::event::EventType,
    records::CredentialSpec,
    session::update::ObservedFacts,
    source::{SourceDraft, apply_source, delete_credential, delete_source, set_credential},
};

macro_rules! on_both {
    ($($name:ident),+ $(,)?) => {
        on_both!(sqlite: $($name),+);
        on_both!(postgres: $($name),+);
    };
    ($database:ident: $($name:ident),+) => {
        mod $database {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
            async fn $name() {
                super::$name(&super::Backend::$database().await).await;
            })+
        }
    };
}

on_both!(
    what_was_committed_is_read_back_whole,
    a_wrong_key_damage_and_a_newer_format_are_refused,
    sources_and_credentials_are_sealed_read_back_and_deleted,
    a_stale_writer_changes_nothing,
    facts_are_fenced_backed_up_and_deleted_with_their_cluster,
    rows_and_bundles_are_replaced_and_deleted,
    a_snapshot_ignores_what_is_committed_meanwhile,
    an_export_is_imported_whole_or_not_at_all,
    events_are_filtered_and_ordered,
    changes_of_state_and_tunnel_requests_do_not_push_out_actions,
);

async fn what_was_committed_is_read_back_whole(backend: &Backend) {
    assert_eq!(backend.open().load().unwrap().sequence, 0);
    let written = stored_world(&backend.open()).fleet;
    let store = backend.open();
    assert_eq!(shown(&store.load().unwrap()), shown(&written));
    let digest = written.works[&key("web")].latest.digest;
    let bundle = store.whole_bundle(digest).unwrap().unwrap();
    assert!(bundle.unpack().unwrap().spec.unwrap().manifests[0].contains("marker-name"));
    let stored = store.database.bundle(&digest).unwrap().unwrap();
    assert!(
        !stored
            .windows(bundle.bytes.len())
            .any(|window| window == bundle.bytes),
        "bundles are encrypted"
    );
    let missed = store.commits_since(written.sequence, LockMode::NoLock);
    assert!(matches!(missed, Ok(Some(commits)) if commits.is_empty()));
    assert!(matches!(
        store.commits_since(written.sequence + 1, LockMode::NoLock),
        Ok(None)
    ));
}

async fn a_wrong_key_damage_and_a_newer_format_are_refused(backend: &Backend) {
    stored_world(&backend.open());
    assert!(matches!(
        backend.open_with(2, 100).unwrap().load(),
        Err(StoreError::WrongKey)
    ));
    backend
        .sql(
            "UPDATE records SET value = x'7b' WHERE kind = 'work'",
            "UPDATE towline_records SET value = '{' WHERE kind = 'work'",
        )
        .await;
    assert!(matches!(backend.open().load(), Err(StoreError::Corrupt(_))));
    backend
        .sql("DELETE FROM records", "DELETE FROM towline_records")
        .await;
    assert!(matches!(backend.open().load(), Err(StoreError::Corrupt(_))));
    backend
        .sql(
            "PRAGMA user_version = 99",
            "UPDATE towline_head SET format = 99",
        )
        .await;
    assert!(matches!(
        backend.open_with(1, 100),
        Err(PostgresOpenError::Store(StoreError::Newer {
            found: 99,
            ..
        }))
    ));
}

async fn sources_and_credentials_are_sealed_read_back_and_deleted(backend: &Backend) {
    const SECRET: &str = "marker-secret";
    let store = backend.open();
    let mut world = stored_world(&store);
    let save = |world: &mut World| {
        let changes = std::mem::take(&mut world.changes);
        store
            .commit(&store.load().unwrap(), &world.fleet, &changes)
            .unwrap();
        backend.open().load().unwrap()
    };
    let name = key("git.example.com");
    let url = "https://git.example.com/fleet.git";
    let spec = v1::SourceSpec {
        git: Some(v1::GitRepository {
            url: url.into(),
            ..Default::default()
        }),
        ..Default::default()
    };
    let mut draft = SourceDraft::read(name.clone(), Labels::new(), spec.clone()).unwrap();
    draft.set_webhook_secret(SECRET.into()).unwrap();
    let credential = CredentialSpec {
        url: url.into(),
        token: SECRET.into(),
        ..Default::default()
    };
    world
        .commit(|tx| apply_source(tx, &draft, Role::Editor))
        .unwrap();
    world
        .commit(|tx| set_credential(tx, &name, credential.clone()))
        .unwrap();

    let loaded = save(&mut world);
    assert_eq!(*loaded.sources[&name].spec, spec);
    assert_eq!(loaded.sources[&name].webhook_secret, SECRET);
    assert!(loaded.credentials[&name].spec == credential);
    for entry in exported(&store) {
        if let Entry::Record(row) = entry {
            let value = row.value.unwrap();
            assert!(
                !String::from_utf8_lossy(&value).contains(SECRET),
                "{}",
                row.kind
            );
        }
    }

    world
        .commit(|tx| delete_source(tx, &name, "", Role::Editor))
        .unwrap();
    world.commit(|tx| delete_credential(tx, &name)).unwrap();
    let loaded = save(&mut world);
    assert!(loaded.sources.is_empty() && loaded.credentials.is_empty());
}

async fn a_stale_writer_changes_nothing(backend: &Backend) {
    let store = backend.open();
    store.database.commit(&step(0)).unwrap();
    let before = exported(&store);
    let stale = Batch {
        to: 9,
        rows: vec![row("step", None)],
        events: vec![Event::default()],
        ..step(0)
    };
    assert!(matches!(
        store.database.commit(&stale),
        Err(StoreError::Moved)
    ));
    assert_eq!(exported(&store), before);
    store.database.commit(&step(1)).unwrap();
}

async fn rows_and_bundles_are_replaced_and_deleted(backend: &Backend) {
    let store = backend.open();
    let large = vec![0xa5; 3 << 20];
    let one = Digest([1; 32]);
    let two = Digest([2; 32]);
    let odd = "'; --\\ \"é{,}";
    let rows = vec![row(odd, Some(vec![0, 1])), row("gone", Some(vec![2]))];
    let bundles = vec![(one, Some(vec![1])), (two, Some(large.clone()))];
    store
        .database
        .commit(&Batch {
            rows,
            bundles,
            ..step(0)
        })
        .unwrap();
    assert!(store.database.bundle(&two).unwrap() == Some(large));

    let rows = vec![
        row(odd, Some(Vec::new())),
        row("gone", None),
        row("never there", None),
    ];
    store
        .database
        .commit(&Batch {
            rows,
            bundles: vec![(one, Some(vec![3])), (two, None)],
            ..step(1)
        })
        .unwrap();
    assert_eq!(store.database.bundle(&two).unwrap(), None);
    assert_eq!(
        exported(&store),
        [
            Entry::Head(2),
            Entry::Bundle(one, vec![3]),
            Entry::Record(row(odd, Some(Vec::new())))
        ]
    );
}

async fn a_snapshot_ignores_what_is_committed_meanwhile(backend: &Backend) {
    let store = backend.open();
    store.database.commit(&step(0)).unwrap();
    let before = exported(&store);
    let mut seen = Vec::new();
    let mut visit = |entry| {
        seen.push(entry);
        let later = Batch {
            bundles: vec![(Digest([1; 32]), Some(vec![1]))],
            ..step(seen.len() as u64)
        };
        std::thread::scope(|threads| {
            threads
                .spawn(|| store.database.commit(&later))
                .join()
                .unwrap()
        })
    };
    store.export(&mut visit).unwrap();
    assert_eq!(seen, before);
    assert_eq!(store.database.sequence().unwrap(), 3);
}

async fn an_export_is_imported_whole_or_not_at_all(backend: &Backend) {
    let source = Backend::sqlite().await;
    let original = source.open_with(1, u32::MAX).unwrap();
    let store = backend.open();
    let sequence = stored_world(&original).fleet.sequence;
    let events = (0..2500)
        .map(|id| Event {
            id,
            workspace: "many".into(),
            ..Event::default()
        })
        .collect();
    original
        .database
        .commit(&Batch {
            events,
            rows: Vec::new(),
            ..step(sequence)
        })
        .unwrap();
    let entries = exported(&original);

    let broken = entries
        .iter()
        .cloned()
        .map(Ok)
        .chain([Err(StoreError::WrongKey)]);
    assert!(matches!(store.import(broken), Err(StoreError::WrongKey)));
    assert_eq!(exported(&store), [Entry::Head(0)]);
    store.import(entries.iter().cloned().map(Ok)).unwrap();
    assert!(matches!(
        store.import(entries.iter().cloned().map(Ok)),
        Err(StoreError::Moved)
    ));
    assert!(exported(&store) == entries);
    assert!(matches!(store.commits_since(0, LockMode::NoLock), Ok(None)));
}

fn ids(store: &Store, query: EventQuery) -> Vec<u64> {
    store
        .events(&query)
        .unwrap()
        .iter()
        .map(|event| event.id)
        .collect()
}

fn all_of_w() -> EventQuery {
    EventQuery {
        workspace: "w".into(),
        ids: 0..u64::MAX,
        limit: 99,
        ..EventQuery::default()
    }
}

async fn events_are_filtered_and_ordered(backend: &Backend) {
    let store = backend.open();
    let event = |id, workspace: &str| Event {
        id,
        time: Time(id * 10),
        workspace: workspace.into(),
        ..Event::default()
    };
    let events = vec![
        Event {
            actor: "ann".into(),
            work: "web".into(),
            ..event(1, "w")
        },
        Event {
            reason: "Why".into(),
            cluster: "eu".into(),
            message: "a \0 byte".into(),
            ..event(2, "w")
        },
        event(3, ""),
        event(4, "other"),
        event(5, "w"),
    ];
    store.database.commit(&Batch { events, ..step(0) }).unwrap();
    let all = all_of_w;
    for (query, wanted) in [
        (all(), &[1, 2, 5][..]),
        (
            EventQuery {
                with_broker_events: true,
                newest_first: true,
                limit: 3,
                ..all()
            },
            &[5, 3, 2],
        ),
        (EventQuery { ids: 2..5, ..all() }, &[2]),
        (
            EventQuery {
                since: Time(20),
                ..all()
            },
            &[2, 5],
        ),
        (
            EventQuery {
                kind: Some(EventType::Action),
                ..all()
            },
            &[1],
        ),
        (
            EventQuery {
                kind: Some(EventType::State),
                ..all()
            },
            &[2, 5],
        ),
        (
            EventQuery {
                actor: "ann".into(),
                work: "web".into(),
                ..all()
            },
            &[1],
        ),
        (
            EventQuery {
                reason: "Why".into(),
                cluster: "eu".into(),
                ..all()
            },
            &[2],
        ),
        (
            EventQuery {
                actor: "' OR ''='\0".into(),
                ..all()
            },
            &[],
        ),
    ] {
        assert_eq!(ids(&store, query), wanted);
    }
    store
        .database
        .commit(&Batch {
            deleted_workspaces: vec!["w".into()],
            ..step(1)
        })
        .unwrap();
    assert_eq!(
        ids(
            &store,
            EventQuery {
                with_broker_events: true,
                ..all()
            }
        ),
        [3]
    );
}

async fn changes_of_state_and_tunnel_requests_do_not_push_out_actions(backend: &Backend) {
    let store = backend.open_with(1, 3).unwrap();
    let event = |id| {
        let (actor, reason) = match id {
            1 => ("somebody", "WorkApplied"),
            2..=25 => ("", "ClusterUnknown"),
            _ => ("somebody", "TunnelRequest"),
        };
        Event {
            id,
            workspace: "w".into(),
            actor: actor.into(),
            reason: reason.into(),
            ..Event::default()
        }
    };
    store
        .database
        .commit(&Batch {
            events: (1..=50).map(event).collect(),
            ..step(0)
        })
        .unwrap();
    assert_eq!(ids(&store, all_of_w()), [1, 23, 24, 25, 48, 49, 50]);
}

async fn facts_are_fenced_backed_up_and_deleted_with_their_cluster(backend: &Backend) {
    let store = backend.open();
    let mut world = stored_world(&store);
    let observed = |cluster: &str, session: u64, total: u32| ObservedFacts {
        cluster: key(cluster),
        session,
        facts: v1::ClusterFacts {
            nodes: Some(v1::Nodes { total, ready: 0 }),
            ..Default::default()
        },
    };
    let nodes = |store: &Store| {
        let clusters = ["a", "b", "unknown"].map(key);
        let facts = store.facts(&clusters).unwrap();
        clusters.map(|cluster| Some(facts.get(&cluster)?.nodes?.total))
    };
    let first = [
        observed("b", 5, 1),
        observed("a", 5, 1),
        observed("unknown", 5, 1),
    ];
    store.write_facts(&first).unwrap();
    assert_eq!(nodes(&store), [Some(1), Some(1), None]);
    let late = [observed("a", 4, 2), observed("b", 5, 2)];
    store.write_facts(&late).unwrap();
    assert_eq!(nodes(&store), [Some(1), Some(2), None]);
    assert_eq!(store.database.sequence().unwrap(), world.fleet.sequence);

    let mut file = Vec::new();
    backup::write(&store, &mut file).unwrap();
    for other in [Backend::sqlite().await, Backend::postgres().await] {
        let restored = other.open();
        backup::load(&file[..], &restored).unwrap();
        assert_eq!(nodes(&restored), [Some(1), Some(2), None]);
    }

    let before = world.fleet.clone();
    let erase = |tx: &mut crate::fleet::Tx| {
        erase_cluster(tx, &key("a"));
        Ok(())
    };
    world.commit(erase).unwrap();
    store.commit(&before, &world.fleet, &world.changes).unwrap();
    assert_eq!(nodes(&store), [None, Some(2), None]);
}
