//! The commands for a whole fleet: questions to many clusters, edits by selector, and what each
//! command says of holds.

mod at_size;
mod edits;
mod holds;
mod images;
mod kubectl;
mod manual;

use towline_tests::{FakeAgent, prelude::*};

use crate::support::rights::{EVERYTHING, RBAC, grant, rule};

/// `eu-1` and `us-1`, labelled `env=prod`, and the silent `shop-9`. On both members an editor may
/// change the ConfigMaps and Secrets of the fleet's namespace, and list its events.
struct Shops {
    fleet: Fleet,
    token: String,
    /// It is the editor's home, and holds temporary files.
    folder: Folder,
}

impl Shops {
    async fn start() -> Result<Self> {
        let fleet = Fleet::two().await?;
        FakeAgent::join(&fleet.broker, "shop-9").await?;
        let editors =
            json!({"apiGroup": RBAC, "kind": "User", "name": "towline:default:the-editor"});
        let rules = [
            rule("configmaps", EVERYTHING),
            rule("secrets", EVERYTHING),
            rule("events", &["list"]),
        ];
        for agent in &fleet.agents {
            grant(&agent.plane, &fleet.namespace, &editors, &rules).await?;
            let label = fleet.cli(&["label", "cluster", &agent.cluster, "env=prod"])?;
            label.ok().await?;
        }
        Ok(Self {
            token: fleet.client.access_token("default", "editor").await?,
            folder: Folder::new("editor")?,
            fleet,
        })
    }

    /// Gives a command the editor's configuration and folders, and the real programs.
    fn as_editor(&self, command: Command) -> Result<Command> {
        let broker = &self.fleet.broker;
        let config = broker.config_for(&self.token, broker.address())?;
        let path = format!(
            "{}:{}:{}",
            executable("towline")?.with_file_name("").display(),
            component("kubectl")?.with_file_name("").display(),
            std::env::var("PATH")?
        );
        Ok(command
            .env("TOWLINE_CONFIG", config)
            .env("PATH", path)
            .env("HOME", self.folder.path())
            .env("TMPDIR", self.folder.path())
            .current_dir(self.folder.path()))
    }

    /// `towline kubectl OURS -- -n NAMESPACE THEIRS`.
    fn kubectl(&self, ours: &str, theirs: &str) -> Result<Command> {
        let line = format!("kubectl {ours} -- -n {} {theirs}", self.fleet.namespace);
        self.as_editor(towline(&self.fleet.broker, &line)?)
    }
}

/// As the admin. No argument has a space.
fn towline(broker: &Broker, line: &str) -> Result<Command> {
    broker.cli(&line.split_whitespace().collect::<Vec<_>>())
}

/// Makes the records of clusters that have yet to join.
async fn declare(broker: &Broker, names: &[String], labels: Value) -> Result<()> {
    let record = |name| {
        let metadata = json!({"name": name, "labels": labels});
        json!({"apiVersion": "towline.dev/v1", "kind": "Cluster", "metadata": metadata})
    };
    let records: Vec<_> = names.iter().map(record).collect();
    let apply = towline(broker, "apply -f -")?.stdin(documents(&records));
    apply.ok().await.map(drop)
}
