//! A real PostgreSQL server, and brokers that share it.
//!
//! ```ignore
//! let postgres = Postgres::start().await?;
//! let [first, second] = postgres.brokers().await?;
//! ```

use std::{
    fs::{self, Permissions},
    net::SocketAddr,
    ops::Deref,
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use nix::{sys::signal::Signal, unistd::geteuid};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_postgres::{NoTls, SimpleQueryMessage};

use crate::{Broker, Command, Options, Port, Process, component, sandbox::Folder};

pub const PASSWORD: &str = "marker-database-password";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
/// All but the head.
const TABLES: [&str; 4] = ["records", "bundles", "events", "commits"];
const SETTINGS: &str = "listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\nshared_buffers = 32MB\n\
                        max_connections = 60\ndynamic_shared_memory_type = mmap\nlog_parameter_max_length = 0\n";
/// The superuser `rig` needs no password. Brokers are the ordinary role `towline`.
const ACCESS: &str = "host all rig 127.0.0.1/32 trust\n";

/// It dereferences to its [`Process`].
pub struct Postgres {
    process: Process,
    port: Port,
    key_file: String,
    admin_token: Mutex<Option<String>>,
    folder: Folder,
}

/// A program of the installation, and the arguments that must come first.
fn program(name: &str) -> Result<(PathBuf, Vec<String>)> {
    let path = fs::canonicalize(component("postgres")?)?.with_file_name(name);
    if !geteuid().is_root() {
        return Ok((path, Vec::new()));
    }
    let become_nobody = [
        format!("--reuid={NOBODY}"),
        format!("--regid={NOBODY}"),
        "--clear-groups".into(),
    ];
    Ok((
        "setpriv".into(),
        become_nobody
            .into_iter()
            .chain([path.display().to_string()])
            .collect(),
    ))
}

fn give_to_server(path: impl AsRef<Path>, mode: u32) -> Result<()> {
    fs::set_permissions(&path, Permissions::from_mode(mode))?;
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY))?;
    }
    Ok(())
}

fn servers_folder() -> Result<Folder> {
    let folder = Folder::new("postgres")?;
    fs::set_permissions(
        folder.path().parent().context("no sandbox")?,
        Permissions::from_mode(0o711),
    )?;
    give_to_server(folder.path(), 0o700)?;
    Ok(folder)
}

/// Copying a data folder is far quicker than making one.
async fn template() -> Result<String> {
    static TEMPLATE: OnceCell<Folder> = OnceCell::const_new();
    let make = async || {
        let folder = servers_folder()?;
        let run = |name| {
            program(name)
                .map(|(path, first)| Command::new(path).args(first).current_dir(folder.path()))
        };
        let flags = [
            "--username=rig",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
            "--wal-segsize=1",
        ];
        run("initdb")?
            .args(flags)
            .args([folder.file("data")])
            .ok()
            .await?;
        let setup = format!(
            "CREATE ROLE towline LOGIN PASSWORD '{PASSWORD}'\nCREATE DATABASE towline OWNER towline\n"
        );
        run("postgres")?
            .args(["--single", "-F", "-D", &folder.file("data"), "postgres"])
            .stdin(setup)
            .ok()
            .await?;
        anyhow::Ok(folder)
    };
    Ok(TEMPLATE.get_or_try_init(make).await?.file("data"))
}

/// The content of a key file for a broker.
pub fn new_key() -> String {
    BASE64_STANDARD.encode(towline_common::model::crypto::random::<32>())
}

impl Postgres {
    /// A server of the test's own, with an empty database.
    pub async fn start() -> Result<Self> {
        Self::start_with("", "host all towline 127.0.0.1/32 scram-sha-256", &[]).await
    }

    /// With more lines for `postgresql.conf`, the rules of `pg_hba.conf`, and (name, content) of
    /// files that they name.
    pub async fn start_with(settings: &str, access: &str, files: &[(&str, &str)]) -> Result<Self> {
        let port = Port::reserve()?;
        let folder = servers_folder()?;
        Command::new("cp")
            .args(["-pR", &template().await?, &folder.file("data")])
            .ok()
            .await?;
        let settings = format!("{SETTINGS}port = {}\n{settings}\n", port.number());
        let access = format!("{ACCESS}{access}\n");
        for (name, content) in [
            ("postgresql.conf", settings.as_str()),
            ("pg_hba.conf", &access),
        ]
        .iter()
        .chain(files)
        {
            give_to_server(folder.write(&format!("data/{name}"), content)?, 0o600)?;
        }
        let (path, first) = program("postgres")?;
        let options = Options::new()
            .args(first)
            .args(["-D", &folder.file("data")]);
        let process = Process::new("PostgreSQL", path, Vec::new(), options)?;
        let key_file = folder.write("encryption.key", new_key())?;
        let postgres = Self {
            process,
            port,
            key_file,
            admin_token: Mutex::default(),
            folder,
        };
        postgres.restart().await?;
        Ok(postgres)
    }

    /// Stops it without a checkpoint, so that its next start is a crash recovery.
    pub async fn crash(&self) -> Result<()> {
        self.stop_by(Signal::SIGQUIT).await
    }

    /// Ends its sessions and shuts it down in good order.
    pub async fn stop(&self) -> Result<()> {
        self.stop_by(Signal::SIGINT).await
    }

    async fn stop_by(&self, signal: Signal) -> Result<()> {
        if self.process.signal(signal).is_ok() {
            self.process.exited().await?;
        }
        Ok(())
    }

    /// Crashes it if it runs, starts it, and waits until it serves.
    pub async fn restart(&self) -> Result<()> {
        self.crash().await?;
        self.process.start()?;
        self.process
            .wait_until_serving(async || self.sql("SELECT").await.map(drop))
            .await
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn data_dir(&self) -> String {
        self.folder.file("data")
    }

    pub fn url(&self) -> String {
        Self::url_at(self.address())
    }

    /// For a broker that reaches the server through a relay.
    pub fn url_at(address: SocketAddr) -> String {
        format!("postgres://towline:{PASSWORD}@{address}/towline")
    }

    /// The encryption key that its brokers share.
    pub fn key_file(&self) -> &str {
        &self.key_file
    }

    /// Runs statements in the brokers' database as the superuser, and returns the first column of
    /// each row.
    pub async fn sql(&self, statements: &str) -> Result<Vec<String>> {
        let (client, connection) =
            tokio_postgres::connect(&format!("postgres://rig@{}/towline", self.port), NoTls)
                .await?;
        tokio::spawn(connection);
        let first_column = |message| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok().flatten().map(str::to_owned),
            _ => None,
        };
        Ok(client
            .simple_query(statements)
            .await?
            .into_iter()
            .filter_map(first_column)
            .collect())
    }

    /// Copies the brokers' tables, as of one moment, for [`Self::rewind`].
    pub async fn save(&self) -> Result<()> {
        let copies = TABLES
            .map(|table| format!("CREATE TABLE saved_{table} AS TABLE towline_{table};"))
            .concat();
        self.sql(&format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ; CREATE TABLE saved_head AS TABLE towline_head; {copies} COMMIT"
        ))
        .await
        .map(drop)
    }

    /// Loses all since [`Self::save`] under the running brokers, as a failover to a standby that is
    /// behind would.
    pub async fn rewind(&self) -> Result<()> {
        let head = "UPDATE towline_head SET (sequence, logged) = (SELECT sequence, logged FROM saved_head);";
        let tables = TABLES.map(|table| {
            format!("DELETE FROM towline_{table}; INSERT INTO towline_{table} TABLE saved_{table};")
        });
        self.sql(&format!("BEGIN; {head} {} COMMIT", tables.concat()))
            .await
            .map(drop)
    }

    /// A broker of this database that is not yet started. It has the admin's token if
    /// [`Self::broker`] has seen one.
    pub fn prepare_broker(&self, options: Options) -> Result<Broker> {
        let flags = vec![
            ("--database-url", self.url()),
            ("--encryption-key-file", self.key_file.clone()),
        ];
        let broker = Broker::prepare_with(flags, options)?;
        if let Some(token) = &*self.admin_token.lock() {
            broker.give_admin_token(token)?;
        }
        Ok(broker)
    }

    /// Starts one more broker. Each works as a [`Broker`] on its own does, as the same admin.
    pub async fn broker(&self, options: Options) -> Result<Broker> {
        let broker = self.prepare_broker(options)?;
        broker.restart().await?;
        *self.admin_token.lock() = Some(broker.admin_token()?);
        Ok(broker)
    }

    pub async fn brokers<const COUNT: usize>(&self) -> Result<[Broker; COUNT]> {
        let mut brokers = Vec::new();
        for _ in 0..COUNT {
            brokers.push(self.broker(Options::new()).await?);
        }
        brokers
            .try_into()
            .map_err(|_| anyhow!("a broker is missing"))
    }
}

impl Deref for Postgres {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Drop for Postgres {
    /// A killed server would leave its shared memory segment behind.
    fn drop(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(10);
        // It fails only if the server has stopped already.
        drop(self.process.signal(Signal::SIGQUIT));
        while self.process.pid().is_ok() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
