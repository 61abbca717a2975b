//! Bounds the requests that are open at once, so that no caller and no guest can crowd out the
//! others.

use std::{collections::HashMap, sync::Arc};

use http::StatusCode;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use towline_common::runtime::net::tunnel::{Failure, Subject};

const MAX_PER_USER: usize = 1024;
const MAX_PER_WORKSPACE: usize = 4096;

#[derive(Clone)]
pub(super) struct Quota {
    /// By user name and by workspace. Only the former has colons.
    open: Arc<Mutex<HashMap<String, usize>>>,
    total: Gauge,
}

/// One open request. It counts against its user and its workspace until it is dropped.
pub(super) struct Permit {
    quota: Quota,
    user: String,
    workspace: String,
}

impl Quota {
    pub(super) fn new(total: Gauge) -> Self {
        Self {
            open: Arc::default(),
            total,
        }
    }

    pub(super) fn take(&self, subject: &Subject) -> Result<Permit, Failure> {
        let user = subject.user_name();
        let workspace = subject.workspace.to_string();
        let mut open = self.open.lock();
        let check = |kind: &str, holder: &str, limit: usize| {
            if open.get(holder).is_some_and(|count| *count >= limit) {
                let message = format!(
                    "{kind} {holder:?} is at the limit of {limit} open requests to this cluster"
                );
                return Err(Failure::new(StatusCode::TOO_MANY_REQUESTS, message));
            }
            Ok(())
        };
        check("user", &user, MAX_PER_USER)?;
        check("workspace", &workspace, MAX_PER_WORKSPACE)?;
        for holder in [&user, &workspace] {
            *open.entry(holder.clone()).or_default() += 1;
        }
        self.total.inc();
        Ok(Permit {
            quota: self.clone(),
            user,
            workspace,
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut open = self.quota.open.lock();
        for holder in [&self.user, &self.workspace] {
            match open.get_mut(holder) {
                Some(count @ 2..) => *count -= 1,
                _ => {
                    open.remove(holder);
                }
            }
        }
        self.quota.total.dec();
    }
}
