//! Runs the pods that have Towline's image as local processes, where the simulated node would only pretend.
//!
//! Each gets exactly its command, arguments, environment, mounted files and ServiceAccount token, on a read-only root,
//! so a wrong flag or a missing RBAC verb fails a test. It needs Linux with user namespaces. Pods share the host's
//! network and each has an address in 127.0.0.0/8, so they must listen on `$(POD_IP)`, and Services have no DNS names.
//!
//! ```ignore
//! let plane = ControlPlane::private().controllers().start().await?;
//! let pods = Pods::start(&plane)?;
//! let broker = pods.expose("towline", "towline-broker")?;
//! plane.helm(&["install", "towline-broker", "deploy/charts/towline-broker", /* ... */])?.ok().await?;
//! ```

mod container;
mod inputs;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use self::container::Container;
use crate::{
    Api, Command, ControlPlane, Port, node,
    objects::{object, text, uid},
    sandbox::{self, Folder, background},
};

const TICK: Duration = Duration::from_millis(250);

fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// Its processes are killed when it is dropped, and a failed test shows the end of each one's log.
pub struct Pods {
    tasks: Mutex<JoinSet<()>>,
    host: Arc<Host>,
}

struct Host {
    api: Api,
    api_server: SocketAddr,
    /// Holds a folder for each PersistentVolumeClaim.
    claims: Folder,
    /// By the pod's UID. Those of deleted pods stay, for their logs.
    containers: Mutex<BTreeMap<String, Arc<Container>>>,
}

impl Pods {
    /// `plane` must be private and have controllers. Call this before any such pod is made.
    pub fn start(plane: &ControlPlane) -> Result<Self> {
        let probe = sandbox::command("unshare").args(["--map-root-user", "--mount", "true"]).output();
        ensure!(
            probe.is_ok_and(|probe| probe.status.success()),
            "this test runs pods in user namespaces, and `unshare --map-root-user --mount true` fails here; \
             install util-linux and allow unprivileged user namespaces"
        );
        plane.node()?.leave_our_pods();
        let (api, claims) = (Api::clone(plane), Folder::new("claims")?);
        let host = Arc::new(Host { api, api_server: plane.address(), claims, containers: Mutex::default() });
        let pods = Self { tasks: Mutex::default(), host: host.clone() };
        let keep_tending = async move {
            loop {
                // Whatever went wrong, from a lost race to a stopped API server, a later round puts it right.
                let _ = host.tend().await;
                tokio::time::sleep(TICK).await;
            }
        };
        pods.tasks.lock().spawn_on(keep_tending, background().handle());
        Ok(pods)
    }

    /// A loopback address that leads to a Ready pod behind a Service's first port, as a load balancer's would. The
    /// Service need not exist yet.
    pub fn expose(&self, namespace: &str, service: &str) -> Result<SocketAddr> {
        let (port, api, service) =
            (Port::reserve()?, self.host.api.clone(), object("v1", "Service", namespace, service));
        let (address, listener) = (port.address(), std::net::TcpListener::bind(port.address())?);
        listener.set_nonblocking(true)?;
        let _runtime = background().enter();
        let listener = TcpListener::from_std(listener)?;
        self.tasks.lock().spawn(async move {
            let (_port, mut links) = (port, JoinSet::new());
            while let Ok((client, _)) = listener.accept().await {
                while links.try_join_next().is_some() {}
                links.spawn(forward(client, api.clone(), service.clone()));
            }
        });
        Ok(address)
    }

    /// The pods in `namespace` whose names start with `prefix`, that are Ready and not being deleted.
    pub async fn ready(&self, namespace: &str, prefix: &str) -> Result<Vec<Value>> {
        let mut pods = self.host.api.list("v1", "Pod", namespace).await?;
        pods.retain(|pod| is_ready(pod) && text(&pod["metadata"]["name"]).starts_with(prefix));
        Ok(pods)
    }

    /// What `kubectl exec` would run.
    pub fn exec(&self, pod: &Value, command: &[&str]) -> Result<Command> {
        self.container(pod)?.exec(command)
    }

    /// The body of the answer to a GET on the pod's port `metrics`.
    pub async fn get(&self, pod: &Value, path: &str) -> Result<String> {
        self.container(pod)?.get(port_of(pod, &"metrics".into())?, path).await
    }

    fn container(&self, pod: &Value) -> Result<Arc<Container>> {
        self.host.containers.lock().get(uid(pod)).cloned().context("that pod does not run here")
    }

    /// The logs of every pod so far whose name starts with `prefix`.
    pub fn logs(&self, prefix: &str) -> String {
        let containers = self.host.containers.lock();
        containers.values().filter(|container| container.name.starts_with(prefix)).map(|found| found.logs()).collect()
    }
}

impl Drop for Pods {
    fn drop(&mut self) {
        self.tasks.lock().abort_all();
        // Here, and not in the task, so that the logs go to this test's output.
        for container in std::mem::take(&mut *self.host.containers.lock()).into_values() {
            container.discard();
        }
    }
}

impl Host {
    async fn tend(&self) -> Result<()> {
        let mut pods = self.api.list("v1", "Pod", "").await?;
        pods.retain(|pod| node::has_our_image(pod) && pod["spec"]["nodeName"] == node::NAME);
        for (id, container) in self.containers.lock().iter() {
            if !pods.iter().any(|pod| uid(pod) == id) {
                container.kill();
            }
        }
        let mut outcome = Ok(());
        for pod in &pods {
            outcome = outcome.and(self.tend_pod(pod).await);
        }
        outcome
    }

    async fn tend_pod(&self, pod: &Value) -> Result<()> {
        let known = self.containers.lock().get(uid(pod)).cloned();
        if !pod["metadata"]["deletionTimestamp"].is_null() {
            let has_stopped = known.is_none_or(|container| container.stop());
            return if has_stopped { node::finalise(&self.api, pod).await } else { Ok(()) };
        }
        let container = match known {
            Some(container) => container,
            None => Arc::new(Container::new(pod)?),
        };
        self.containers.lock().insert(uid(pod).to_owned(), container.clone());
        let status = container.tend(self, pod).await;
        if !node::covers(&pod["status"], &status) {
            self.api.patch_status(pod, status).await?;
        }
        Ok(())
    }
}

fn is_ready(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null()
        && items(&pod["status"]["conditions"]).iter().any(|found| found["type"] == "Ready" && found["status"] == "True")
}

/// A port of the pod's container, by name or number.
fn port_of(pod: &Value, port: &Value) -> Result<u16> {
    let named = items(&pod["spec"]["containers"][0]["ports"]).iter().find(|found| found["name"] == *port);
    let number = named.map_or(port, |found| &found["containerPort"]).as_u64();
    Ok(number.with_context(|| format!("the container has no port {port}"))?.try_into()?)
}

async fn forward(mut client: TcpStream, api: Api, service: Value) -> Result<()> {
    let service = api.get(&service).await?;
    let pods = api.list("v1", "Pod", text(&service["metadata"]["namespace"])).await?;
    let is_selected = |pod: &Value| node::covers(&pod["metadata"]["labels"], &service["spec"]["selector"]);
    let ready: Vec<_> = pods.iter().filter(|pod| is_ready(pod) && is_selected(pod)).collect();
    let pod = fastrand::choice(ready).context("no pod is ready")?;
    let ip = text(&pod["status"]["podIP"]).parse()?;
    let mut server =
        TcpStream::connect(SocketAddr::new(ip, port_of(pod, &service["spec"]["ports"][0]["targetPort"])?)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)?)
}
