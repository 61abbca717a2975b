//! Exports Services, and reads what has been imported.

use std::{collections::BTreeMap, sync::Arc};

use towline_tests::{Request, prelude::*};

pub(super) const MCS: &str = "multicluster.x-k8s.io/v1alpha1";
pub(super) const DISCOVERY: &str = "discovery.k8s.io/v1";
pub(super) const SHOP: &str = "shop";
pub(super) const SOURCE_LABEL: &str = "multicluster.kubernetes.io/source-cluster";
pub(super) const IMPORT_LABEL: &str = "multicluster.kubernetes.io/service-name";

/// Each has the namespace `shop`. They start in turn, as several at once can miss their deadline on
/// a busy machine.
pub(super) async fn planes<const COUNT: usize>() -> Result<[Arc<ControlPlane>; COUNT]> {
    let mut planes = Vec::new();
    for _ in 0..COUNT {
        let plane = ControlPlane::private().start().await?;
        plane.create_namespace(SHOP).await?;
        planes.push(plane);
    }
    planes.try_into().ok().context("a plane is missing")
}

pub(super) fn grace(duration: &str) -> Options {
    Options::new().args(["--export-grace", duration])
}

pub(super) async fn join(
    broker: &Broker,
    plane: &Arc<ControlPlane>,
    cluster: &str,
) -> Result<Agent> {
    Agent::builder(broker, plane, cluster).join().await
}

pub(super) fn service_with(name: &str, spec: Value) -> Value {
    let mut service = object("v1", "Service", SHOP, name);
    service["spec"] = spec;
    service
}

pub(super) fn http_service(name: &str) -> Value {
    service_with(name, json!({"ports": [{"name": "http", "port": 80}]}))
}

pub(super) fn slice(service: &str, name: &str, addresses: &[impl AsRef<str>]) -> Value {
    let mut slice = object(DISCOVERY, "EndpointSlice", SHOP, name);
    slice["metadata"]["labels"] = json!({"kubernetes.io/service-name": service});
    slice["addressType"] = json!("IPv4");
    slice["ports"] = json!([{"name": "http", "port": 8080}]);
    slice["endpoints"] = addresses
        .iter()
        .map(|address| json!({"addresses": [address.as_ref()]}))
        .collect();
    slice
}

pub(super) fn export_of(name: &str) -> Value {
    object(MCS, "ServiceExport", SHOP, name)
}

pub(super) fn import_of(name: &str) -> Value {
    object(MCS, "ServiceImport", SHOP, name)
}

/// Waits for the agent to install the CRD.
pub(super) async fn create(plane: &ControlPlane, export: &Value) -> Result<Value> {
    eventually("the ServiceExport to be taken", async || {
        plane.apply(export).await
    })
    .await
}

/// A Service, its one slice and its export.
pub(super) async fn export(
    plane: &ControlPlane,
    service: &Value,
    addresses: &[&str],
) -> Result<Value> {
    let name = text(&service["metadata"]["name"]);
    plane.apply(service).await?;
    plane.apply(&slice(name, name, addresses)).await?;
    create(plane, &export_of(name)).await
}

pub(super) async fn imported_slices(plane: &ControlPlane, name: &str) -> Result<Vec<Value>> {
    let mut slices = plane.list(DISCOVERY, "EndpointSlice", SHOP).await?;
    slices.retain(|slice| slice["metadata"]["labels"][IMPORT_LABEL] == name);
    Ok(slices)
}

/// Fails unless the imported addresses are exactly these, each once and under its source cluster.
pub(super) async fn has(
    plane: &ControlPlane,
    name: &str,
    wanted: &[(&str, &[&str])],
) -> Result<()> {
    let slices = imported_slices(plane, name).await?;
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for slice in &slices {
        let addresses = slice["endpoints"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| text(&it["addresses"][0]));
        found
            .entry(text(&slice["metadata"]["labels"][SOURCE_LABEL]))
            .or_default()
            .extend(addresses);
    }
    let mut wanted: BTreeMap<_, _> = wanted
        .iter()
        .map(|(cluster, addresses)| (*cluster, addresses.to_vec()))
        .collect();
    found
        .values_mut()
        .chain(wanted.values_mut())
        .for_each(|addresses| addresses.sort());
    ensure!(found == wanted, "it has {found:?}");
    let status = plane.get(&import_of(name)).await?["status"].take();
    let clusters: Value = wanted
        .keys()
        .map(|cluster| json!({"cluster": cluster}))
        .collect();
    ensure!(
        status["clusters"] == clusters && status["conditions"][0]["status"] == "True",
        "its status is {status}"
    );
    Ok(())
}

pub(super) async fn wait_for_import(
    plane: &ControlPlane,
    name: &str,
    wanted: &[(&str, &[&str])],
) -> Result<()> {
    eventually(&format!("the import of {name}"), async || {
        has(plane, name, wanted).await
    })
    .await
}

pub(super) async fn derived(plane: &ControlPlane, name: &str) -> Result<Value> {
    let import = plane.get(&import_of(name)).await?;
    let name = text(&import["metadata"]["annotations"]["towline.dev/derived-service"]);
    plane.get(&object("v1", "Service", SHOP, name)).await
}

/// Fails if any part of the import is there.
pub(super) async fn lacks(plane: &ControlPlane, name: &str) -> Result<()> {
    plane.absent(&import_of(name)).await?;
    let mut parts = plane.list("v1", "Service", SHOP).await?;
    parts.retain(|service| service["metadata"]["labels"][IMPORT_LABEL] == name);
    parts.extend(imported_slices(plane, name).await?);
    ensure!(parts.is_empty(), "it still has {parts:?}");
    Ok(())
}

/// `wanted` is a type, a status and a reason. Returns the message.
pub(super) async fn wait_for_condition(
    plane: &ControlPlane,
    object: &Value,
    wanted: [&str; 3],
) -> Result<String> {
    eventually(&format!("the condition {wanted:?}"), async || {
        let conditions = plane.get(object).await?["status"]["conditions"].take();
        let mut all = conditions.as_array().into_iter().flatten();
        let found =
            all.find(|it| ["type", "status", "reason"].map(|field| text(&it[field])) == wanted);
        Ok(text(&found.with_context(|| format!("it has {conditions}"))?["message"]).to_owned())
    })
    .await
}

/// The namespace of the Services that [`later_import`] exports.
const SENTINELS: &str = "sentinels";

/// Whether a request is a write that no barrier has caused.
pub(super) fn is_tested_write(request: &Request) -> bool {
    request.is_write() && request.namespace != SENTINELS
}

/// A barrier: a later export has gone from the member to the broker and back, and through the
/// queue in which the agent's imports take turns.
async fn later_import(agent: &Agent) -> Result<()> {
    let plane = &agent.plane;
    let name = unique("sentinel");
    plane.apply(&namespace(SENTINELS)).await?;
    plane.apply(&service(SENTINELS, &name, "ClusterIP")).await?;
    plane
        .apply(&object(MCS, "ServiceExport", SENTINELS, &name))
        .await?;
    let import = object(MCS, "ServiceImport", SENTINELS, &name);
    plane
        .wait_for_field(
            &import,
            "/status/clusters/0/cluster",
            agent.cluster.as_str(),
        )
        .await?;
    Ok(())
}

/// Lets the agents come to rest, and then fails if one of them writes before a later import.
pub(super) async fn are_quiet(agents: &[&Agent]) -> Result<()> {
    let write_nothing = async || {
        let audits = agents
            .iter()
            .map(|agent| agent.audit())
            .collect::<Result<Vec<_>>>()?;
        for agent in agents {
            later_import(agent).await?;
        }
        audits
            .iter()
            .try_for_each(|audit| audit.none(is_tested_write))
    };
    // The last writes of what came before may still be under way.
    eventually("the agents to come to rest", &write_nothing).await?;
    write_nothing().await
}

/// As [`are_quiet`], and it also writes nothing when its watches list everything again.
pub(super) async fn is_quiet_across_resyncs(agent: &Agent) -> Result<()> {
    are_quiet(&[agent]).await?;
    let audit = agent.audit()?;
    audit
        .wait_for(2, |call| {
            call.verb == "watch" && call.resource == "serviceimports"
        })
        .await?;
    later_import(agent).await?;
    audit.none(is_tested_write)
}
