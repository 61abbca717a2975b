//! Towline's charts.

pub(crate) const AGENT_CHART: &str = "deploy/charts/towline-agent";
pub(crate) const BROKER_CHART: &str = "deploy/charts/towline-broker";
pub(crate) const OPERATOR_CHART: &str = "deploy/charts/towline-operator";
