//! Several active brokers on one PostgreSQL database.

mod chaos;
mod features;
mod sessions;

use towline_tests::{postgres::Postgres, prelude::*};
