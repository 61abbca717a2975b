//! The queries that read.

use std::{pin::pin, time::Duration};

use futures::TryStreamExt;
use prost::Message;
use tokio_postgres::{
    Statement,
    types::{ToSql, Type},
};
use towline_common::model::{
    bundle::{Digest, decompress},
    clock::Time,
};

use super::{
    connection::{Connection, REQUEST_TIMEOUT, time_to_send, with_timeout, without_nul},
    facts::facts_row,
    schema,
};
use crate::{
    fleet::model::event::{Event, EventType},
    store::{
        database::{
            EVENT_COLUMNS, Entry, EventQuery, FACTS_COLUMNS, LoggedCommit, Row, SnapshotScope,
            Visitor, parse_digest, signed,
        },
        error::{Corruption, StoreError},
    },
};

/// One row may be a whole bundle.
const BUNDLE_SCAN_TIMEOUT: Duration = Duration::from_mins(1);

/// The head, joined with each logged commit from the sequence `$1` on, if the log reaches back to
/// it.
pub(super) const COMMITS_SINCE: &str = "
    SELECT head.format, head.sequence, log.previous, log.content FROM towline_head head
    LEFT JOIN towline_commits log ON log.previous >= $1 AND EXISTS (SELECT FROM towline_commits WHERE previous = $1)
    ORDER BY log.previous";

const NO_HEAD: Corruption = Corruption::NoHead {
    table_description: "towline_head",
};

fn number(row: &tokio_postgres::Row, column: usize) -> Result<u64, StoreError> {
    Ok(row.try_get::<_, i64>(column)? as u64)
}

/// Reads the format and the sequence from the first two columns.
fn head(row: &tokio_postgres::Row) -> Result<u64, StoreError> {
    schema::check_format(row.try_get(0)?)?;
    number(row, 1)
}

pub(super) async fn sequence(connection: &Connection) -> Result<u64, StoreError> {
    let rows = with_timeout(
        REQUEST_TIMEOUT,
        connection
            .client
            .query_typed("SELECT format, sequence FROM towline_head", &[]),
    )
    .await?;
    head(rows.first().ok_or(NO_HEAD)?)
}

/// `select` is [`COMMITS_SINCE`]. It is sent when this is first polled, so that it can follow
/// another request at once.
pub(super) async fn commits_since(
    connection: &Connection,
    select: &Statement,
    sequence: u64,
    timeout: Duration,
) -> Result<Option<Vec<LoggedCommit>>, StoreError> {
    let query = connection.client.query_raw(select, [signed(sequence)]);
    let mut answer = pin!(with_timeout(timeout, query).await?);
    // All are read before any is decoded, as a lock holder's pings are answered only after them.
    let mut rows = Vec::new();
    while let Some(row) = with_timeout(timeout, answer.try_next()).await? {
        rows.push(row);
    }
    let mut latest = None;
    let mut commits = Vec::new();
    // The log is of use only if it is an unbroken chain from `sequence` to the head.
    let mut reached = sequence;
    let mut is_unbroken = true;
    for row in rows {
        latest = Some(head(&row)?);
        if let Some(content) = row.try_get::<_, Option<&[u8]>>(3)? {
            let commit = read_commit(content).ok_or(Corruption::CommitLog)?;
            let previous = number(&row, 2)?;
            is_unbroken &= previous == reached;
            reached = commit.sequence;
            commits.push(commit);
        }
    }
    let latest = latest.ok_or(NO_HEAD)?;
    if is_unbroken && reached == latest {
        Ok(Some(commits))
    } else {
        Ok(None)
    }
}

fn read_commit(compressed: &[u8]) -> Option<LoggedCommit> {
    let encoded = decompress(compressed, usize::MAX).ok()?;
    LoggedCommit::decode(&encoded[..]).ok()
}

pub(super) async fn gap_around(
    connection: &Connection,
    sequence: u64,
) -> Result<Option<(u64, u64)>, StoreError> {
    let select =
        "SELECT previous, sequence FROM towline_commits WHERE previous < $1 AND sequence > $1";
    let rows = with_timeout(
        REQUEST_TIMEOUT,
        connection
            .client
            .query_typed(select, &[(&signed(sequence), Type::INT8)]),
    )
    .await?;
    match rows.first() {
        Some(row) => Ok(Some((number(row, 0)?, number(row, 1)?))),
        None => Ok(None),
    }
}

pub(super) async fn bundle(
    connection: &Connection,
    digest: &Digest,
) -> Result<Option<Vec<u8>>, StoreError> {
    // The size comes first, so that a dead connection is noticed early unless there is much to wait
    // for.
    let select_size = connection
        .prepared("SELECT length(data) FROM towline_bundles WHERE digest = $1")
        .await?;
    let select_data = connection
        .prepared("SELECT data FROM towline_bundles WHERE digest = $1")
        .await?;
    let digest = &digest.0[..];
    let Some(size) = with_timeout(
        REQUEST_TIMEOUT,
        connection.client.query_opt(&select_size, &[&digest]),
    )
    .await?
    else {
        return Ok(None);
    };
    let timeout = REQUEST_TIMEOUT + time_to_send(size.try_get::<_, i32>(0)? as usize);
    let row = with_timeout(
        timeout,
        connection.client.query_opt(&select_data, &[&digest]),
    )
    .await?;
    match row {
        Some(row) => Ok(Some(row.try_get(0)?)),
        None => Ok(None),
    }
}

/// From [`EVENT_COLUMNS`].
fn event(row: &tokio_postgres::Row) -> Result<Event, StoreError> {
    Ok(Event {
        id: number(row, 0)?,
        time: Time(number(row, 1)?),
        workspace: row.try_get(2)?,
        actor: row.try_get(3)?,
        reason: row.try_get(4)?,
        work: row.try_get(5)?,
        cluster: row.try_get(6)?,
        message: row.try_get(7)?,
    })
}

pub(super) async fn events(
    connection: &Connection,
    query: &EventQuery,
) -> Result<Vec<Event>, StoreError> {
    let order = if query.newest_first { "DESC" } else { "ASC" };
    // Each workspace is read in the order of its index, so that a page costs the same however many
    // events there are.
    let select = format!(
        "SELECT found.* FROM (SELECT $1 UNION SELECT $2) AS wanted (name), LATERAL (
             SELECT {EVENT_COLUMNS} FROM towline_events
             WHERE workspace = wanted.name AND $3 IN ('', actor) AND $4 IN ('', reason) AND $5 IN ('', work)
               AND $6 IN ('', cluster) AND id >= $7 AND id < $8 AND time >= $9 AND ($11 IS NULL OR (actor = '') = $11)
             ORDER BY id {order} LIMIT $10
         ) found ORDER BY id {order} LIMIT $10"
    );
    let also = if query.with_broker_events {
        ""
    } else {
        &query.workspace
    };
    let texts = [
        &query.workspace,
        also,
        &query.actor,
        &query.reason,
        &query.work,
        &query.cluster,
    ]
    .map(without_nul);
    let numbers = [
        query.ids.start,
        query.ids.end,
        query.since.0,
        query.limit as u64,
    ]
    .map(signed);
    let is_state = query.kind.map(|kind| kind == EventType::State);
    let mut parameters: Vec<(&(dyn ToSql + Sync), Type)> = Vec::new();
    parameters.extend(texts.iter().map(|text| (text as _, Type::TEXT)));
    parameters.extend(numbers.iter().map(|number| (number as _, Type::INT8)));
    parameters.push((&is_state, Type::BOOL));
    let query = connection.client.query_typed(&select, &parameters);
    let rows = with_timeout(REQUEST_TIMEOUT, query).await?;
    rows.iter().map(event).collect()
}

/// Leaves its transaction open, so `connection` must be its own.
pub(super) async fn snapshot(
    connection: Connection,
    scope: SnapshotScope,
    visit: Visitor<'_>,
) -> Result<(), StoreError> {
    with_timeout(
        REQUEST_TIMEOUT,
        connection
            .client
            .batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"),
    )
    .await?;
    visit(Entry::Head(sequence(&connection).await?))?;
    let records = "SELECT kind, workspace, key, value FROM towline_records";
    scan(&connection, records, REQUEST_TIMEOUT, record_entry, visit).await?;
    if scope == SnapshotScope::Everything {
        let bundles = "SELECT digest, data FROM towline_bundles";
        scan(
            &connection,
            bundles,
            BUNDLE_SCAN_TIMEOUT,
            bundle_entry,
            visit,
        )
        .await?;
        let events = format!("SELECT {EVENT_COLUMNS} FROM towline_events");
        scan(&connection, &events, REQUEST_TIMEOUT, event_entry, visit).await?;
        let facts = format!("SELECT {FACTS_COLUMNS} FROM towline_facts");
        scan(&connection, &facts, REQUEST_TIMEOUT, facts_entry, visit).await?;
    }
    Ok(())
}

/// Shows `visit` the entry of each row that `select` finds. The timeout is for each row.
async fn scan(
    connection: &Connection,
    select: &str,
    timeout: Duration,
    to_entry: fn(&tokio_postgres::Row) -> Result<Entry, StoreError>,
    visit: Visitor<'_>,
) -> Result<(), StoreError> {
    let no_parameters: [i32; 0] = [];
    let query = connection.client.query_raw(select, no_parameters);
    let mut rows = pin!(with_timeout(timeout, query).await?);
    while let Some(row) = with_timeout(timeout, rows.try_next()).await? {
        visit(to_entry(&row)?)?;
    }
    Ok(())
}

fn record_entry(row: &tokio_postgres::Row) -> Result<Entry, StoreError> {
    Ok(Entry::Record(Row {
        kind: row.try_get(0)?,
        workspace: row.try_get(1)?,
        key: row.try_get(2)?,
        value: row.try_get(3)?,
    }))
}

fn bundle_entry(row: &tokio_postgres::Row) -> Result<Entry, StoreError> {
    let digest = parse_digest(row.try_get(0)?)?;
    Ok(Entry::Bundle(digest, row.try_get(1)?))
}

fn event_entry(row: &tokio_postgres::Row) -> Result<Entry, StoreError> {
    Ok(Entry::Event(event(row)?))
}

fn facts_entry(row: &tokio_postgres::Row) -> Result<Entry, StoreError> {
    Ok(Entry::Facts(facts_row(row)?))
}
