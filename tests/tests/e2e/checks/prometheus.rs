//! A member with a real Prometheus behind a Service, which scrapes a number that the test sets.
//!
//! An API server proxies to no loopback address. So this one sends all that is meant for pods down
//! a tunnel, as with Konnectivity, and the tunnel leads to Prometheus whatever address is named.

use std::net::SocketAddr;

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpStream, UnixListener, UnixStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;
use towline_tests::{Port, Process, Reply, WebServer, prelude::*};

pub(super) const NAMESPACE: &str = "monitoring";
pub(super) const SERVICE: &str = "monitoring/prometheus:9090";
/// The range is reserved for documentation, and nothing dials it.
const POD_IP: &str = "192.0.2.10";

pub(super) struct Monitored {
    pub(super) fleet: Fleet,
    exporter: WebServer,
    _prometheus: Process,
    _tunnel: AbortOnDropHandle<()>,
    _port: Port,
    _folder: Folder,
}

impl Monitored {
    /// Prometheus has no series called `errors` yet.
    pub(super) async fn start() -> Result<Self> {
        let folder = Folder::new("prometheus")?;
        let exporter = WebServer::start().await?;
        let port = Port::reserve()?;
        let scrape =
            json!({"job_name": "app", "static_configs": [{"targets": [exporter.address()]}]});
        let config = json!({"global": {"scrape_interval": "200ms"}, "scrape_configs": [scrape]});
        let flags = [
            format!(
                "--config.file={}",
                folder.write("config", config.to_string())?
            ),
            format!("--web.listen-address={}", port.address()),
        ];
        let program = component("prometheus")?;
        let prometheus = Process::spawn("prometheus", program, Options::new().args(flags))?;

        let socket = folder.file("tunnel");
        let tunnel = tokio::spawn(accept(UnixListener::bind(&socket)?, port.address()));
        let connection =
            json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": socket}}});
        let egress = json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": connection}],
        });
        let egress = folder.write("egress", egress.to_string())?;
        let options = Options::new().args([format!("--egress-selector-config-file={egress}")]);
        let plane = ControlPlane::private().api_server(options).start().await?;
        publish(&plane).await?;
        let monitored = Self {
            fleet: Fleet::on(&[plane]).await?,
            exporter,
            _prometheus: prometheus,
            _tunnel: AbortOnDropHandle::new(tunnel),
            _port: port,
            _folder: folder,
        };
        monitored.wait_for("vector(1)", "1").await?;
        Ok(monitored)
    }

    /// Returns once Prometheus has this value for `errors`.
    pub(super) async fn set_errors(&self, value: &str) -> Result<()> {
        let reply = Reply::ok(format!("errors {value}\n"));
        let reply = reply.header("content-type", "text/plain; version=0.0.4");
        self.exporter.answer("/metrics", reply);
        self.wait_for("errors", value).await
    }

    async fn wait_for(&self, query: &str, value: &str) -> Result<()> {
        let proxy = format!("/api/v1/namespaces/{NAMESPACE}/services/prometheus:9090/proxy");
        let path = format!("{proxy}/api/v1/query?query={query}");
        eventually("Prometheus to have the value", async || {
            let answer: Value = serde_json::from_str(&self.fleet.plane().get_text(&path).await?)?;
            ensure!(answer["data"]["result"][0]["value"][1] == value, "{answer}");
            Ok(())
        })
        .await
    }
}

/// Makes the Service, with the pod that its endpoint must name.
async fn publish(plane: &ControlPlane) -> Result<()> {
    plane.create_namespace(NAMESPACE).await?;
    let named = |kind| object("v1", kind, NAMESPACE, "prometheus");
    let mut pod = named("Pod");
    pod["spec"] = json!({"containers": [{"name": "main", "image": "prometheus"}]});
    plane.apply(&pod).await?;
    let status = json!({"podIP": POD_IP, "podIPs": [{"ip": POD_IP}]});
    plane.patch_status(&pod, status).await?;

    let ports = json!([{"port": 9090}]);
    let mut service = named("Service");
    service["spec"] = json!({"ports": ports});
    plane.apply(&service).await?;
    let target = json!({"kind": "Pod", "namespace": NAMESPACE, "name": "prometheus"});
    let mut endpoints = named("Endpoints");
    endpoints["subsets"] =
        json!([{"addresses": [{"ip": POD_IP, "targetRef": target}], "ports": ports}]);
    plane.apply(&endpoints).await.map(drop)
}

async fn accept(listener: UnixListener, prometheus: SocketAddr) {
    // A connection that fails is the API server's to report.
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        connections.spawn(connect(socket, prometheus));
        while connections.try_join_next().is_some() {}
    }
}

/// Answers one CONNECT.
async fn connect(socket: UnixStream, prometheus: SocketAddr) -> Result<()> {
    let mut socket = BufReader::new(socket);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(socket.read_line(&mut head).await? > 0, "it has closed");
    }
    let mut upstream = TcpStream::connect(prometheus).await?;
    socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut socket, &mut upstream).await?;
    Ok(())
}
