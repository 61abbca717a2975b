//! A cluster's life: joining, what it says of itself, its certificates, and leaving.

mod agent_certificates;
mod approval;
mod broker_certificates;
mod controllers;
mod facts;
mod identity;
mod leaders;
mod lost_namespace;
mod lost_rotations;
mod member_restores;
mod removal;
mod retired_keys;
mod tokens;

use towline_tests::prelude::*;

/// What `towline token create FLAGS` prints.
async fn token(broker: &Broker, flags: &[&str]) -> Result<String> {
    broker.cli(&["token", "create"])?.args(flags).ok().await
}

/// Makes an agent read its join token from a file, which a test can change while it runs.
fn token_from(file: &str) -> Options {
    Options::new()
        .without("--join-token")
        .args(["--join-token-file", file])
}

/// The UID that a cluster is bound to.
async fn member_uid(plane: &ControlPlane) -> Result<String> {
    Ok(uid(&plane.get(&namespace("kube-system")).await?).to_owned())
}
