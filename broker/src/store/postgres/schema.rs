//! Makes the tables, once, however many brokers start together.

use tokio_postgres::Client;

use super::connection::{Connection, REQUEST_TIMEOUT, with_timeout};
use crate::store::error::{Corruption, DatabaseError, StoreError};

/// `towline_head.format` counts how many of these have run. A released one never changes.
const MIGRATIONS: &[&str] = &[include_str!("schema-1.sql"), include_str!("schema-2.sql")];
/// "towline" in ASCII.
const ADVISORY_LOCK: i64 = 0x74_6f_77_6c_69_6e_65;

pub(super) fn check_format(format: i32) -> Result<(), StoreError> {
    let found = format.unsigned_abs();
    let known = MIGRATIONS.len() as u32;
    if found > known {
        Err(StoreError::Newer { found, known })
    } else {
        Ok(())
    }
}

async fn stored_format(client: &Client) -> Result<i32, StoreError> {
    let select = client.query_typed("SELECT format FROM towline_head", &[]);
    let heads = with_timeout(REQUEST_TIMEOUT, select).await?;
    let [head] = &heads[..] else {
        return Err(Corruption::HeadRows(heads.len()).into());
    };
    Ok(head.try_get(0)?)
}

/// A store that is up to date is only read.
pub(super) async fn migrate(connection: Connection) -> Result<(), StoreError> {
    let client = &connection.client;
    let begin = format!(
        "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '8s'; SELECT pg_advisory_xact_lock({ADVISORY_LOCK})"
    );
    with_timeout(2 * REQUEST_TIMEOUT, client.batch_execute(&begin)).await?;
    let select = "SELECT current_setting('server_encoding'), current_setting('fsync'),
        EXISTS (SELECT FROM pg_tables WHERE tablename = 'towline_head' AND schemaname = ANY (current_schemas(false)))";
    let facts = with_timeout(REQUEST_TIMEOUT, client.query_typed_one(select, &[])).await?;
    let encoding: &str = facts.try_get(0)?;
    let fsync: &str = facts.try_get(1)?;
    let has_tables: bool = facts.try_get(2)?;
    if !matches!(encoding, "UTF8" | "SQL_ASCII") {
        return Err(DatabaseError::Encoding(encoding.into()).into());
    }
    if fsync != "on" {
        tracing::warn!(
            "PostgreSQL runs with fsync off, so a power loss can lose what the broker has acknowledged"
        );
    }
    let found = if has_tables {
        stored_format(client).await?
    } else {
        0
    };
    check_format(found)?;
    for (format, migration) in (1..).zip(MIGRATIONS).skip(found as usize) {
        // It has no deadline, since a migration takes as long as the store is large.
        client
            .batch_execute(&format!(
                "{migration}; UPDATE towline_head SET format = {format}"
            ))
            .await?;
    }
    with_timeout(REQUEST_TIMEOUT, client.batch_execute("COMMIT")).await
}
