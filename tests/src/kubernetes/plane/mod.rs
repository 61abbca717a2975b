//! A real Kubernetes control plane on loopback: etcd, the API server and, if asked, controllers and
//! a simulated node.
//!
//! Use [`ControlPlane::shared`] for a test that stays in namespaces and names of its own. One that
//! stops a component, or changes what every client sees (webhooks, API services, nodes), needs
//! [`ControlPlane::private`].

mod builder;

use std::{net::SocketAddr, ops::Deref, sync::Arc};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::sync::{OnceCell, SemaphorePermit};

pub use self::builder::PlaneBuilder;
use crate::{
    Api, Audit, Authority, Command, Options, Port, Process, component, eventually,
    net::pki::Dialer,
    node::Node,
    objects::{namespace, object, text},
    sandbox::{Folder, unique},
};

const NO_CONTROLLERS: &str =
    "this plane has no controllers; start it with ControlPlane::private().controllers()";

/// Administrators by a role binding. Unlike `system:masters`, they are authorised and queued like
/// any real client.
const ADMINS: &str = "rig:admins";
pub(super) const MASTERS: &str = "system:masters";

/// Before this minor version, admission policies are in beta, and off unless asked for.
const ADMISSION_POLICIES_SINCE: u32 = 30;
const BETA_ADMISSION_API: &str = "admissionregistration.k8s.io/v1beta1";

/// It dereferences to an administrator's [`Api`].
pub struct ControlPlane {
    // Fields drop in this order: clients before their servers, and the folder last.
    node: Option<Node>,
    controllers: Option<Process>,
    scheduler: Option<Process>,
    api_server: Process,
    etcd: Process,
    api: Api,
    authority: Authority,
    admin_kubeconfig: String,
    /// The URL in its kubeconfigs.
    server: String,
    port: Port,
    _etcd_ports: [Port; 2],
    folder: Folder,
    _slot: Option<Arc<SemaphorePermit<'static>>>,
}

async fn minor_version() -> Result<u32> {
    static MINOR: OnceCell<u32> = OnceCell::const_new();
    let ask = async || {
        let said = Command::new(component("kube-apiserver")?)
            .args(["--version"])
            .ok()
            .await?;
        let minor = said.split('.').nth(1).and_then(|minor| minor.parse().ok());
        minor.with_context(|| format!("kube-apiserver gives its version as {said:?}"))
    };
    MINOR.get_or_try_init(ask).await.copied()
}

fn client(authority: &Authority, port: &Port, user: &str, group: &str) -> Result<Api> {
    let identity = authority.client(user, Some(group))?;
    Ok(Api::new(Dialer::new(
        port.address(),
        &authority.pem(),
        Some(&identity),
        "http/1.1",
    )?))
}

impl ControlPlane {
    /// Plane 0 or 1 of the two that all tests share. Both have controllers and a node.
    pub async fn shared(index: usize) -> Result<Arc<Self>> {
        static PLANES: [OnceCell<Arc<ControlPlane>>; 2] = [const { OnceCell::const_new() }; 2];
        let cell = PLANES
            .get(index)
            .context("there are only two shared planes")?;
        cell.get_or_try_init(|| Self::private().controllers().launch(None))
            .await
            .cloned()
    }

    /// A plane for one test: `ControlPlane::private().controllers().start().await?`.
    pub fn private() -> PlaneBuilder {
        PlaneBuilder::default()
    }

    /// The `apiVersion` of admission policies and their bindings.
    pub async fn admission_api(&self) -> Result<&'static str> {
        let is_beta = minor_version().await? < ADMISSION_POLICIES_SINCE;
        Ok(if is_beta {
            BETA_ADMISSION_API
        } else {
            "admissionregistration.k8s.io/v1"
        })
    }

    /// The API server's address, for a relay to stand in front of.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Creates a namespace that no other test uses, and returns its name.
    pub async fn new_namespace(&self) -> Result<String> {
        let name = unique("test");
        self.create_namespace(&name).await?;
        Ok(name)
    }

    /// `kubectl`, as an administrator.
    pub fn kubectl(&self, args: &[&str]) -> Result<Command> {
        let command = Command::new(component("kubectl")?).env("KUBECONFIG", &self.admin_kubeconfig);
        Ok(command
            .env("KUBECACHEDIR", self.folder.file("kubectl-cache"))
            .args(args))
    }

    /// `helm`, as an administrator, in the root of the checkout and with none of the user's
    /// settings.
    pub fn helm(&self, args: &[&str]) -> Result<Command> {
        let mut command =
            Command::new(component("helm")?).env("KUBECONFIG", &self.admin_kubeconfig);
        let homes = [
            "HELM_CACHE_HOME",
            "HELM_CONFIG_HOME",
            "HELM_DATA_HOME",
            "KUBECACHEDIR",
        ];
        for home in homes {
            command = command.env(home, self.folder.file("helm"));
        }
        Ok(command.current_dir(crate::repository()).args(args))
    }

    /// Everybody's requests from now on.
    pub fn audit(&self) -> Result<Audit> {
        Audit::from_now(self.folder.file("audit.log"), None)
    }

    /// One user's requests from now on.
    pub fn audit_of(&self, user: &str) -> Result<Audit> {
        Audit::from_now(self.folder.file("audit.log"), Some(user))
    }

    /// A client with the same standing as an agent's default user.
    pub fn api_as(&self, user: &str) -> Result<Api> {
        client(&self.authority, &self.port, user, ADMINS)
    }

    /// The path of a kubeconfig for a cluster administrator called `user`.
    pub fn admin_kubeconfig(&self, user: &str) -> Result<String> {
        self.kubeconfig_in(user, Some(ADMINS))
    }

    /// The path of a kubeconfig for a user who may do only what the test's own role bindings allow.
    pub fn user_kubeconfig(&self, user: &str) -> Result<String> {
        self.kubeconfig_in(user, None)
    }

    /// The path of a kubeconfig for a ServiceAccount, which is created if it is absent.
    pub async fn service_account_kubeconfig(&self, namespace: &str, name: &str) -> Result<String> {
        let account = self
            .apply(&object("v1", "ServiceAccount", namespace, name))
            .await?;
        let request =
            json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}});
        let granted = self
            .post(&format!("{}/token", self.path(&account).await?), &request)
            .await?;
        self.kubeconfig(json!({"token": text(&granted["status"]["token"])}))
    }

    /// Kills the API server. etcd keeps the data.
    pub fn stop_api_server(&self) {
        self.api_server.kill();
    }

    /// Starts the API server on the same port, and waits until it is ready.
    pub async fn start_api_server(&self) -> Result<()> {
        self.api_server.start()?;
        self.api_server
            .wait_until_serving(async || {
                self.get_text("/readyz").await?;
                // Made by a loop that readiness does not wait for.
                self.get(&namespace("kube-system")).await?;
                self.get(&namespace("default")).await.map(drop)
            })
            .await
    }

    /// Copies etcd's files, for [`Self::restore_etcd`].
    pub async fn back_up_etcd(&self) -> Result<()> {
        self.etcd.pause()?;
        Command::new("cp")
            .args([
                "-pR",
                &self.folder.file("etcd"),
                &self.folder.file("etcd-backup"),
            ])
            .ok()
            .await?;
        self.etcd.resume()
    }

    /// Stops the API server and etcd, and starts them again from the copy.
    pub async fn restore_etcd(&self) -> Result<()> {
        self.api_server.kill();
        self.etcd.kill();
        std::fs::remove_dir_all(self.folder.file("etcd"))?;
        std::fs::rename(self.folder.file("etcd-backup"), self.folder.file("etcd"))?;
        self.etcd.start()?;
        self.start_api_server().await
    }

    pub fn api_server(&self) -> &Process {
        &self.api_server
    }

    /// Freezes the controller manager, so that no workload's status follows its spec.
    pub fn pause_controllers(&self) -> Result<()> {
        self.controllers.as_ref().context(NO_CONTROLLERS)?.pause()
    }

    pub fn resume_controllers(&self) -> Result<()> {
        self.controllers.as_ref().context(NO_CONTROLLERS)?.resume()
    }

    pub(crate) fn node(&self) -> Result<&Node> {
        self.node.as_ref().context(NO_CONTROLLERS)
    }

    pub(super) fn ca(&self) -> String {
        self.authority.pem()
    }

    pub(super) fn kubeconfig_in(&self, user: &str, group: Option<&str>) -> Result<String> {
        let identity = self.authority.client(user, group)?;
        self.kubeconfig(json!({
            "client-certificate-data": BASE64_STANDARD.encode(identity.certificate),
            "client-key-data": BASE64_STANDARD.encode(identity.key),
        }))
    }

    fn kubeconfig(&self, credential: Value) -> Result<String> {
        let cluster = json!({
            "server": self.server,
            "certificate-authority-data": BASE64_STANDARD.encode(self.authority.pem()),
        });
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "member", "cluster": cluster}],
            "users": [{"name": "member", "user": credential}],
            "contexts": [{"name": "member", "context": {"cluster": "member", "user": "member"}}],
            "current-context": "member",
        });
        self.folder
            .write(&unique("kubeconfig"), format!("{config:#}"))
    }

    async fn bind_admins(&self) -> Result<()> {
        let rbac = "rbac.authorization.k8s.io";
        let mut binding = object(
            &format!("{rbac}/v1"),
            "ClusterRoleBinding",
            "",
            "rig-admins",
        );
        binding["roleRef"] =
            json!({"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"});
        binding["subjects"] = json!([{"apiGroup": rbac, "kind": "Group", "name": ADMINS}]);
        self.apply(&binding).await?;
        let probe = self.api_as("rig:probe")?;
        eventually("the role binding to count", async || {
            probe.get(&namespace("default")).await
        })
        .await
        .map(drop)
    }

    pub(in crate::kubernetes) fn kube_scheduler(&self) -> Result<Process> {
        let flags = vec![
            (
                "--kubeconfig",
                self.kubeconfig_in("rig:scheduler", Some(MASTERS))?,
            ),
            ("--secure-port", "0".into()),
            ("--leader-elect", "false".into()),
            ("--kube-api-qps", "500".into()),
            ("--kube-api-burst", "1000".into()),
        ];
        let name = "kube-scheduler";
        let process = Process::new(name, component(name)?, flags, Options::new())?.quiet();
        process.start()?;
        Ok(process)
    }

    async fn kube_controller_manager(&self) -> Result<Process> {
        let flags = vec![
            (
                "--kubeconfig",
                self.kubeconfig_in("rig:controllers", Some(MASTERS))?,
            ),
            ("--secure-port", "0".into()),
            ("--leader-elect", "false".into()),
            (
                "--service-account-private-key-file",
                self.folder.file("accounts.key"),
            ),
            ("--root-ca-file", self.folder.file("ca.crt")),
            // The default is a folder under /usr, which it would create.
            (
                "--flex-volume-plugin-dir",
                self.folder.file("volume-plugins"),
            ),
            // It would take a node without a kubelet's heartbeats for dead, and evict its pods.
            ("--controllers", "*,-node-lifecycle-controller".into()),
            // At the default of 20 a second, the tests on a shared plane would queue behind each
            // other.
            ("--kube-api-qps", "500".into()),
            ("--kube-api-burst", "1000".into()),
            ("--horizontal-pod-autoscaler-sync-period", "2s".into()),
        ];
        let name = "kube-controller-manager";
        let process = Process::new(name, component(name)?, flags, Options::new())?.quiet();
        process.start()?;
        let first_work = object("v1", "ServiceAccount", "default", "default");
        process
            .wait_until_serving(async || self.get(&first_work).await.map(drop))
            .await?;
        Ok(process)
    }
}

impl Deref for ControlPlane {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}
