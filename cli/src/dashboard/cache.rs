//! The workspace's clusters and Works, kept current by watches, and whether they can be believed.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use tonic::{Code, Status};
use towline_common::runtime::backoff::Backoff;
use towline_proto::v1;

use super::Backend;
use crate::{
    error::{Error, Result},
    watch::{Change, Changes, Watched},
};

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(500),
    most: Duration::from_secs(4),
};

/// Grows with every change to the mirror.
pub(super) type Version = u64;

#[derive(Default)]
pub(super) struct Cache {
    pub(super) version: Version,
    pub(super) clusters: Table<v1::Cluster>,
    pub(super) works: Table<v1::Work>,
    /// Set from a failure until both tables are current again.
    problem: Option<Error>,
}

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
        self.clusters.is_current && self.works.is_current
    }

    /// The state of the connection, in the page's words.
    pub(super) fn api(&self) -> &'static str {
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

impl Backend {
    /// What was mirrored is no longer the caller's to read once the broker has refused the credential.
    pub(super) fn check_not_refused(&self) -> Result<()> {
        match self
            .cache
            .borrow()
            .problem
            .as_ref()
            .filter(|problem| !problem.is_transient())
        {
            Some(refusal) => Err(Error::Broker(Status::permission_denied(
                refusal.to_string(),
            ))),
            None => Ok(()),
        }
    }

    /// A watch hides its reconnections, so a probe beside it notices an outage. Each outage ends with a new list.
    pub(super) async fn follow(&self) -> Infallible {
        let mut failures = 0;
        loop {
            let Err(error) = self.follow_until_failure().await;
            let is_final = error.is(Code::Unauthenticated);
            failures = self.record_failure(error, failures);
            if is_final {
                // A dead token stays dead, and the broker slows down an address that keeps showing one.
                return std::future::pending().await;
            }
            tokio::time::sleep(RETRY_BACKOFF.half_jitter(failures)).await;
        }
    }

    /// Returns the number of failures in a row.
    fn record_failure(&self, error: Error, failures: u32) -> u32 {
        let cache = &mut *self.cache.borrow_mut();
        (cache.clusters.is_current, cache.works.is_current) = (false, false);
        if cache.problem.replace(error).is_some() {
            failures.saturating_add(1)
        } else {
            1
        }
    }

    async fn follow_until_failure(&self) -> Result<Infallible> {
        self.probe().await?;
        tokio::select! {
            ended = self.watch(|cache| &mut cache.clusters) => ended,
            ended = self.watch(|cache| &mut cache.works) => ended,
            ended = self.keep_probing() => ended,
        }
    }

    async fn probe(&self) -> Result<()> {
        let request = v1::GetInfoRequest {};
        self.client
            .call_with_timeout(PROBE_TIMEOUT, async |api| {
                api.broker().get_info(request).await
            })
            .await
            .map(drop)
    }

    async fn keep_probing(&self) -> Result<Infallible> {
        loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            self.probe().await?;
        }
    }

    async fn watch<R: Watched>(
        &self,
        table: fn(&mut Cache) -> &mut Table<R>,
    ) -> Result<Infallible> {
        let mut changes = Changes::<R>::new(&self.client, self.client.workspace(), "", "");
        // The first list replaces the table only when it is whole, so that no page shows half a fleet.
        let mut first_list = Some(BTreeMap::new());
        loop {
            let change = changes.next().await?;
            let cache = &mut *self.cache.borrow_mut();
            cache.version += 1;
            let (version, table) = (cache.version, table(cache));
            let rows = first_list.as_mut().unwrap_or(&mut table.rows);
            match change {
                Change::Present(row) => drop(rows.insert(row.name().to_owned(), (row, version))),
                Change::Gone(name) => drop(rows.remove(&name)),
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
