//! Lists a collection and then watches it, for ever. It keeps nothing: its listener takes what it
//! needs of each object.

use std::{convert::Infallible, time::Duration};

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;
use towline_common::runtime::backoff::Backoff;

use super::{ApiError, Call, Member, decode, escape, version_number};

/// Small pages keep the agent's memory from following the size of the cluster.
const PAGE_SIZE: usize = 100;
const RETRY: Backoff = Backoff {
    first: Duration::from_millis(200),
    most: Duration::from_secs(5),
};
const RETRY_FORBIDDEN: Backoff = Backoff {
    first: Duration::from_secs(1),
    most: Duration::from_secs(30),
};
const MAX_WATCH_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
/// How long after its own timeout a watch that has not ended counts as dead.
const WATCH_GRACE_TIMEOUT: Duration = Duration::from_secs(30);
/// After this many watches in a row that end at once and bring nothing, changes are not getting
/// through.
const MAX_EMPTY_WATCHES: u32 = 10;

/// Receives a collection's objects as JSON: first a whole list, then each change.
pub(crate) trait Listener: Send {
    fn begin_list(&mut self);
    fn listed(&mut self, object: &str);
    /// The list is whole as of `version`, and a watch from there is open.
    fn end_list(&mut self, version: &str);
    fn changed(&mut self, object: &str);
    fn deleted(&mut self, object: &str);
    /// What it has is stale until the next `end_list`.
    fn failed(&mut self, error: &ApiError);
}

/// The list-and-watch loop of one collection.
pub(crate) struct ListWatch {
    pub(crate) member: Member,
    /// The collection's path, with a query that may be empty: "/api/v1/pods?".
    pub(crate) query: String,
    /// How often to list again although nothing has failed.
    pub(crate) resync: Duration,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
struct ListMeta {
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(default)]
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl ListWatch {
    pub(crate) async fn run(self, mut listener: impl Listener) -> Infallible {
        let mut rewinds = self.member.shared.rewinds.subscribe();
        let mut failures = 0;
        loop {
            let started = Instant::now();
            rewinds.mark_unchanged();
            let outcome = tokio::select! {
                outcome = self.list_and_watch(&mut listener) => outcome,
                _ = rewinds.changed() => Err(rewound()),
            };
            let Err(error) = outcome else { continue };
            failures = if started.elapsed() > RETRY_FORBIDDEN.most {
                1
            } else {
                failures + 1
            };
            // 410: the watch fell too far behind. That is no outage, unless it keeps happening.
            if error.code != 410 || failures > 2 {
                listener.failed(&error);
            }
            tokio::time::sleep(retry_delay(&error, failures)).await;
        }
    }

    /// Returns when it is time to list again. A watch that ends, is cut or falls silent is resumed
    /// where it was, and only a failure to resume it is an error.
    async fn list_and_watch(&self, listener: &mut impl Listener) -> Result<(), ApiError> {
        let mut version = self.list(listener).await?;
        let relist = Instant::now() + self.resync.mul_f64(1.0 + fastrand::f64() / 5.0);
        let mut is_first = true;
        let mut empty_watches = 0;
        while Instant::now() < relist {
            if !is_first {
                self.check_reached(&version).await?;
            }
            let opened = Instant::now();
            let seconds = (relist - opened).min(MAX_WATCH_TIMEOUT).as_secs() + 1;
            let watch = format!(
                "{}&watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}",
                self.query,
                escape(&version)
            );
            let body = self.member.open(Call::get(watch)).await?;
            if is_first {
                is_first = false;
                listener.end_list(&version);
            }
            let began = Instant::now();
            let began_at = version.clone();
            let overdue = Duration::from_secs(seconds) + WATCH_GRACE_TIMEOUT;
            let events = read_events(body, &mut version, listener);
            // A watch that is overdue is resumed like one that ended.
            if let Ok(outcome) = tokio::time::timeout(overdue, events).await {
                outcome?;
            }
            empty_watches = if version == began_at && began.elapsed() < RETRY.first {
                empty_watches + 1
            } else {
                0
            };
            if empty_watches >= MAX_EMPTY_WATCHES {
                return Err(ApiError::unreachable(
                    "every watch ends at once; a proxy before the API server must let responses stream",
                ));
            }
            // A server that ends every watch at once is not asked in a tight loop.
            tokio::time::sleep_until(opened + RETRY.first).await;
        }
        Ok(())
    }

    /// A server whose etcd has gone back accepts a watch from a version that it has not reached,
    /// and stays silent.
    async fn check_reached(&self, version: &str) -> Result<(), ApiError> {
        let call = Call::get(format!("{}&limit=1", self.query));
        let body = self.member.send(call).await?;
        let page: Page<'_> = decode(&body)?;
        if version_number(&page.metadata.resource_version) < version_number(version) {
            Err(rewound())
        } else {
            Ok(())
        }
    }

    /// Returns the version as of which the list is whole.
    async fn list(&self, listener: &mut impl Listener) -> Result<String, ApiError> {
        listener.begin_list();
        let mut next = String::new();
        loop {
            let path = format!(
                "{}&limit={PAGE_SIZE}&continue={}",
                self.query,
                escape(&next)
            );
            let body = self.member.send(Call::get(path)).await?;
            let page: Page<'_> = decode(&body)?;
            for item in page.items.unwrap_or_default() {
                listener.listed(item.get());
            }
            next = page.metadata.r#continue;
            if next.is_empty() {
                return Ok(page.metadata.resource_version);
            }
        }
    }
}

fn retry_delay(error: &ApiError, failures: u32) -> Duration {
    let backoff = if error.is_not_allowed() {
        RETRY_FORBIDDEN
    } else {
        RETRY
    };
    let asked = error.retry_after().unwrap_or_default().min(MAX_RETRY_AFTER);
    backoff.half_jitter(failures).max(asked)
}

fn rewound() -> ApiError {
    ApiError::unreachable(
        "the cluster may have been restored from a backup, so the agent is reading it again",
    )
}

/// The client ends a watch that is cut as if it were complete. Half an event is dropped, and comes
/// again.
async fn read_events(
    mut body: kube::client::Body,
    version: &mut String,
    listener: &mut impl Listener,
) -> Result<(), ApiError> {
    let mut partial = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| ApiError::transport(&error))?;
        let Ok(data) = frame.into_data() else {
            continue;
        };
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                deliver_event(&std::mem::take(&mut partial), version, listener)?;
            }
        }
    }
    Ok(())
}

fn deliver_event(
    line: &[u8],
    version: &mut String,
    listener: &mut impl Listener,
) -> Result<(), ApiError> {
    #[derive(Deserialize)]
    struct Head {
        #[serde(default)]
        metadata: ListMeta,
        code: Option<serde_json::Value>,
    }
    let event: Event<'_> = decode(line)?;
    let object = event.object.get();
    let head: Head = decode(object.as_bytes())?;
    match event.r#type {
        "ADDED" | "MODIFIED" => listener.changed(object),
        "DELETED" => listener.deleted(object),
        "ERROR" => {
            let code = head
                .code
                .and_then(|code| u16::try_from(code.as_u64()?).ok());
            return Err(ApiError::from_response(
                code.unwrap_or(500),
                object.as_bytes(),
            ));
        }
        // A bookmark only moves the version on.
        _ => {}
    }
    *version = head.metadata.resource_version;
    Ok(())
}

#[cfg(test)]
mod tests;
