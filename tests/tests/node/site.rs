//! A cluster to install Towline's charts on.

use tokio::sync::OnceCell;
use towline_common::kubernetes::install::default_image;
use towline_tests::{prelude::*, real_node::Image};

pub(crate) const AGENT_CHART: &str = "deploy/charts/towline-agent";
const BROKER_CHART: &str = "deploy/charts/towline-broker";
pub(crate) const OPERATOR_CHART: &str = "deploy/charts/towline-operator";
pub(crate) const AGENT_NAMESPACE: &str = "towline-system";

/// Another name of the same image, to upgrade to.
pub(crate) const NEXT_IMAGE: &str = "registry.example/towline:next";

pub(crate) fn agent_deployment() -> Value {
    object("apps/v1", "Deployment", AGENT_NAMESPACE, "towline-agent")
}

/// A node of the test's own that has Towline's image, and admits only restricted pods, in every
/// namespace.
pub(crate) struct Site {
    pub(crate) node: RealNode,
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
        let flag = format!(
            "--admission-control-config-file={}",
            folder.write("admission", admission.to_string())?
        );
        let node =
            RealNode::private(ControlPlane::private().api_server(Options::new().args([flag])))
                .await?;
        let mut lax = object("v1", "Pod", "default", "lax");
        lax["spec"] = json!({"containers": [{"name": "lax", "image": "lax"}]});
        let refusal = node
            .apply(&lax)
            .await
            .err()
            .context("an unrestricted pod was admitted")?;
        ensure!(
            refusal.to_string().contains("violates PodSecurity"),
            "{refusal}"
        );

        static IMAGE: OnceCell<Image> = OnceCell::const_new();
        node.load(
            IMAGE.get_or_try_init(Image::towline).await?,
            &[&default_image(), NEXT_IMAGE],
        )
        .await?;
        Ok(Self {
            kubeconfig: node.admin_kubeconfig("installer")?,
            node,
            folder,
        })
    }

    /// Installs or upgrades a release.
    pub(crate) async fn helm(
        &self,
        release: &str,
        chart: &str,
        namespace: &str,
        values: &Value,
    ) -> Result<()> {
        let args = [
            "upgrade",
            "--install",
            release,
            chart,
            "-n",
            namespace,
            "--create-namespace",
            "-f",
            "-",
        ];
        self.node
            .helm(&args)?
            .stdin(values.to_string())
            .ok()
            .await
            .map(drop)
    }

    /// The broker's chart as the release `towline`, behind the node's load balancer.
    pub(crate) async fn install_broker(&self, values: &Value) -> Result<()> {
        let mut values = values.clone();
        values["service"] = json!({"type": "LoadBalancer"});
        values["advertise"] = json!([self.broker_address(), "broker.example:7443"]);
        self.helm("towline", BROKER_CHART, "towline", &values)
            .await?;
        self.node.balance("towline", "towline-broker").await
    }

    pub(crate) fn broker_address(&self) -> String {
        self.node.load_balancer(7443).to_string()
    }

    /// Waits until kube-proxy leads to a broker's pod, which it learns of a moment after the pod is
    /// Ready.
    pub(crate) async fn wait_for_broker(&self) -> Result<()> {
        eventually("the load balancer", async || {
            let connecting = tokio::net::TcpStream::connect(self.broker_address());
            Ok(tokio::time::timeout(secs(1), connecting).await?.map(drop)?)
        })
        .await
    }

    pub(crate) fn exec(&self, pod: &Value, command: &[&str]) -> Result<Command> {
        let metadata = &pod["metadata"];
        let exec = [
            "exec",
            "-n",
            text(&metadata["namespace"]),
            text(&metadata["name"]),
            "--",
        ];
        Ok(self.node.kubectl(&exec)?.args(command))
    }

    pub(crate) async fn settled_pod(&self, namespace: &str, name: &str) -> Result<Value> {
        self.settled_pods(namespace, name).await.map(|[pod]| pod)
    }

    /// Waits until a Deployment has rolled out, and returns its pods.
    pub(crate) async fn settled_pods<const COUNT: usize>(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<[Value; COUNT]> {
        eventually(&format!("{name} to roll out"), async || {
            let live = self
                .node
                .get(&object("apps/v1", "Deployment", namespace, name))
                .await?;
            let status = &live["status"];
            ensure!(
                status["observedGeneration"] == live["metadata"]["generation"],
                "{status}"
            );
            ensure!(
                ["replicas", "updatedReplicas", "availableReplicas"]
                    .iter()
                    .all(|count| status[count] == COUNT),
                "{status}"
            );
            self.node
                .ready_pods(namespace, name)
                .await?
                .try_into()
                .ok()
                .context("too few or too many pods are ready")
        })
        .await
    }

    /// Returns the path of a copy of the admin.yaml that a broker's pod has in `folder`.
    pub(crate) async fn admin_config(&self, pod: &Value, folder: &str) -> Result<String> {
        let shown = self
            .exec(
                pod,
                &["/towline-broker", "show-admin", "--data-dir", folder],
            )?
            .ok()
            .await?;
        self.wait_for_broker().await?;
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
        let args = [
            "apply",
            cluster,
            "-f",
            "-",
            "--cluster",
            cluster,
            "--wait",
            "--timeout=60s",
        ];
        towline(&args)?.stdin(settings.to_string()).ok().await?;
        ensure!(
            self.node.get(&settings).await?["data"] == settings["data"],
            "the ConfigMap is not as delivered"
        );
        Ok(())
    }
}
