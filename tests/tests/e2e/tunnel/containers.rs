//! What the API server passes on to a kubelet: logs, exec, attach, cp and port-forward.

use std::fs;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use towline_tests::{
    Running,
    kubelet::{Kubelet, POD},
    prelude::*,
};

use super::{User, all_requests_end};

#[tokio::test]
async fn kubectl_reaches_a_container_until_its_token_is_revoked() -> Result<()> {
    let plane = ControlPlane::private().api_server(Kubelet::api_server_options()).start().await?;
    let fleet = Fleet::on(&[plane]).await?;
    let (kubelet, user) = (Kubelet::start(fleet.plane(), &fleet.namespace).await?, User::editor(&fleet).await?);

    kubelet.log("the first line");
    assert_eq!(user.kubectl(&["logs", POD])?.ok().await?, "the first line");
    let mut logs = user.kubectl(&["logs", "-f", POD])?.spawn()?;
    logs.wait_for("the first line").await?;
    kubelet.log("the second line");
    logs.wait_for("the second line").await?;

    runs_commands(&user).await.context("exec, attach and cp")?;
    let mut open = vec![logs];
    for over_websocket in ["true", "false"] {
        open.push(forwards_a_port(&user, over_websocket).await.context("port-forward")?);
    }
    let mut asleep = user.kubectl(&["exec", POD, "--", "sleep", "a-password"])?.spawn()?;
    asleep.wait_for("asleep").await?;
    open.push(asleep);

    fleet.broker.revoke(&user.token()?).await?;
    for command in open {
        command.wait().await?;
    }
    all_requests_end(fleet.agent()).await?;
    eventually("the kubelet's streams to end", async || (kubelet.open_streams() == 0).then_some(()).context("open"))
        .await?;

    fleet.broker.terminate().await?;
    fleet.broker.restart().await?;
    let events = fleet.cli(&["events"])?.ok().await?;
    assert!(events.contains("/pods/app/exec: 101") && !events.contains("a-password"), "{events}");
    Ok(())
}

async fn runs_commands(user: &User) -> Result<()> {
    // More than every window on the way, in both directions at once.
    let input = noise(6 << 20);
    let echoed = user.kubectl(&["exec", "-i", POD, "--", "cat"])?.stdin(input.clone()).ok().await?;
    ensure!(echoed == input, "{} of {} bytes came back", echoed.len(), input.len());
    user.kubectl(&["exec", POD, "--", "absent"])?.exits(127).await?.complains_of(&["absent: not found"])?;
    assert_eq!(user.kubectl(&["attach", "-i", "-q", POD])?.stdin("knock").ok().await?, "knock");

    let content: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(3 << 20).collect();
    user.folder.write("sent", &content)?;
    user.kubectl(&["cp", "sent", &format!("{POD}:blob")])?.ok().await?;
    user.kubectl(&["cp", &format!("{POD}:blob"), "fetched"])?.ok().await?;
    ensure!(fs::read(user.folder.file("fetched"))? == content, "the copy differs");
    Ok(())
}

/// Without WebSocket, kubectl upgrades to SPDY.
async fn forwards_a_port(user: &User, over_websocket: &str) -> Result<Running> {
    let command = user.kubectl(&["port-forward", "--address", "127.0.0.1", POD, ":80"])?;
    let mut forwarding = command.env("KUBECTL_PORT_FORWARD_WEBSOCKETS", over_websocket).spawn()?;
    let said = forwarding.wait_for("-> 80").await?.stdout;
    let mut socket = TcpStream::connect(said.split_whitespace().nth(2).context("no address")?).await?;
    for message in ["ping".into(), noise(60_000)] {
        let mut echo = vec![0; message.len()];
        socket.write_all(message.as_bytes()).await?;
        timeout(PATIENCE, socket.read_exact(&mut echo)).await??;
        ensure!(echo == message.as_bytes(), "the echo differs");
    }
    Ok(forwarding)
}
