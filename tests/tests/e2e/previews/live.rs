//! The diff that has each API server try the change.

use towline_tests::prelude::*;

use super::*;
use crate::support::{
    member::{Admission, definition, edit_as},
    works::{deliver_work, template},
};

#[tokio::test]
async fn a_dry_run_shows_what_only_the_cluster_knows_and_writes_nothing() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let [drifting, old, kept, foreign, adopted] =
        ["drifting", "old", "kept", "foreign", "adopted"].map(|name| config_map(ns, name, "1"));
    let web = |image| deployment(ns, "web", image);
    let sealed = |value| {
        let mut sealed = config_map(ns, "sealed", value);
        sealed["immutable"] = true.into();
        sealed
    };
    let rules = json!({"rules": [
        {"match": {"kind": "Deployment"}, "health": {"healthy": "true"}},
        {"match": {"name": "drifting"}, "policy": {"drift": "Report"}},
        {"match": {"name": "kept"}, "policy": {"deletion": "Keep"}},
        {"match": {"name": "adopted"}, "policy": {"existing": "Adopt"}},
        {"match": {"name": "sealed"}, "policy": {"onImmutable": "Recreate"}},
    ]});
    let first = template(
        "shop",
        &[&web("web:1"), &drifting, &old, &kept, &sealed("1")],
        rules.clone(),
    );
    deliver_work(&fleet, &first).await?;
    assert_eq!(
        live_diff(&fleet.broker, &[&first])?.exits(0).await?.stdout,
        ""
    );

    edit_as(
        &fleet,
        "kubectl-edit",
        &drifting,
        json!({"data": {"value": "by hand"}}),
    )
    .await?;
    let drifted = live_diff(&fleet.broker, &[&first])?.exits(1).await?;
    shows(
        &drifted,
        &[
            "is unchanged",
            "~ drift ConfigMap",
            "/data/value (by kubectl-edit)",
            "by hand",
        ],
    )?;

    let private = noise(24);
    let mut earlier = vec![
        plane.apply(&config_map(ns, "foreign", &private)).await?,
        plane.apply(&adopted).await?,
    ];
    for object in [&old, &kept, &sealed("1")] {
        earlier.push(plane.get(object).await?);
    }
    let audit = fleet.agent().audit()?;
    let new = config_map(ns, "new", "1");
    let second = template(
        "shop",
        &[
            &web("web:2"),
            &drifting,
            &foreign,
            &adopted,
            &new,
            &sealed("2"),
        ],
        rules,
    );
    let output = live_diff(&fleet.broker, &[&second])?.exits(2).await?;
    for (action, name) in [
        ("adopt", "adopted"),
        ("conflict", "foreign"),
        ("keep", "kept"),
        ("create", "new"),
        ("prune", "old"),
        ("recreate", "sealed"),
    ] {
        shows(&output, &[&format!("{action} ConfigMap/{ns}/{name}")])?;
    }
    shows(
        &output,
        &[
            &format!("change Deployment/{ns}/web (restarts its pods)"),
            "web:1",
            "web:2",
        ],
    )?;
    hides(&output, &[&private, "managedFields", "towline.dev/owner"])?;

    for object in &earlier {
        plane.untouched(object).await?;
    }
    plane.absent(&new).await?;
    let sent = eventually("the audit log", async || {
        let sent = audit.matching(|call| {
            call.namespace == *ns && !matches!(&*call.verb, "get" | "list" | "watch")
        })?;
        ensure!(sent.iter().any(|call| call.name == "old"));
        Ok(sent)
    });
    assert!(
        sent.await?
            .iter()
            .all(|call| call.uri.contains("dryRun=All"))
    );
    Ok(())
}

#[tokio::test]
async fn a_refusal_is_shown_for_the_cluster_that_would_refuse() -> Result<()> {
    let fleet = Fleet::two().await?;
    let ns = &fleet.namespace;
    let strict = &fleet.agents[1].plane;
    let validation =
        json!({"expression": "object.metadata.name != 'settings'", "message": "not in this shop"});
    let policy = Admission {
        namespace: ns,
        resource: "configmaps",
        operations: &["CREATE"],
        action: "Deny",
        validation,
    };
    let binding = policy.install(strict).await?;

    let work = template("shop", &[&config_map(ns, "settings", "1")], json!({}));
    let output = eventually("the policy", async || {
        live_diff(&fleet.broker, &[&work])?.exits(2).await
    })
    .await?;
    shows(
        &output,
        &[
            "on 1 cluster: eu-1",
            "+ create",
            "on 1 cluster: us-1",
            "! refused",
            "AdmissionDenied",
            "not in this shop",
        ],
    )?;
    output.complains_of(&["the apply would fail on us-1"])?;
    strict.delete(&binding).await?;

    let mut misspelt = config_map(ns, "other", "1");
    misspelt["dta"] = json!({});
    let output = live_diff(&fleet.broker, &[&template("shop", &[&misspelt], json!({}))])?
        .exits(2)
        .await?;
    shows(
        &output,
        &["on 2 clusters: eu-1, us-1", "! refused", "Invalid", "dta"],
    )
}

#[tokio::test]
async fn what_waits_for_another_object_of_the_apply_is_no_refusal() -> Result<()> {
    let fleet = Fleet::one().await?;
    let annex = unique("annex");
    let group = format!("{}.example.com", unique("group"));
    let inside = config_map(&annex, "inside", "1");
    let custom = object(&format!("{group}/v1"), "Widget", &annex, "one");
    let base = template(
        "base",
        &[
            &namespace(&annex),
            &definition(&group, "Widget", "Namespaced"),
        ],
        json!({}),
    );
    let app = template("app", &[&inside, &custom], json!({}));

    let alone = live_diff(&fleet.broker, &[&app])?.exits(2).await?;
    shows(&alone, &["NamespaceMissing", "KindNotServed"])?;
    let together = live_diff(&fleet.broker, &[&base, &app])?.exits(1).await?;
    shows(
        &together,
        &[
            "work/app",
            "before Namespace/",
            "before CustomResourceDefinition/",
        ],
    )?;
    let own = template("app", &[&inside], json!({"createNamespace": true}));
    shows(
        &live_diff(&fleet.broker, &[&own])?.exits(1).await?,
        &["+ create Namespace/", "before Namespace/"],
    )?;
    fleet.plane().absent(&namespace(&annex)).await
}

#[tokio::test]
async fn an_object_that_moves_between_works_is_neither_pruned_nor_a_conflict() -> Result<()> {
    let fleet = Fleet::one().await?;
    let [stays, moves] = ["stays", "moves"].map(|name| config_map(&fleet.namespace, name, "1"));
    deliver_work(&fleet, &template("old", &[&stays, &moves], json!({}))).await?;
    let old = template("old", &[&stays], json!({}));
    let new = template("new", &[&moves], json!({}));

    shows(
        &live_diff(&fleet.broker, &[&new])?.exits(2).await?,
        &["! conflict", "belongs to Work \"old\""],
    )?;
    for command in [diff, live_diff] {
        let output = command(&fleet.broker, &[&old, &new])?.exits(1).await?;
        shows(
            &output,
            &[
                "work/old",
                "= move",
                "\"new\" takes it over",
                "work/new",
                "/moves",
            ],
        )?;
        hides(&output, &["prune", "conflict"])?;
    }

    let elsewhere = template(
        "old",
        &[&stays, &moves],
        json!({"placement": {"clusters": ["mars"]}}),
    );
    shows(
        &live_diff(&fleet.broker, &[&elsewhere])?.exits(1).await?,
        &["loses 1 cluster", "- prune", "- prune"],
    )?;
    fleet.plane().get(&moves).await.map(drop)
}
