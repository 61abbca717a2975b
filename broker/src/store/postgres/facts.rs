//! The table of facts, and the notifications that say whose have changed.

use tokio_postgres::types::ToSql;

use super::connection::{Connection, REQUEST_TIMEOUT, column, time_to_send, with_timeout};
use crate::{
    fleet::records::Key,
    store::{
        database::{FactsRow, signed},
        error::StoreError,
    },
};

/// A payload is the writer's name, and then WORKSPACE/CLUSTER for each cluster, between spaces.
pub(super) const CHANNEL: &str = "towline_facts";
/// A payload must be under 8,000 bytes, and a cluster takes at most 128.
const CLUSTERS_PER_PAYLOAD: usize = 60;

const WRITE: &str = "
    WITH written AS (
        INSERT INTO towline_facts AS old
        SELECT * FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bytea[]) AS given (workspace, cluster, session, value)
        WHERE (
            SELECT true FROM towline_records
            WHERE kind = 'cluster' AND workspace = given.workspace AND key = given.cluster
        )
        ON CONFLICT (workspace, cluster) DO UPDATE SET session = excluded.session, value = excluded.value
        WHERE old.session <= excluded.session
    )
    SELECT pg_notify($5, payload) FROM unnest($6::text[]) AS payload";

const READ: &str = "
    SELECT found.* FROM unnest($1::text[], $2::text[]) AS wanted (workspace, cluster), LATERAL (
        SELECT workspace, cluster, session, value FROM towline_facts
        WHERE workspace = wanted.workspace AND cluster = wanted.cluster LIMIT 1
    ) found";

/// `writer` tells listeners who wrote.
pub(super) async fn write(
    connection: &Connection,
    rows: &[FactsRow],
    writer: &str,
) -> Result<(), StoreError> {
    let payload = |rows: &[FactsRow]| {
        let names = column(rows, |row| format!("{}/{}", row.workspace, row.cluster));
        format!("{writer} {}", names.join(" "))
    };
    let payloads: Vec<_> = rows.chunks(CLUSTERS_PER_PAYLOAD).map(payload).collect();
    let parameters: [&(dyn ToSql + Sync); _] = [
        &column(rows, |row| &row.workspace),
        &column(rows, |row| &row.cluster),
        &column(rows, |row| signed(row.session)),
        &column(rows, |row| &row.value),
        &CHANNEL,
        &payloads,
    ];
    let statement = connection.prepared(WRITE).await?;
    let bytes = rows.iter().map(|row| row.value.len()).sum();
    let written = connection.client.execute(&statement, &parameters);
    with_timeout(REQUEST_TIMEOUT + time_to_send(bytes), written).await?;
    Ok(())
}

/// The clusters that a payload names. None if it is from `own_name`.
pub(super) fn read_payload(payload: &str, own_name: &str) -> Option<Vec<Key>> {
    let (writer, names) = payload.split_once(' ')?;
    let key = |name: &str| {
        let (workspace, cluster) = name.split_once('/')?;
        Key::parse_host(workspace, cluster).ok()
    };
    (writer != own_name).then(|| names.split(' ').filter_map(key).collect())
}

pub(super) async fn read(
    connection: &Connection,
    clusters: &[Key],
) -> Result<Vec<FactsRow>, StoreError> {
    let parameters: [&(dyn ToSql + Sync); _] = [
        &column(clusters, |key| &*key.workspace),
        &column(clusters, |key| &*key.name),
    ];
    let statement = connection.prepared(READ).await?;
    let query = connection.client.query(&statement, &parameters);
    let rows = with_timeout(REQUEST_TIMEOUT, query).await?;
    rows.iter().map(facts_row).collect()
}

/// From `FACTS_COLUMNS`.
pub(super) fn facts_row(row: &tokio_postgres::Row) -> Result<FactsRow, StoreError> {
    Ok(FactsRow {
        workspace: row.try_get(0)?,
        cluster: row.try_get(1)?,
        session: row.try_get::<_, i64>(2)? as u64,
        value: row.try_get(3)?,
    })
}
