//! What a revision drops stays until what it made or changed is Healthy, unless it is in the way.

use towline_tests::prelude::*;

use super::owned_by;
use crate::support::{
    agent::stop_agent,
    member::{gate, open},
    works::{apply_with, says, wait_for_reason, wait_for_report, work_with},
};

async fn waits_for(fleet: &Fleet, dropped: &Value, name: &str) -> Result<()> {
    let names_it =
        |report: &v1::ObjectStatus| report.reason == "WaitingToPrune" && says(report, name);
    wait_for_report(fleet, "app", dropped, "what it waits for", names_it).await?;
    owned_by(fleet.plane(), dropped, "app").await
}

#[tokio::test]
async fn a_dropped_object_outlasts_a_restart_and_a_chain_of_revisions_that_are_not_healthy()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let front = gate(ns, "front");
    fleet.deliver("app", &[config_map(ns, "old", "1")]).await?;
    let old = fleet.plane().get(&config_map(ns, "old", "")).await?;

    fleet.apply("app", &[&front]).await?;
    waits_for(&fleet, &old, "/front").await?;
    stop_agent(&fleet).await?;
    // This revision does not touch the Service that is holding things up.
    fleet
        .apply("app", &[&front, &config_map(ns, "new", "1")])
        .await?;
    fleet.agent().start()?;
    waits_for(&fleet, &old, "/front").await?;

    open(&fleet, &front).await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    fleet.plane().absent(&old).await
}

#[tokio::test]
async fn a_sick_object_that_the_revision_does_not_touch_holds_nothing_even_once_repaired()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let sick = gate(ns, "sick");
    let old = config_map(ns, "old", "1");
    let front = gate(ns, "front");
    fleet.apply("app", &[&sick, &old]).await?;
    wait_for_reason(&fleet, "app", &sick, "NoAddress").await?;
    let old = eventually("the ConfigMap", async || fleet.plane().get(&old).await).await?;

    fleet.apply("app", &[&sick, &front]).await?;
    waits_for(&fleet, &old, "/front").await?;
    fleet
        .plane()
        .patch(&sick, json!({"spec": {"selector": {"app": "edited"}}}))
        .await?;
    fleet
        .plane()
        .wait_for_field(&sick, "/spec/selector/app", "sick")
        .await?;
    open(&fleet, &front).await?;
    fleet.plane().wait_until_gone(&old).await
}

#[tokio::test]
async fn after_apply_in_a_rule_prunes_only_its_objects_at_once() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let hasty = config_map(ns, "hasty", "1");
    let patient = deployment(ns, "patient", "web:1");
    fleet.deliver("app", &[&hasty, &patient]).await?;
    let patient = fleet.plane().get(&patient).await?;

    let rules = json!([{"match": {"name": "hasty"}, "policy": {"prune": "AfterApply"}}]);
    apply_with(&fleet, "app", &[gate(ns, "front")], json!({"rules": rules})).await?;
    fleet.plane().wait_until_gone(&hasty).await?;
    waits_for(&fleet, &patient, "/front").await
}

#[tokio::test]
async fn a_renamed_service_gets_the_address_of_the_old_one_and_never_shows_as_failed() -> Result<()>
{
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    fleet
        .deliver("app", &[service(ns, "first", "NodePort")])
        .await?;
    let first = plane.get(&service(ns, "first", "")).await?;
    let mut second = service(ns, "second", "NodePort");
    second["spec"]["ports"][0]["nodePort"] = first["spec"]["ports"][0]["nodePort"].clone();
    let next = work_with("app", &[&second], json!({})).to_string();
    let preview = fleet
        .cli(&["diff", "--live", "-f", "-"])?
        .stdin(next.clone())
        .exits(1)
        .await?;
    assert!(preview.stdout.contains("is pruned first"), "{preview}");
    fleet
        .cli(&["apply", "-f", "-", "--wait"])?
        .stdin(next)
        .ok()
        .await?;
    plane.absent(&first).await?;

    let mut third = service(ns, "third", "ClusterIP");
    third["spec"]["clusterIP"] = plane.get(&second).await?["spec"]["clusterIP"].clone();
    let next = work_with("app", &[&third], json!({})).to_string();
    fleet
        .cli(&["apply", "-f", "-", "--wait"])?
        .stdin(next)
        .ok()
        .await?;
    plane.absent(&second).await
}

#[tokio::test]
async fn only_what_fills_the_quota_goes_before_its_successor() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let old = secret(ns, "old", "1");
    let bystander = config_map(ns, "bystander", "1");
    fleet.deliver("app", &[&old, &bystander]).await?;
    let bystander = plane.get(&bystander).await?;
    let mut quota = object("v1", "ResourceQuota", ns, "one");
    quota["spec"] = json!({"hard": {"secrets": "1"}});
    plane.apply(&quota).await?;
    plane
        .wait_for_field(&quota, "/status/used/secrets", "1")
        .await?;

    let new = secret(ns, "new", "1");
    fleet.apply("app", &[&new, &gate(ns, "front")]).await?;
    eventually("the new Secret", async || plane.get(&new).await).await?;
    plane.absent(&old).await?;
    waits_for(&fleet, &bystander, "/front").await
}

#[tokio::test]
async fn a_successor_that_is_invalid_anyway_does_not_cost_the_old_service_its_port() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    fleet
        .deliver("app", &[service(ns, "first", "NodePort")])
        .await?;
    let first = fleet.plane().get(&service(ns, "first", "")).await?;
    let mut second = service(ns, "second", "ClusterIP");
    second["spec"]["ports"][0]["nodePort"] = first["spec"]["ports"][0]["nodePort"].clone();
    fleet.apply("app", &[&second]).await?;
    wait_for_reason(&fleet, "app", &second, "Invalid").await?;
    waits_for(&fleet, &first, "applied").await
}

#[tokio::test]
async fn a_later_drop_waits_for_pods_from_before_a_bad_change_and_not_for_an_earlier_drops_trouble()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let [first, second, third] = ["first", "second", "third"].map(|name| config_map(ns, name, "1"));
    let web = deployment(ns, "web", "web:1");
    let front = gate(ns, "front");
    fleet
        .deliver("app", &[&web, &first, &second, &third])
        .await?;
    let first = fleet.plane().get(&first).await?;
    fleet.apply("app", &[&web, &front, &second, &third]).await?;
    waits_for(&fleet, &first, "/front").await?;
    fleet.apply("app", &[&web, &front, &third]).await?;
    fleet.plane().wait_until_gone(&second).await?;

    let bad = deployment(ns, "web", node::UNPULLABLE_IMAGE);
    fleet.apply("app", &[&bad, &front, &third]).await?;
    wait_for_reason(&fleet, "app", &bad, "ImagePullBackOff").await?;
    let third = fleet.plane().get(&third).await?;
    fleet.apply("app", &[&bad, &front]).await?;
    waits_for(&fleet, &third, "/web").await
}
