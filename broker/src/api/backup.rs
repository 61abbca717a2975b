//! `BackupService`.

use std::{
    io::{self, BufWriter, Write},
    time::Duration,
};

use bytes::Bytes;
use tokio::{runtime::Handle, sync::mpsc, task::block_in_place};
use tonic::Request;
use towline_proto::v1::{self, backup_service_server::BackupService};

use super::{Api, Outbound, Reply, internal, unavailable};
use crate::{fleet::events::Event, store::backup};

/// A stream keeps the memory of its largest message.
const CHUNK: usize = 64 << 10;
/// An open snapshot keeps the database from reusing space, so a client that stops reading is given up.
const STALL: Duration = Duration::from_mins(1);

/// Carries the file from the thread that reads the store.
struct Chunks(mpsc::Sender<Bytes>, Handle);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK)];
        // PostgreSQL's snapshot calls this from inside its own runtime.
        let sent = block_in_place(|| {
            self.1
                .block_on(self.0.send_timeout(Bytes::copy_from_slice(chunk), STALL))
        });
        sent.map(|()| chunk.len())
            .map_err(|_| io::Error::other("the client stopped reading"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tonic::async_trait]
impl BackupService for Api {
    type CreateBackupStream = Outbound<v1::CreateBackupResponse>;

    async fn create_backup(
        &self,
        request: Request<v1::CreateBackupRequest>,
    ) -> Reply<Self::CreateBackupStream> {
        let (caller, _) = self.open(request)?;
        let broker = self.0.clone();
        self.stream(|sink| async move {
            let ((sender, mut chunks), store) = (mpsc::channel(2), broker.store.clone());
            let file = BufWriter::with_capacity(CHUNK, Chunks(sender, Handle::current()));
            let writing = tokio::task::spawn_blocking(move || backup::write(&store, file));
            while let Some(data) = chunks.recv().await {
                caller.check_still_valid(&broker.ledger.fleet())?;
                sink.send(v1::CreateBackupResponse {
                    data,
                    summary: None,
                })
                .await?;
            }
            let summary = writing.await.map_err(internal)?.map_err(unavailable)?;
            let event = Event::new(
                "BackupCreated",
                format!("{} bytes, SHA-256 {}", summary.size_bytes, summary.sha256),
            );
            let recorded = broker.ledger.write(caller.intent(false), move |tx| {
                tx.record(event);
                Ok(())
            });
            // A store that can no longer be written is the one most in need of a backup.
            if let Err(status) = recorded.await {
                tracing::warn!(
                    user = caller.user,
                    "a backup was made, but is not among the events: {}",
                    status.message()
                );
            }
            sink.send(v1::CreateBackupResponse {
                data: Bytes::new(),
                summary: Some(summary),
            })
            .await
        })
    }
}
