//! Applies Works that have settings, and waits for what [`CLUSTER`] reports of their objects.

use std::borrow::Borrow;

use towline_tests::prelude::*;

pub(crate) const CLUSTER: &str = "eu-1";

fn with_default(mut settings: Value, field: &str, default: Value) -> Value {
    if settings[field].is_null() {
        settings[field] = default;
    }
    settings
}

/// A Work for [`CLUSTER`]. `settings` is the rest of its spec, and may place it otherwise.
pub(crate) fn work_with(
    name: &str,
    manifests: &[impl Borrow<Value>],
    mut settings: Value,
) -> Value {
    settings["manifests"] = manifests
        .iter()
        .map(|manifest| manifest.borrow().clone())
        .collect();
    work_file(
        name,
        with_default(settings, "placement", json!({"clusters": [CLUSTER]})),
    )
}

/// As [`work_with`], for every cluster.
pub(crate) fn work_for_all(name: &str, manifests: &[impl Borrow<Value>], settings: Value) -> Value {
    work_with(
        name,
        manifests,
        with_default(settings, "placement", json!({"selector": {}})),
    )
}

/// As [`work_for_all`], with substitution.
pub(crate) fn template(name: &str, manifests: &[&Value], settings: Value) -> Value {
    work_for_all(
        name,
        manifests,
        with_default(settings, "substitute", json!(true)),
    )
}

/// `towline apply NAME -f - FLAGS`.
pub(crate) fn apply_objects(
    fleet: &Fleet,
    name: &str,
    objects: &[&Value],
    flags: &[&str],
) -> Result<Command> {
    Ok(fleet
        .cli(&["apply", name, "-f", "-"])?
        .args(flags)
        .stdin(documents(objects)))
}

pub(crate) async fn apply_work(broker: &Broker, work: &Value) -> Result<()> {
    broker
        .cli(&["apply", "-f", "-"])?
        .stdin(work.to_string())
        .ok()
        .await
        .map(drop)
}

/// As [`apply_work`], and waits until the Work is Healthy.
pub(crate) async fn deliver_work(fleet: &Fleet, work: &Value) -> Result<()> {
    apply_work(&fleet.broker, work).await?;
    fleet
        .client
        .wait_for_work(text(&work["metadata"]["name"]), "Healthy")
        .await
        .map(drop)
}

pub(crate) async fn apply_with(
    fleet: &Fleet,
    name: &str,
    manifests: &[impl Borrow<Value>],
    settings: Value,
) -> Result<()> {
    apply_work(&fleet.broker, &work_with(name, manifests, settings)).await
}

pub(crate) async fn deliver_with(
    fleet: &Fleet,
    name: &str,
    manifests: &[impl Borrow<Value>],
    settings: Value,
) -> Result<()> {
    deliver_work(fleet, &work_with(name, manifests, settings)).await
}

/// What the agent says of one object at the Work's latest revision, or of its removal.
pub(crate) async fn report_on(
    fleet: &Fleet,
    work: &str,
    object: &Value,
) -> Result<v1::ObjectStatus> {
    let latest = fleet.client.work_status(work).await?;
    let assignment = fleet.client.assignment(work, CLUSTER).await?;
    // An agent that is removing a Work enforces no revision of it.
    let is_current = assignment.revision == latest.revision || latest.state == "Deleting";
    ensure!(
        is_current,
        "the report is not of revision {}: {assignment:?}",
        latest.revision
    );
    let is_it = |entry: &&v1::ObjectStatus| {
        object["kind"] == entry.kind && object["metadata"]["name"] == entry.name
    };
    assignment
        .objects
        .iter()
        .find(is_it)
        .cloned()
        .with_context(|| format!("it is not listed in {assignment:?}"))
}

pub(crate) async fn wait_for_report(
    fleet: &Fleet,
    work: &str,
    object: &Value,
    what: &str,
    holds: impl Fn(&v1::ObjectStatus) -> bool,
) -> Result<v1::ObjectStatus> {
    let what = format!(
        "{}/{} to show {what}",
        text(&object["kind"]),
        text(&object["metadata"]["name"])
    );
    eventually(&what, async || {
        let report = report_on(fleet, work, object).await?;
        ensure!(holds(&report), "{report:?}");
        Ok(report)
    })
    .await
}

pub(crate) async fn wait_for_state(
    fleet: &Fleet,
    work: &str,
    object: &Value,
    state: &str,
) -> Result<v1::ObjectStatus> {
    wait_for_report(fleet, work, object, state, |report| report.state == state).await
}

pub(crate) async fn wait_for_reason(
    fleet: &Fleet,
    work: &str,
    object: &Value,
    why: &str,
) -> Result<v1::ObjectStatus> {
    wait_for_report(fleet, work, object, why, |report| report.reason == why).await
}

/// Waits for a state and a reason in the same report.
pub(crate) async fn wait_for_verdict(
    fleet: &Fleet,
    work: &str,
    object: &Value,
    state: &str,
    why: &str,
) -> Result<v1::ObjectStatus> {
    let what = format!("{state} ({why})");
    wait_for_report(fleet, work, object, &what, |report| {
        report.state == state && report.reason == why
    })
    .await
}

/// Whether the reason or the message has `word`, in any case.
pub(crate) fn says(report: &v1::ObjectStatus, word: &str) -> bool {
    format!("{} {}", report.reason, report.message)
        .to_lowercase()
        .contains(&word.to_lowercase())
}
