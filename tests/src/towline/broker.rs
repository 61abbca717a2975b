//! A real `towline-broker`, which keeps its port and its folder across restarts.

use std::{fs, net::SocketAddr, ops::Deref};

use anyhow::{Context, Result};
use serde_json::json;
use towline_proto::v1;

use crate::{
    Client, Command, Identity, Options, Port, Process, Telemetry, component, executable,
    sandbox::{Folder, unique},
};

/// It dereferences to its [`Process`], for `kill`, `terminate`, `logs`, `rss` and the like.
pub struct Broker {
    process: Process,
    pub telemetry: Telemetry,
    port: Port,
    folder: Folder,
}

impl Broker {
    pub async fn start() -> Result<Self> {
        Self::start_with(Options::new()).await
    }

    pub async fn start_with(options: Options) -> Result<Self> {
        let broker = Self::prepare(options)?;
        broker.restart().await?;
        Ok(broker)
    }

    /// Picks the port and the folder and starts nothing, for options that depend on them. See
    /// [`Self::restart`].
    pub fn prepare(options: Options) -> Result<Self> {
        Self::prepare_with(Vec::new(), options)
    }

    pub(crate) fn prepare_with(
        mut flags: Vec<(&'static str, String)>,
        options: Options,
    ) -> Result<Self> {
        let port = Port::reserve()?;
        let telemetry = Telemetry(Port::reserve()?);
        let folder = Folder::new("broker")?;
        flags.extend([
            ("--data-dir", folder.file("data")),
            ("--listen", port.to_string()),
            ("--metrics-addr", telemetry.0.to_string()),
        ]);
        let process = Process::new("the broker", executable("towline-broker")?, flags, options)?;
        Ok(Self {
            process,
            telemetry,
            port,
            folder,
        })
    }

    /// Kills it if it runs, starts it, and waits until it serves.
    pub async fn restart(&self) -> Result<()> {
        self.process.kill();
        self.process.start()?;
        self.process
            .wait_until_serving(async || {
                fs::metadata(self.config())?;
                self.client()?
                    .broker()
                    .get_info(v1::GetInfoRequest {})
                    .await?;
                Ok(())
            })
            .await
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn data_dir(&self) -> String {
        self.folder.file("data")
    }

    /// The path of a file in the data folder, such as `towline.db`.
    pub fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.data_dir())
    }

    /// The path of the admin's configuration for `towline`.
    pub fn config(&self) -> String {
        self.file("admin.yaml")
    }

    pub fn ca(&self) -> Result<String> {
        self.read("ca.crt")
    }

    pub fn admin_token(&self) -> Result<String> {
        Ok(self.read("admin.token")?.trim().to_owned())
    }

    /// Only a store's first start writes the token. Another broker that is given it writes
    /// `admin.yaml` when it starts.
    pub fn give_admin_token(&self, token: &str) -> Result<()> {
        self.folder.write("data/admin.token", token).map(drop)
    }

    /// A new connection, as the admin.
    pub fn client(&self) -> Result<Client> {
        self.client_as(Some(&self.admin_token()?), None)
    }

    /// A new connection with any token, any client certificate, both or neither.
    pub fn client_as(&self, token: Option<&str>, identity: Option<&Identity>) -> Result<Client> {
        Client::new(self.address(), &self.ca()?, token, identity)
    }

    /// `towline`, as the admin: `broker.cli(&["get", "works", "-o", "json"])?.json().await?`.
    pub fn cli(&self, args: &[&str]) -> Result<Command> {
        Ok(Command::new(executable("towline")?)
            .env("TOWLINE_CONFIG", self.config())
            .args(args))
    }

    /// The path of a new configuration for `towline`, which trusts this broker and dials `address`.
    pub fn config_for(&self, token: &str, address: impl ToString) -> Result<String> {
        let context = json!({"brokers": [address.to_string()], "token": token, "ca": self.ca()?});
        let config = json!({"currentContext": "test", "contexts": {"test": context}});
        self.folder.write(&unique("config"), config.to_string())
    }

    /// `towline`, with any token.
    pub fn cli_as(&self, token: &str, args: &[&str]) -> Result<Command> {
        Ok(self
            .cli(args)?
            .env("TOWLINE_CONFIG", self.config_for(token, self.address())?))
    }

    /// The public part of a join token or an access token, by which it is listed and revoked.
    pub fn token_id(token: &str) -> Result<&str> {
        token.split('.').nth(1).context("the token has no id")
    }

    /// Revokes a token of the default workspace.
    pub async fn revoke(&self, token: &str) -> Result<()> {
        self.cli(&["token", "revoke", Self::token_id(token)?])?
            .ok()
            .await
            .map(drop)
    }

    /// `towline-broker restore` of a backup into this broker's folder. Add `--database-url` for
    /// PostgreSQL.
    pub fn restore(&self, backup: &str, key_file: &str) -> Result<Command> {
        let command = Command::new(executable("towline-broker")?);
        Ok(command.args([
            "restore",
            backup,
            "--data-dir",
            &self.data_dir(),
            "--encryption-key-file",
            key_file,
        ]))
    }

    /// `grpcurl FLAGS ADDRESS ARGS`, trusting the broker. It sends no token unless the flags do.
    pub fn grpcurl(&self, flags: &[&str], args: &[&str]) -> Result<Command> {
        let command = Command::new(component("grpcurl")?).args(["-cacert", &self.file("ca.crt")]);
        Ok(command.args(flags).args([self.port.to_string()]).args(args))
    }

    fn read(&self, name: &str) -> Result<String> {
        fs::read_to_string(self.file(name))
            .with_context(|| format!("the broker has not written {name}"))
    }
}

impl Deref for Broker {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
