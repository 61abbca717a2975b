//! What each format's release wrote stays readable. A released folder of `tests/fixtures` never changes.
//!
//! `WRITE_FIXTURES=1 make test ARGS=stores::fixtures` writes the newest folder from today's programs.

use std::{env, fs, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use towline_tests::{Port, postgres::Postgres};

use super::*;

/// Oldest first.
const FORMATS: [&str; 1] = ["1"];
const NAMESPACE: &str = "fixture";

fn settings(value: &str) -> Value {
    config_map(NAMESPACE, "settings", value)
}

struct Fixture(PathBuf);

#[tokio::test]
async fn the_stores_backups_and_agent_state_of_every_format_still_open() -> Result<()> {
    let plane = ControlPlane::shared(1).await?;
    plane.create_namespace(NAMESPACE).await?;
    let fixtures = FORMATS.map(|format| Fixture(repository().join("tests/fixtures").join(format)));
    if env::var_os("WRITE_FIXTURES").is_some_and(|value| value == "1") {
        fixtures[FORMATS.len() - 1].write(&plane).await?;
    }
    for fixture in fixtures {
        fixture.open_stores().await?;
        fixture.open_agent_state(&plane).await?;
    }
    Ok(())
}

impl Fixture {
    fn file(&self, name: &str) -> String {
        self.0.join(name).display().to_string()
    }

    fn key(&self) -> Options {
        Options::new().args(["--encryption-key-file", &self.file("encryption.key")])
    }

    async fn restore(&self, broker: &Broker, more: &[&str]) -> Result<()> {
        broker.restore(&self.file("backup"), &self.file("encryption.key"))?.args(more).ok().await.map(drop)
    }

    async fn write(&self, plane: &std::sync::Arc<ControlPlane>) -> Result<()> {
        fs::create_dir_all(&self.0)?;
        let broker = Broker::start().await?;
        let (agent, client) = (Agent::builder(&broker, plane, "eu-1").join().await?, broker.client()?);
        client.create_workspace("team").await?;
        client.access_token("team", "viewer").await?;
        let secret = ["cluster", "set", "eu-1", "--var", "zone=a", "--secret-file", "password=/dev/stdin"];
        broker.cli(&secret)?.stdin("fixture").ok().await?;
        let mut saved = Vec::new();
        for value in ["1", "2"] {
            client.apply(work("app", &["eu-1"], &[settings(value)])).await?;
            client.wait_for_work("app", "Healthy").await?;
        }
        agent.terminate().await?;
        for secret in plane.list("v1", "Secret", &agent.namespace).await? {
            let metadata = json!({"name": secret["metadata"]["name"], "labels": secret["metadata"]["labels"]});
            let (kind, data) = (&secret["type"], &secret["data"]);
            saved.push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, "data": data}));
        }
        fs::write(self.file("agent.json"), format!("{:#}\n", Value::from(saved)))?;
        plane.delete(&settings("")).await?;

        broker.cli(&["backup", &self.file("backup")])?.ok().await?;
        broker.terminate().await?;
        rusqlite::Connection::open(broker.file("towline.db"))?
            .execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")?;
        for name in ["towline.db", "encryption.key"] {
            fs::copy(broker.file(name), self.file(name))?;
        }
        self.write_dump().await?;
        let image = ["build", "--exclude-source-info", "--output", &self.file("protocol.binpb")];
        Command::new(component("buf")?).args(image).current_dir(repository().join("proto")).ok().await.map(drop)
    }

    async fn write_dump(&self) -> Result<()> {
        let postgres = Postgres::start().await?;
        self.restore(&postgres.prepare_broker(Options::new())?, &["--database-url", &postgres.url()]).await?;
        let schema =
            |format| fs::read_to_string(repository().join(format!("broker/src/store/postgres/schema-{format}.sql")));
        let mut lines = FORMATS.map(schema).into_iter().collect::<Result<Vec<_>, _>>()?;
        lines.push("DELETE FROM towline_head;".into());
        for table in postgres.sql("SELECT tablename FROM pg_tables WHERE tablename LIKE 'towline%' ORDER BY 1").await? {
            let inserts = format!("SELECT format('INSERT INTO {table} SELECT (%L::{table}).*;', t) FROM {table} t");
            lines.extend(postgres.sql(&inserts).await?);
        }
        Ok(fs::write(self.file("postgres.sql"), lines.join("\n") + "\n")?)
    }

    async fn open_stores(&self) -> Result<()> {
        let (copied, restored) = (Broker::prepare(self.key())?, Broker::prepare(self.key())?);
        fs::create_dir(copied.data_dir())?;
        fs::copy(self.file("towline.db"), copied.file("towline.db"))?;
        self.restore(&restored, &[]).await?;
        let postgres = Postgres::start().await?;
        postgres.sql(&format!("SET ROLE towline; {}", fs::read_to_string(self.file("postgres.sql"))?)).await?;
        let shared = postgres.prepare_broker(self.key())?;

        for (broker, more) in
            [(copied, None), (restored, None), (shared, Some(format!("--database-url={}", postgres.url())))]
        {
            let flags = ["--data-dir", &broker.data_dir(), "--encryption-key-file", &self.file("encryption.key")];
            Command::new(executable("towline-broker")?).args(["reset-admin"]).args(flags).args(more).ok().await?;
            broker.restart().await?;
            let work = broker.cli(&["get", "work", "app", "-o", "json"])?.json().await?;
            assert_eq!((&work["status"]["revision"], &work["spec"]["manifests"][0]), (&json!(2), &settings("2")));
            broker.client()?.cluster_is("eu-1", "Unknown").await?;
            assert!(broker.cli(&["-w", "team", "token", "list"])?.ok().await?.contains("the-viewer"));
            assert!(broker.cli(&["events"])?.ok().await?.contains("eu-1"));
        }
        Ok(())
    }

    /// With no broker in reach, the object can only come from the saved state.
    async fn open_agent_state(&self, plane: &std::sync::Arc<ControlPlane>) -> Result<()> {
        let (home, member) = (plane.new_namespace().await?, plane.get(&namespace("kube-system")).await?);
        for mut secret in serde_json::from_slice::<Vec<Value>>(&fs::read(self.file("agent.json"))?)? {
            secret["metadata"]["namespace"] = home.as_str().into();
            // An agent enforces nothing on another cluster than the one that it joined from.
            if let Some(encoded) = secret["data"].get_mut("identity.json") {
                let mut identity: Value = serde_json::from_slice(&BASE64_STANDARD.decode(text(encoded))?)?;
                identity["memberUid"] = uid(&member).into();
                *encoded = BASE64_STANDARD.encode(identity.to_string()).into();
            }
            plane.apply(&secret).await?;
        }
        plane.absent(&settings("")).await?;
        let (nowhere, unused) = (Port::reserve()?, Broker::prepare(Options::new())?);
        let options = Options::new().without("--join-token").args(["--broker", &nowhere.to_string()]);
        let agent = Agent::builder(&unused, plane, "eu-1").token("").namespace(&home).options(options).start().await?;
        let repaired = eventually("the repair", async || plane.get(&settings("")).await).await?;
        assert_eq!(repaired["data"], settings("2")["data"]);
        agent.kill();
        plane.delete(&repaired).await
    }
}
