//! The queries that read.

use std::{pin::pin, time::Duration};

use futures::TryStreamExt;
use prost::Message;
use tokio_postgres::{
    Statement,
    types::{ToSql, Type},
};
use towline_common::model::{bundle::Digest, clock::Time};

use super::{
    connection::{Connection, REQUEST_TIMEOUT, with_timeout},
    schema, without_nul,
};
use crate::{
    fleet::events::{Event, EventType},
    store::{
        Entry, EventQuery, LoggedCommit, Row, SnapshotScope, StoreError, Visitor,
        database::EVENT_COLUMNS, digest, signed,
    },
};

/// One row may be a whole bundle.
const BUNDLE_SCAN_TIMEOUT: Duration = Duration::from_mins(1);

pub(super) const SINCE: &str = "
    SELECT head.format, head.sequence, log.previous, log.content FROM towline_head head
    LEFT JOIN towline_commits log ON log.previous >= $1 AND EXISTS (SELECT FROM towline_commits WHERE previous = $1)
    ORDER BY log.previous";

fn no_head() -> StoreError {
    StoreError::Corrupt("towline_head has no row".into())
}

fn number(row: &tokio_postgres::Row, column: usize) -> Result<u64, StoreError> {
    Ok(row.try_get::<_, i64>(column)? as u64)
}

/// Reads the format and the sequence from the first two columns.
fn head(row: &tokio_postgres::Row) -> Result<u64, StoreError> {
    schema::check(row.try_get(0)?)?;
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
    head(rows.first().ok_or_else(no_head)?)
}

/// `select` is [`SINCE`]. It is sent when this is first polled, so that it can follow another request at once.
pub(super) async fn since(
    connection: &Connection,
    select: &Statement,
    sequence: u64,
    timeout: Duration,
) -> Result<Option<Vec<LoggedCommit>>, StoreError> {
    let mut rows = pin!(
        with_timeout(
            timeout,
            connection.client.query_raw(select, [signed(sequence)])
        )
        .await?
    );
    let (mut latest, mut reached, mut commits) = (None, Some(sequence), Vec::new());
    while let Some(row) = with_timeout(timeout, rows.try_next()).await? {
        latest = Some(head(&row)?);
        if let Some(content) = row.try_get::<_, Option<&[u8]>>(3)? {
            let commit = LoggedCommit::decode(content).map_err(|_| {
                StoreError::Corrupt("a row of towline_commits is unreadable".into())
            })?;
            reached = (reached == Some(number(&row, 2)?)).then_some(commit.sequence);
            commits.push(commit);
        }
    }
    Ok((reached == Some(latest.ok_or_else(no_head)?)).then_some(commits))
}

pub(super) async fn leap_over(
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
    rows.first()
        .map(|row| Ok((number(row, 0)?, number(row, 1)?)))
        .transpose()
}

pub(super) async fn bundle(
    connection: &Connection,
    digest: &Digest,
) -> Result<Option<Vec<u8>>, StoreError> {
    // The size comes first, so that a dead connection is noticed early unless there is much to wait for.
    let size = connection
        .prepared("SELECT length(data) FROM towline_bundles WHERE digest = $1")
        .await?;
    let data = connection
        .prepared("SELECT data FROM towline_bundles WHERE digest = $1")
        .await?;
    let digest = &digest.0[..];
    let Some(size) = with_timeout(
        REQUEST_TIMEOUT,
        connection.client.query_opt(&size, &[&digest]),
    )
    .await?
    else {
        return Ok(None);
    };
    let timeout = REQUEST_TIMEOUT + super::time_to_send(size.try_get::<_, i32>(0)? as usize);
    let row = with_timeout(timeout, connection.client.query_opt(&data, &[&digest])).await?;
    Ok(row.map(|row| row.try_get(0)).transpose()?)
}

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
    // Each workspace is read in the order of its index, so that a page costs the same however many events there are.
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
    with_timeout(
        REQUEST_TIMEOUT,
        connection.client.query_typed(&select, &parameters),
    )
    .await?
    .iter()
    .map(event)
    .collect()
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
    let mut scan =
        async |select: &str,
               timeout,
               entry: fn(&tokio_postgres::Row) -> Result<Entry, StoreError>| {
            let mut rows =
                pin!(with_timeout(timeout, connection.client.query_raw(select, [0i32; 0])).await?);
            while let Some(row) = with_timeout(timeout, rows.try_next()).await? {
                visit(entry(&row)?)?;
            }
            Ok::<_, StoreError>(())
        };
    scan(
        "SELECT kind, workspace, key, value FROM towline_records",
        REQUEST_TIMEOUT,
        |row| {
            let (kind, workspace, key, value) = (
                row.try_get(0)?,
                row.try_get(1)?,
                row.try_get(2)?,
                row.try_get(3)?,
            );
            Ok(Entry::Record(Row {
                kind,
                workspace,
                key,
                value,
            }))
        },
    )
    .await?;
    if scope == SnapshotScope::Everything {
        scan(
            "SELECT digest, data FROM towline_bundles",
            BUNDLE_SCAN_TIMEOUT,
            |row| Ok(Entry::Bundle(digest(row.try_get(0)?)?, row.try_get(1)?)),
        )
        .await?;
        scan(
            &format!("SELECT {EVENT_COLUMNS} FROM towline_events"),
            REQUEST_TIMEOUT,
            |row| event(row).map(Entry::Event),
        )
        .await?;
    }
    Ok(())
}
