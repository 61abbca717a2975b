//! Notifications, from a real broker to a receiver on loopback.

mod bursts;
mod outages;
mod restarts;
mod secrecy;
mod settings;
mod support;
