//! An agent that lacks the CRDs or the rights, and one that has no more rights than the chart gives
//! it.

use tokio::try_join;
use towline_tests::prelude::*;

use super::support::*;
use crate::support::rights::{grant, rule, user};

#[tokio::test]
async fn an_agent_is_ready_without_rights_and_exports_within_its_limit_once_it_has_them()
-> Result<()> {
    let ([plane], broker) = try_join!(
        planes(),
        Broker::start_with(Options::new().args(["--max-export-bytes", "4096"]))
    )?;
    let home = plane.new_namespace().await?;
    grant(
        &plane,
        "",
        &user("confined"),
        &[rule("namespaces", &["get"])],
    )
    .await?;
    grant(
        &plane,
        &home,
        &user("confined"),
        &[rule(
            "secrets",
            &["get", "list", "create", "patch", "delete"],
        )],
    )
    .await?;
    let agent = Agent::builder(&broker, &plane, "eu-1").namespace(&home);
    let agent = agent
        .kubeconfig("confined", &plane.user_kubeconfig("confined")?)
        .join()
        .await?;
    agent.wait_for_log("multi-cluster Services are off").await?;
    agent.telemetry.expect("/readyz", 200).await?;
    // Its next attempt comes after whatever the first refusal made it do.
    let audit = agent.audit()?;
    audit
        .wait_for(1, |call| {
            call.code == 403 && call.uri.contains("serviceexports")
        })
        .await?;
    agent.telemetry.expect("/readyz", 200).await?;
    audit.no_writes()?;

    grant_as_the_chart_does(&plane, "confined").await?;
    export(&plane, &http_service("api"), &["10.1.0.1"]).await?;
    wait_for_import(&plane, "api", &[("eu-1", &["10.1.0.1"])]).await?;
    assert_eq!(
        agent
            .logs()
            .matches("multi-cluster Services are off")
            .count(),
        1
    );

    let many: Vec<_> = (1..=200).map(|host| format!("10.1.1.{host}")).collect();
    let large = export(
        &plane,
        &http_service("large"),
        &many.iter().map(String::as_str).collect::<Vec<_>>(),
    )
    .await?;
    assert!(
        wait_for_condition(&plane, &large, ["Ready", "False", "Failed"])
            .await?
            .contains("limit of 4096 bytes")
    );
    plane.apply(&slice("api", "api", &["10.1.0.2"])).await?;
    wait_for_import(&plane, "api", &[("eu-1", &["10.1.0.2"])]).await?;
    lacks(&plane, "large").await?;

    let name = "serviceimports.multicluster.x-k8s.io";
    let definition = plane
        .get(&object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            "",
            name,
        ))
        .await?;
    plane.delete(&definition).await?;
    eventually("the CRD to be installed again", async || {
        ensure!(
            uid(&plane.get(&definition).await?) != uid(&definition),
            "it is still the old one"
        );
        has(&plane, "api", &[("eu-1", &["10.1.0.2"])]).await
    })
    .await?;
    plane.delete(&export_of("api")).await?;
    eventually("the import to go", async || lacks(&plane, "api").await).await
}

async fn grant_as_the_chart_does(plane: &ControlPlane, name: &str) -> Result<()> {
    let values = "clusterRole=,controllers={serviceExport}";
    let chart = [
        "template",
        "deploy/charts/towline-agent",
        "--show-only=templates/access.yaml",
        "--set",
        values,
    ];
    let access = plane.helm(&chart)?.ok().await?;
    let role = access
        .split("---")
        .find(|document| document.contains("serviceexports"))
        .context("no such role")?;
    let role = plane
        .kubectl(&["create", "--dry-run=client", "-o=json", "-f=-"])?
        .stdin(role)
        .json()
        .await?;
    grant(
        plane,
        "",
        &user(name),
        role["rules"].as_array().context("no rules")?,
    )
    .await
}
