//! Starts a control plane: its certificates, and the flags of etcd and the API server.

use std::{
    cell::RefCell,
    net::Ipv4Addr,
    sync::{Arc, Weak},
};

use anyhow::Result;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    ADMISSION_POLICIES_SINCE, BETA_ADMISSION_API, ControlPlane, MASTERS, client, minor_version,
};
use crate::{
    Authority, Command, Options, Port, Process, component, kubernetes::audit, node::Node,
    sandbox::Folder,
};

/// See [`ControlPlane::private`].
#[derive(Default)]
#[must_use]
pub struct PlaneBuilder {
    controllers: bool,
    scheduler: bool,
    production: bool,
    api_server: Options,
    for_pods: Option<PodAddresses>,
}

/// Where the pods of a real node reach the API server.
#[derive(Clone, Copy)]
struct PodAddresses {
    host: Ipv4Addr,
    service: Ipv4Addr,
}

impl PlaneBuilder {
    /// Adds the controller manager and a simulated node, without which no workload becomes ready
    /// and no namespace finishes deleting.
    pub fn controllers(mut self) -> Self {
        self.controllers = true;
        self
    }

    /// Adds the controller manager and the real scheduler, and runs pods on the nodes that the test makes.
    pub fn scheduler(mut self) -> Self {
        self.scheduler = true;
        self.controllers()
    }

    /// For measuring: etcd syncs every write, and there is no audit log.
    pub fn production(mut self) -> Self {
        self.production = true;
        self
    }

    pub fn api_server(mut self, options: Options) -> Self {
        self.api_server = options;
        self
    }

    pub async fn start(self) -> Result<Arc<ControlPlane>> {
        let slot = acquire_slot().await?;
        self.launch(Some(slot)).await
    }

    /// With controllers and no node. Its kubeconfigs name `host`, so that they also work on a node.
    pub(in crate::kubernetes) async fn for_real_node(
        mut self,
        host: Ipv4Addr,
        service: Ipv4Addr,
    ) -> Result<Arc<ControlPlane>> {
        self.for_pods = Some(PodAddresses { host, service });
        self.controllers().launch(None).await
    }

    pub(super) async fn launch(
        self,
        slot: Option<Arc<SemaphorePermit<'static>>>,
    ) -> Result<Arc<ControlPlane>> {
        let folder = Folder::new("plane")?;
        let authority = Authority::new("kubernetes")?;
        let port = Port::reserve()?;
        let etcd_ports = [Port::reserve()?, Port::reserve()?];
        let serving = match self.for_pods {
            Some(PodAddresses { host, service }) => {
                authority.server_for(&["127.0.0.1", &host.to_string(), &service.to_string()])?
            }
            None => authority.server()?,
        };
        let host = self
            .for_pods
            .map_or(Ipv4Addr::LOCALHOST, |addresses| addresses.host);
        folder.write("ca.crt", authority.pem())?;
        folder.write("tls.crt", serving.certificate)?;
        folder.write("tls.key", serving.key)?;
        let accounts = rcgen::KeyPair::generate()?;
        folder.write("accounts.key", accounts.serialize_pem())?;
        folder.write("accounts.pub", accounts.public_key_pem())?;

        let etcd = self.etcd(&folder, &etcd_ports).await?;
        let api_server = self
            .kube_apiserver(&folder, &authority, &port, &etcd_ports[0])
            .await?;
        let mut plane = ControlPlane {
            node: None,
            controllers: None,
            scheduler: None,
            api_server,
            etcd,
            api: client(&authority, &port, "rig:admin", MASTERS)?,
            authority,
            admin_kubeconfig: String::new(),
            server: format!("https://{host}:{}", port.number()),
            port,
            _etcd_ports: etcd_ports,
            folder,
            _slot: slot,
        };
        plane.admin_kubeconfig = plane.kubeconfig_in("rig:admin", Some(MASTERS))?;
        plane.start_api_server().await?;
        plane.bind_admins().await?;
        let node_client = client(&plane.authority, &plane.port, "rig:node", MASTERS)?;
        if self.scheduler {
            plane.node = Some(Node::kubelets(node_client));
            plane.scheduler = Some(plane.kube_scheduler()?);
        } else if self.controllers && self.for_pods.is_none() {
            plane.node = Some(Node::start(node_client).await?);
        }
        if self.controllers {
            plane.controllers = Some(plane.kube_controller_manager().await?);
        }
        Ok(Arc::new(plane))
    }

    async fn etcd(&self, folder: &Folder, [clients, peers]: &[Port; 2]) -> Result<Process> {
        let program = component("etcd")?;
        let mut flags = vec![
            ("--data-dir", folder.file("etcd")),
            ("--listen-client-urls", format!("http://{clients}")),
            ("--advertise-client-urls", format!("http://{clients}")),
            ("--listen-peer-urls", format!("http://{peers}")),
            ("--initial-advertise-peer-urls", format!("http://{peers}")),
            ("--initial-cluster", format!("default=http://{peers}")),
        ];
        if !self.production {
            // Not every release has the flag, or lists it in its help; an unknown one fails even
            // beside --version.
            let probe = Command::new(&program)
                .args(["--unsafe-no-fsync", "--version"])
                .output()
                .await?;
            if probe.code == Some(0) {
                flags.push(("--unsafe-no-fsync", "true".into()));
            }
        }
        let etcd = Process::new("etcd", program, flags, Options::new())?.quiet();
        etcd.start()?;
        etcd.wait_until_serving(async || {
            Ok(tokio::net::TcpStream::connect(clients.address())
                .await
                .map(drop)?)
        })
        .await?;
        Ok(etcd)
    }

    async fn kube_apiserver(
        &self,
        folder: &Folder,
        authority: &Authority,
        port: &Port,
        etcd: &Port,
    ) -> Result<Process> {
        let mut flags = vec![
            ("--etcd-servers", format!("http://{etcd}")),
            ("--bind-address", "127.0.0.1".into()),
            ("--secure-port", port.number().to_string()),
            ("--tls-cert-file", folder.file("tls.crt")),
            ("--tls-private-key-file", folder.file("tls.key")),
            ("--client-ca-file", folder.file("ca.crt")),
            ("--authorization-mode", "RBAC".into()),
            ("--service-account-key-file", folder.file("accounts.pub")),
            (
                "--service-account-signing-key-file",
                folder.file("accounts.key"),
            ),
            (
                "--service-account-issuer",
                "https://kubernetes.default.svc".into(),
            ),
            ("--service-cluster-ip-range", "10.96.0.0/16".into()),
            // For webhooks and API services, dial endpoints, of which there are none, and never a
            // cluster IP, which might be a real host on this machine's network.
            ("--enable-aggregator-routing", "true".into()),
            ("--allow-privileged", "true".into()),
        ];
        if minor_version().await? < ADMISSION_POLICIES_SINCE {
            flags.extend([
                ("--feature-gates", "ValidatingAdmissionPolicy=true".into()),
                ("--runtime-config", format!("{BETA_ADMISSION_API}=true")),
            ]);
        }
        match self.for_pods {
            Some(PodAddresses { host, .. }) => {
                let identity = authority.client("rig:api-server", Some(MASTERS))?;
                flags.extend([
                    ("--advertise-address", host.to_string()),
                    (
                        "--kubelet-client-certificate",
                        folder.write("kubelet-client.crt", identity.certificate)?,
                    ),
                    (
                        "--kubelet-client-key",
                        folder.write("kubelet-client.key", identity.key)?,
                    ),
                    ("--kubelet-preferred-address-types", "InternalIP".into()),
                ]);
            }
            None => flags.extend([
                ("--advertise-address", "127.0.0.1".into()),
                // The reconciler refuses a loopback address.
                ("--endpoint-reconciler-type", "none".into()),
            ]),
        }
        if !self.production {
            flags.extend([
                (
                    "--audit-policy-file",
                    folder.write("audit-policy.yaml", audit::POLICY)?,
                ),
                ("--audit-log-path", folder.write("audit.log", "")?),
                // In megabytes. A rotation would lose the readers' offsets.
                ("--audit-log-maxsize", "100000".into()),
            ]);
        }
        Ok(Process::new(
            "kube-apiserver",
            component("kube-apiserver")?,
            flags,
            self.api_server.clone(),
        )?
        .quiet())
    }
}

/// Bounds the tests that hold private planes. A test, which is a thread, needs one slot however
/// many planes it starts, so tests cannot deadlock on a second.
async fn acquire_slot() -> Result<Arc<SemaphorePermit<'static>>> {
    static SLOTS: Semaphore = Semaphore::const_new(3);
    thread_local!(static HELD: RefCell<Weak<SemaphorePermit<'static>>> = const { RefCell::new(Weak::new()) });
    if let Some(slot) = HELD.with_borrow(Weak::upgrade) {
        return Ok(slot);
    }
    let permit = SLOTS.acquire().await?;
    let slot = HELD
        .with_borrow(Weak::upgrade)
        .unwrap_or_else(|| Arc::new(permit));
    HELD.set(Arc::downgrade(&slot));
    Ok(slot)
}
