//! The workspace's resources, kept current, and whether they can be believed.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::sync::Notify;
use tonic::{Code, Status};
use towline_common::runtime::backoff::Backoff;
use towline_proto::v1;

use super::polled::{self, Polled};
use crate::{
    client::Client,
    document::Resource,
    error::{Error, Result},
    watch::{Change, Changes, Watched},
};

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(500),
    most: Duration::from_secs(4),
};

/// Grows with every change to the cache.
pub(super) type Version = u64;

/// What the watches have told so far.
#[derive(Default)]
pub(super) struct Cache {
    pub(super) version: Version,
    pub(super) clusters: Table<v1::Cluster>,
    pub(super) works: Table<v1::Work>,
    pub(super) sources: Table<v1::Source>,
    pub(super) freezes: Vec<v1::Freeze>,
    pub(super) failing_notifiers: Vec<v1::Notifier>,
    /// Set from a failure until all tables are current again.
    problem: Option<Error>,
}

/// The resources of one kind, by name.
#[derive(Default)]
pub(super) struct Table<R> {
    /// Each with the version of its last change.
    rows: BTreeMap<String, (R, Version)>,
    is_current: bool,
}

impl<R> Table<R> {
    pub(super) fn get(&self, name: &str) -> Option<&R> {
        self.rows.get(name).map(|(row, _)| row)
    }

    pub(super) fn changed_at(&self, name: &str) -> Option<Version> {
        self.rows.get(name).map(|(_, version)| *version)
    }

    /// By name.
    pub(super) fn iter(&self) -> impl Iterator<Item = &R> {
        self.rows.values().map(|(row, _)| row)
    }

    #[cfg(test)]
    pub(super) fn put(&mut self, name: &str, row: R) {
        self.rows.insert(name.into(), (row, 0));
    }
}

impl Cache {
    fn is_current(&self) -> bool {
        self.clusters.is_current && self.works.is_current && self.sources.is_current
    }

    /// The version stays if nothing differs, so that no page reloads.
    fn replace_polled(&mut self, polled: Polled) {
        if self.freezes != polled.freezes || self.failing_notifiers != polled.failing_notifiers {
            self.version += 1;
            self.freezes = polled.freezes;
            self.failing_notifiers = polled.failing_notifiers;
        }
        self.replace_sources(polled.sources);
    }

    pub(super) fn replace_sources(&mut self, sources: Vec<v1::Source>) {
        if !self.sources.is_current || !self.sources.iter().eq(&sources) {
            self.version += 1;
            let row = |source: v1::Source| (source.name().to_owned(), (source, self.version));
            self.sources = Table {
                rows: sources.into_iter().map(row).collect(),
                is_current: true,
            };
        }
        if self.is_current() {
            self.problem = None;
        }
    }

    /// The state of the connection, in the page's words.
    pub(super) fn connection_state(&self) -> &'static str {
        match &self.problem {
            Some(problem) if problem.is_transient() => "unreachable",
            Some(_) => "refused",
            None if self.is_current() => "live",
            None => "loading",
        }
    }

    pub(super) fn problem(&self) -> Option<String> {
        self.problem.as_ref().map(Error::to_string)
    }
}

/// The cache, as the watches write it and the page's calls read it.
#[derive(Default)]
pub(super) struct SharedCache {
    cache: Mutex<Cache>,
    poll_wanted: Notify,
}

impl SharedCache {
    pub(super) fn lock(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For after a change to what has no watch.
    pub(super) fn poll_now(&self) {
        self.poll_wanted.notify_one();
    }

    /// What was cached is no longer the caller's to read once the broker has refused the
    /// credential.
    pub(super) fn check_not_refused(&self) -> Result<()> {
        match &self.lock().problem {
            Some(refusal) if !refusal.is_transient() => Err(Error::Broker(
                Status::permission_denied(refusal.to_string()),
            )),
            _ => Ok(()),
        }
    }

    /// A watch hides its reconnections, so a probe beside it notices an outage. Each outage ends
    /// with a new list.
    pub(super) async fn keep_current(&self, client: &Client, role: &str) -> Infallible {
        let mut failures = 0;
        loop {
            let Err(error) = self.watch_until_failure(client, role).await;
            let is_final = error.is(Code::Unauthenticated);
            failures = self.record_failure(error, failures);
            if is_final {
                // A dead token stays dead, and the broker slows down an address that keeps showing
                // one.
                return std::future::pending().await;
            }
            tokio::time::sleep(RETRY_BACKOFF.half_jitter(failures)).await;
        }
    }

    /// Returns the number of failures in a row.
    pub(super) fn record_failure(&self, error: Error, failures: u32) -> u32 {
        let mut cache = self.lock();
        cache.clusters.is_current = false;
        cache.works.is_current = false;
        cache.sources.is_current = false;
        let was_failing = cache.problem.is_some();
        cache.problem = Some(error);
        if was_failing {
            failures.saturating_add(1)
        } else {
            1
        }
    }

    async fn watch_until_failure(&self, client: &Client, role: &str) -> Result<Infallible> {
        probe(client).await?;
        tokio::select! {
            ended = self.watch(client, |cache| &mut cache.clusters) => ended,
            ended = self.watch(client, |cache| &mut cache.works) => ended,
            ended = self.keep_polling(client, role) => ended,
            ended = keep_probing(client) => ended,
        }
    }

    async fn keep_polling(&self, client: &Client, role: &str) -> Result<Infallible> {
        loop {
            let polled = polled::poll(client, role).await?;
            self.lock().replace_polled(polled);
            tokio::select! {
                () = tokio::time::sleep(PROBE_INTERVAL) => {}
                () = self.poll_wanted.notified() => {}
            }
        }
    }

    async fn watch<R: Watched>(
        &self,
        client: &Client,
        table: fn(&mut Cache) -> &mut Table<R>,
    ) -> Result<Infallible> {
        let mut changes = Changes::<R>::new(client, client.workspace(), "", "");
        // The first list replaces the table only when it is whole, so that no page shows half a
        // fleet.
        let mut first_list = Some(BTreeMap::new());
        loop {
            let change = changes.next().await?;
            let cache = &mut *self.lock();
            cache.version += 1;
            let version = cache.version;
            let table = table(cache);
            let rows = first_list.as_mut().unwrap_or(&mut table.rows);
            match change {
                Change::Present(row) => {
                    rows.insert(row.name().to_owned(), (row, version));
                }
                Change::Gone(name) => {
                    rows.remove(&name);
                }
                Change::Synced => {
                    if let Some(rows) = first_list.take() {
                        *table = Table {
                            rows,
                            is_current: true,
                        };
                    }
                }
            }
            if cache.is_current() {
                cache.problem = None;
            }
        }
    }
}

async fn probe(client: &Client) -> Result<()> {
    let request = v1::GetInfoRequest {};
    client
        .call_with_timeout(PROBE_TIMEOUT, async |api| {
            api.broker().get_info(request).await
        })
        .await?;
    Ok(())
}

async fn keep_probing(client: &Client) -> Result<Infallible> {
    loop {
        tokio::time::sleep(PROBE_INTERVAL).await;
        probe(client).await?;
    }
}
