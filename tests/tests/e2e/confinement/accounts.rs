//! A Work with a `serviceAccount` reads and writes as that account, though its agent is an
//! administrator.

use towline_tests::prelude::*;

use crate::support::{
    agent::stop_agent,
    member::wait_for_repair,
    rights::*,
    works::{apply_with, says, wait_for_reason},
};

/// A fleet with an account that may manage the ConfigMaps of one namespace.
struct Tenant {
    fleet: Fleet,
    user: String,
}

impl Tenant {
    async fn start() -> Result<Self> {
        let fleet = Fleet::one().await?;
        let plane = fleet.plane();
        let ns = &fleet.namespace;
        plane
            .apply(&object("v1", "ServiceAccount", ns, "deployer"))
            .await?;
        let name = format!("system:serviceaccount:{ns}:deployer");
        grant(plane, ns, &user(&name), &[rule("configmaps", EVERYTHING)]).await?;
        Ok(Self { fleet, user: name })
    }

    async fn apply(&self, work: &str, manifests: &[&Value], mut settings: Value) -> Result<()> {
        settings["serviceAccount"] = format!("{}/deployer", self.fleet.namespace).into();
        apply_with(&self.fleet, work, manifests, settings).await
    }

    async fn deliver(&self, work: &str, manifests: &[&Value], settings: Value) -> Result<()> {
        self.apply(work, manifests, settings).await?;
        self.fleet
            .client
            .wait_for_work(work, "Healthy")
            .await
            .map(drop)
    }
}

#[tokio::test]
async fn apply_adopt_repair_prune_and_removal_all_run_as_the_account() -> Result<()> {
    let tenant = Tenant::start().await?;
    let fleet = &tenant.fleet;
    let plane = tenant.fleet.plane();
    let [settings, adopted] =
        ["settings", "adopted"].map(|name| config_map(&fleet.namespace, name, "1"));
    plane.apply(&adopted).await?;
    let audit = fleet.agent().audit()?;

    tenant
        .deliver(
            "app",
            &[&settings, &adopted],
            json!({"policy": {"existing": "Adopt"}}),
        )
        .await?;
    plane.delete(&settings).await?;
    wait_for_repair(plane, &settings).await?;
    tenant.deliver("app", &[&settings], json!({})).await?;
    plane.absent(&adopted).await?;
    stop_agent(fleet).await?;
    fleet.client.delete("app").await?;
    fleet.agent().start()?;
    fleet.client.wait_for_removal("app").await?;

    eventually("both deletes to be logged", async || {
        ensure!(["settings", "adopted"].iter().all(|name| {
            audit
                .deletes()
                .is_ok_and(|deletes| deletes.iter().any(|call| call.name == *name))
        }));
        Ok(())
    })
    .await?;
    let as_itself =
        audit.matching(|call| call.resource == "configmaps" && call.acting_as != tenant.user)?;
    assert!(as_itself.is_empty(), "{as_itself:?}");
    Ok(())
}

#[tokio::test]
async fn a_work_cannot_grant_its_account_more_or_make_a_namespace() -> Result<()> {
    let tenant = Tenant::start().await?;
    let fleet = &tenant.fleet;
    let mut binding = object(
        &format!("{RBAC}/v1"),
        "ClusterRoleBinding",
        "",
        &unique("promotion"),
    );
    binding["roleRef"] = json!({"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"});
    binding["subjects"] = json!([user(&tenant.user)]);
    tenant.apply("promotion", &[&binding], json!({})).await?;
    let report = wait_for_reason(fleet, "promotion", &binding, "Forbidden").await?;
    assert!(says(&report, "deployer"), "{report:?}");
    fleet.plane().absent(&binding).await?;

    let annex = unique("annex");
    tenant
        .apply(
            "annex",
            &[&config_map(&annex, "settings", "1")],
            json!({"createNamespace": true}),
        )
        .await?;
    eventually("the refusal", async || {
        let assignment = fleet.client.assignment("annex", "eu-1").await?;
        ensure!(
            assignment
                .objects
                .iter()
                .any(|object| object.reason == "Forbidden"),
            "{assignment:?}"
        );
        Ok(())
    })
    .await?;
    fleet.plane().absent(&namespace(&annex)).await
}

#[tokio::test]
async fn a_work_cannot_adopt_observe_or_read_back_what_its_account_cannot() -> Result<()> {
    let tenant = Tenant::start().await?;
    let fleet = &tenant.fleet;
    let plane = tenant.fleet.plane();
    let elsewhere = plane.new_namespace().await?;
    let private = noise(24);
    let foreign = plane
        .apply(&config_map(&elsewhere, "foreign", &private))
        .await?;
    // The agent already watches this one, for a Work that has no account.
    let managed = config_map(&elsewhere, "managed", &private);
    fleet.deliver("neighbour", &[&managed]).await?;
    let managed = plane.get(&managed).await?;

    let guesses = ["foreign", "managed"].map(|name| config_map(&elsewhere, name, "guess"));
    for (work, policy) in [
        ("adopter", json!({"existing": "Adopt"})),
        ("observer", json!({"update": "Observe"})),
    ] {
        let settings =
            json!({"policy": policy, "rules": [{"feedback": {"value": "$.data.value"}}]});
        tenant.apply(work, &guesses.each_ref(), settings).await?;
        for guess in &guesses {
            let report = wait_for_reason(fleet, work, guess, "Forbidden").await?;
            assert!(
                report.feedback.is_empty() && report.drift.is_empty(),
                "{report:?}"
            );
        }
        let shown = fleet
            .cli(&["status", work, "--cluster", "eu-1", "-o", "json"])?
            .ok()
            .await?;
        assert!(!shown.contains(&private), "{shown}");
    }
    plane.untouched(&foreign).await?;
    plane.untouched(&managed).await
}

#[tokio::test]
async fn a_prune_waits_while_the_account_may_not_delete() -> Result<()> {
    let tenant = Tenant::start().await?;
    let fleet = &tenant.fleet;
    let plane = tenant.fleet.plane();
    let ns = &tenant.fleet.namespace;
    let [settings, old] = ["settings", "old"].map(|name| config_map(ns, name, "1"));
    tenant.deliver("app", &[&settings, &old], json!({})).await?;
    let delivered = plane.get(&old).await?;

    grant(
        plane,
        ns,
        &user(&tenant.user),
        &[rule(
            "configmaps",
            &["get", "list", "watch", "create", "patch"],
        )],
    )
    .await?;
    let deleting = json!({"namespace": ns, "resource": "configmaps", "verb": "delete"});
    wait_for_access(plane, &tenant.user, deleting, false).await?;
    tenant.apply("app", &[&settings], json!({})).await?;
    wait_for_reason(fleet, "app", &old, "Forbidden").await?;
    plane.untouched(&delivered).await?;

    grant(
        plane,
        ns,
        &user(&tenant.user),
        &[rule("configmaps", EVERYTHING)],
    )
    .await?;
    plane.wait_until_gone(&old).await?;
    fleet.client.wait_for_work("app", "Healthy").await.map(drop)
}
