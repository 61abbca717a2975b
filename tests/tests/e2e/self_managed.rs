//! A broker that makes its own cluster a member.

use towline_tests::prelude::*;

fn managing(kubeconfig: &str, namespace: &str) -> Options {
    Options::new().args([
        "--self-manage",
        "--kubeconfig",
        kubeconfig,
        "--self-manage-namespace",
        namespace,
    ])
}

async fn own_cluster(broker: &Broker) -> Result<Value> {
    eventually("the broker's own cluster to be Ready", async || {
        let mut list = broker
            .cli(&["-w", "system", "get", "clusters", "-o", "json"])?
            .json()
            .await?;
        ensure!(
            list["items"].as_array().map(Vec::len) == Some(1)
                && list["items"][0]["status"]["state"] == "Ready",
            "{list}"
        );
        Ok(list["items"][0].take())
    })
    .await
}

#[tokio::test]
async fn the_own_cluster_joins_approved_survives_a_lost_identity_and_keeps_its_workloads_when_turned_off()
-> Result<()> {
    let plane = ControlPlane::shared(0).await?;
    let state = plane.new_namespace().await?;
    let ns = plane.new_namespace().await?;
    let broker = Broker::start_with(managing(&plane.admin_kubeconfig(&state)?, &state)).await?;
    let cluster = own_cluster(&broker).await?;
    let system = plane.get(&namespace("kube-system")).await?;
    assert_eq!(
        cluster["metadata"]["name"],
        format!("self-{}", &uid(&system)[..8])
    );
    assert_eq!(
        cluster["metadata"]["labels"],
        json!({"towline.dev/self-managed": "true"})
    );

    let settings = config_map(&ns, "settings", "1");
    let apply = [
        "-w",
        "system",
        "apply",
        "app",
        "-f",
        "-",
        "-l",
        "towline.dev/self-managed",
        "--wait",
    ];
    broker
        .cli(&apply)?
        .stdin(documents(&[&settings]))
        .ok()
        .await?;
    let delivered = plane.get(&settings).await?;

    assert!(broker.terminate().await?.success());
    plane
        .delete(&object("v1", "Secret", &state, "towline-agent-identity"))
        .await?;
    broker.restart().await?;
    assert_eq!(
        own_cluster(&broker).await?["metadata"]["uid"],
        cluster["metadata"]["uid"]
    );
    broker
        .cli(&["-w", "system", "wait", "work", "app"])?
        .ok()
        .await?;

    assert!(broker.terminate().await?.success());
    broker.set_options(Options::new().args([
        "--data-dir",
        &broker.data_dir(),
        "--listen",
        &broker.address().to_string(),
    ]));
    broker.start()?;
    eventually("the cluster to be silent", async || {
        let work = broker
            .cli(&["-w", "system", "get", "work", "app", "-o", "json"])?
            .json()
            .await?;
        ensure!(work["status"]["state"] == "Unknown", "{work}");
        Ok(())
    })
    .await?;
    plane.untouched(&delivered).await
}

#[tokio::test]
async fn a_member_that_is_down_does_not_stop_the_broker_and_joins_by_its_given_name_once_it_is_up()
-> Result<()> {
    let plane = ControlPlane::private().start().await?;
    let options = managing(&plane.admin_kubeconfig("broker")?, "towline-self")
        .args(["--self-manage-name", "hub"]);
    plane.stop_api_server();
    let broker = Broker::start_with(options).await?;
    broker.wait_for_log("waiting for the API server").await?;
    broker.cli(&["token", "create"])?.ok().await?;
    plane.start_api_server().await?;
    assert_eq!(own_cluster(&broker).await?["metadata"]["name"], "hub");
    Ok(())
}

#[tokio::test]
async fn without_a_cluster_or_with_a_bad_kubeconfig_the_broker_warns_and_serves() -> Result<()> {
    for (options, warning) in [
        (Options::new().args(["--self-manage"]), "not in a cluster"),
        (
            managing("/no/such/kubeconfig", "towline-self"),
            "cannot use the kubeconfig",
        ),
    ] {
        let broker = Broker::start_with(options).await?;
        broker.wait_for_log(warning).await?;
        broker.cli(&["token", "create"])?.ok().await?;
        assert!(broker.terminate().await?.success());
    }
    Ok(())
}
