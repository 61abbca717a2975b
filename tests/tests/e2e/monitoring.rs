//! The alert rules, the Grafana dashboard and the manual, held against what the real programs
//! serve.

use std::{collections::BTreeSet, fs};

use towline_tests::{Metrics, Port, Process, Telemetry, prelude::*};

const RULES: &str = "deploy/monitoring/alerts.yaml";
const RULE_TESTS: &str = "deploy/monitoring/alerts.test.yaml";
const GRAFANA: &str = "deploy/monitoring/grafana.json";
const MANUAL: &str = "docs/monitoring.md";

fn read(path: &str) -> Result<String> {
    Ok(fs::read_to_string(repository().join(path))?)
}

fn words_that_start(prefix: &str, text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words
        .filter(|word| word.starts_with(prefix) && *word != prefix)
        .map(String::from)
        .collect()
}

fn promtool(args: &[&str]) -> Result<Command> {
    Ok(Command::new(component("promtool")?)
        .current_dir(repository())
        .args(args))
}

#[tokio::test]
async fn promtool_accepts_every_rule_and_query_and_each_alert_is_tested() -> Result<()> {
    promtool(&["check", "rules", RULES])?.ok().await?;
    promtool(&["test", "rules", RULE_TESTS])?.ok().await?;
    let alerts = words_that_start("Towline", &read(RULES)?);
    assert_eq!(words_that_start("Towline", &read(RULE_TESTS)?), alerts);
    assert_eq!(words_that_start("Towline", &read(MANUAL)?), alerts);

    let grafana: Value = serde_json::from_str(&read(GRAFANA)?)?;
    let panels = grafana["panels"].as_array().context("no panels")?;
    let queries = panels
        .iter()
        .filter_map(|panel| panel["targets"].as_array())
        .flatten();
    let as_rule = |(index, query): (usize, &Value)| json!({"record": format!("query_{index}"), "expr": text(&query["expr"]).replace("$__rate_interval", "5m")});
    let rules: Vec<_> = queries.enumerate().map(as_rule).collect();
    assert!(!rules.is_empty());
    let folder = Folder::new("queries")?;
    let file = folder.write(
        "rules.yaml",
        json!({"groups": [{"name": "grafana", "rules": rules}]}).to_string(),
    )?;
    promtool(&["check", "rules", &file])?.ok().await.map(drop)
}

/// Waits for a series to pass a test.
async fn sees(
    server: &Telemetry,
    name: &str,
    labels: &[(&str, &str)],
    test: impl Fn(f64) -> bool,
) -> Result<f64> {
    eventually(&format!("{name} {labels:?}"), async || {
        let value = server.metrics().await?.sum(name, labels);
        value
            .filter(|value| test(*value))
            .with_context(|| format!("it is {value:?}"))
    })
    .await
}

#[tokio::test]
async fn metrics_follow_delivery_failure_drift_and_a_cut_link() -> Result<()> {
    let (fleet, relay) = Fleet::relayed().await?;
    let broker = &fleet.broker.telemetry;
    let agent = &fleet.agent().telemetry;
    let one = |value| value == 1.0;
    let some = |value| value > 0.0;
    let settings = fleet.deliver_one("settings").await?;
    fleet
        .plane()
        .apply(&config_map(&fleet.namespace, "theirs", "1"))
        .await?;
    fleet
        .apply("clash", &[config_map(&fleet.namespace, "theirs", "2")])
        .await?;
    for state in ["Healthy", "Failed"] {
        sees(agent, "towline_held_works", &[("state", state)], one).await?;
        sees(broker, "towline_works", &[("state", state)], one).await?;
        sees(broker, "towline_assignments", &[("state", state)], one).await?;
    }
    sees(broker, "towline_delivery_seconds_count", &[], |count| {
        count == 2.0
    })
    .await?;
    sees(broker, "towline_brokers", &[], one).await?;
    fleet.see_repaired(&settings).await?;
    sees(agent, "towline_drift_repairs_total", &[], one).await?;

    let expiry = fleet
        .client
        .cluster_status("eu-1")
        .await?
        .certificate_expire_time
        .context("no expiry")?;
    let is_expiry = |value: f64| (value - expiry.seconds as f64).abs() <= 1.0;
    sees(
        agent,
        "towline_certificate_expiry_timestamp_seconds",
        &[],
        is_expiry,
    )
    .await?;
    sees(
        broker,
        "towline_first_certificate_expiry_timestamp_seconds",
        &[],
        is_expiry,
    )
    .await?;

    let stages = json!([{"name": "all", "selector": {}, "manualApproval": true}]);
    let manifests = [config_map(&fleet.namespace, "settings", "2")];
    let staged = json!({"placement": {"clusters": ["eu-1"]}, "rollout": {"stages": stages}, "manifests": manifests});
    fleet
        .cli(&["apply", "-f", "-"])?
        .stdin(work_file("settings", staged).to_string())
        .ok()
        .await?;
    sees(
        broker,
        "towline_rollouts",
        &[("state", "AwaitingApproval")],
        one,
    )
    .await?;

    relay.refuse();
    relay.cut();
    sees(agent, "towline_reconnects_total", &[("reason", "cut")], one).await?;
    sees(
        agent,
        "towline_reconnects_total",
        &[("reason", "unreachable")],
        some,
    )
    .await?;
    sees(broker, "towline_sessions_ended_total", &[], one).await?;
    sees(broker, "towline_clusters", &[("state", "Unknown")], one).await?;
    fleet.cli(&["delete", "cluster", "eu-1"])?.ok().await?;
    relay.restore();
    sees(
        agent,
        "towline_reconnects_total",
        &[("reason", "refused")],
        some,
    )
    .await
    .map(drop)
}

#[tokio::test]
async fn metrics_follow_a_freeze_and_what_it_holds() -> Result<()> {
    let fleet = Fleet::one().await?;
    let broker = &fleet.broker.telemetry;
    let zero = |value| value == 0.0;
    let one = |value| value == 1.0;
    let age = "towline_open_freeze_age_seconds";
    fleet.deliver_one("settings").await?;
    let freeze = ["freeze", "--all", "--reason", "an incident"];
    fleet.cli(&freeze)?.ok().await?;
    let changed = config_map(&fleet.namespace, "settings", "2");
    fleet.apply("settings", &[changed]).await?;
    sees(broker, "towline_assignments_held", &[], one).await?;
    sees(broker, age, &[], |seconds| seconds >= 2.0).await?;

    fleet.cli(&freeze)?.args(["--for", "1h"]).ok().await?;
    sees(broker, "towline_freezes", &[], one).await?;
    sees(broker, age, &[], zero).await?;
    fleet.cli(&["thaw", "--all"])?.ok().await?;
    sees(broker, "towline_freezes", &[], zero).await?;
    sees(broker, "towline_assignments_held", &[], zero).await?;
    sees(broker, "towline_works", &[("state", "Degraded")], zero).await?;
    Ok(())
}

fn operator(mode: &str, kubeconfig: &str) -> Result<(Process, Telemetry)> {
    let port = Port::reserve()?;
    let flags = [
        mode,
        "--kubeconfig",
        kubeconfig,
        "--leader-elect=false",
        "--metrics-addr",
        &port.to_string(),
    ];
    Ok((
        Process::spawn(
            "the operator",
            executable("towline-operator")?,
            Options::new().args(flags),
        )?,
        Telemetry(port),
    ))
}

/// A histogram is served as three series, and named in the manual without their endings.
fn family(series: &str) -> &str {
    ["_bucket", "_sum", "_count"]
        .iter()
        .find_map(|ending| series.strip_suffix(ending))
        .unwrap_or(series)
}

fn series_names(metrics: &Metrics) -> BTreeSet<String> {
    metrics
        .samples()
        .flat_map(|(series, _)| words_that_start("towline_", series))
        .collect()
}

#[tokio::test]
async fn every_metric_that_is_named_is_served_and_every_one_served_is_documented() -> Result<()> {
    let broker = Broker::start_with(Options::new().renderers()?).await?;
    let plane = ControlPlane::private().start().await?;
    let agent = Agent::builder(&broker, &plane, "eu-1").join().await?;
    let fleet = Fleet::of(broker, vec![agent]).await?;
    let folder = Folder::new("monitoring")?;
    let kubeconfig = plane.admin_kubeconfig("operator")?;
    let kubectl = |config: &str| {
        anyhow::Ok(Command::new(component("kubectl")?).args(["--kubeconfig", config]))
    };
    let crds = Command::new(executable("towline-operator")?)
        .args(["crds"])
        .ok()
        .await?;
    kubectl(&kubeconfig)?
        .args(["apply", "--server-side", "-f", "-"])
        .stdin(crds)
        .ok()
        .await?;
    plane.apply(&namespace("towline-operator")).await?;
    let hub = operator("hub", &kubeconfig)?;
    let member = operator("member", &kubeconfig)?;

    // A metric with labels is served only once its event has happened.
    let mut resource = object("towline.dev/v1alpha1", "Hub", "", "main");
    resource["spec"] = json!({"brokers": [fleet.broker.address()], "credentialSecret": "missing"});
    eventually("the Hub kind", async || plane.apply(&resource).await).await?;
    fleet
        .cli(&[
            "apply",
            "web",
            "-k",
            "deploy/examples/kustomize/prod",
            "--all",
            "--dry-run",
        ])?
        .current_dir(repository())
        .ok()
        .await?;
    fleet.deliver_one("settings").await?;
    let changed = config_map(&fleet.namespace, "settings", "2").to_string();
    fleet
        .cli(&["diff", "settings", "-f", "-", "--live"])?
        .stdin(changed)
        .exits(1)
        .await?;
    let tunnel = folder.write("tunnel", fleet.cli(&["kubeconfig", "eu-1"])?.ok().await?)?;
    kubectl(&tunnel)?
        .args(["get", "--raw", "/version"])
        .output()
        .await?;
    fleet
        .broker
        .cli_as("wrong", &["get", "works"])?
        .exits(1)
        .await?;
    fleet.agent().restart()?;

    let documented = words_that_start("towline_", &read(MANUAL)?);
    let queried = words_that_start(
        "towline_",
        &[read(RULES)?, read(RULE_TESTS)?, read(GRAFANA)?].concat(),
    );
    eventually("the files and the programs to agree", async || {
        let mut served = BTreeSet::new();
        for server in [
            &fleet.broker.telemetry,
            &fleet.agent().telemetry,
            &hub.1,
            &member.1,
        ] {
            served.extend(series_names(&server.metrics().await?));
        }
        let families: BTreeSet<_> = served
            .iter()
            .map(|series| family(series).to_owned())
            .collect();
        let unserved: Vec<_> = queried
            .difference(&served)
            .chain(documented.difference(&families))
            .collect();
        let undocumented: Vec<_> = families.difference(&documented).collect();
        ensure!(unserved.is_empty(), "no program serves {unserved:?}");
        ensure!(undocumented.is_empty(), "{MANUAL} lacks {undocumented:?}");
        Ok(())
    })
    .await
}
