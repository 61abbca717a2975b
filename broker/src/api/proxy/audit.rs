//! Records requests through the tunnel as events, in the background: no request waits for a commit.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use http::StatusCode;
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use towline_common::runtime::{
    net::tunnel::Subject,
    server::{CounterBy, Monitor},
};

use super::sampling::{RequestSummary, Sampler};
use crate::{
    fleet::{model::event::Event, records::Key},
    state::{Intent, State},
};

/// How long a sampler lasts, and so the period of its bounds.
const SUMMARY_INTERVAL: Duration = Duration::from_secs(60);
const WRITE_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Audit {
    state: State,
    stop: CancellationToken,
    /// Each has a task that writes it, and at last removes it.
    samplers: Mutex<HashMap<SamplerId, Sampler>>,
    writers: TaskTracker,
    requests: CounterBy,
}

#[derive(PartialEq, Eq, Hash)]
struct SamplerId {
    cluster: Key,
    user: String,
}

/// It is recorded when dropped, so a request that is abandoned before its answer leaves a trace
/// too.
pub(super) struct Entry<'a> {
    pub(super) audit: &'a Arc<Audit>,
    pub(super) cluster: Key,
    pub(super) subject: Subject,
    pub(super) request: RequestSummary,
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let audit = self.audit;
        let code = self.request.status.map_or("cancelled", status_class);
        audit.requests.get_or_create(&[("code", code)]).inc();
        let id = SamplerId {
            cluster: self.cluster.clone(),
            user: self.subject.user.clone(),
        };
        let mut samplers = audit.samplers.lock();
        if !samplers.contains_key(&id) {
            let writer = audit
                .clone()
                .write_window(self.cluster.clone(), self.subject.clone());
            audit.writers.spawn(writer);
        }
        samplers.entry(id).or_default().add(&self.request);
    }
}

fn status_class(status: StatusCode) -> &'static str {
    match status.as_u16() {
        ..200 => "1xx",
        200..300 => "2xx",
        300..400 => "3xx",
        400..500 => "4xx",
        500.. => "5xx",
    }
}

impl Audit {
    pub(crate) fn new(state: State, stop: CancellationToken, monitor: &Monitor) -> Self {
        let requests = monitor.metric(
            "tunnel_requests",
            "Requests through the tunnel, by answer",
            CounterBy::default(),
        );
        Self {
            state,
            stop,
            samplers: Mutex::default(),
            writers: TaskTracker::new(),
            requests,
        }
    }

    /// Once the broker has been told to stop, waits until all is written.
    pub(super) async fn finish(&self) {
        self.writers.close();
        self.writers.wait().await;
    }

    /// Writes one sampler's events as they come, and its summary at the end of its window.
    async fn write_window(self: Arc<Self>, cluster: Key, subject: Subject) {
        let id = SamplerId {
            cluster,
            user: subject.user.clone(),
        };
        let started = Instant::now();
        loop {
            let pause = tokio::time::sleep(WRITE_INTERVAL);
            let is_stopping = self.stop.run_until_cancelled(pause).await.is_none();
            if is_stopping || started.elapsed() >= SUMMARY_INTERVAL {
                break;
            }
            let named = match self.samplers.lock().get_mut(&id) {
                Some(sampler) => std::mem::take(&mut sampler.pending),
                None => Vec::new(),
            };
            self.write(&id.cluster, &subject, named, None).await;
        }
        let sampler = self.samplers.lock().remove(&id).unwrap_or_default();
        let summary = sampler.summary();
        self.write(&id.cluster, &subject, sampler.pending, summary)
            .await;
    }

    async fn write(
        &self,
        cluster: &Key,
        subject: &Subject,
        named: Vec<String>,
        summary: Option<String>,
    ) {
        let mut events = Vec::new();
        for message in named {
            events.extend(events_for(cluster, subject, "TunnelRequest", &message));
        }
        if let Some(message) = summary {
            events.extend(events_for(cluster, subject, "TunnelRequests", &message));
        }
        if events.is_empty() {
            return;
        }
        let intent = Intent {
            actor: subject.user.clone(),
            validate_only: false,
        };
        let written = self.state.write(intent, |tx| {
            for event in events {
                tx.record_action(event);
            }
            Ok(())
        });
        if let Err(error) = written.await {
            tracing::warn!(
                user = subject.user_name(),
                "cannot record requests through the tunnel: {error}"
            );
        }
    }
}

/// A guest's request is told to the cluster's owner too.
fn events_for(cluster: &Key, subject: &Subject, reason: &str, message: &str) -> Vec<Event> {
    let mut events = vec![Event::new(reason, message).on_cluster(cluster)];
    let host = cluster.host();
    if host != *cluster {
        events.push(
            Event::new(reason, format!("{message}, as {}", subject.user_name())).on_cluster(&host),
        );
    }
    events
}
