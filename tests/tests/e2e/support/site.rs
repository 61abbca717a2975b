//! A cluster to install Towline's charts on.

use std::sync::Arc;

use towline_tests::prelude::*;

pub(crate) const AGENT_CHART: &str = "deploy/charts/towline-agent";
pub(crate) const BROKER_CHART: &str = "deploy/charts/towline-broker";
pub(crate) const OPERATOR_CHART: &str = "deploy/charts/towline-operator";
pub(crate) const AGENT_NAMESPACE: &str = "towline-system";

/// A cluster that admits only restricted pods, in every namespace, and runs Towline's.
pub(crate) struct Site {
    pub(crate) pods: Pods,
    pub(crate) plane: Arc<ControlPlane>,
    pub(crate) folder: Folder,
    pub(crate) kubeconfig: String,
}

impl Site {
    pub(crate) async fn start() -> Result<Self> {
        let folder = Folder::new("site")?;
        let admission = json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "AdmissionConfiguration",
            "plugins": [{"name": "PodSecurity", "configuration": {
                "apiVersion": "pod-security.admission.config.k8s.io/v1",
                "kind": "PodSecurityConfiguration",
                "defaults": {"enforce": "restricted"},
            }}],
        });
        let flag = format!("--admission-control-config-file={}", folder.write("admission", admission.to_string())?);
        let plane = ControlPlane::private().controllers().api_server(Options::new().args([flag])).start().await?;
        let mut lax = object("v1", "Pod", "default", "lax");
        lax["spec"] = json!({"containers": [{"name": "lax", "image": "lax"}]});
        let refusal = plane.apply(&lax).await.err().context("an unrestricted pod was admitted")?;
        ensure!(refusal.to_string().contains("violates PodSecurity"), "{refusal}");
        Ok(Self { pods: Pods::start(&plane)?, kubeconfig: plane.admin_kubeconfig("installer")?, plane, folder })
    }

    /// Installs or upgrades a release.
    pub(crate) async fn helm(&self, release: &str, chart: &str, namespace: &str, values: &Value) -> Result<()> {
        let args = ["upgrade", "--install", release, chart, "-n", namespace, "--create-namespace", "-f", "-"];
        self.plane.helm(&args)?.stdin(values.to_string()).ok().await.map(drop)
    }

    pub(crate) async fn settled_pod(&self, namespace: &str, name: &str) -> Result<Value> {
        self.settled_pods(namespace, name).await.map(|[pod]| pod)
    }

    /// Waits until a Deployment has rolled out, and returns its pods.
    pub(crate) async fn settled_pods<const COUNT: usize>(&self, namespace: &str, name: &str) -> Result<[Value; COUNT]> {
        eventually(&format!("{name} to roll out"), async || {
            let live = self.plane.get(&object("apps/v1", "Deployment", namespace, name)).await?;
            let status = &live["status"];
            ensure!(status["observedGeneration"] == live["metadata"]["generation"], "{status}");
            ensure!(
                ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| status[count] == COUNT),
                "{status}"
            );
            self.pods.ready(namespace, name).await?.try_into().ok().context("too few or too many pods are ready")
        })
        .await
    }

    /// Returns the path of a copy of the admin.yaml that a broker's pod has in `folder`.
    pub(crate) async fn admin_config(&self, pod: &Value, folder: &str) -> Result<String> {
        let shown = self.pods.exec(pod, &["/towline-broker", "show-admin", "--data-dir", folder])?.ok().await?;
        self.folder.write("admin.yaml", shown)
    }

    pub(crate) async fn agent_pod(&self) -> Result<Value> {
        self.settled_pod(AGENT_NAMESPACE, "towline-agent").await
    }

    /// Has a ConfigMap delivered with `value` by a Work of the same name, and sees it here.
    pub(crate) async fn deliver(
        &self,
        towline: impl Fn(&[&str]) -> Result<Command>,
        cluster: &str,
        value: &str,
    ) -> Result<()> {
        let settings = config_map("default", cluster, value);
        let args = ["apply", cluster, "-f", "-", "--cluster", cluster, "--wait", "--timeout=60s"];
        towline(&args)?.stdin(settings.to_string()).ok().await?;
        ensure!(self.plane.get(&settings).await?["data"] == settings["data"], "the ConfigMap is not as delivered");
        Ok(())
    }
}
