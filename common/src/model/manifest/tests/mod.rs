//! Tests that go through several of the modules.

mod reading;
mod secrets;
