//! `ca` and `version`: commands about the broker itself.

use std::time::Duration;

use clap::Subcommand;
use towline_common::{VERSION, runtime::net::Trust};
use towline_proto::v1;

use crate::{
    error::{Error, Result},
    global::{self, Global},
    terminal,
};

const VERSION_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Subcommand)]
pub(super) enum Ca {
    /// Start a new authority, print its fingerprint, and trust it in this context. Agents move as
    /// they connect
    Rotate,
}

impl Ca {
    pub(super) async fn run(self, global: &Global) -> Result<()> {
        let client = global.client()?;
        let request = v1::RotateCaRequest::default();
        let rotated = client
            .call(async |api| api.broker().rotate_ca(request).await)
            .await?;
        terminal::say(&rotated.fingerprint)?;
        trust_new_ca(global, rotated.ca_bundle).map_err(|error| {
            Error::Failed(format!(
                "the CA was rotated, but the context was not updated: {error}; give it the broker's ca.crt"
            ))
        })
    }
}

fn trust_new_ca(global: &Global, ca_bundle: String) -> Result<()> {
    let (mut config, name) = global.load()?;
    let context = global::context(&mut config, &name)?;
    // Any other CA signs a certificate that the rotation leaves alone.
    if Trust::bundle(&context.ca).is_ok_and(|trust| trust.is_brokers_own()) {
        context.ca = ca_bundle;
        config.save(&global.config_path()?)?;
    } else if !context.ca.is_empty() {
        terminal::note(
            "the context trusts a CA that is not the broker's own, so it stays as it is",
        );
    }
    Ok(())
}

pub(super) async fn version(global: &Global) -> Result<()> {
    terminal::say(&format!("towline {VERSION}"))?;
    if !global.config_path().is_ok_and(|path| path.exists()) {
        return Ok(());
    }
    let ask = async { global.client()?.info().await };
    match tokio::time::timeout(VERSION_TIMEOUT, ask).await {
        Ok(Ok(info)) => return terminal::say(&format!("towline-broker {}", info.version)),
        Ok(Err(error)) => terminal::warn(&error.to_string()),
        Err(_) => terminal::warn("the broker did not answer"),
    }
    Ok(())
}
