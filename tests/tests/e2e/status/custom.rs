//! The health of custom resources, by convention and by CEL, and the values that feedback picks.

use towline_tests::prelude::*;

use crate::support::{
    barriers::works_reconciled,
    member::Widgets,
    works::{
        apply_with, deliver_with, report_on, says, wait_for_reason, wait_for_report,
        wait_for_state, work_with,
    },
};

async fn fleet_and_widget() -> Result<(Fleet, Value)> {
    let fleet = Fleet::one().await?;
    let widgets = Widgets::with_status();
    widgets.install(fleet.plane()).await?;
    let widget = widgets.widget("v1", &fleet.namespace, "gear");
    Ok((fleet, widget))
}

fn condition(kind: &str, status: &str, reason: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason})
}

#[tokio::test]
async fn a_custom_resource_waits_for_a_status_and_then_follows_its_conditions() -> Result<()> {
    let (fleet, widget) = fleet_and_widget().await?;
    fleet.apply("app", &[&widget]).await?;
    let report = wait_for_reason(&fleet, "app", &widget, "NoStatus").await?;
    assert!(
        report.state == "Progressing" && !report.message.is_empty(),
        "{report:?}"
    );
    fleet.client.work_is("app", "Progressing").await?;

    for (conditions, state, word) in [
        (
            vec![condition("Ready", "False", "WarmingUp")],
            "Progressing",
            "WarmingUp",
        ),
        (vec![condition("Ready", "True", "Fine")], "Healthy", ""),
        (
            vec![
                condition("Ready", "True", "Fine"),
                condition("Reconciling", "True", "Resizing"),
            ],
            "Progressing",
            "Resizing",
        ),
        (
            vec![
                condition("Ready", "False", "Broken"),
                condition("Stalled", "True", "OutOfGears"),
            ],
            "Failed",
            "OutOfGears",
        ),
        (
            vec![
                condition("Stalled", "False", "Fine"),
                condition("Reconciling", "False", "Fine"),
            ],
            "Healthy",
            "",
        ),
    ] {
        fleet
            .plane()
            .patch_status(
                &widget,
                json!({"observedGeneration": 1, "conditions": conditions}),
            )
            .await?;
        wait_for_report(&fleet, "app", &widget, state, |report| {
            report.state == state && says(report, word)
        })
        .await?;
        // By then it has been Healthy.
        let of_work = if word == "Resizing" {
            "Degraded"
        } else {
            state
        };
        fleet.client.work_is("app", of_work).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_ready_condition_from_an_earlier_generation_does_not_count() -> Result<()> {
    let (fleet, mut widget) = fleet_and_widget().await?;
    let on_status = |seen| json!({"observedGeneration": seen, "conditions": [condition("Ready", "True", "Fine")]});
    let on_condition = |seen| json!({"observedGeneration": null, "conditions": [{"type": "Ready", "status": "True", "observedGeneration": seen}]});
    fleet.apply("app", &[&widget]).await?;
    wait_for_reason(&fleet, "app", &widget, "NoStatus").await?;

    for (generation, status) in [(1, on_status(1)), (2, on_condition(2))] {
        fleet.plane().patch_status(&widget, status).await?;
        fleet.client.wait_for_work("app", "Healthy").await?;
        widget["spec"]["size"] = (generation + 1).into();
        fleet.apply("app", &[&widget]).await?;
        wait_for_state(&fleet, "app", &widget, "Progressing").await?;
        works_reconciled(&fleet).await?;
        fleet.client.work_is("app", "Progressing").await?;
        assert_eq!(
            fleet.plane().get(&widget).await?["metadata"]["generation"],
            generation + 1
        );
    }
    fleet.plane().patch_status(&widget, on_condition(3)).await?;
    fleet.client.wait_for_work("app", "Healthy").await.map(drop)
}

#[tokio::test]
async fn cel_decides_health_in_place_of_the_conventions() -> Result<()> {
    let (fleet, widget) = fleet_and_widget().await?;
    let health = json!({"healthy": "object.status.phase == 'Up'", "failed": "object.status.phase == 'Dead'"});
    let rule = json!({"match": {"kind": "Widget"}, "health": health, "feedback": {"phase": "$.status.phase"}});
    apply_with(&fleet, "app", &[&widget], json!({"rules": [rule]})).await?;
    // A field that is not there yet is no failure.
    eventually("the object", async || fleet.plane().get(&widget).await).await?;
    wait_for_state(&fleet, "app", &widget, "Progressing").await?;

    for (phase, ready, state) in [
        ("Starting", "True", "Progressing"),
        ("Up", "False", "Healthy"),
        ("Dead", "True", "Failed"),
        ("Up", "True", "Healthy"),
    ] {
        let status = json!({"phase": phase, "conditions": [condition("Ready", ready, "Ignored")]});
        fleet.plane().patch_status(&widget, status).await?;
        let has_phase = |report: &v1::ObjectStatus| {
            report
                .feedback
                .get("phase")
                .is_some_and(|seen| seen == phase)
        };
        assert_eq!(
            wait_for_report(&fleet, "app", &widget, phase, has_phase)
                .await?
                .state,
            state,
            "in phase {phase}"
        );
        fleet.client.work_is("app", state).await?;
    }
    Ok(())
}

#[tokio::test]
async fn cel_that_costs_too_much_is_not_run_and_holds_up_nothing_else() -> Result<()> {
    let (fleet, mut widget) = fleet_and_widget().await?;
    let rules = |healthy: &str| json!({"rules": [{"match": {"kind": "Widget"}, "health": {"healthy": healthy}}]});
    let always = format!(
        "{}true{}",
        "[1,2,3,4,5,6,7,8,9].all(a, ".repeat(9),
        ")".repeat(9)
    );
    let refused = fleet
        .cli(&["apply", "-f", "-"])?
        .stdin(work_with("app", &[&widget], rules(&always)).to_string());
    refused
        .exits(1)
        .await?
        .complains_of(&["health.healthy", "cost"])?;

    let cubic =
        "object.spec.items.all(a, object.spec.items.all(b, object.spec.items.all(c, a == c)))";
    widget["spec"]["items"] = json!(vec![1; 3000]);
    apply_with(&fleet, "app", &[&widget], rules(cubic)).await?;
    let report = wait_for_report(&fleet, "app", &widget, "the cost", |report| {
        says(report, "cost")
    })
    .await?;
    assert_ne!(report.state, "Healthy");
    fleet
        .deliver("other", &[config_map(&fleet.namespace, "settings", "1")])
        .await?;

    widget["spec"]["items"] = json!([1, 1, 1]);
    deliver_with(&fleet, "app", &[&widget], rules(cubic)).await
}

#[tokio::test]
async fn feedback_follows_the_live_object() -> Result<()> {
    let (fleet, widget) = fleet_and_widget().await?;
    let paths = json!({"host": "$.status.host", "count": "$.status.count", "ports": "$.status.ports", "none": "$.status.none"});
    let settings = config_map(&fleet.namespace, "settings", "1");
    let rules = json!({"rules": [{"match": {"kind": "Widget"}, "feedback": paths}]});
    apply_with(&fleet, "app", &[&widget, &settings], rules).await?;
    wait_for_reason(&fleet, "app", &widget, "NoStatus").await?;

    for (status, wanted) in [
        (
            json!({"host": "db", "count": 1, "ports": [80, 443]}),
            json!({"host": "db", "count": "1", "ports": "[80,443]"}),
        ),
        (
            json!({"count": 2, "ports": null}),
            json!({"host": "db", "count": "2"}),
        ),
    ] {
        fleet.plane().patch_status(&widget, status).await?;
        wait_for_report(&fleet, "app", &widget, "the values", |report| {
            json!(report.feedback) == wanted
        })
        .await?;
    }
    assert!(
        report_on(&fleet, "app", &settings)
            .await?
            .feedback
            .is_empty()
    );
    Ok(())
}

#[tokio::test]
async fn a_status_without_ready_counts_only_if_it_says_something_that_is_understood() -> Result<()>
{
    let (fleet, widget) = fleet_and_widget().await?;
    fleet.apply("app", &[&widget]).await?;
    wait_for_reason(&fleet, "app", &widget, "NoStatus").await?;

    for (status, state, word) in [
        (
            json!({"observedGeneration": 1, "host": "db"}),
            "Progressing",
            "UnknownStatus",
        ),
        (json!({"phase": "Running"}), "Healthy", ""),
        (
            json!({"conditions": [condition("Degraded", "True", "DiskFull")]}),
            "Progressing",
            "DiskFull",
        ),
        (
            json!({"phase": null, "conditions": [condition("Available", "True", "Fine")]}),
            "Healthy",
            "",
        ),
        (
            json!({"observedGeneration": -1}),
            "Progressing",
            "NotObserved",
        ),
    ] {
        fleet.plane().patch_status(&widget, status).await?;
        wait_for_report(&fleet, "app", &widget, state, |report| {
            report.state == state && says(report, word)
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_custom_resource_that_its_manifest_suspends_does_not_hold_its_work() -> Result<()> {
    let (fleet, mut widget) = fleet_and_widget().await?;
    fleet.apply("app", &[&widget]).await?;
    let report = wait_for_reason(&fleet, "app", &widget, "NoStatus").await?;
    assert!(
        report.message.contains("kind: Widget}, health: {healthy:"),
        "{report:?}"
    );

    fleet
        .plane()
        .patch(&widget, json!({"spec": {"suspend": true}}))
        .await?;
    assert_eq!(
        wait_for_reason(&fleet, "app", &widget, "Suspended")
            .await?
            .state,
        "Progressing"
    );

    widget["spec"]["suspend"] = true.into();
    fleet.deliver("app", &[&widget]).await.map(drop)
}
