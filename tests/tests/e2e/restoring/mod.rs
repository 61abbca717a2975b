//! Backups, restores, and what agents do when the store has gone back.

mod files;
mod rewinds;

use towline_tests::{postgres::Postgres, prelude::*};

/// `towline-broker restore` into the store of `broker`, which is stopped. That is in `postgres` if one is given.
fn restore(file: &str, key: &str, broker: &Broker, postgres: Option<&Postgres>) -> Result<Command> {
    let database = postgres.map(|postgres| format!("--database-url={}", postgres.url()));
    Ok(broker.restore(file, key)?.args(database))
}
