//! Which clusters get a Work, and how much of it.

mod choosing;
mod failover;
mod moving;
mod replicas;
mod taints;
mod values;

use towline_tests::prelude::*;

use crate::support::estate::Estate;

/// The Work at a version, with a Deployment of `replicas`. A placement that has no selector takes
/// every cluster.
fn spec(version: &str, replicas: u32, mut placement: Value) -> Value {
    let mut workload = deployment("till", "till", "till:1");
    workload["spec"]["replicas"] = replicas.into();
    if placement["selector"].is_null() {
        placement["selector"] = json!({});
    }
    json!({"placement": placement, "manifests": [config_map("till", "version", version), workload]})
}

async fn place(estate: &Estate, version: &str, placement: Value) -> Result<()> {
    estate
        .apply_spec(spec(version, 1, placement), "--yes")?
        .ok()
        .await
        .map(drop)
}

/// The reason that `status` gives for leaving a cluster out.
async fn why_not(estate: &Estate, cluster: &str) -> Result<String> {
    let status = estate
        .cli(&format!("status till --cluster {cluster} -o json"))?
        .json()
        .await?;
    Ok(text(&status["unchosen"][0]["reason"]).into())
}
