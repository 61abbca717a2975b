//! The charts, `towline join` and upgrades, with the pods run as processes under restricted Pod Security.

mod broker_chart;
mod joining;
mod rendering;
mod upgrading;

use towline_tests::prelude::*;

use crate::support::site::AGENT_NAMESPACE;

fn agent_deployment() -> Value {
    object("apps/v1", "Deployment", AGENT_NAMESPACE, "towline-agent")
}

fn parse(yaml: &str) -> Result<Vec<Value>> {
    towline_common::manifest::documents(yaml).map(|document| Ok(document?.value)).collect()
}
