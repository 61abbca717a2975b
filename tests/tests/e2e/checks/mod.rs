//! A stage's checks, against each cluster's Prometheus.

mod gates;
mod prometheus;
