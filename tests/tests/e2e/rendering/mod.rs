//! One Work, and different content on each cluster: overrides, substitution, and clusters' secrets.

mod content;
mod secrets;

use towline_tests::prelude::*;

/// A Work for every cluster that substitutes. `spec` is the rest of its spec, and may say otherwise.
pub(crate) fn template(name: &str, manifests: &[&Value], spec: Value) -> Value {
    let mut whole = json!({"manifests": manifests, "placement": {"selector": {}}, "substitute": true});
    spec.as_object().into_iter().flatten().for_each(|(key, value)| whole[key] = value.clone());
    work_file(name, whole)
}

pub(crate) async fn submit(fleet: &Fleet, work: &Value) -> Result<()> {
    fleet.cli(&["apply", "-f", "-"])?.stdin(work.to_string()).ok().await.map(drop)
}

pub(crate) async fn deliver(fleet: &Fleet, work: &Value) -> Result<()> {
    submit(fleet, work).await?;
    fleet.client.wait_for_work(text(&work["metadata"]["name"]), "Healthy").await.map(drop)
}

pub(crate) async fn set_var(broker: &Broker, cluster: &str, setting: &str) -> Result<()> {
    broker.cli(&["cluster", "set", cluster, "--var", setting])?.ok().await.map(drop)
}

/// Sets the secret `key`, or removes it.
pub(crate) async fn set_secret(fleet: &Fleet, cluster: &str, value: Option<&str>) -> Result<()> {
    let request = v1::ConfigureClusterRequest {
        name: cluster.into(),
        set_secrets: value.iter().map(|value| ("key".into(), value.to_string())).collect(),
        remove_secrets: value.is_none().then(|| "key".into()).into_iter().collect(),
        ..Default::default()
    };
    Ok(fleet.client.clusters().configure_cluster(request).await.map(drop)?)
}

pub(crate) fn secret(namespace: &str, name: &str, value: &str) -> Value {
    let mut secret = object("v1", "Secret", namespace, name);
    secret["stringData"] = json!({"value": value});
    secret
}
