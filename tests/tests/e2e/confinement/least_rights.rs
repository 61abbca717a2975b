//! An agent without cluster-admin does what its rights allow, and says what it was forbidden.

use towline_tests::prelude::*;

use crate::support::{
    member::wait_for_repair,
    rights::*,
    works::{says, wait_for_reason, wait_for_report, wait_for_state},
};

#[tokio::test]
async fn rights_in_one_namespace_are_enough_to_deliver_repair_prune_and_remove() -> Result<()> {
    let fleet = confined_fleet().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    grant(
        plane,
        ns,
        &user(&fleet.agent().user),
        &[rule("configmaps", EVERYTHING)],
    )
    .await?;
    let [settings, old] = ["settings", "old"].map(|name| config_map(ns, name, "1"));
    fleet.deliver("app", &[&settings, &old]).await?;
    wait_for_report(&fleet, "app", &settings, "no warning", |report| {
        report.warnings.is_empty()
    })
    .await?;

    plane
        .patch(&settings, json!({"data": {"value": "2"}}))
        .await?;
    wait_for_repair(plane, &settings).await?;
    fleet.deliver("app", &[&settings]).await?;
    plane.absent(&old).await?;
    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .ok()
        .await?;
    plane.absent(&settings).await
}

#[tokio::test]
async fn an_agent_says_what_it_was_forbidden_and_goes_on_when_it_is_allowed() -> Result<()> {
    let fleet = confined_fleet().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let agent = user(&fleet.agent().user);
    eventually("a warning on the facts", async || {
        let warnings = fleet
            .client
            .cluster_status("eu-1")
            .await?
            .facts
            .unwrap_or_default()
            .warnings
            .join("\n");
        ensure!(
            warnings.contains("nodes") && warnings.contains("pods"),
            "{warnings:?}"
        );
        Ok(())
    })
    .await?;

    grant(plane, ns, &agent, &[rule("configmaps", EVERYTHING)]).await?;
    let settings = config_map(ns, "settings", "1");
    let web = service(ns, "web", "ClusterIP");
    let outside = config_map(&plane.new_namespace().await?, "outside", "1");
    fleet.apply("app", &[&settings, &web]).await?;
    fleet.apply("outside", &[&outside]).await?;
    for (work, object, resource) in [
        ("app", &web, "services"),
        ("outside", &outside, "configmaps"),
    ] {
        let report = wait_for_reason(&fleet, work, object, "Forbidden").await?;
        assert!(
            report.state == "Progressing" && says(&report, resource),
            "{report:?}"
        );
        plane.absent(object).await?;
    }
    wait_for_state(&fleet, "app", &settings, "Healthy").await?;

    grant(
        plane,
        ns,
        &agent,
        &[rule("configmaps", EVERYTHING), rule("services", EVERYTHING)],
    )
    .await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    fleet
        .client
        .work_is("outside", "Progressing")
        .await
        .map(drop)
}
