//! The default database: one SQLite file, with one connection that writes and one that reads.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use parking_lot::Mutex;
use rusqlite::{
    Connection, OpenFlags, OptionalExtension, Transaction, TransactionBehavior, config::DbConfig,
    ffi, named_params, params,
};
use towline_common::model::{bundle::Digest, clock::Time, text::clip};

use super::{
    Batch, Database, Entry, EventQuery, Row, SnapshotScope, StoreError, Visitor,
    database::EVENT_COLUMNS,
    digest, signed,
    trimming::{TrimSchedule, event_class},
};
use crate::fleet::events::{Event, EventType};

/// `PRAGMA user_version` counts how many of these have run. A released one never changes.
const MIGRATIONS: &[&str] = &[include_str!("schema-1.sql"), include_str!("schema-2.sql")];

pub(crate) struct Sqlite {
    path: PathBuf,
    flags: OpenFlags,
    writer: Mutex<(Connection, TrimSchedule)>,
    reader: Mutex<Connection>,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DatabaseCorrupt | rusqlite::ErrorCode::NotADatabase) => {
                Self::Corrupt(error.to_string())
            }
            _ => Self::Database(error.to_string()),
        }
    }
}

fn open_reader(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let reader = Connection::open_with_flags(path, flags)?;
    reader.execute_batch("PRAGMA query_only = ON; PRAGMA cache_size = -512;")?;
    Ok(reader)
}

/// Returns the format of a file that is fit to be written to.
fn inspect(connection: &Connection) -> Result<u32, StoreError> {
    let (found, known) = (
        connection.pragma_query_value(None, "user_version", |row| row.get(0))?,
        MIGRATIONS.len() as u32,
    );
    if found > known {
        return Err(StoreError::Newer { found, known });
    }
    if found == 0
        && connection
            .prepare("SELECT 1 FROM sqlite_schema")?
            .exists([])?
    {
        return Err(StoreError::Foreign);
    }
    match connection
        .query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))?
        .as_str()
    {
        "ok" => Ok(found),
        problem => Err(StoreError::Corrupt(clip(&problem.replace('\n', " "), 200))),
    }
}

impl Sqlite {
    /// Each workspace keeps `kept_events` of each class, and at most a tenth more.
    pub(crate) fn open(path: &Path, kept_events: u32) -> Result<Self, StoreError> {
        Self::open_with(path, OpenFlags::default(), kept_events)
    }

    /// Fails if any part of the path is a symbolic link.
    pub(crate) fn open_unfollowed(path: &Path, kept_events: u32) -> Result<Self, StoreError> {
        Self::open_with(
            path,
            OpenFlags::default() | OpenFlags::SQLITE_OPEN_NOFOLLOW,
            kept_events,
        )
    }

    fn open_with(path: &Path, flags: OpenFlags, kept_events: u32) -> Result<Self, StoreError> {
        let mut connection = Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(Duration::from_secs(5))?;
        // Closing would otherwise fold the write-ahead log into a file that was just refused.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let found = inspect(&connection)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216;",
        )?;
        for (version, migration) in (1u32..).zip(MIGRATIONS).skip(found as usize) {
            let transaction = connection.transaction()?;
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "user_version", version)?;
            transaction.commit()?;
        }
        let writer = Mutex::new((connection, TrimSchedule::new(kept_events)));
        let reader = Mutex::new(open_reader(path, flags)?);
        Ok(Self {
            path: path.into(),
            flags,
            writer,
            reader,
        })
    }

    fn transact(
        &self,
        work: impl FnOnce(&Transaction<'_>, &mut TrimSchedule) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let (connection, trimming) = &mut *self.writer.lock();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        work(&transaction, trimming)?;
        transaction.commit().map_err(|error| {
            match error.sqlite_error().map(|error| error.extended_code.get()) {
                // The commit is in the log, where a recovery may find it.
                Some(ffi::SQLITE_IOERR_FSYNC) => StoreError::Uncertain(error.to_string()),
                _ => error.into(),
            }
        })
    }
}

fn write(transaction: &Transaction<'_>, batch: &Batch) -> Result<(), StoreError> {
    let run = |sql, parameters: &[&dyn rusqlite::ToSql]| {
        transaction.prepare_cached(sql)?.execute(parameters)
    };
    let (from, to) = (signed(batch.from), signed(batch.to));
    if run(
        "UPDATE head SET sequence = ? WHERE sequence = ?",
        params![to, from],
    )? != 1
    {
        return Err(StoreError::Moved);
    }
    let mut put = transaction.prepare_cached(
        "INSERT INTO records VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value",
    )?;
    for Row {
        kind,
        workspace,
        key,
        value,
    } in &batch.rows
    {
        match value {
            Some(value) => put.execute(params![kind, workspace, key, value])?,
            None => run(
                "DELETE FROM records WHERE kind = ? AND workspace = ? AND key = ?",
                params![kind, workspace, key],
            )?,
        };
    }
    for (digest, data) in &batch.bundles {
        match data {
            Some(data) => run(
                "INSERT OR REPLACE INTO bundles VALUES (?, ?)",
                params![digest.0, data],
            )?,
            None => run("DELETE FROM bundles WHERE digest = ?", params![digest.0])?,
        };
    }
    for workspace in &batch.deleted_workspaces {
        run("DELETE FROM events WHERE workspace = ?", params![workspace])?;
    }
    for Event {
        id,
        time,
        workspace,
        actor,
        reason,
        work,
        cluster,
        message,
    } in &batch.events
    {
        let event = params![
            workspace,
            signed(*id),
            signed(time.0),
            actor,
            reason,
            work,
            cluster,
            message
        ];
        run("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)", event)?;
    }
    Ok(())
}

fn trim(transaction: &Transaction<'_>, workspace: &str, kept: u32) -> rusqlite::Result<()> {
    let mut trim = transaction.prepare_cached(concat!(
        "DELETE FROM events WHERE workspace = ?1 AND ",
        event_class!(),
        " = ?2 AND id <=
         (SELECT id FROM events WHERE workspace = ?1 AND ",
        event_class!(),
        " = ?2 ORDER BY id DESC LIMIT 1 OFFSET ?3)",
    ))?;
    (0..=2).try_for_each(|class| trim.execute(params![workspace, class, kept]).map(drop))
}

fn sequence(connection: &Connection) -> Result<u64, StoreError> {
    let head = connection
        .prepare_cached("SELECT sequence FROM head")?
        .query_row([], |row| row.get::<_, i64>(0));
    Ok(head
        .optional()?
        .ok_or_else(|| StoreError::Corrupt("the table head has no row".into()))? as u64)
}

fn event(row: &rusqlite::Row<'_>) -> rusqlite::Result<Event> {
    Ok(Event {
        id: row.get::<_, i64>(0)? as u64,
        time: Time(row.get::<_, i64>(1)? as u64),
        workspace: row.get(2)?,
        actor: row.get(3)?,
        reason: row.get(4)?,
        work: row.get(5)?,
        cluster: row.get(6)?,
        message: row.get(7)?,
    })
}

impl Database for Sqlite {
    fn sequence(&self) -> Result<u64, StoreError> {
        sequence(&self.writer.lock().0)
    }

    /// On a connection of its own, so that a slow visitor holds up nobody.
    fn snapshot(&self, scope: SnapshotScope, visit: Visitor<'_>) -> Result<(), StoreError> {
        let mut reader = open_reader(&self.path, self.flags)?;
        let transaction = reader.transaction()?;
        visit(Entry::Head(sequence(&transaction)?))?;
        let mut scan =
            |select: &str, entry: fn(&rusqlite::Row<'_>) -> Result<Entry, StoreError>| {
                transaction
                    .prepare(select)?
                    .query_and_then([], entry)?
                    .try_for_each(|entry| visit(entry?))
            };
        scan("SELECT kind, workspace, key, value FROM records", |row| {
            Ok(Entry::Record(Row {
                kind: row.get(0)?,
                workspace: row.get(1)?,
                key: row.get(2)?,
                value: row.get(3)?,
            }))
        })?;
        if scope == SnapshotScope::Everything {
            scan("SELECT digest, data FROM bundles", |row| {
                Ok(Entry::Bundle(digest(row.get(0)?)?, row.get(1)?))
            })?;
            scan(&format!("SELECT {EVENT_COLUMNS} FROM events"), |row| {
                Ok(Entry::Event(event(row)?))
            })?;
        }
        Ok(())
    }

    fn commit(&self, batch: &Batch) -> Result<(), StoreError> {
        self.transact(|transaction, trimming| {
            write(transaction, batch)?;
            let (due, kept) = trimming.due(batch);
            Ok(due
                .iter()
                .try_for_each(|workspace| trim(transaction, workspace, kept))?)
        })
    }

    fn import(
        &self,
        batches: &mut dyn Iterator<Item = Result<Batch, StoreError>>,
    ) -> Result<(), StoreError> {
        self.transact(|transaction, _| {
            for batch in batches {
                write(transaction, &batch?)?;
            }
            Ok(())
        })
    }

    fn bundle(&self, digest: &Digest) -> Result<Option<Vec<u8>>, StoreError> {
        let reader = self.reader.lock();
        Ok(reader
            .prepare_cached("SELECT data FROM bundles WHERE digest = ?")?
            .query_row([digest.0], |row| row.get(0))
            .optional()?)
    }

    fn events(&self, query: &EventQuery) -> Result<Vec<Event>, StoreError> {
        let reader = self.reader.lock();
        let mut select = reader.prepare_cached(&format!(
            "SELECT {EVENT_COLUMNS} FROM events
             WHERE workspace IN (:workspace, :also) AND id >= :from AND id < :to AND time >= :since
               AND (:is_state IS NULL OR (actor = '') = :is_state)
               AND :actor IN ('', actor) AND :reason IN ('', reason) AND :work IN ('', work) AND :cluster IN ('', cluster)
             ORDER BY id {} LIMIT :limit",
            if query.newest_first { "DESC" } else { "ASC" }
        ))?;
        let parameters = named_params! {
            ":workspace": query.workspace,
            ":also": if query.with_broker_events { "" } else { &query.workspace },
            ":from": signed(query.ids.start),
            ":to": signed(query.ids.end),
            ":since": signed(query.since.0),
            ":is_state": query.kind.map(|kind| kind == EventType::State),
            ":actor": query.actor,
            ":reason": query.reason,
            ":work": query.work,
            ":cluster": query.cluster,
            ":limit": signed(query.limit as u64),
        };
        Ok(select
            .query_map(parameters, event)?
            .collect::<Result<_, _>>()?)
    }
}
