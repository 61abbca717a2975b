//! Records what agents say: sessions opening and closing, facts, and the status of Works.

pub(crate) mod brokers;
pub(crate) mod freeze_orders;
pub(crate) mod lifecycle;
pub(crate) mod migration;
pub(crate) mod report;
mod report_events;
pub(crate) mod update;
