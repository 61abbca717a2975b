//! Unmodified kubectl and helm, and the kubeconfig that they are given.

use std::fs;

use futures::StreamExt;
use tokio::time::timeout;
use towline_tests::{Authority, Proxy, prelude::*};

use super::{User, WATCH, all_requests_end, config_maps_path, is_status};

#[tokio::test]
async fn kubectl_discovers_applies_lists_watches_and_deletes() -> Result<()> {
    let fleet = Fleet::one().await?;
    assert!(!fleet.agent().logs().contains("opened the tunnel"));
    let user = User::editor(&fleet).await?;
    assert!(
        user.kubectl(&["api-resources", "--api-group", "apps"])?
            .ok()
            .await?
            .contains("deployments")
    );
    assert_eq!(user.kubectl(&["get", "--raw", "/livez"])?.ok().await?, "ok");

    let large = config_map(&fleet.namespace, "large", &noise(900 << 10));
    user.kubectl(&["apply", "--server-side", "-f", "-"])?
        .stdin(large.to_string())
        .ok()
        .await?;
    assert_eq!(fleet.plane().get(&large).await?["data"], large["data"]);
    assert_eq!(
        user.kubectl(&["get", "configmap", "large", "-o", "json"])?
            .json()
            .await?["data"],
        large["data"]
    );

    let mut watch = user
        .kubectl(&["get", "configmaps", "--watch", "-o", "name"])?
        .spawn()?;
    watch.wait_for("configmap/large").await?;
    let small = config_map(&fleet.namespace, "small", "1");
    user.kubectl(&["apply", "-f", "-"])?
        .stdin(small.to_string())
        .ok()
        .await?;
    watch.wait_for("configmap/small").await?;
    user.kubectl(&["delete", "configmap", "small"])?
        .ok()
        .await?;
    fleet.plane().absent(&small).await?;
    user.kubectl(&["get", "configmap", "small"])?
        .exits(1)
        .await?
        .complains_of(&["NotFound"])?;

    drop(watch);
    all_requests_end(fleet.agent()).await?;
    assert_eq!(fleet.agent().logs().matches("opened the tunnel").count(), 1);
    Ok(())
}

#[tokio::test]
async fn helm_installs_upgrades_and_uninstalls() -> Result<()> {
    let fleet = Fleet::one().await?;
    let user = User::editor(&fleet).await?;
    let settings = config_map(&fleet.namespace, "settings", "{{ .Values.colour }}");
    fs::create_dir_all(user.folder.file("chart/templates"))?;
    user.folder.write(
        "chart/Chart.yaml",
        "apiVersion: v2\nname: paint\nversion: 1.0.0\n",
    )?;
    user.folder
        .write("chart/templates/settings.yaml", settings.to_string())?;
    for (verb, colour) in [("install", "red"), ("upgrade", "blue")] {
        user.run(
            "helm",
            &[
                verb,
                "paint",
                "./chart",
                "--wait",
                "--set",
                &format!("colour={colour}"),
            ],
        )?
        .ok()
        .await?;
        assert_eq!(
            fleet.plane().get(&settings).await?["data"],
            config_map("", "", colour)["data"]
        );
    }
    assert_eq!(
        user.run("helm", &["list", "-o", "json"])?.json().await?[0]["revision"],
        "2"
    );
    user.run("helm", &["uninstall", "paint"])?.ok().await?;
    fleet.plane().absent(&settings).await
}

#[tokio::test]
async fn a_watch_works_over_websocket() -> Result<()> {
    let fleet = Fleet::one().await?;
    let endpoint = User::editor(&fleet).await?.endpoint()?;
    let path = format!(
        "{}?{WATCH}&fieldSelector=metadata.name=seen",
        config_maps_path(&fleet)
    );
    let mut socket = endpoint.websocket(&path).await?;
    for (value, change) in [("1", "ADDED"), ("2", "MODIFIED")] {
        let applied = fleet
            .plane()
            .apply(&config_map(&fleet.namespace, "seen", value))
            .await?;
        let message = timeout(WAIT_TIMEOUT, socket.next())
            .await?
            .context("the watch ended")??;
        let event: Value = serde_json::from_slice(&message.into_data())?;
        assert_eq!(
            (text(&event["type"]), &event["object"]["data"]),
            (change, &applied["data"])
        );
    }
    drop(socket);
    all_requests_end(fleet.agent()).await?;

    let refused = endpoint
        .websocket("/api/v1/secrets?watch=true")
        .await
        .err()
        .context("it was let in")?;
    assert!(refused.to_string().contains("403"), "{refused}");
    all_requests_end(fleet.agent()).await
}

#[tokio::test]
async fn the_kubeconfig_trusts_what_the_command_line_does_when_another_certificate_is_served()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let broker = &fleet.broker;
    let authority = Authority::new("A public CA")?;
    let folder = Folder::new("tls")?;
    let names_the_broker = async |config: &str| {
        let user = User::from(
            broker
                .cli(&["kubeconfig", "eu-1"])?
                .env("TOWLINE_CONFIG", config),
        )
        .await?;
        eventually("an answer", async || {
            user.kubectl(&["get", "--raw", "/livez"])?.ok().await
        })
        .await?;
        anyhow::Ok(fs::read_to_string(&user.kubeconfig)?.contains("tls-server-name"))
    };
    assert!(!names_the_broker(&broker.config()).await?);

    let served = authority.server()?;
    let files = [
        folder.write("tls.crt", &served.certificate)?,
        folder.write("tls.key", &served.key)?,
    ];
    broker.kill();
    broker.set_options(Options::new().args([
        "--tls-cert-file",
        &files[0],
        "--tls-key-file",
        &files[1],
    ]));
    broker.start()?;
    eventually("the broker", async || {
        broker.cli(&["get", "clusters"])?.ok().await
    })
    .await?;
    assert!(names_the_broker(&broker.config()).await?);

    let context = json!({"brokers": [broker.address().to_string()], "token": broker.admin_token()?, "ca": authority.pem()});
    let public = folder.write(
        "config",
        json!({"currentContext": "a", "contexts": {"a": context}}).to_string(),
    )?;
    assert!(!names_the_broker(&public).await?);

    broker
        .cli(&["kubeconfig", "eu-1"])?
        .exits(0)
        .await?
        .complains_of(&["the broker's admin"])?;
    let missing = broker.cli(&["kubeconfig", "nowhere"])?.exits(1).await?;
    assert_eq!(missing.stdout, "");
    missing.complains_of(&["nowhere", "not found"])
}

#[tokio::test]
async fn the_tunnel_takes_the_proxy_that_the_agents_kubeconfig_names() -> Result<()> {
    let plane = ControlPlane::shared(0).await?;
    let broker = Broker::start().await?;
    let folder = Folder::new("agent")?;
    let proxy = Proxy::tinyproxy(plane.address().port(), "agent", "sesame").await?;
    let name = unique("agent");
    let mut config: Value =
        serde_json::from_str(&fs::read_to_string(plane.admin_kubeconfig(&name)?)?)?;
    config["clusters"][0]["cluster"]["proxy-url"] =
        format!("http://agent:sesame@{}", proxy.address()).into();
    let kubeconfig = folder.write("config", config.to_string())?;
    let agent = Agent::builder(&broker, &plane, "eu-1")
        .kubeconfig(&name, &kubeconfig)
        .join()
        .await?;
    let fleet = Fleet::of(broker, vec![agent]).await?;
    let endpoint = User::editor(&fleet).await?.endpoint()?;
    assert_eq!(endpoint.get(&config_maps_path(&fleet)).await?.0, 200);

    drop(proxy);
    let answer = endpoint.get("/version").await?;
    assert!(!answer.1.contains("sesame"), "{answer:?}");
    is_status(answer, 503, "cannot reach its API server")
}
