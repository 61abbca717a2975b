//! A real [`State`] on a SQLite store in a temporary folder, for unit tests.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tempfile::TempDir;
use towline_common::{
    model::{clock::Time, names::Name, states::Capability, token::TokenSecret},
    runtime::server::Monitor,
};
use towline_proto::v1::{JoinGrant, Placement, WorkSpec};

use super::{Intent, State, Writer, published::Observers};
use crate::{
    fleet::{
        Changes, Fleet, Tx,
        auth::{
            identity::Identity,
            joining::{Admission, JoinRequest, admission_of, register_cluster},
            tokens::{create_token, read_join_grant},
            workspaces::create_workspace,
        },
        brake::checks::Confirmed,
        due::finish::finish_tx,
        records::Key,
        session::{
            lifecycle::{Hello, open_session},
            report::record_update,
            update::StatusUpdate,
        },
        work::{apply::apply_works, draft::Draft, moves::mark_possible_moves},
    },
    hints::message_text,
    metrics::Metrics,
    store::{Cipher, Sqlite, Store, bundles::Bundles},
};

const DATABASE: &str = "towline.db";

/// It starts with a CA and the workspace `default`.
pub(crate) struct Fixture {
    pub(crate) state: State,
    pub(crate) store: Arc<Store>,
    pub(crate) bundles: Arc<Bundles>,
    pub(crate) monitor: Monitor,
    pub(crate) metrics: Metrics,
    folder: TempDir,
}

/// In the workspace `default`.
pub(crate) fn key(name: &str) -> Key {
    Key {
        workspace: Name::label("default").unwrap(),
        name: Name::subdomain(name).unwrap(),
    }
}

/// One ConfigMap that holds `value`, for every cluster.
pub(crate) fn config_map(name: &str, value: &str) -> WorkSpec {
    let manifest = serde_json::json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name},
        "data": {"value": value},
    });
    WorkSpec {
        manifests: vec![manifest.to_string()],
        placement: Some(Placement {
            selector: Some(Default::default()),
            ..Placement::default()
        }),
        ..WorkSpec::default()
    }
}

impl Fixture {
    /// Nothing is written until the test runs the writer.
    pub(super) fn with_idle_writer() -> (Self, Writer) {
        let folder = TempDir::new().unwrap();
        let database = Sqlite::open(&folder.path().join(DATABASE), 100).unwrap();
        let cipher = Cipher::from_key_file(Cipher::generate_key().as_bytes()).unwrap();
        let store = Arc::new(Store::new(Box::new(database), cipher));

        let empty = Fleet::default();
        let mut tx = Tx::begin(&empty, Time::now(), "");
        tx.put_authority(empty.authority.rotated(tx.now).unwrap());
        create_workspace(&mut tx, &key("any").workspace, [7; 16]).unwrap();
        let (fleet, changes) = finish_tx(tx, message_text);
        store.commit(&empty, &fleet, &changes).unwrap();

        let (state, writer) = State::new(store.clone(), fleet);
        let monitor = Monitor::default();
        let fixture = Self {
            state,
            bundles: Arc::new(Bundles::new(store.clone())),
            store,
            metrics: Metrics::new(&monitor),
            monitor,
            folder,
        };
        (fixture, writer)
    }

    pub(crate) fn start() -> Self {
        Self::start_with(|_, _| {})
    }

    /// The writer runs as a task, so a paused clock does not move during a commit.
    pub(crate) fn start_with(
        on_commit: impl Fn(&Arc<Fleet>, &Changes) + Send + Sync + 'static,
    ) -> Self {
        let (fixture, mut writer) = Self::with_idle_writer();
        let monitor = fixture.monitor.clone();
        let metrics = fixture.metrics.clone();
        tokio::spawn(async move {
            let on_commit =
                |fleet: &Arc<Fleet>, changes: Option<&Changes>| on_commit(fleet, changes.unwrap());
            let observers = Observers {
                monitor: &monitor,
                metrics: &metrics,
                on_commit: &on_commit,
            };
            while writer.step(&observers).await.unwrap() {}
        });
        fixture
    }

    /// Runs SQL behind the broker's back.
    pub(crate) fn sql(&self, sql: &str) {
        let connection = rusqlite::Connection::open(self.folder.path().join(DATABASE)).unwrap();
        connection.execute_batch(sql).unwrap();
    }

    /// The size of all stored bundles.
    pub(crate) fn bundle_bytes(&self) -> i64 {
        let connection = rusqlite::Connection::open(self.folder.path().join(DATABASE)).unwrap();
        let select = "SELECT sum(length(data)) FROM bundles";
        connection.query_row(select, [], |row| row.get(0)).unwrap()
    }

    /// Every commit fails until [`Self::mend_store`].
    pub(crate) fn break_store(&self) {
        self.sql(
            "CREATE TRIGGER broken BEFORE UPDATE ON head BEGIN SELECT RAISE(FAIL, 'broken'); END",
        );
    }

    pub(crate) fn mend_store(&self) {
        self.sql("DROP TRIGGER broken");
    }

    /// Admits a cluster with the label env=test.
    pub(crate) async fn join(&self, name: &str) -> Identity {
        let cluster = key(name);
        let join_request = JoinRequest {
            secret: TokenSecret::generate(),
            name: name.into(),
            member_uid: name.into(),
            key: name.into(),
        };
        let admission = self.state.write(Intent::default(), move |tx| {
            let grant = read_join_grant(JoinGrant {
                labels: [("env".into(), "test".into())].into(),
                ..JoinGrant::default()
            })?;
            let lifetime = Duration::from_hours(1);
            create_token(
                tx,
                &cluster.workspace,
                &join_request.secret,
                grant,
                lifetime,
            )?;
            register_cluster(tx, &join_request)?;
            admission_of(tx, &join_request)
        });
        let Some(Admission::Admitted { cluster, identity }) = admission.await.unwrap() else {
            panic!("{name} was not admitted")
        };
        Identity {
            cluster,
            id: identity,
            generation: self.state.fleet().authority.generation(),
        }
    }

    /// Stores a session of an agent that holds nothing, and returns its number.
    pub(crate) async fn connect(&self, identity: &Identity, broker: &str) -> u64 {
        let hello = Hello {
            freezes: Vec::new(),
            broker: broker.into(),
            member_uid: identity.cluster.name.to_string(),
            agent_version: String::new(),
            capabilities: Capability::ALL.iter().copied().collect(),
            certificate_expiry: Time::now() + Duration::from_hours(1),
        };
        let identity = identity.clone();
        let opened = self.state.write(Intent::default(), move |tx| {
            let number = open_session(tx, &identity, hello, &HashMap::new())?;
            let caught_up = StatusUpdate {
                caught_up: true,
                ..StatusUpdate::default()
            };
            record_update(tx, &identity, number, caught_up)?;
            Ok(number)
        });
        opened.await.unwrap()
    }

    /// Applies Works, by name, in one commit.
    pub(crate) async fn apply(&self, specs: Vec<(String, WorkSpec)>) {
        let fleet = self.state.fleet();
        let mut drafts = Vec::new();
        for (name, spec) in specs {
            let draft = Draft::read(&fleet, key(&name), Default::default(), spec, String::new());
            drafts.push(draft.unwrap());
        }
        mark_possible_moves(&mut drafts);
        let applied = self.state.write(Intent::default(), move |tx| {
            apply_works(tx, &drafts, Confirmed::Yes)
        });
        applied.await.unwrap();
    }
}
