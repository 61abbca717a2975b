//! Records what agents say: sessions opening and closing, facts, and the status of Works.

pub(super) mod brokers;
pub(super) mod lifecycle;
pub(super) mod report;
