//! From `helm install` to a Work on a member.

use towline_tests::{Authority, postgres::Postgres, prelude::*};

use crate::support::site::{BROKER_CHART, Site};

#[tokio::test]
async fn a_broker_from_its_chart_delivers_to_a_joined_member_and_to_its_own_cluster() -> Result<()> {
    let (hub, member) = tokio::try_join!(Site::start(), Site::start())?;
    let address = hub.pods.expose("towline", "towline-broker")?;
    let mut values = json!({
        "advertise": [address.to_string(), format!("localhost:{}", address.port())],
        "listenIP": "$(POD_IP)",
        "service": {"type": "LoadBalancer"},
        "passthrough": {"kind": "Ingress"},
    });
    hub.helm("towline", BROKER_CHART, "towline", &values).await?;
    let first = hub.settled_pod("towline", "towline-broker").await?;
    let config = hub.admin_config(&first, "/data").await?;
    let towline = |args: &[&str]| Ok(Command::new(executable("towline")?).env("TOWLINE_CONFIG", &config).args(args));

    towline(&["join", "eu-1", "--kubeconfig", &member.kubeconfig, "--timeout=60s"])?.ok().await?;
    member.deliver(towline, "eu-1", "1").await?;

    // The store and its key outlive even the release, so the credential and the member's identity still hold.
    hub.plane.helm(&["uninstall", "towline", "-n", "towline"])?.ok().await?;
    hub.plane.wait_until_gone(&first).await?;
    let serving = Authority::new("public")?.server()?;
    let mut certificate = object("v1", "Secret", "towline", "public");
    certificate["stringData"] = json!({"tls.crt": serving.certificate, "tls.key": serving.key});
    hub.plane.apply(&certificate).await?;
    values["tlsSecret"] = "public".into();
    values["selfManage"] = json!({"enabled": true, "name": "hub", "clusterRole": "edit"});
    hub.helm("towline", BROKER_CHART, "towline", &values).await?;
    let second = hub.settled_pod("towline", "towline-broker").await?;
    member.deliver(towline, "eu-1", "2").await?;

    let in_system = |args: &[&str]| Ok(towline(args)?.args(["-w", "system"]));
    eventually("the broker's own cluster", async || in_system(&["get", "cluster", "hub"])?.ok().await).await?;
    hub.deliver(in_system, "hub", "1").await?;

    // The key is not made anew, which would also be refused.
    hub.helm("towline", BROKER_CHART, "towline", &values).await?;
    hub.plane.untouched(&second).await
}

#[tokio::test]
async fn replicas_on_postgresql_share_one_fleet_through_an_upgrade() -> Result<()> {
    let (hub, postgres) = tokio::try_join!(Site::start(), Postgres::start())?;
    let mut database = object("v1", "Secret", "towline", "database");
    database["stringData"] = json!({"uri": postgres.url() + "\n"});
    hub.plane.create_namespace("towline").await?;
    hub.plane.apply(&database).await?;
    let mut values = json!({
        "advertise": [hub.pods.expose("towline", "towline-broker")?],
        "listenIP": "$(POD_IP)",
        "database": {"secret": "database", "key": "uri"},
        "replicas": 2,
        "drainSeconds": 1,
        "selfManage": {"enabled": true, "name": "hub"},
    });
    hub.helm("towline", BROKER_CHART, "towline", &values).await?;
    let first: [_; 2] = hub.settled_pods("towline", "towline-broker").await?;
    assert_eq!(hub.plane.list("v1", "PersistentVolumeClaim", "towline").await?, [] as [Value; 0]);
    assert!(!first[0].to_string().contains(&postgres.url()));

    hub.pods.exec(&first[0], &["/towline-broker", "reset-admin", "--data-dir", "/data/admin"])?.ok().await?;
    let config = hub.admin_config(&first[0], "/data/admin").await?;
    let towline = |args: &[&str]| {
        Ok(Command::new(executable("towline")?).env("TOWLINE_CONFIG", &config).args(["-w", "system"]).args(args))
    };
    eventually("the brokers' own cluster", async || towline(&["get", "cluster", "hub"])?.ok().await).await?;
    hub.deliver(towline, "hub", "1").await?;

    values["image"] = "towline:next".into();
    hub.helm("towline", BROKER_CHART, "towline", &values).await?;
    for pod in &first {
        hub.plane.wait_until_gone(pod).await?;
    }
    let second: [_; 2] = hub.settled_pods("towline", "towline-broker").await?;
    assert!(second.iter().all(|pod| pod["status"]["containerStatuses"][0]["restartCount"] == 0), "{second:?}");
    hub.deliver(towline, "hub", "2").await
}
