//! `BackupService`.

use std::{
    io::{self, BufWriter, Write},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use tokio::{runtime::Handle, sync::mpsc, task::block_in_place};
use tokio_util::sync::CancellationToken;
use tonic::Request;
use towline_proto::v1::{self, backup_service_server::BackupService};

use super::{
    request::{Reply, authenticated},
    status::{internal, unavailable},
    streams::{self, Outbound},
};
use crate::{
    fleet::model::event::Event,
    state::State,
    store::{Store, backup},
};

/// A stream keeps the memory of its largest message.
const CHUNK_BYTES: usize = 64 << 10;
/// An open snapshot keeps the database from reusing space, so a client that stops reading is given
/// up.
const SEND_TIMEOUT: Duration = Duration::from_mins(1);

/// Carries the file from the thread that reads the store.
struct ChunkWriter {
    chunks: mpsc::Sender<Bytes>,
    runtime: Handle,
}

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        let send = self
            .chunks
            .send_timeout(Bytes::copy_from_slice(chunk), SEND_TIMEOUT);
        // PostgreSQL's snapshot calls this from inside its own runtime.
        let sent = block_in_place(|| self.runtime.block_on(send));
        sent.map(|()| chunk.len())
            .map_err(|_| io::Error::other("the client stopped reading"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) struct BackupApi {
    pub(crate) state: State,
    pub(crate) store: Arc<Store>,
    pub(crate) stop: CancellationToken,
}

#[tonic::async_trait]
impl BackupService for BackupApi {
    type CreateBackupStream = Outbound<v1::CreateBackupResponse>;

    async fn create_backup(
        &self,
        request: Request<v1::CreateBackupRequest>,
    ) -> Reply<Self::CreateBackupStream> {
        let (caller, _) = authenticated(&self.state, request)?;
        let state = self.state.clone();
        let store = self.store.clone();
        streams::spawn(&self.stop, |sink| async move {
            let (sender, mut chunks) = mpsc::channel(2);

            let writer = ChunkWriter {
                chunks: sender,
                runtime: Handle::current(),
            };
            let file = BufWriter::with_capacity(CHUNK_BYTES, writer);
            let writing = tokio::task::spawn_blocking(move || backup::write(&store, file));
            while let Some(data) = chunks.recv().await {
                caller.check_still_valid(&state.fleet())?;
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
            let recorded = state.write(caller.intent_to_commit(), move |tx| {
                tx.record_action(event);
                Ok(())
            });
            // A store that can no longer be written is the one most in need of a backup.
            if let Err(error) = recorded.await {
                tracing::warn!(
                    user = caller.user,
                    "a backup was made, but is not among the events: {error}"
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
