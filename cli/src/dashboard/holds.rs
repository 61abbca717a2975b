//! Freezing, thawing, pinning and unpinning from the page. The broker decides whether the caller's
//! role allows each.

use std::num::NonZeroU32;

use serde::Deserialize;
use towline_common::model::text::quote;
use towline_proto::v1;

use crate::{
    client::Client,
    error::{Error, Result},
};

#[derive(Deserialize)]
#[serde(tag = "verb", rename_all = "lowercase")]
pub(super) enum HoldAction {
    Freeze(Freeze),
    Thaw { scope: FreezeScope },
    Pin(Pin),
    Unpin { work: String, cluster: String },
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct FreezeScope {
    all: bool,
    cluster: String,
    label_selector: String,
    work: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Freeze {
    scope: FreezeScope,
    reason: String,
    duration: String,
    stop_repair: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Pin {
    work: String,
    cluster: String,
    /// As it was typed. Empty is the one that the cluster runs.
    revision: String,
    reason: String,
    confirm: bool,
}

impl From<FreezeScope> for v1::FreezeScope {
    fn from(scope: FreezeScope) -> Self {
        Self {
            all: scope.all,
            cluster: scope.cluster,
            label_selector: scope.label_selector,
            work: scope.work,
        }
    }
}

/// Returns the broker's warnings.
pub(super) async fn act(client: &Client, action: HoldAction) -> Result<Vec<String>> {
    match action {
        HoldAction::Freeze(freeze) => set_freeze(client, freeze).await,
        HoldAction::Pin(pin) => set_pin(client, pin).await,
        HoldAction::Thaw { scope } => {
            let request = v1::ThawRequest {
                workspace: client.workspace(),
                scope: Some(scope.into()),
                validate_only: false,
            };
            client
                .call(async |api| api.holds().thaw(request).await)
                .await?;
            Ok(Vec::new())
        }
        HoldAction::Unpin { work, cluster } => {
            let request = v1::UnpinClusterRequest {
                workspace: client.workspace(),
                cluster,
                work,
                validate_only: false,
            };
            client
                .call(async |api| api.holds().unpin_cluster(request).await)
                .await?;
            Ok(Vec::new())
        }
    }
}

async fn set_freeze(client: &Client, freeze: Freeze) -> Result<Vec<String>> {
    let request = v1::SetFreezeRequest {
        workspace: client.workspace(),
        scope: Some(freeze.scope.into()),
        reason: freeze.reason,
        stop_repair: freeze.stop_repair,
        duration: freeze.duration.trim().into(),
        validate_only: false,
    };
    let answer = client
        .call(async |api| api.holds().set_freeze(request).await)
        .await?;
    Ok(answer.warnings)
}

async fn set_pin(client: &Client, pin: Pin) -> Result<Vec<String>> {
    let request = v1::PinClusterRequest {
        workspace: client.workspace(),
        revision: parse_revision(pin.revision.trim())?,
        cluster: pin.cluster,
        work: pin.work,
        reason: pin.reason,
        validate_only: false,
        confirm: pin.confirm,
    };
    let answer = client
        .call(async |api| api.holds().pin_cluster(request).await)
        .await?;
    Ok(answer.warnings)
}

fn parse_revision(typed: &str) -> Result<u32> {
    if typed.is_empty() {
        return Ok(0);
    }
    typed.parse().map(NonZeroU32::get).map_err(|_| {
        Error::Usage(format!(
            "revision: {} is no revision; write its number, or leave it empty",
            quote(typed)
        ))
    })
}
