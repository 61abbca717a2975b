//! The settings that make the agent write less: ignoreFields, CreateOnly, Observe and reported
//! drift.

use towline_tests::prelude::*;

use crate::support::{
    agent::stays_quiet,
    barriers::edit_reconciled,
    member::edit_as,
    works::{CLUSTER, apply_with, deliver_with, report_on, wait_for_verdict},
};

#[tokio::test]
async fn ignored_fields_are_set_at_creation_and_then_keep_their_live_value() -> Result<()> {
    let fleet = Fleet::one().await?;
    let settings = |version: &str| {
        let mut settings = config_map(&fleet.namespace, "settings", version);
        settings["data"]["seed"] = version.into();
        settings["metadata"]["annotations"] = json!({"example.test/note": version});
        settings
    };
    let spec = json!({"rules": [{"ignoreFields": ["/data/seed", "/metadata/annotations/example.test~1note"]}]});
    deliver_with(&fleet, "app", &[settings("1")], spec.clone()).await?;
    assert_eq!(
        fleet.plane().get(&settings("")).await?["data"],
        json!({"value": "1", "seed": "1"})
    );

    let audit = fleet.agent().audit()?;
    fleet
        .plane()
        .patch(&settings(""), json!({"data": {"seed": "edited"}}))
        .await?;
    edit_reconciled(&fleet, "app", &settings("")).await?;
    stays_quiet(&fleet, &audit).await?;
    deliver_with(&fleet, "app", &[settings("2")], spec).await?;
    fleet
        .plane()
        .patch(&settings(""), json!({"data": {"value": "edited"}}))
        .await?;
    let live = fleet
        .plane()
        .wait_for_field(
            &settings(""),
            "/data",
            json!({"value": "2", "seed": "edited"}),
        )
        .await?;
    assert_eq!(live["metadata"]["annotations"]["example.test/note"], "1");

    fleet.plane().delete(&live).await?;
    fleet
        .plane()
        .wait_for_field(&live, "/data", json!({"value": "2", "seed": "2"}))
        .await
        .map(drop)
}

#[tokio::test]
async fn create_only_makes_an_object_and_never_changes_its_content() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let bundle = |value| {
        [
            config_map(ns, "seed", value),
            config_map(ns, "settings", value),
        ]
    };
    let spec = json!({"rules": [{"match": {"name": "seed"}, "policy": {"update": "CreateOnly"}}]});
    deliver_with(&fleet, "app", &bundle("1"), spec.clone()).await?;
    let [seed, settings] = bundle("2");
    let audit = fleet.agent().audit()?;
    fleet
        .plane()
        .patch(&seed, json!({"data": {"value": "edited"}}))
        .await?;
    edit_reconciled(&fleet, "app", &seed).await?;
    stays_quiet(&fleet, &audit).await?;

    deliver_with(&fleet, "app", &[&seed, &settings], spec).await?;
    assert_eq!(fleet.plane().get(&settings).await?["data"]["value"], "2");
    assert_eq!(fleet.plane().get(&seed).await?["data"]["value"], "edited");
    fleet.plane().delete(&seed).await?;
    fleet
        .plane()
        .wait_for_field(&seed, "/data/value", "2")
        .await
        .map(drop)
}

#[tokio::test]
async fn observe_follows_an_object_and_never_writes_to_it() -> Result<()> {
    let fleet = Fleet::one().await?;
    let watched = |value| config_map(&fleet.namespace, "watched", value);
    let audit = fleet.agent().audit()?;
    let spec = json!({"policy": {"update": "Observe"}, "rules": [{"feedback": {"value": "$.data.value"}}]});
    apply_with(&fleet, "app", &[watched("ours")], spec).await?;
    wait_for_verdict(&fleet, "app", &watched(""), "Progressing", "Missing").await?;

    for value in ["first", "second"] {
        fleet.plane().apply(&watched(value)).await?;
        eventually("the value to be reported", async || {
            let status = report_on(&fleet, "app", &watched("")).await?;
            ensure!(
                status.state == "Healthy"
                    && status
                        .feedback
                        .get("value")
                        .is_some_and(|seen| seen == value),
                "{status:?}"
            );
            Ok(())
        })
        .await?;
    }
    let last = fleet.plane().get(&watched("")).await?;
    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .ok()
        .await?;
    stays_quiet(&fleet, &audit).await?;
    fleet.plane().untouched(&last).await
}

#[tokio::test]
async fn reported_drift_names_its_fields_and_their_manager_and_is_left_until_repair_is_asked_for()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let mut settings = config_map(&fleet.namespace, "settings", "1");
    settings["data"]["other"] = "1".into();
    settings["metadata"]["labels"] = json!({"example.test/tier": "web"});
    deliver_with(
        &fleet,
        "app",
        &[&settings],
        json!({"policy": {"drift": "Report"}}),
    )
    .await?;

    let audit = fleet.agent().audit()?;
    edit_as(
        &fleet,
        "on-call",
        &settings,
        json!({"data": {"value": "edited", "added": "1"}}),
    )
    .await?;
    edit_as(
        &fleet,
        "labeller",
        &settings,
        json!({"metadata": {"labels": {"example.test/tier": "db"}}}),
    )
    .await?;
    eventually("both edits to be reported", async || {
        let status = report_on(&fleet, "app", &settings).await?;
        let mut drift: Vec<_> = status
            .drift
            .iter()
            .map(|drift| (&*drift.path, &*drift.manager))
            .collect();
        drift.sort_unstable();
        ensure!(
            drift
                == [
                    ("/data/value", "on-call"),
                    ("/metadata/labels/example.test~1tier", "labeller")
                ],
            "{drift:?}"
        );
        Ok(())
    })
    .await?;
    fleet
        .client
        .wait_for_assignment("app", CLUSTER, "Healthy", Some("Drifted"))
        .await?;
    stays_quiet(&fleet, &audit).await?;

    fleet.deliver("app", &[&settings]).await?;
    fleet
        .plane()
        .wait_for_field(
            &settings,
            "/data",
            json!({"value": "1", "other": "1", "added": "1"}),
        )
        .await?;
    assert_eq!(report_on(&fleet, "app", &settings).await?.drift, []);
    Ok(())
}

#[tokio::test]
async fn under_report_a_deleted_object_is_missing_until_its_manifest_changes() -> Result<()> {
    let fleet = Fleet::one().await?;
    let settings = |value| config_map(&fleet.namespace, "settings", value);
    let spec = json!({"policy": {"drift": "Report"}});
    deliver_with(&fleet, "app", &[settings("1")], spec.clone()).await?;
    let audit = fleet.agent().audit()?;
    fleet.plane().delete(&settings("")).await?;
    wait_for_verdict(&fleet, "app", &settings(""), "Failed", "Missing").await?;
    stays_quiet(&fleet, &audit).await?;

    deliver_with(&fleet, "app", &[settings("2")], spec).await?;
    assert_eq!(
        fleet.plane().get(&settings("")).await?["data"]["value"],
        "2"
    );
    Ok(())
}

#[tokio::test]
async fn an_object_taken_over_under_create_only_is_updated_once_that_policy_goes() -> Result<()> {
    let fleet = Fleet::one().await?;
    fleet.deliver_one("settings").await?;
    fleet
        .cli(&["delete", "work", "settings", "--keep-resources", "--wait"])?
        .ok()
        .await?;

    let newer = config_map(&fleet.namespace, "settings", "2");
    for (update, value) in [("CreateOnly", "1"), ("Apply", "2")] {
        deliver_with(
            &fleet,
            "heir",
            &[&newer],
            json!({"policy": {"update": update}}),
        )
        .await?;
        assert_eq!(
            fleet.plane().get(&newer).await?["data"]["value"],
            value,
            "under {update}"
        );
    }
    Ok(())
}
