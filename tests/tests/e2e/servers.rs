//! Starting, probing and stopping the broker and the agent.

use towline_tests::{Process, prelude::*};

use crate::support::output::has_words;

#[tokio::test]
async fn a_second_broker_on_the_same_folder_is_refused() -> Result<()> {
    let broker = Broker::start().await?;
    let config = std::fs::read(broker.config())?;
    let second = Command::new(executable("towline-broker")?);
    let output = second
        .args(["--data-dir", &broker.data_dir(), "--listen", "127.0.0.1:0"])
        .exits(1)
        .await?;
    output.complains_of(&[&broker.data_dir()])?;
    assert!(
        std::fs::read(broker.config())? == config,
        "the refused broker rewrote admin.yaml"
    );
    broker.cli(&["get", "works"])?.ok().await.map(drop)
}

#[tokio::test]
async fn an_agent_started_before_its_broker_waits_and_says_why() -> Result<()> {
    let plane = ControlPlane::shared(0).await?;
    let broker = Broker::start().await?;
    let token = broker.cli(&["token", "create"])?.ok().await?;
    broker.kill();
    let agent = Agent::builder(&broker, &plane, "eu-1")
        .token(&token)
        .start()
        .await?;
    agent.wait_for_log("refused").await?;
    assert!(
        agent.logs().contains(&broker.address().to_string()),
        "the log does not name the broker"
    );
    agent.telemetry.expect("/healthz", 200).await?;

    broker.restart().await?;
    broker
        .cli(&["wait", "cluster", "eu-1", "--timeout", "90s"])?
        .ok()
        .await
        .map(drop)
}

#[tokio::test]
async fn an_agent_started_before_its_api_server_waits_and_says_why() -> Result<()> {
    let plane = ControlPlane::private().start().await?;
    let broker = Broker::start().await?;
    plane.stop_api_server();
    let agent = Agent::builder(&broker, &plane, "eu-1").start().await?;
    agent.wait_for_log("API server").await?;
    agent.telemetry.expect("/healthz", 200).await?;
    assert_ne!(
        agent.telemetry.expect("/readyz", 503).await?.trim(),
        "",
        "the probe does not say what it waits for"
    );

    plane.start_api_server().await?;
    broker
        .client()?
        .wait_for_cluster("eu-1", "Ready")
        .await
        .map(drop)
}

#[tokio::test]
async fn sigterm_stops_both_servers_cleanly_despite_open_streams() -> Result<()> {
    let fleet = Fleet::one().await?;
    let settings = config_map(&fleet.namespace, "settings", "1");
    fleet.deliver("app", &[&settings]).await?;
    let delivered = fleet.plane().get(&settings).await?;

    assert_eq!(fleet.agent().terminate().await?.code(), Some(0));
    fleet.client.wait_for_cluster("eu-1", "Unknown").await?;
    // Once joined, it needs neither.
    fleet.agent().set_options(
        Options::new()
            .without("--join-token")
            .without("--cluster-name"),
    );
    fleet.agent().start()?;
    fleet.client.wait_for_cluster("eu-1", "Ready").await?;

    let _open = fleet
        .client
        .works()
        .watch_works(v1::WatchWorksRequest::default())
        .await?;
    assert_eq!(fleet.broker.terminate().await?.code(), Some(0));
    fleet.broker.restart().await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    fleet.plane().untouched(&delivered).await
}

#[tokio::test]
async fn both_servers_serve_probes_and_metrics_that_follow_their_work() -> Result<()> {
    let fleet = Fleet::one().await?;
    for (index, telemetry) in [&fleet.broker.telemetry, &fleet.agent().telemetry]
        .into_iter()
        .enumerate()
    {
        telemetry.expect("/healthz", 200).await?;
        eventually("readiness", async || telemetry.expect("/readyz", 200).await).await?;
        telemetry.expect("/nothing", 404).await?;

        let before = telemetry.metrics().await?;
        let name = format!("app-{index}");
        fleet
            .deliver(&name, &[config_map(&fleet.namespace, &name, "1")])
            .await?;
        let after = telemetry.metrics().await?;
        let moved = |sample: (&str, f64)| {
            sample.0.starts_with("towline_") && !before.samples().any(|old| old == sample)
        };
        assert!(after.samples().any(moved), "{}", after.0);
    }
    Ok(())
}

#[tokio::test]
async fn both_servers_raise_a_low_limit_on_open_files() -> Result<()> {
    let plane = ControlPlane::private().start().await?;
    let folder = Folder::new("limited")?;
    let data = folder.file("data");
    let kubeconfig = plane.admin_kubeconfig("agent")?;
    plane.stop_api_server();
    for (program, flags, started) in [
        (
            "towline-broker",
            &["--data-dir", &data, "--listen", "127.0.0.1:0"][..],
            "serving",
        ),
        (
            "towline-agent",
            &["--kubeconfig", &kubeconfig],
            "waiting for the API server",
        ),
    ] {
        let limited =
            Options::new().args(["--nofile=64:512", &executable(program)?.to_string_lossy()]);
        let server = Process::spawn(program, "prlimit".into(), limited.args(flags))?;
        server.wait_for_log(started).await?;
        let limits = std::fs::read_to_string(format!("/proc/{}/limits", server.pid()?))?;
        has_words(&limits, &["Max open files 512 512"])?;
    }
    Ok(())
}

#[tokio::test]
async fn json_logs_are_one_object_a_line() -> Result<()> {
    let json = || Options::new().args(["--log-format", "json"]);
    let broker = Broker::start_with(json()).await?;
    let agent = Agent::builder(&broker, &ControlPlane::shared(0).await?, "eu-1")
        .options(json())
        .join()
        .await?;
    agent.terminate().await?;
    broker.terminate().await?;
    for logs in [broker.logs(), agent.logs()] {
        assert!(!logs.is_empty());
        for line in logs.lines() {
            assert!(
                serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["level"].is_string()),
                "{line}"
            );
        }
    }
    Ok(())
}
