//! Records requests as events, behind their backs: no request waits for a commit.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio_util::task::TaskTracker;
use towline_common::runtime::{net::tunnel::Subject, server::CounterBy};

use crate::agents::tunnel::sampling::{Line, Tally};
use crate::{
    Broker,
    fleet::{events::Event, records::Key},
    state::Intent,
};

/// How long a tally lasts, and so the period of its bounds.
const WINDOW: Duration = Duration::from_secs(60);
const WRITE_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Audit {
    /// By cluster and user. Each has a task that writes it, and at last removes it.
    tallies: Mutex<HashMap<(Key, String), Tally>>,
    writers: TaskTracker,
    requests: CounterBy,
}

/// It is recorded when dropped, so a request that is abandoned before its answer leaves a trace too.
pub(super) struct Entry {
    pub(super) broker: Arc<Broker>,
    pub(super) cluster: Key,
    pub(super) subject: Subject,
    pub(super) line: Line,
}

impl Drop for Entry {
    fn drop(&mut self) {
        let audit = &self.broker.tunnels.audit;
        let class = |code: u16| {
            ["1xx", "2xx", "3xx", "4xx", "5xx"][usize::from(code / 100).clamp(1, 5) - 1]
        };
        let code = self
            .line
            .status
            .map_or("cancelled", |status| class(status.as_u16()));
        audit.requests.get_or_create(&[("code", code)]).inc();
        let start = || {
            audit.writers.spawn(write_behind(
                self.broker.clone(),
                self.cluster.clone(),
                self.subject.clone(),
            ));
            Tally::default()
        };
        let mut tallies = audit.tallies.lock();
        tallies
            .entry((self.cluster.clone(), self.subject.user.clone()))
            .or_insert_with(start)
            .add(&self.line);
    }
}

impl Audit {
    pub(super) fn new(requests: CounterBy) -> Self {
        Self {
            tallies: Mutex::default(),
            writers: TaskTracker::new(),
            requests,
        }
    }

    /// Once the broker has been told to stop, waits until all is written.
    pub(super) async fn finish(&self) {
        self.writers.close();
        self.writers.wait().await;
    }
}

async fn write_behind(broker: Arc<Broker>, cluster: Key, subject: Subject) {
    let (id, started, tallies) = (
        (cluster.clone(), subject.user.clone()),
        Instant::now(),
        &broker.tunnels.audit.tallies,
    );
    let mut is_last = false;
    while !is_last {
        let is_stopping = broker
            .stop
            .run_until_cancelled(tokio::time::sleep(WRITE_EVERY))
            .await
            .is_none();
        is_last = is_stopping || started.elapsed() >= WINDOW;
        let (named, summary) = if is_last {
            let tally = tallies.lock().remove(&id).unwrap_or_default();
            let summary = tally.summary();
            (tally.pending, summary)
        } else {
            (
                tallies
                    .lock()
                    .get_mut(&id)
                    .map(|tally| std::mem::take(&mut tally.pending))
                    .unwrap_or_default(),
                None,
            )
        };
        let messages = named.into_iter().map(|message| ("TunnelRequest", message));
        let messages = messages.chain(summary.map(|message| ("TunnelRequests", message)));
        let events: Vec<_> = messages
            .flat_map(|(reason, message)| events(&cluster, &subject, reason, &message))
            .collect();
        if events.is_empty() {
            continue;
        }
        let intent = Intent {
            actor: subject.user.clone(),
            validate_only: false,
        };
        let written = broker.ledger.write(intent, |tx| {
            events.into_iter().for_each(|event| tx.record(event));
            Ok(())
        });
        if let Err(status) = written.await {
            tracing::warn!(
                user = subject.user_name(),
                "cannot record requests through the tunnel: {}",
                status.message()
            );
        }
    }
}

/// A guest's request is told to the cluster's owner too.
fn events(cluster: &Key, subject: &Subject, reason: &str, message: &str) -> Vec<Event> {
    let (mut events, host) = (
        vec![Event::new(reason, message).on_cluster(cluster)],
        cluster.host(),
    );
    if host != *cluster {
        events.push(
            Event::new(reason, format!("{message}, as {}", subject.user_name())).on_cluster(&host),
        );
    }
    events
}
