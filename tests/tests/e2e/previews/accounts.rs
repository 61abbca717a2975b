//! A dry run can see and try no more than the account that the Work would run as.

use towline_tests::prelude::*;

use super::*;
use crate::support::{
    rights::*,
    works::{deliver_work, template},
};

#[tokio::test]
async fn every_read_and_dry_run_is_made_as_the_works_account_or_the_shares() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let account = format!("{ns}/deployer");
    let acting = format!("system:serviceaccount:{ns}:deployer");
    grant(plane, ns, &user(&acting), &[rule("configmaps", EVERYTHING)]).await?;
    let [settings, old] = ["settings", "old"].map(|name| config_map(ns, name, "1"));
    deliver_work(
        &fleet,
        &template(
            "app",
            &[&settings, &old],
            json!({"serviceAccount": account}),
        ),
    )
    .await?;

    let elsewhere = plane.new_namespace().await?;
    let private = noise(24);
    plane
        .apply(&config_map(&elsewhere, "foreign", &private))
        .await?;
    // The agent already watches this one, for a Work that has no account.
    fleet
        .deliver("neighbour", &[&config_map(&elsewhere, "managed", &private)])
        .await?;
    fleet.client.create_workspace("guest").await?;
    fleet
        .cli(&[
            "cluster",
            "share",
            "eu-1",
            "--with",
            "guest",
            "--service-account",
            &account,
        ])?
        .ok()
        .await?;
    let guest = fleet.client.access_token("guest", "admin").await?;
    fleet
        .broker
        .cli_as(&guest, &["cluster", "accept", "default/eu-1"])?
        .ok()
        .await?;

    let mut binding = object(
        &format!("{RBAC}/v1"),
        "ClusterRoleBinding",
        "",
        &unique("promotion"),
    );
    binding["roleRef"] = json!({"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"});
    binding["subjects"] = json!([user(&acting)]);
    let [foreign, managed, absent] =
        ["foreign", "managed", "absent"].map(|name| config_map(&elsewhere, name, "guess"));
    let manifests = [
        &config_map(ns, "allowed", "1"),
        &binding,
        &foreign,
        &managed,
        &absent,
    ];
    let audit = fleet.agent().audit()?;
    let admin = fleet.broker.admin_token()?;
    for (token, named) in [
        (&admin, account.as_str()),
        (&guest, "kube-system/default"),
        (&guest, ""),
    ] {
        for policy in [json!({"existing": "Adopt"}), json!({"update": "Observe"})] {
            let work = template(
                "app",
                &manifests,
                json!({"serviceAccount": named, "policy": policy}),
            );
            let command = fleet.broker.cli_as(token, &["diff", "--live", "-f", "-"])?;
            let output = command.stdin(work.to_string()).exits(2).await?;
            assert_eq!(
                output.stdout.matches(": Forbidden: ").count(),
                4,
                "{output}"
            );
            hides(&output, &[&private])?;
        }
    }
    let leaving = template(
        "app",
        &[&settings],
        json!({"serviceAccount": account, "placement": {"clusters": ["mars"]}}),
    );
    shows(
        &live_diff(&fleet.broker, &[&leaving])?.exits(1).await?,
        &["- prune", "/old", "- prune", "/settings"],
    )?;

    let made = eventually("the audit log", async || {
        let made = audit.matching(|call| {
            matches!(&*call.resource, "configmaps" | "clusterrolebindings") && !call.name.is_empty()
        })?;
        ensure!(made.iter().filter(|call| call.is_delete()).count() >= 4);
        Ok(made)
    });
    let as_itself: Vec<_> = made
        .await?
        .into_iter()
        .filter(|call| call.acting_as != acting)
        .collect();
    assert!(as_itself.is_empty(), "{as_itself:?}");
    Ok(())
}
