//! A real node for a [`ControlPlane`]: the scheduler, the kubelet, kube-proxy, containerd and runc.
//!
//! ```ignore
//! let node = RealNode::shared().await?;
//! let fleet = node.fleet().await?;
//! fleet.deliver("app", &[running(&fleet.namespace, "web", "httpd -f -p 8080")]).await?;
//! ```
//!
//! Its root is an unprivileged user outside, and it has no cgroups and no route out, so it can
//! change nothing on the host. The test program must run under `scripts/isolate`. It can then dial
//! the node and its pods, and pods reach the rig's servers at [`for_pods`]. There is no cluster
//! DNS, and limits on CPU and memory are not enforced.

mod image;
mod logs;
mod machine;
mod network;
mod volumes;

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, SocketAddr},
    ops::Deref,
    sync::Arc,
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

pub use self::{
    image::Image,
    network::{GATEWAY, for_pods},
};
use self::{logs::Logs, machine::Machine, network::Subnet};
use crate::{
    Broker, ControlPlane, Fleet, Options, PlaneBuilder, Process,
    host::{panics, process::tail},
    kubernetes::plane::MASTERS,
    objects::{deployment, object, text},
    sandbox::Folder,
};

pub const NAME: &str = "real";

/// Every real node has this image: see [`Image::busybox`]. Its user is 65532, and by default it
/// sleeps.
pub const BUSYBOX: &str = "localhost/busybox:1";
/// As `containerd.toml` names it.
const PAUSE: &str = "localhost/pause:1";

/// The address of the Service `kubernetes`.
const API_SERVICE: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 1);

/// A Deployment of one busybox container, which runs a shell script and is given a second to stop.
pub fn running(namespace: &str, name: &str, script: &str) -> Value {
    let mut running = deployment(namespace, name, BUSYBOX);
    let pod = &mut running["spec"]["template"]["spec"];
    pod["containers"][0]["command"] = json!(["sh", "-c", script]);
    pod["terminationGracePeriodSeconds"] = 1.into();
    running
}

/// Starts a broker whose tokens and configurations name an address that both pods and the test can
/// reach.
pub async fn broker() -> Result<Broker> {
    let broker = Broker::prepare(Options::new())?;
    broker
        .set_options(Options::new().args([format!("--advertise={}", for_pods(broker.address()))]));
    broker.restart().await?;
    Ok(broker)
}

/// One test's hold on a node. It dereferences to the node's control plane.
///
/// Dropping it fails the test if a container has logged a panic.
pub struct RealNode(Arc<Parts>);

struct Parts {
    // Fields drop in this order: clients before their servers.
    logs: Logs,
    machine: Machine,
    _scheduler: Process,
    plane: Arc<ControlPlane>,
    subnet: Subnet,
    /// The names of the logs whose panic has failed a test already.
    reported: Mutex<BTreeSet<String>>,
}

impl RealNode {
    /// The one that all tests share, for a test that stays in namespaces and names of its own.
    pub async fn shared() -> Result<Self> {
        static SHARED: OnceCell<Arc<Parts>> = OnceCell::const_new();
        let parts = SHARED
            .get_or_try_init(|| Parts::start(ControlPlane::private()))
            .await?;
        Ok(Self(parts.clone()))
    }

    /// One for this test alone, which ends when it is dropped.
    pub async fn private(plane: PlaneBuilder) -> Result<Self> {
        Ok(Self(Parts::start(plane).await?))
    }

    /// A new broker, an agent of `eu-1` that runs as a process beside the node, and a namespace.
    pub async fn fleet(&self) -> Result<Fleet> {
        Fleet::on(std::slice::from_ref(&self.0.plane)).await
    }

    pub async fn load(&self, image: &Image, names: &[&str]) -> Result<()> {
        self.0.load(image, names).await
    }

    /// The address at which [`Self::balance`] will serve a Service's `port`, to the test and to
    /// every node.
    pub fn load_balancer(&self, port: u16) -> SocketAddr {
        SocketAddr::from((self.0.subnet.load_balancer(), port))
    }

    /// Gives a Service of type LoadBalancer its address, as a cloud would. kube-proxy does the
    /// rest.
    pub async fn balance(&self, namespace: &str, service: &str) -> Result<()> {
        let status = json!({"loadBalancer": {"ingress": [{"ip": self.0.subnet.load_balancer()}]}});
        self.patch_status(&object("v1", "Service", namespace, service), status)
            .await
            .map(drop)
    }

    /// The pods in `namespace` whose names start with `prefix`, that are Ready and not being
    /// deleted.
    pub async fn ready_pods(&self, namespace: &str, prefix: &str) -> Result<Vec<Value>> {
        let mut pods = self.list("v1", "Pod", namespace).await?;
        pods.retain(|pod| {
            let metadata = &pod["metadata"];
            is_ready(pod)
                && metadata["deletionTimestamp"].is_null()
                && text(&metadata["name"]).starts_with(prefix)
        });
        Ok(pods)
    }

    /// All that the containers of `namespace` have logged, deleted ones included.
    pub fn logs(&self, namespace: &str) -> Result<String> {
        let prefix = format!("{namespace}_");
        Ok(self
            .0
            .logs
            .read()?
            .into_iter()
            .filter(|log| log.name.starts_with(&prefix))
            .map(|log| log.text)
            .collect())
    }
}

impl Parts {
    async fn start(builder: PlaneBuilder) -> Result<Arc<Self>> {
        network::require_isolation().await?;
        let plane = builder.for_real_node(GATEWAY, API_SERVICE).await?;
        let scheduler = plane.kube_scheduler()?;

        let subnet = Subnet::next()?;
        let kubeconfig = std::fs::read_to_string(plane.kubeconfig_in("rig:node", Some(MASTERS))?)?;
        let machine = Machine::boot(subnet, &kubeconfig, &plane.ca()).await?;
        let logs = Logs::follow(machine.pod_logs());
        let parts = Self {
            logs,
            machine,
            _scheduler: scheduler,
            plane,
            subnet,
            reported: Mutex::default(),
        };
        parts
            .load(&Image::busybox(&[]).await?, &[BUSYBOX, PAUSE])
            .await?;
        volumes::provide(&parts.plane).await?;
        parts.admit_pods().await?;
        Ok(Arc::new(parts))
    }

    async fn admit_pods(&self) -> Result<()> {
        let node = object("v1", "Node", "", NAME);
        let is_up = async || {
            let live = self.plane.get(&node).await?;
            ensure!(
                is_ready(&live),
                "the node is not Ready: {}",
                live["status"]["conditions"]
            );
            Ok(())
        };
        self.machine.process.wait_until_serving(is_up).await?;
        // Admission taints each new node as not ready, and the rig's planes run no controller that
        // would undo it.
        self.plane
            .patch(&node, json!({"spec": {"taints": null}}))
            .await
            .map(drop)
    }

    async fn load(&self, image: &Image, names: &[&str]) -> Result<()> {
        let folder = Folder::new("archive")?;
        let archive = image.archive(names, &folder).await?;
        self.machine
            .ctr(&["images", "import", "--snapshotter", "native", &archive])?
            .ok()
            .await
            .map(drop)
    }
}

/// Of a pod or a node.
fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

impl Deref for RealNode {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.0.plane
    }
}

impl Drop for RealNode {
    fn drop(&mut self) {
        let logs = self.0.logs.read().expect("files that are open can be read");
        for log in &logs {
            // The test harness shows this only if the test fails.
            eprint!("{}", tail(&log.name, &log.text));
        }
        for log in &logs {
            if let Some(panic) = panics::find(&log.text)
                && self.0.reported.lock().insert(log.name.clone())
            {
                panics::fail(&log.name, &panic);
            }
        }
    }
}
