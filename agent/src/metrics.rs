//! The agent's metrics of its link, its Works and its tunnel. They are registered once, however
//! often a replica leads.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter, gauge::Gauge},
};
use towline_common::{
    model::states::AssignmentState,
    runtime::{
        net::parse_certificates,
        server::{CounterBy, Monitor},
    },
    string_enum,
};

use crate::reports::Reports;

string_enum! {
    /// Why the agent has to dial again.
    pub(crate) enum ReconnectReason {
        Unreachable = "unreachable",
        Cut = "cut",
        Silence = "silence",
        Untrusted = "untrusted",
        Refused = "refused",
        Superseded = "superseded",
        Local = "local",
    }
}

#[derive(Clone)]
pub(crate) struct Metrics {
    pub(crate) sessions: Counter,
    pub(crate) repairs: Counter,
    pub(crate) tunnel_requests: Gauge,
    reconnects: CounterBy,
    leader: LeaderGauges,
}

impl Metrics {
    pub(crate) fn new(monitor: &Monitor) -> Self {
        let counter = |name, help| monitor.metric(name, help, Counter::default());
        let metrics = Self {
            sessions: counter("sessions_opened", "Sessions opened with the broker"),
            repairs: counter(
                "drift_repairs",
                "Objects that were put right after drifting or being deleted",
            ),
            tunnel_requests: monitor.metric(
                "tunnel_open_requests",
                "Requests through the tunnel that have not ended",
                Gauge::default(),
            ),
            reconnects: monitor.metric(
                "reconnects",
                "Lost sessions and failed attempts, by reason",
                CounterBy::default(),
            ),
            leader: LeaderGauges::default(),
        };
        // A series that begins at 1 shows no increase.
        for reason in ReconnectReason::ALL {
            let labels = [("reason", reason.as_str())];
            metrics.reconnects.get_or_create(&labels).inc_by(0);
        }
        monitor.collector(metrics.leader.clone());
        metrics
    }

    pub(crate) fn reconnecting(&self, reason: ReconnectReason) {
        self.reconnects
            .get_or_create(&[("reason", reason.as_str())])
            .inc();
    }

    /// The gauges are served for as long as `reports` lives, so a standby has none.
    pub(crate) fn lead(&self, reports: &Arc<Reports>) {
        *self.leader.0.lock() = LeaderState {
            reports: Arc::downgrade(reports),
            certificate_expiry: None,
        };
    }

    pub(crate) fn use_certificate(&self, pem: &str) {
        self.leader.0.lock().certificate_expiry = expiry(pem);
    }
}

/// In seconds since the epoch.
fn expiry(pem: &str) -> Option<i64> {
    let chain = parse_certificates(pem).ok()?;
    let (_, certificate) = x509_parser::parse_x509_certificate(chain.first()?).ok()?;
    Some(certificate.validity().not_after.timestamp())
}

/// What the gauges read while this replica leads.
#[derive(Debug, Default)]
struct LeaderState {
    reports: Weak<Reports>,
    certificate_expiry: Option<i64>,
}

#[derive(Debug, Clone, Default)]
struct LeaderGauges(Arc<Mutex<LeaderState>>);

impl Collector for LeaderGauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let leading = self.0.lock();
        let Some(reports) = leading.reports.upgrade() else {
            return Ok(());
        };
        let states = reports.work_states();
        if let Some(expiry) = leading.certificate_expiry {
            let name = "towline_certificate_expiry_timestamp_seconds";
            let help = "When the certificate expires.";
            encoder
                .encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&expiry)?;
        }
        let help = "The Works that the agent holds, by state.";
        let mut family =
            encoder.encode_descriptor("towline_held_works", help, None, MetricType::Gauge)?;
        for state in AssignmentState::ALL {
            if *state == AssignmentState::Unknown {
                continue;
            }
            let count = states.iter().filter(|found| *found == state).count() as i64;
            family
                .encode_family(&[("state", state.as_str())])?
                .encode_gauge(&count)?;
        }
        Ok(())
    }
}
