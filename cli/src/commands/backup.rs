//! `towline backup`.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, IsTerminal, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use aws_lc_rs::digest::{Context, SHA256};
use indicatif::HumanBytes;
use tokio::signal::unix::{SignalKind, signal};
use towline_common::{model::crypto::random, runtime::files::PRIVATE};
use towline_proto::v1;

use crate::{
    client::Client,
    error::{Error, Result},
    terminal,
};

const IDLE_TIMEOUT: Duration = Duration::from_mins(2);

#[derive(clap::Args)]
pub(super) struct Backup {
    /// Where to write it, or - for standard output. An older file is replaced only by a whole
    /// backup
    file: PathBuf,
}

/// A file beside the destination, which is removed unless it takes the destination's place.
struct TempFile {
    file: File,
    path: PathBuf,
    destination: PathBuf,
}

impl TempFile {
    fn create(destination: &Path) -> io::Result<Self> {
        // A link stays a link: what it points to is replaced.
        let destination =
            fs::canonicalize(destination).or_else(|_| std::path::absolute(destination))?;
        if destination.exists() && !destination.is_file() {
            return Err(io::Error::other(
                "it is not a plain file; - writes to standard output",
            ));
        }
        let path = destination.with_added_extension(format!("{}.new", hex::encode(random::<4>())));
        Ok(Self {
            file: OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(PRIVATE)
                .open(&path)?,
            path,
            destination,
        })
    }

    fn persist(self) -> io::Result<()> {
        self.file.sync_all()?;
        fs::rename(&self.path, &self.destination)?;
        self.destination
            .parent()
            .map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        // After `persist` there is no such file. Otherwise the command reports its own failure.
        let _ = fs::remove_file(&self.path);
    }
}

impl Backup {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let summary = if self.file == Path::new("-") {
            if io::stdout().is_terminal() {
                return Err(Error::Usage(
                    "a backup is not text; name a file, or redirect standard output".into(),
                ));
            }
            self.download(client, io::stdout()).await?
        } else {
            self.download_to_file(client).await?
        };

        let v1::BackupSummary {
            records,
            bundles,
            events,
            size_bytes,
            sha256,
            ..
        } = summary;
        terminal::note(&format!(
            "backed up {records} records, {bundles} bundles and {events} events: {}, SHA-256 {sha256}",
            HumanBytes(size_bytes)
        ));
        terminal::note(
            "a restore also needs the broker's encryption key, which is not in the backup",
        );
        Ok(())
    }

    async fn download_to_file(&self, client: &Client) -> Result<v1::BackupSummary> {
        // Before the file exists, so that neither signal can leave it behind.
        let listen = |kind| {
            signal(kind).map_err(|error| Error::Failed(format!("cannot handle signals: {error}")))
        };
        let mut interrupt = listen(SignalKind::interrupt())?;
        let mut terminate = listen(SignalKind::terminate())?;
        let interrupted = || Error::failed("interrupted; no backup was written");
        let temp_file = TempFile::create(&self.file).map_err(|error| self.cannot_write(&error))?;
        let summary = tokio::select! {
            summary = self.download(client, &temp_file.file) => summary?,
            _ = interrupt.recv() => return Err(interrupted()),
            _ = terminate.recv() => return Err(interrupted()),
        };
        temp_file
            .persist()
            .map_err(|error| self.cannot_write(&error))?;
        Ok(summary)
    }

    fn cannot_write(&self, error: &io::Error) -> Error {
        Error::Failed(format!("cannot write {}: {error}", self.file.display()))
    }

    async fn download(&self, client: &Client, mut file: impl Write) -> Result<v1::BackupSummary> {
        let mut stream = client
            .call(async |api| {
                api.backups()
                    .create_backup(v1::CreateBackupRequest {})
                    .await
            })
            .await?;
        let mut hash = Context::new(&SHA256);
        loop {
            let message = tokio::time::timeout(IDLE_TIMEOUT, stream.message()).await;
            let Some(part) = message.unwrap_or(Ok(None)).map_err(Error::Broker)? else {
                return Err(Error::failed(
                    "the broker stopped sending before the backup was whole; run it again",
                ));
            };
            hash.update(&part.data);
            file.write_all(&part.data)
                .and_then(|()| file.flush())
                .map_err(|error| self.cannot_write(&error))?;
            if let Some(summary) = part.summary {
                if hex::encode(hash.finish()) != summary.sha256 {
                    return Err(Error::failed("the backup arrived damaged; run it again"));
                }
                return Ok(summary);
            }
        }
    }
}
