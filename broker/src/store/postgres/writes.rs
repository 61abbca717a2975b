//! The writers' lock, and what is written under it.

use std::{sync::Arc, time::Duration};

use futures::future::{join, join3};
use prost::Message;
use tokio_postgres::{Statement, error::SqlState, types::ToSql};
use tokio_util::task::AbortOnDropHandle;

use super::{
    link::{Link, PATIENCE, explain, within},
    reads, time_to_send, without_nul,
};
use crate::{
    fleet::events::Event,
    store::{Batch, Logged, StoreError, signed, trimming::event_class},
};

/// A holder that is silent for this long is frozen or cut off, and the server ends its session.
const SILENCE: Duration = Duration::from_secs(3);
/// A holder that is alive is given this long to decide.
const LONGEST_HOLD: Duration = Duration::from_mins(1);
/// Longer than the connection's `lock_timeout`, so that the server's own verdict comes first.
const LOCK_PATIENCE: Duration = Duration::from_secs(12);
/// The log keeps this many bytes. A commit weighs at least [`LEAST_WEIGHT`], which bounds their number too.
const LOG_BYTES: i64 = 32 << 20;
const LEAST_WEIGHT: usize = 4 << 10;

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

fn allow_silence(silence: Duration) -> String {
    format!(
        "SET LOCAL idle_in_transaction_session_timeout = {}",
        silence.as_millis()
    )
}

/// An open transaction that has locked the head row.
pub(super) struct Lock {
    pub(super) link: Arc<Link>,
    write: Statement,
    trim: Statement,
    signs_of_life: AbortOnDropHandle<()>,
}

impl Lock {
    /// One round trip, which also brings what was committed after `sequence`.
    pub(super) async fn take(
        link: &Arc<Link>,
        sequence: u64,
    ) -> Result<(Self, Option<Vec<Logged>>), StoreError> {
        let (write, trim) = (link.prepared(WRITE).await?, link.prepared(TRIM).await?);
        let select = link.prepared(reads::SINCE).await?;
        // `tcp_user_timeout` covers a holder that freezes while the server is sending to it.
        let begin = format!(
            "BEGIN; {}; SET LOCAL tcp_user_timeout = '8s'; SELECT FROM towline_head FOR UPDATE",
            allow_silence(SILENCE)
        );
        let (locked, missed) = join(
            within(LOCK_PATIENCE, link.client.batch_execute(&begin)),
            reads::since(link, &select, sequence, LOCK_PATIENCE),
        )
        .await;
        let missed = locked.and(missed)?;
        let holder = link.clone();
        let signs_of_life = AbortOnDropHandle::new(tokio::spawn(async move {
            let keep = async {
                loop {
                    tokio::time::sleep(SILENCE / 4).await;
                    drop(holder.client.batch_execute("").await);
                }
            };
            drop(tokio::time::timeout(LONGEST_HOLD, keep).await);
        }));
        Ok((
            Self {
                link: link.clone(),
                write,
                trim,
                signs_of_life,
            },
            missed,
        ))
    }

    /// Sends the rollback and does not wait for it; whatever is asked next on this link comes after it.
    pub(super) async fn release(self) {
        drop(self.signs_of_life);
        drop(futures::poll!(std::pin::pin!(
            self.link.client.batch_execute("ROLLBACK")
        )));
    }

    /// One round trip for an ordinary batch. `writer` tells listeners who wrote.
    pub(super) async fn commit(
        self,
        batch: &Batch,
        writer: &str,
        trim: &[String],
        kept: u32,
    ) -> Result<(), StoreError> {
        let client = &self.link.client;
        let sending = self.make_room(batch).await?;
        let log = (batch.from != batch.to).then(|| Logged::from(batch).encode_to_vec());
        let trimming = async {
            if trim.is_empty() {
                Ok(0)
            } else {
                client.execute(&self.trim, &[&trim, &i64::from(kept)]).await
            }
        };
        let requests = join3(
            self.write(batch, log, writer),
            trimming,
            client.batch_execute("COMMIT"),
        );
        let Ok((written, trimmed, committed)) =
            tokio::time::timeout(LOCK_PATIENCE + sending, requests).await
        else {
            return Err(StoreError::Uncertain("PostgreSQL did not answer".into()));
        };
        match (written.and(trimmed), committed) {
            (Ok(_), Ok(())) => Ok(()),
            // The server's refusal of a statement turns the COMMIT behind it into a rollback.
            (Err(error), _) if error.as_db_error().is_some() => Err(refusal(error)),
            (Err(error), _) | (_, Err(error)) => Err(StoreError::Uncertain(format!(
                "PostgreSQL: {}",
                explain(&error)
            ))),
        }
    }

    /// All of the batches or none, and no log of them: a broker that asks what it missed must load the store.
    pub(super) async fn fill(
        self,
        batches: &mut dyn Iterator<Item = Result<Batch, StoreError>>,
    ) -> Result<(), StoreError> {
        within(
            PATIENCE,
            self.link.client.batch_execute(&allow_silence(LONGEST_HOLD)),
        )
        .await?;
        for batch in batches {
            let batch = batch?;
            within(LONGEST_HOLD + time_to_send(batch.size()), async {
                self.write(&batch, None, "").await.map_err(refusal)
            })
            .await?;
        }
        let committed = within(LONGEST_HOLD, self.link.client.batch_execute("COMMIT")).await;
        committed.map_err(|error| StoreError::Uncertain(error.to_string()))
    }

    /// The server counts the time in which it receives a statement as silence.
    async fn make_room(&self, batch: &Batch) -> Result<Duration, StoreError> {
        let sending = time_to_send(batch.size());
        if !sending.is_zero() {
            within(
                PATIENCE,
                self.link
                    .client
                    .batch_execute(&allow_silence(SILENCE + sending)),
            )
            .await?;
        }
        Ok(sending)
    }

    async fn write(
        &self,
        batch: &Batch,
        log: Option<Vec<u8>>,
        writer: &str,
    ) -> Result<u64, tokio_postgres::Error> {
        fn column<'a, R, T>(rows: &'a [R], cell: impl Fn(&'a R) -> T) -> Vec<T> {
            rows.iter().map(cell).collect()
        }
        let Batch { rows, events, .. } = batch;
        let weight = log.as_ref().map_or(0, |log| log.len().max(LEAST_WEIGHT));
        let (kept, dropped): (Vec<_>, Vec<_>) =
            batch.bundles.iter().partition(|(_, data)| data.is_some());
        let text = |cell: fn(&Event) -> &String| column(events, |event| without_nul(cell(event)));
        let parameters: [&(dyn ToSql + Sync); _] = [
            &signed(batch.from),
            &signed(batch.to),
            &signed(weight as u64),
            &log,
            &LOG_BYTES,
            &column(rows, |row| &row.kind),
            &column(rows, |row| &row.workspace),
            &column(rows, |row| &row.key),
            &column(rows, |row| &row.value),
            &column(&kept, |(digest, _)| &digest.0[..]),
            &column(&kept, |(_, data)| data),
            &column(&dropped, |(digest, _)| &digest.0[..]),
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
        ];
        self.link.client.execute(&self.write, &parameters).await
    }
}

fn refusal(error: tokio_postgres::Error) -> StoreError {
    match error
        .as_db_error()
        .map(|error| (error.code(), error.table()))
    {
        Some((&SqlState::NOT_NULL_VIOLATION, Some("towline_head"))) => StoreError::Moved,
        _ => error.into(),
    }
}
