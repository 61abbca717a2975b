//! Sets the values that a Work can substitute for a cluster.

use towline_tests::prelude::*;

pub(crate) async fn set_var(broker: &Broker, cluster: &str, setting: &str) -> Result<()> {
    broker
        .cli(&["cluster", "set", cluster, "--var", setting])?
        .ok()
        .await
        .map(drop)
}

/// Sets the secret `key`, or removes it.
pub(crate) async fn set_secret(fleet: &Fleet, cluster: &str, value: Option<&str>) -> Result<()> {
    let request = v1::ConfigureClusterRequest {
        name: cluster.into(),
        set_secrets: value
            .iter()
            .map(|value| ("key".into(), value.to_string()))
            .collect(),
        remove_secrets: value.is_none().then(|| "key".into()).into_iter().collect(),
        confirm: value.is_none(),
        ..Default::default()
    };
    Ok(fleet
        .client
        .clusters()
        .configure_cluster(request)
        .await
        .map(drop)?)
}
