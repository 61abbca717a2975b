//! What the executor's unit tests share: a fake API server, and an executor that runs against it.

pub(super) mod api_server;

use std::{sync::Arc, time::Duration};

use clap::Parser;
use serde_json::{Value, json};
use tokio::time::Instant;
use towline_common::{
    model::{bundle::PackedBundle, names::Name},
    runtime::server::Monitor,
};
use towline_proto::v1::{Bundle, Chunk, Directive, Tombstone, WorkReport, WorkSpec};

use self::api_server::FakeApiServer;
use super::{Context, NewerFormat, Running, Saved};
use crate::{
    identity::Membership,
    member::{Member, secrets::Secrets},
    options::LoadOptions,
    reports::Reports,
    work::BatchKind,
};

/// How the requests start that save the Works.
pub(super) const SAVES: &str = "PATCH /api/v1/namespaces/agent/secrets/";

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    load: LoadOptions,
}

pub(super) fn default_load() -> LoadOptions {
    Flags::parse_from(["agent"]).load
}

pub(super) fn member_of(server: &FakeApiServer) -> Member {
    Member::with_client(server.client(), default_load(), &Monitor::default())
}

pub(super) fn config_map(name: &str, value: &str) -> Value {
    let metadata = json!({"name": name});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"key": value}})
}

pub(super) fn config_map_path(name: &str) -> String {
    format!("/api/v1/namespaces/shop/configmaps/{name}")
}

pub(super) fn spec_of(manifests: &[Value]) -> WorkSpec {
    WorkSpec {
        manifests: manifests.iter().map(Value::to_string).collect(),
        default_namespace: "shop".into(),
        ..WorkSpec::default()
    }
}

pub(super) fn pack(spec: WorkSpec) -> PackedBundle {
    PackedBundle::new(&Bundle {
        spec: Some(spec),
        ..Bundle::default()
    })
}

/// Its sequence is its revision. With no bundle it is a tombstone.
pub(super) fn directive(work: &str, revision: u32, bundle: Option<&PackedBundle>) -> Directive {
    Directive {
        workspace: "team".into(),
        name: work.into(),
        revision,
        sequence: revision.into(),
        digest: bundle.map(|it| it.digest.to_string()).unwrap_or_default(),
        tombstone: bundle.is_none().then(Tombstone::default),
        ..Directive::default()
    }
}

/// Waits for something to hold, for at most a minute of the paused clock.
pub(super) async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "timed out waiting for: {what}");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// An executor, with the test in the place of its broker.
pub(super) struct TestAgent {
    pub(super) server: FakeApiServer,
    pub(super) running: Running,
    pub(super) reports: Arc<Reports>,
}

impl TestAgent {
    pub(super) async fn start() -> Self {
        Self::resume(FakeApiServer::default()).await.unwrap()
    }

    /// Starts from whatever has been saved on `server`.
    pub(super) async fn resume(server: FakeApiServer) -> Result<Self, NewerFormat> {
        Self::resume_with(server, |_| ()).await
    }

    pub(super) async fn resume_with(
        server: FakeApiServer,
        adjust: impl FnOnce(&mut Context),
    ) -> Result<Self, NewerFormat> {
        let secrets = Secrets::new(member_of(&server), Name::label("agent").unwrap());
        let saved = Saved::load(&secrets).await.unwrap();
        let reports = Arc::new(Reports::default());
        let mut context = Context {
            census: Arc::default(),
            secrets,
            membership: Membership {
                broker_id: "broker".into(),
                ..Membership::default()
            },
            load: default_load(),
            default_settle: Duration::ZERO,
            reports: reports.clone(),
            reports_status: true,
            monitor: Monitor::default(),
            repairs: Default::default(),
        };
        adjust(&mut context);
        Ok(Self {
            server,
            running: Running::resume(context, saved)?,
            reports,
        })
    }

    pub(super) async fn stop(self) -> FakeApiServer {
        self.running.finish().await;
        self.server
    }

    pub(super) fn send(&self, work: &str, revision: u32, manifests: &[Value]) {
        let packed = pack(spec_of(manifests));
        self.send_directive(directive(work, revision, Some(&packed)), packed);
    }

    pub(super) fn send_directive(&self, directive: Directive, packed: PackedBundle) {
        let name = directive.name.clone();
        let executor = self.running.executor();
        executor.announce(vec![directive], BatchKind::Later);
        self.send_bundle(&name, packed);
    }

    pub(super) fn announce(&self, batch: impl Into<Vec<Directive>>, kind: BatchKind) {
        self.running.executor().announce(batch.into(), kind);
    }

    pub(super) fn receive(&self, chunk: Chunk) {
        self.running.executor().receive(chunk);
    }

    pub(super) fn send_bundle(&self, work: &str, packed: PackedBundle) {
        self.receive(Chunk {
            workspace: "team".into(),
            name: work.into(),
            data: packed.bytes,
            last: true,
            ..Chunk::default()
        });
    }

    pub(super) fn send_tombstone(&self, work: &str, revision: u32) {
        self.running
            .executor()
            .announce(vec![directive(work, revision, None)], BatchKind::Later);
    }

    /// Changes the value of a ConfigMap as `kubectl edit` would, which takes the field over.
    pub(super) fn edit_by_hand(&self, name: &str, value: &str) {
        self.server.edit(&config_map_path(name), |object| {
            object["data"]["key"] = value.into();
            let managers = object["metadata"]["managedFields"].as_array_mut().unwrap();
            managers[0]["fieldsV1"]["f:data"] = json!({});
            let fields = json!({"f:data": {"f:key": {}}});
            let edit =
                json!({"manager": "kubectl-edit", "operation": "Update", "fieldsV1": fields});
            managers.push(edit);
        });
    }

    /// Sends a revision, and waits until it is Healthy.
    pub(super) async fn apply(&self, work: &str, revision: u32, manifests: &[Value]) {
        self.send(work, revision, manifests);
        self.reported(work, revision, "Healthy").await;
    }

    /// Waits for a report with this state or reason.
    pub(super) async fn reported(&self, work: &str, revision: u32, word: &str) -> WorkReport {
        let fits = |report: &WorkReport| {
            let status = report.status.as_ref().unwrap();
            report.name == work
                && report.sequence == u64::from(revision)
                && (status.state == word || status.reason == word)
        };
        let mut found = None;
        until(word, || {
            self.reports.send_all_again();
            found = self.reports.take().works.into_iter().find(fits);
            found.is_some()
        })
        .await;
        found.unwrap()
    }

    /// The names of the Works that the agent would list in its hello.
    pub(super) fn held(&self) -> Vec<String> {
        let held = self.running.executor().held();
        held.into_iter().map(|work| work.name).collect()
    }
}
