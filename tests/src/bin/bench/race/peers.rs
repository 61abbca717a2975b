//! Starts another project's agent between a hub and a member, with its rate limits lifted.

use std::path::{Path, PathBuf};

use towline_tests::{Port, Process, prelude::*};

const CLUSTER: &str = "member";
const KARMADA_NAMESPACE: &str = "karmada-es-member";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Peer {
    Karmada,
    Ocm,
}

impl Peer {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Karmada => "Karmada",
            Self::Ocm => "OCM",
        }
    }

    /// The API version, kind and namespace of its Works on the hub.
    pub(super) fn works(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Karmada => ("work.karmada.io/v1alpha1", "Work", KARMADA_NAMESPACE),
            Self::Ocm => (
                "work.open-cluster-management.io/v1",
                "ManifestWork",
                CLUSTER,
            ),
        }
    }

    /// As its hub's controllers, which do not run here, would have written it.
    pub(super) fn work(self, manifest: &Value) -> Value {
        let (api_version, kind, namespace) = self.works();
        let mut manifest = manifest.clone();
        let name = text(&manifest["metadata"]["name"]).to_owned();
        let mut work = object(api_version, kind, namespace, &name);
        match self {
            Self::Karmada => {
                work["metadata"]["labels"] = json!({"work.karmada.io/permanent-id": name});
                work["metadata"]["finalizers"] = json!(["karmada.io/execution-controller"]);
                manifest["metadata"]["labels"] =
                    json!({"karmada.io/managed": "true", "work.karmada.io/permanent-id": name});
                manifest["metadata"]["annotations"] = json!({
                    "work.karmada.io/name": name,
                    "work.karmada.io/namespace": namespace,
                    "resourcetemplate.karmada.io/generation": "1",
                });
            }
            Self::Ocm if manifest["kind"] == "Deployment" => {
                let namespace = &manifest["metadata"]["namespace"];
                work["spec"]["manifestConfigs"] = json!([{
                    "resourceIdentifier": {"group": "apps", "resource": "deployments", "namespace": namespace, "name": name},
                    "feedbackRules": [{"type": "WellKnownStatus"}],
                    "feedbackScrapeType": "Watch",
                }]);
            }
            Self::Ocm => {}
        }
        work["spec"]["workload"] = json!({"manifests": [manifest]});
        work
    }

    pub(super) async fn start(
        self,
        program: PathBuf,
        crds: &Path,
        hub: &ControlPlane,
        member: &ControlPlane,
    ) -> Result<Process> {
        hub.create_namespace(self.works().2).await?;
        let hub_config = hub.admin_kubeconfig("peer")?;
        let member_config = member.admin_kubeconfig("peer")?;
        let unlimited = |apis: [&str; 2]| {
            apis.map(|api| [format!("--{api}-qps=9999"), format!("--{api}-burst=9999")])
                .concat()
        };
        let options = Options::new();
        if self == Self::Ocm {
            install(crds, hub).await?;
            install(crds, member).await?;
            member.create_namespace(CLUSTER).await?;
            let options = options
                .args([
                    "agent",
                    "--agent-id=bench",
                    "--disable-leader-election",
                    "--workload-agent-workers=32",
                ])
                .args([
                    format!("--spoke-cluster-name={CLUSTER}"),
                    format!("--namespace={CLUSTER}"),
                ])
                .args([
                    format!("--listen={}", Port::reserve()?),
                    format!("--kubeconfig={member_config}"),
                ])
                .args([format!("--workload-source-config={hub_config}")])
                .args(unlimited(["kube-api", "hub-kube-api"]));
            return Process::spawn(self.name(), program, options);
        }
        hub.apply(&cluster_api()).await?;
        install(crds, hub).await?;
        for namespace in ["karmada-system", "karmada-cluster"] {
            hub.create_namespace(namespace).await?;
        }
        let options = options
            .args([
                "--leader-elect=false",
                "--report-secrets=None",
                "--concurrent-work-syncs=32",
            ])
            .args(["--metrics-bind-address=0", "--health-probe-bind-address=0"])
            .args(["--rate-limiter-qps=9999", "--rate-limiter-bucket-size=9999"])
            .args([
                format!("--cluster-name={CLUSTER}"),
                format!("--karmada-kubeconfig={hub_config}"),
            ])
            .args([format!("--kubeconfig={member_config}")])
            .args(unlimited(["kube-api", "cluster-api"]));
        let agent = Process::spawn(self.name(), program, options)?;
        // It does nothing for a Cluster that the hub's controller has not claimed.
        let cluster = object("cluster.karmada.io/v1alpha1", "Cluster", "", CLUSTER);
        let claim = json!({"metadata": {"finalizers": ["karmada.io/cluster-controller"]}});
        eventually("the agent to register", async || {
            hub.patch(&cluster, claim.clone()).await
        })
        .await?;
        Ok(agent)
    }
}

async fn install(crds: &Path, plane: &ControlPlane) -> Result<()> {
    plane
        .kubectl(&["create", "--recursive", "-f", &crds.to_string_lossy()])?
        .ok()
        .await?;
    plane
        .kubectl(&["wait", "crd", "--all", "--for=condition=Established"])?
        .ok()
        .await
        .map(drop)
}

/// Karmada serves this from an API server of its own. A CRD stands in, which spares the hub that
/// process.
fn cluster_api() -> Value {
    let mut crd = object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "",
        "clusters.cluster.karmada.io",
    );
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    crd["spec"] = json!({
        "group": "cluster.karmada.io",
        "names": {"kind": "Cluster", "plural": "clusters"},
        "scope": "Cluster",
        "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
    });
    crd
}
