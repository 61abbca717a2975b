//! End-to-end tests with real containers, on the rig's real node. `make test-node` runs them.

mod broker_chart;
mod changes;
mod charts;
mod checks;
mod hooks;
mod hub_operator;
mod joining;
mod member_operator;
mod rig;
mod site;
mod tunnel;
mod upgrading;
