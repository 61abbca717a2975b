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
    database::{
        Batch, Database, EVENT_COLUMNS, Entry, EventQuery, FACTS_COLUMNS, FactsRow, Row,
        SnapshotScope, Visitor, parse_digest, signed,
    },
    error::{Corruption, DatabaseError, StoreError},
    trimming::{Trim, TrimSchedule, event_class},
};
use crate::fleet::{
    model::event::{Event, EventType},
    records::Key,
};

/// `PRAGMA user_version` counts how many of these have run. A released one never changes.
const MIGRATIONS: &[&str] = &[include_str!("schema-1.sql"), include_str!("schema-2.sql")];
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// A store for one broker.
pub(crate) struct Sqlite {
    path: PathBuf,
    flags: OpenFlags,
    writer: Mutex<WriteConnection>,
    reader: Mutex<Connection>,
}

struct WriteConnection {
    connection: Connection,
    trim_schedule: TrimSchedule,
}

fn open_reader(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let reader = Connection::open_with_flags(path, flags)?;
    reader.execute_batch("PRAGMA query_only = ON; PRAGMA cache_size = -512;")?;
    Ok(reader)
}

/// Returns the format of a file that is fit to be written to.
fn check_file(connection: &Connection) -> Result<u32, StoreError> {
    let found = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let known = MIGRATIONS.len() as u32;
    if found > known {
        return Err(StoreError::Newer { found, known });
    }
    let has_tables = || {
        connection
            .prepare("SELECT 1 FROM sqlite_schema")?
            .exists([])
    };
    if found == 0 && has_tables()? {
        return Err(StoreError::Foreign);
    }
    let report: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if report != "ok" {
        let problem = clip(&report.replace('\n', " "), 200);
        return Err(Corruption::IntegrityCheck(problem).into());
    }
    Ok(found)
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
        connection.busy_timeout(BUSY_TIMEOUT)?;
        // Closing would otherwise fold the write-ahead log into a file that was just refused.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let found = check_file(&connection)?;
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
        let writer = Mutex::new(WriteConnection {
            connection,
            trim_schedule: TrimSchedule::new(kept_events),
        });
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
        let WriteConnection {
            connection,
            trim_schedule,
        } = &mut *self.writer.lock();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        work(&transaction, trim_schedule)?;
        transaction.commit().map_err(|error| {
            match error.sqlite_error().map(|error| error.extended_code.get()) {
                // The commit is in the log, where a recovery may find it.
                Some(ffi::SQLITE_IOERR_FSYNC) => {
                    StoreError::Uncertain(DatabaseError::Sqlite(error))
                }
                _ => error.into(),
            }
        })
    }
}

fn execute(
    transaction: &Transaction<'_>,
    sql: &str,
    parameters: &[&dyn rusqlite::ToSql],
) -> rusqlite::Result<usize> {
    transaction.prepare_cached(sql)?.execute(parameters)
}

fn write(transaction: &Transaction<'_>, batch: &Batch) -> Result<(), StoreError> {
    let advance = "UPDATE head SET sequence = ? WHERE sequence = ?";
    let advanced = execute(
        transaction,
        advance,
        params![signed(batch.to), signed(batch.from)],
    )?;
    if advanced != 1 {
        return Err(StoreError::Moved);
    }
    write_rows(transaction, &batch.rows)?;
    write_bundles(transaction, batch)?;
    write_events(transaction, batch)?;
    write_facts(transaction, &batch.facts)?;
    let delete = "DELETE FROM facts WHERE workspace = ? AND cluster = ?";
    for key in &batch.deleted_clusters {
        execute(transaction, delete, params![&*key.workspace, &*key.name])?;
    }
    Ok(())
}

fn write_facts(transaction: &Transaction<'_>, rows: &[FactsRow]) -> rusqlite::Result<()> {
    const PUT: &str = "INSERT INTO facts SELECT ?1, ?2, ?3, ?4
        WHERE EXISTS (SELECT 1 FROM records WHERE kind = 'cluster' AND workspace = ?1 AND key = ?2)
        ON CONFLICT DO UPDATE SET session = excluded.session, value = excluded.value
        WHERE session <= excluded.session";
    for row in rows {
        let values = params![row.workspace, row.cluster, signed(row.session), row.value];
        execute(transaction, PUT, values)?;
    }
    Ok(())
}

fn write_rows(transaction: &Transaction<'_>, rows: &[Row]) -> rusqlite::Result<()> {
    let mut put = transaction.prepare_cached(
        "INSERT INTO records VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value",
    )?;
    let delete = "DELETE FROM records WHERE kind = ? AND workspace = ? AND key = ?";
    for row in rows {
        match &row.value {
            Some(value) => put.execute(params![row.kind, row.workspace, row.key, value])?,
            None => execute(
                transaction,
                delete,
                params![row.kind, row.workspace, row.key],
            )?,
        };
    }
    Ok(())
}

fn write_bundles(transaction: &Transaction<'_>, batch: &Batch) -> rusqlite::Result<()> {
    let put = "INSERT OR REPLACE INTO bundles VALUES (?, ?)";
    let delete = "DELETE FROM bundles WHERE digest = ?";
    for (digest, data) in &batch.bundles {
        match data {
            Some(data) => execute(transaction, put, params![digest.0, data])?,
            None => execute(transaction, delete, params![digest.0])?,
        };
    }
    Ok(())
}

fn write_events(transaction: &Transaction<'_>, batch: &Batch) -> rusqlite::Result<()> {
    let delete = "DELETE FROM events WHERE workspace = ?";
    for workspace in &batch.deleted_workspaces {
        execute(transaction, delete, params![workspace])?;
    }
    let insert = "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
    for event in &batch.events {
        let values = params![
            event.workspace,
            signed(event.id),
            signed(event.time.0),
            event.actor,
            event.reason,
            event.work,
            event.cluster,
            event.message
        ];
        execute(transaction, insert, values)?;
    }
    Ok(())
}

fn trim_events(transaction: &Transaction<'_>, trim: &Trim) -> rusqlite::Result<()> {
    const DELETE: &str = concat!(
        "DELETE FROM events WHERE workspace = ?1 AND ",
        event_class!(),
        " = ?2 AND id <=
         (SELECT id FROM events WHERE workspace = ?1 AND ",
        event_class!(),
        " = ?2 ORDER BY id DESC LIMIT 1 OFFSET ?3)",
    );
    for workspace in &trim.workspaces {
        for class in 0..=2 {
            execute(transaction, DELETE, params![workspace, class, trim.kept])?;
        }
    }
    Ok(())
}

fn sequence(connection: &Connection) -> Result<u64, StoreError> {
    let mut select = connection.prepare_cached("SELECT sequence FROM head")?;
    match select
        .query_row([], |row| row.get::<_, i64>(0))
        .optional()?
    {
        Some(sequence) => Ok(sequence as u64),
        None => Err(Corruption::NoHead {
            table_description: "the table head",
        }
        .into()),
    }
}

/// Shows `visit` the entry of each row that `select` finds.
fn scan(
    connection: &Connection,
    select: &str,
    to_entry: fn(&rusqlite::Row<'_>) -> Result<Entry, StoreError>,
    visit: Visitor<'_>,
) -> Result<(), StoreError> {
    let mut statement = connection.prepare(select)?;
    for entry in statement.query_and_then([], to_entry)? {
        visit(entry?)?;
    }
    Ok(())
}

fn record_entry(row: &rusqlite::Row<'_>) -> Result<Entry, StoreError> {
    Ok(Entry::Record(Row {
        kind: row.get(0)?,
        workspace: row.get(1)?,
        key: row.get(2)?,
        value: row.get(3)?,
    }))
}

fn bundle_entry(row: &rusqlite::Row<'_>) -> Result<Entry, StoreError> {
    Ok(Entry::Bundle(parse_digest(row.get(0)?)?, row.get(1)?))
}

fn event_entry(row: &rusqlite::Row<'_>) -> Result<Entry, StoreError> {
    Ok(Entry::Event(event(row)?))
}

fn facts_entry(row: &rusqlite::Row<'_>) -> Result<Entry, StoreError> {
    Ok(Entry::Facts(facts_row(row)?))
}

/// From [`FACTS_COLUMNS`].
fn facts_row(row: &rusqlite::Row<'_>) -> rusqlite::Result<FactsRow> {
    Ok(FactsRow {
        workspace: row.get(0)?,
        cluster: row.get(1)?,
        session: row.get::<_, i64>(2)? as u64,
        value: row.get(3)?,
    })
}

/// From [`EVENT_COLUMNS`].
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
        sequence(&self.writer.lock().connection)
    }

    /// On a connection of its own, so that a slow visitor holds up nobody.
    fn snapshot(&self, scope: SnapshotScope, visit: Visitor<'_>) -> Result<(), StoreError> {
        let mut reader = open_reader(&self.path, self.flags)?;
        let transaction = reader.transaction()?;
        visit(Entry::Head(sequence(&transaction)?))?;
        let records = "SELECT kind, workspace, key, value FROM records";
        scan(&transaction, records, record_entry, visit)?;
        if scope == SnapshotScope::Everything {
            let bundles = "SELECT digest, data FROM bundles";
            scan(&transaction, bundles, bundle_entry, visit)?;
            let events = format!("SELECT {EVENT_COLUMNS} FROM events");
            scan(&transaction, &events, event_entry, visit)?;
            let facts = format!("SELECT {FACTS_COLUMNS} FROM facts");
            scan(&transaction, &facts, facts_entry, visit)?;
        }
        Ok(())
    }

    fn commit(&self, batch: &Batch) -> Result<(), StoreError> {
        self.transact(|transaction, trim_schedule| {
            write(transaction, batch)?;
            trim_events(transaction, &trim_schedule.due(batch))?;
            Ok(())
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
        let mut select = reader.prepare_cached("SELECT data FROM bundles WHERE digest = ?")?;
        Ok(select.query_row([digest.0], |row| row.get(0)).optional()?)
    }

    fn write_facts(&self, rows: &[FactsRow]) -> Result<(), StoreError> {
        self.transact(|transaction, _| Ok(write_facts(transaction, rows)?))
    }

    fn facts(&self, clusters: &[Key]) -> Result<Vec<FactsRow>, StoreError> {
        let mut reader = self.reader.lock();
        let transaction = reader.transaction()?;
        let mut select = transaction.prepare_cached(&format!(
            "SELECT {FACTS_COLUMNS} FROM facts WHERE workspace = ? AND cluster = ?"
        ))?;
        let mut rows = Vec::new();
        for key in clusters {
            let found = select.query_row([&*key.workspace, &*key.name], facts_row);
            rows.extend(found.optional()?);
        }
        Ok(rows)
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
        let events: Result<_, _> = select.query_map(parameters, event)?.collect();
        Ok(events?)
    }
}
