//! Keeps the gRPC health service and the files in the data folder up to date. It never waits for
//! the store.

use std::{convert::Infallible, time::Duration};

use tonic_health::{ServingStatus, server::HealthReporter};
use towline_common::{
    model::{address::Address, clock::Time},
    runtime::{net::HEARTBEAT_INTERVAL, server::Monitor},
};

use crate::{data_dir::DataDir, fleet::Fleet, state::State};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// ca.crt and admin.yaml. The broker itself needs neither, and people edit one of them, so a
/// failure to write them is only logged.
pub(crate) struct AdminFiles<'a> {
    dir: &'a DataDir,
    addresses: &'a [Address],
    /// Of the CA, at the last try.
    generation: u32,
    /// The last try failed.
    is_stale: bool,
}

impl<'a> AdminFiles<'a> {
    pub(crate) fn create(dir: &'a DataDir, addresses: &'a [Address], fleet: &Fleet) -> Self {
        let mut files = Self {
            dir,
            addresses,
            generation: 0,
            is_stale: true,
        };
        files.write(fleet);
        files
    }

    fn write(&mut self, fleet: &Fleet) {
        let written = self.dir.publish(fleet, self.addresses);
        if let Err(error) = &written {
            tracing::warn!(
                "cannot bring ca.crt and admin.yaml up to date, and will try again: {error}"
            );
        }
        self.generation = fleet.authority.generation();
        self.is_stale = written.is_err();
    }
}

pub(crate) async fn run(
    state: &State,
    mut files: AdminFiles<'_>,
    monitor: &Monitor,
    health: &HealthReporter,
) -> Infallible {
    let mut was_ready = true;
    let mut last_heartbeat = Time::default();
    loop {
        let fleet = state.fleet();
        let is_ready = monitor.is_ready();
        if is_ready != was_ready {
            let status = if is_ready {
                ServingStatus::Serving
            } else {
                ServingStatus::NotServing
            };
            health.set_service_status("", status).await;
            was_ready = is_ready;
        }
        let is_heartbeat_due = Time::now().since(last_heartbeat) >= HEARTBEAT_INTERVAL;
        if is_heartbeat_due {
            last_heartbeat = Time::now();
            files.dir.mark_serving();
        }
        let has_new_ca = fleet.authority.generation() != files.generation;
        if has_new_ca || (files.is_stale && is_heartbeat_due) {
            files.write(&fleet);
        }
        drop(fleet);
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
