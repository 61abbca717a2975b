//! One suite for both databases, and one for what only a shared database does.

mod conformance;
mod sharing;

use base64::{Engine, engine::general_purpose::STANDARD};
use towline_common::model::states::AssignmentState;
use towline_tests::{postgres, sandbox::Folder};

use super::{database::Row, *};
use crate::{
    api::views::{assignments::assignment_view, clusters::cluster_view, works::work_view},
    fleet::tests::{World, key},
};

/// Where a test's store is. It can be opened many times.
enum Backend {
    Sqlite(Folder),
    Postgres(Box<postgres::Postgres>),
}

impl Backend {
    async fn sqlite() -> Self {
        Self::Sqlite(Folder::new("store").unwrap())
    }

    async fn postgres() -> Self {
        Self::Postgres(Box::new(postgres::Postgres::start().await.unwrap()))
    }

    fn open_with(&self, key: u8, kept_events: u32) -> Result<Store, PostgresOpenError> {
        let database: Box<dyn Database> = match self {
            Self::Sqlite(folder) => Box::new(Sqlite::open(&folder.path().join("db"), kept_events)?),
            Self::Postgres(server) => Box::new(Postgres::open(&server.url(), kept_events)?),
        };
        Ok(Store::new(
            database,
            Cipher::from_key_file(STANDARD.encode([key; 32]).as_bytes()).unwrap(),
        ))
    }

    fn open(&self) -> Store {
        self.open_with(1, 100).unwrap()
    }

    async fn sql(&self, for_sqlite: &str, for_postgres: &str) {
        match self {
            Self::Sqlite(folder) => rusqlite::Connection::open(folder.file("db"))
                .unwrap()
                .execute_batch(for_sqlite)
                .unwrap(),
            Self::Postgres(server) => {
                server.sql(for_postgres).await.unwrap();
            }
        }
    }
}

/// Two clusters and a Work, in one commit.
fn stored_world(store: &Store) -> World {
    let mut world = World::with_clusters(&["a", "b"]);
    world
        .commit(|tx| {
            tx.put_authority(tx.authority.rotated(tx.now).unwrap());
            Ok(())
        })
        .unwrap();
    world
        .apply("web", "", &["marker-name"], "Keep", false)
        .unwrap();
    world.answer("a", "web", AssignmentState::Healthy);
    store
        .commit(
            &Fleet::default(),
            &world.fleet,
            &std::mem::take(&mut world.changes),
        )
        .unwrap();
    world
}

fn shown(fleet: &Fleet) -> impl PartialEq + std::fmt::Debug + use<> {
    let clusters: Vec<_> = fleet
        .clusters
        .iter()
        .map(|(key, cluster)| cluster_view(fleet, key, cluster, None))
        .collect();
    let assignments: Vec<_> = fleet
        .assignments
        .iter()
        .map(|(key, assignment)| assignment_view(fleet, key, assignment))
        .collect();
    let works: Vec<_> = fleet
        .works
        .iter()
        .map(|(key, work)| work_view(fleet, key, work))
        .collect();
    (
        fleet.sequence,
        fleet.tokens.len(),
        works,
        clusters,
        assignments,
    )
}

fn row(key: &str, value: Option<Vec<u8>>) -> Row {
    Row {
        kind: "test".into(),
        workspace: "w".into(),
        key: key.into(),
        value,
    }
}

/// Leads from `from` to the next sequence, and writes that into one row.
fn step(from: u64) -> Batch {
    Batch {
        from,
        to: from + 1,
        rows: vec![row("step", Some((from + 1).to_string().into()))],
        ..Batch::default()
    }
}

/// In an order that does not depend on the database.
fn exported(store: &Store) -> Vec<Entry> {
    let mut entries = Vec::new();
    store
        .export(&mut |entry| {
            entries.push(entry);
            Ok(())
        })
        .unwrap();
    entries[1..].sort_by_cached_key(|entry| format!("{entry:?}"));
    entries
}
