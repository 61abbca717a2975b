//! Applies Works that have settings, and waits for what `eu-1` reports of their objects.

use towline_tests::prelude::*;

/// A Work for `eu-1`. `settings` is the rest of its spec.
pub(crate) fn work_with(name: &str, manifests: &[&Value], mut settings: Value) -> Value {
    settings["manifests"] = json!(manifests);
    settings["placement"] = json!({"clusters": ["eu-1"]});
    work_file(name, settings)
}

/// All of them in one atomic apply.
pub(crate) async fn apply_works(fleet: &Fleet, works: &[Value]) -> Result<()> {
    fleet.cli(&["apply", "-f", "-"])?.stdin(documents(works)).ok().await.map(drop)
}

pub(crate) async fn apply_with(fleet: &Fleet, name: &str, manifests: &[&Value], settings: Value) -> Result<()> {
    apply_works(fleet, &[work_with(name, manifests, settings)]).await
}

pub(crate) async fn deliver_with(fleet: &Fleet, name: &str, manifests: &[&Value], settings: Value) -> Result<()> {
    apply_with(fleet, name, manifests, settings).await?;
    fleet.client.wait_for_work(name, "Healthy").await.map(drop)
}

/// The object's entry in the assignment. The broker lists none until the agent has answered the latest change.
pub(crate) async fn report_on(fleet: &Fleet, work: &str, object: &Value) -> Result<v1::ObjectStatus> {
    let assignment = fleet.client.assignment(work, "eu-1").await?;
    let is_it = |entry: &&v1::ObjectStatus| object["kind"] == entry.kind && object["metadata"]["name"] == entry.name;
    assignment.objects.iter().find(is_it).cloned().with_context(|| format!("it is not listed in {assignment:?}"))
}

pub(crate) async fn wait_for_report(
    fleet: &Fleet,
    work: &str,
    object: &Value,
    what: &str,
    holds: impl Fn(&v1::ObjectStatus) -> bool,
) -> Result<v1::ObjectStatus> {
    let what = format!("{}/{} to show {what}", text(&object["kind"]), text(&object["metadata"]["name"]));
    eventually(&what, async || {
        let report = report_on(fleet, work, object).await?;
        ensure!(holds(&report), "{report:?}");
        Ok(report)
    })
    .await
}

pub(crate) async fn wait_for_state(fleet: &Fleet, work: &str, object: &Value, state: &str) -> Result<v1::ObjectStatus> {
    wait_for_report(fleet, work, object, state, |report| report.state == state).await
}

pub(crate) async fn wait_for_reason(fleet: &Fleet, work: &str, object: &Value, why: &str) -> Result<v1::ObjectStatus> {
    wait_for_report(fleet, work, object, why, |report| report.reason == why).await
}

/// Whether the reason or the message has `word`, in any case.
pub(crate) fn says(report: &v1::ObjectStatus, word: &str) -> bool {
    format!("{} {}", report.reason, report.message).to_lowercase().contains(&word.to_lowercase())
}

/// Stops the agent cleanly, and waits until the broker no longer believes its reports.
pub(crate) async fn stop_agent(fleet: &Fleet) -> Result<()> {
    fleet.agent().terminate().await?;
    fleet.client.wait_for_cluster("eu-1", "Unknown").await.map(drop)
}
