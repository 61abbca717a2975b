//! Readers who stop, and watchers who leave.

use futures::{StreamExt, TryStreamExt, stream};
use towline_tests::{Metrics, endpoint::drain, prelude::*};

use super::{User, WATCH, all_requests_end, config_maps_path, is_status};

const MEGABYTES: usize = 100;
/// The agent's limit for one user.
const WATCHES: usize = 1024;
/// The broker's limit for one connection.
const A_CONNECTION: usize = 128;

#[tokio::test]
async fn a_stopped_reader_and_abandoned_watches_hold_up_nobody_and_are_cancelled() -> Result<()> {
    let fleet = Fleet::on(&[ControlPlane::private().start().await?]).await?;
    let user = User::editor(&fleet).await?;
    stop_reading(&fleet, &user)
        .await
        .context("with a stopped reader")?;
    abandon_watches(&fleet, &user)
        .await
        .context("with abandoned watches")?;

    fleet.plane().stop_api_server();
    is_status(
        user.endpoint()?.get("/version").await?,
        503,
        "cannot reach its API server",
    )
}

async fn stop_reading(fleet: &Fleet, user: &User) -> Result<()> {
    for ballast in config_maps(&fleet.namespace, MEGABYTES, &noise(1_000_000)) {
        fleet
            .plane()
            .post(&config_maps_path(fleet), &ballast)
            .await?;
    }
    let connection = user.endpoint()?.connect().await?;
    drain(connection.open("/version").await?).await?;
    let memory = || anyhow::Ok(fleet.broker.rss()? + fleet.agent().rss()?);
    let before = memory()?;
    let unread = connection.open(&config_maps_path(fleet)).await?;

    let whole = drain(connection.open(&config_maps_path(fleet)).await?).await?;
    assert!(whole > MEGABYTES * 1_000_000, "only {whole} bytes came");
    fleet.deliver_one("beside-a-list").await?;
    let growth = memory()?.saturating_sub(before);
    assert!(
        growth < whole as u64 / 2,
        "the broker and the agent have grown by {growth} bytes"
    );
    drop(unread);
    all_requests_end(fleet.agent()).await
}

async fn abandon_watches(fleet: &Fleet, user: &User) -> Result<()> {
    let endpoint = user.endpoint()?;
    let path = format!(
        "/api/v1/namespaces/{}/podtemplates?{WATCH}",
        fleet.namespace
    );
    let api_server_has = async |wanted: usize| {
        eventually(&format!("{wanted} watches at the API server"), async || {
            let metrics = Metrics(fleet.plane().get_text("/metrics").await?);
            let open = metrics.sum(
                "apiserver_longrunning_requests",
                &[("resource", "podtemplates")],
            );
            ensure!(open == Some(wanted as f64), "it has {open:?}");
            Ok(())
        })
        .await
    };
    let mut connections = Vec::new();
    let mut watches = Vec::new();
    for _ in 0..WATCHES / A_CONNECTION {
        let connection = endpoint.connect().await?;
        let opening = stream::iter(0..A_CONNECTION)
            .map(|_| connection.open(&path))
            .buffer_unordered(16);
        watches.extend(opening.try_collect::<Vec<_>>().await?);
        connections.push(connection);
    }
    api_server_has(WATCHES).await?;
    is_status(
        endpoint.get("/version").await?,
        429,
        "limit of 1024 open requests",
    )?;
    let other = User::with_token(
        fleet,
        &fleet.client.access_token("default", "viewer").await?,
    )
    .await?;
    other.kubectl(&["get", "--raw", "/version"])?.ok().await?;
    fleet.deliver_one("beside-watches").await?;

    // Half are cancelled one by one, and half lose their sockets.
    watches.truncate(WATCHES / 2);
    api_server_has(WATCHES / 2).await?;
    drop(connections);
    api_server_has(0).await?;
    all_requests_end(fleet.agent()).await?;
    user.kubectl(&["get", "--raw", "/version"])?.ok().await?;
    assert_eq!(fleet.agent().logs().matches("opened the tunnel").count(), 1);
    Ok(())
}
