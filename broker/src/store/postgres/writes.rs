//! The writers' lock, and what is written under it.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{
    TryFutureExt,
    future::{join, join3},
};
use tokio_postgres::{Statement, error::SqlState, types::ToSql};
use tokio_util::task::AbortOnDropHandle;
use towline_common::model::{bundle::compress, clock::Time};

use super::{
    connection::{Connection, REQUEST_TIMEOUT, column, time_to_send, with_timeout, without_nul},
    facts, reads,
};
use crate::{
    fleet::model::event::Event,
    store::{
        database::{Batch, LoggedCommit, signed},
        error::{DatabaseError, PostgresError, StoreError},
        trimming::{Trim, event_class},
    },
};

/// A holder that is silent for this long is frozen or cut off, and the server ends its session.
const IDLE_HOLDER_TIMEOUT: Duration = Duration::from_secs(3);
const KEEPALIVE_INTERVAL: Duration =
    Duration::from_millis(IDLE_HOLDER_TIMEOUT.as_millis() as u64 / 4);
/// A holder that is alive is given this long to decide, and the others wait as long for it.
pub(super) const HOLD_TIMEOUT: Duration = Duration::from_mins(1);
/// After this the server ends a try at the lock, which shows that it still answers. It is a
/// `statement_timeout`, as `lock_timeout` starts anew each time the lock changes hands.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the client waits for one try at the lock, or for a commit. The server's own error comes
/// first.
const WRITE_REQUEST_TIMEOUT: Duration = Duration::from_secs(12);
/// The log keeps at least this many bytes, however old. A commit counts for at least
/// [`MIN_LOGGED_BYTES`], which bounds their number too.
const KEPT_LOG_BYTES: i64 = 32 << 20;
/// It also keeps the commits of this long, for a broker that is loading the store or has stalled.
const KEPT_LOG_TIME: Duration = Duration::from_mins(5);
/// Whatever their age.
const MAX_LOG_BYTES: i64 = 1 << 30;
const MIN_LOGGED_BYTES: usize = 4 << 10;

const WRITE: &str = include_str!("write.sql");
/// Unless it is materialised, the planner may look for the cut once for every event.
const TRIM: &str = concat!(
    "WITH cuts AS MATERIALIZED (
        SELECT name, class, newest.id FROM unnest($1::text[]) AS due (name), generate_series(0, 2) AS class, LATERAL (
            SELECT id FROM towline_events WHERE workspace = name AND ",
    event_class!(),
    " = class ORDER BY id DESC LIMIT 1 OFFSET $2
        ) newest
    )
    DELETE FROM towline_events old USING cuts WHERE old.workspace = name AND old.id <= cuts.id AND class = ",
    event_class!()
);

fn set_idle_timeout(timeout: Duration) -> String {
    format!(
        "SET LOCAL idle_in_transaction_session_timeout = {}",
        timeout.as_millis()
    )
}

/// Keeps the server from taking a slow holder for a frozen one, for up to [`HOLD_TIMEOUT`].
async fn keep_alive(connection: Arc<Connection>) {
    let ping = async {
        loop {
            tokio::time::sleep(KEEPALIVE_INTERVAL).await;
            // The holder finds out that the connection is broken when it commits.
            let _ = connection.client.batch_execute("").await;
        }
    };
    // The timeout is the only way in which this ends.
    let _ = tokio::time::timeout(HOLD_TIMEOUT, ping).await;
}

/// An open transaction that has locked the head row.
pub(super) struct WriteLock {
    pub(super) connection: Arc<Connection>,
    write: Statement,
    trim: Statement,
    keepalive: AbortOnDropHandle<()>,
}

impl WriteLock {
    /// One round trip, which also brings what was committed after `sequence`.
    pub(super) async fn take(
        connection: &Arc<Connection>,
        sequence: u64,
    ) -> Result<(Self, Option<Vec<LoggedCommit>>), StoreError> {
        let write = connection.prepared(WRITE).await?;
        let trim = connection.prepared(TRIM).await?;
        let select = connection.prepared(reads::COMMITS_SINCE).await?;
        // `tcp_user_timeout` covers a holder that freezes while the server is sending to it.
        let begin = format!(
            "BEGIN; {}; SET LOCAL tcp_user_timeout = '8s'; SET LOCAL statement_timeout = {};
            SELECT FROM towline_head FOR UPDATE; SET LOCAL statement_timeout = 0",
            set_idle_timeout(IDLE_HOLDER_TIMEOUT),
            LOCK_TIMEOUT.as_millis()
        );
        // From now on, as decoding a large commit that was missed takes seconds.
        let keepalive = AbortOnDropHandle::new(tokio::spawn(keep_alive(connection.clone())));
        let locking = connection.client.batch_execute(&begin).map_err(lock_error);
        let (locked, missed) = join(
            with_timeout(WRITE_REQUEST_TIMEOUT, locking),
            reads::commits_since(connection, &select, sequence, WRITE_REQUEST_TIMEOUT),
        )
        .await;
        locked?;
        let missed = missed?;
        let lock = Self {
            connection: connection.clone(),
            write,
            trim,
            keepalive,
        };
        Ok((lock, missed))
    }

    /// Sends the rollback and does not wait for it; whatever is asked next on this connection comes
    /// after it.
    pub(super) async fn release(self) {
        drop(self.keepalive);
        let rollback = pin!(self.connection.client.batch_execute("ROLLBACK"));
        // One poll sends it. If that fails, the connection is closed and the lock is gone too.
        let _ = futures::poll!(rollback);
    }

    /// One round trip for an ordinary batch. `writer` tells listeners who wrote.
    pub(super) async fn commit(
        self,
        batch: &Batch,
        writer: &str,
        trim: &Trim,
    ) -> Result<(), StoreError> {
        let client = &self.connection.client;
        let sending = self.extend_idle_timeout(batch).await?;
        let log = if batch.from == batch.to {
            None
        } else {
            Some(compress(&LoggedCommit::encode_batch(batch)).into())
        };
        let trimming = async {
            if trim.workspaces.is_empty() {
                return Ok(0);
            }
            let kept = i64::from(trim.kept);
            client.execute(&self.trim, &[&trim.workspaces, &kept]).await
        };
        let requests = join3(
            self.write(batch, log, writer),
            trimming,
            client.batch_execute("COMMIT"),
        );
        let Ok((written, trimmed, committed)) =
            tokio::time::timeout(WRITE_REQUEST_TIMEOUT + sending, requests).await
        else {
            return Err(StoreError::Uncertain(DatabaseError::CommitUnanswered));
        };
        match (written.and(trimmed), committed) {
            (Ok(_), Ok(())) => Ok(()),
            // The server's refusal of a statement turns the COMMIT behind it into a rollback.
            (Err(error), _) if error.as_db_error().is_some() => Err(write_error(error)),
            (Err(error), _) | (_, Err(error)) => {
                let cause = DatabaseError::Postgres(PostgresError(error));
                Err(StoreError::Uncertain(cause))
            }
        }
    }

    /// All of the batches or none, and no log of them: a broker that asks what it missed must load
    /// the store.
    pub(super) async fn import(
        self,
        batches: &mut dyn Iterator<Item = Result<Batch, StoreError>>,
    ) -> Result<(), StoreError> {
        with_timeout(
            REQUEST_TIMEOUT,
            self.connection
                .client
                .batch_execute(&set_idle_timeout(HOLD_TIMEOUT)),
        )
        .await?;
        for batch in batches {
            let batch = batch?;
            with_timeout(HOLD_TIMEOUT + time_to_send(batch.size()), async {
                self.write(&batch, None, "").await.map_err(write_error)
            })
            .await?;
            if !batch.facts.is_empty() {
                facts::write(&self.connection, &batch.facts, "").await?;
            }
        }
        let committed =
            with_timeout(HOLD_TIMEOUT, self.connection.client.batch_execute("COMMIT")).await;
        committed.map_err(|error| StoreError::Uncertain(DatabaseError::ImportCommit(error.into())))
    }

    /// The server counts the time in which it receives a statement as idle.
    async fn extend_idle_timeout(&self, batch: &Batch) -> Result<Duration, StoreError> {
        let sending = time_to_send(batch.size());
        if !sending.is_zero() {
            with_timeout(
                REQUEST_TIMEOUT,
                self.connection
                    .client
                    .batch_execute(&set_idle_timeout(IDLE_HOLDER_TIMEOUT + sending)),
            )
            .await?;
        }
        Ok(sending)
    }

    /// The parameters are in the order of their numbers in `write.sql`.
    async fn write(
        &self,
        batch: &Batch,
        log: Option<Vec<u8>>,
        writer: &str,
    ) -> Result<u64, tokio_postgres::Error> {
        let Batch { rows, events, .. } = batch;
        let logged_bytes = log
            .as_ref()
            .map_or(0, |log| log.len().max(MIN_LOGGED_BYTES));
        let (stored, deleted): (Vec<_>, Vec<_>) =
            batch.bundles.iter().partition(|(_, data)| data.is_some());
        let text = |cell: fn(&Event) -> &String| column(events, |event| without_nul(cell(event)));
        let parameters: [&(dyn ToSql + Sync); _] = [
            &signed(batch.from),
            &signed(batch.to),
            &signed(logged_bytes as u64),
            &log,
            &KEPT_LOG_BYTES,
            &column(rows, |row| &row.kind),
            &column(rows, |row| &row.workspace),
            &column(rows, |row| &row.key),
            &column(rows, |row| &row.value),
            &column(&stored, |(digest, _)| &digest.0[..]),
            &column(&stored, |(_, data)| data),
            &column(&deleted, |(digest, _)| &digest.0[..]),
            &batch.deleted_workspaces,
            &text(|event| &event.workspace),
            &column(events, |event| signed(event.id)),
            &column(events, |event| signed(event.time.0)),
            &text(|event| &event.actor),
            &text(|event| &event.reason),
            &text(|event| &event.work),
            &text(|event| &event.cluster),
            &text(|event| &event.message),
            &writer,
            // Sequences follow the clock.
            &signed((Time(batch.to) - KEPT_LOG_TIME).0),
            &MAX_LOG_BYTES,
            &column(&batch.deleted_clusters, |key| &*key.workspace),
            &column(&batch.deleted_clusters, |key| &*key.name),
        ];
        self.connection
            .client
            .execute(&self.write, &parameters)
            .await
    }
}

fn lock_error(error: tokio_postgres::Error) -> StoreError {
    match error.code() {
        Some(&SqlState::QUERY_CANCELED) => DatabaseError::Locked.into(),
        _ => error.into(),
    }
}

/// `write.sql` breaks a constraint of the head on purpose when the sequence has moved.
fn write_error(error: tokio_postgres::Error) -> StoreError {
    match error
        .as_db_error()
        .map(|error| (error.code(), error.table()))
    {
        Some((&SqlState::NOT_NULL_VIOLATION, Some("towline_head"))) => StoreError::Moved,
        _ => error.into(),
    }
}
