//! Applying text, and reading back what the broker made of it.

use towline_tests::prelude::*;

/// `towline apply NAME -f - FLAGS` for `eu-1`, which waits until the Work is Healthy.
pub(super) fn deliver_text(fleet: &Fleet, name: &str, text: impl Into<Vec<u8>>) -> Result<Command> {
    Ok(fleet
        .cli(&[
            "apply",
            name,
            "-f",
            "-",
            "--cluster",
            "eu-1",
            "-n",
            &fleet.namespace,
            "--wait",
        ])?
        .stdin(text))
}

pub(super) async fn stored_spec(broker: &Broker, name: &str) -> Result<v1::WorkSpec> {
    let request = v1::GetWorkRequest {
        name: name.into(),
        ..Default::default()
    };
    let work = broker
        .client()?
        .works()
        .get_work(request)
        .await?
        .into_inner()
        .work;
    work.and_then(|work| work.spec)
        .context("the Work has no spec")
}

pub(super) async fn stored_manifests(broker: &Broker, name: &str) -> Result<Vec<Value>> {
    stored_spec(broker, name)
        .await?
        .manifests
        .iter()
        .map(|text| Ok(serde_json::from_str(text)?))
        .collect()
}

/// The names of a Work's objects, sorted.
pub(super) async fn stored_names(broker: &Broker, name: &str) -> Result<Vec<String>> {
    let manifests = stored_manifests(broker, name).await?;
    let mut names: Vec<_> = manifests
        .iter()
        .map(|object| text(&object["metadata"]["name"]).to_owned())
        .collect();
    names.sort();
    Ok(names)
}
