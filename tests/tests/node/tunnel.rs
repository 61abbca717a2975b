//! kubectl's logs, exec, attach, cp and port-forward, through the tunnel to a container.

use std::fs;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use towline_tests::{Running, endpoint::Endpoint, prelude::*, real_node::BUSYBOX};

const POD: &str = "app";

/// An editor with a kubeconfig from `towline kubeconfig`, who may do anything in the fleet's
/// namespace.
struct User {
    kubeconfig: String,
    folder: Folder,
}

impl User {
    async fn of(fleet: &Fleet) -> Result<Self> {
        let binding = [
            "create",
            "rolebinding",
            "tunnel",
            "--clusterrole=admin",
            "--group=towline:default:editor",
        ];
        fleet
            .plane()
            .kubectl(&binding)?
            .args(["-n", &fleet.namespace])
            .ok()
            .await?;
        let token = fleet.client.access_token("default", "editor").await?;
        let printed = fleet
            .broker
            .cli_as(&token, &["kubeconfig", "eu-1", "-n", &fleet.namespace])?
            .ok()
            .await?;
        let folder = Folder::new("kube")?;
        let user = Self {
            kubeconfig: folder.write("config", printed)?,
            folder,
        };
        eventually("the role binding to count", async || {
            user.kubectl(&["get", "pods"])?.ok().await
        })
        .await?;
        Ok(user)
    }

    fn kubectl(&self, args: &[&str]) -> Result<Command> {
        let command = Command::new(component("kubectl")?).env("KUBECONFIG", &self.kubeconfig);
        Ok(command
            .env("KUBECACHEDIR", self.folder.file("cache"))
            .current_dir(self.folder.path())
            .args(args))
    }

    fn token(&self) -> Result<String> {
        Endpoint::from_kubeconfig(&self.kubeconfig)?
            .token
            .context("the kubeconfig has no token")
    }
}

/// Its first container echoes on port 8080 and logs what /tmp/log gets. The second echoes to
/// whoever attaches.
async fn start_pod(node: &RealNode, namespace: &str) -> Result<()> {
    let script = "nc -ll -p 8080 -e cat & echo the first line >/tmp/log; tail -f /tmp/log";
    let listens = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    let mut pod = object("v1", "Pod", namespace, POD);
    pod["metadata"]["annotations"] = json!({"kubectl.kubernetes.io/default-container": "main"});
    pod["spec"] = json!({"containers": [
        {"name": "main", "image": BUSYBOX, "command": ["sh", "-c", script], "readinessProbe": listens},
        {"name": "echo", "image": BUSYBOX, "command": ["cat"], "stdin": true, "stdinOnce": true},
    ]});
    node.apply(&pod).await?;
    eventually("the pod", async || {
        node.ready_pods(namespace, POD)
            .await?
            .pop()
            .context("it is not ready")
    })
    .await?;
    Ok(())
}

/// The streams that the API server has open to the kubelet.
async fn open_streams(node: &RealNode) -> Result<u32> {
    let metrics = node.get_text("/metrics").await?;
    let is_stream = |line: &&str| {
        let has = |name: &&str| line.contains(&format!("subresource=\"{name}\""));
        line.starts_with("apiserver_longrunning_requests{")
            && ["log", "exec", "attach", "portforward"].iter().any(has)
    };
    metrics
        .lines()
        .filter(is_stream)
        .map(|line| Ok(line.rsplit(' ').next().unwrap_or(line).parse::<u32>()?))
        .sum()
}

#[tokio::test]
async fn kubectl_reaches_a_container_until_its_token_is_revoked() -> Result<()> {
    let node = RealNode::shared().await?;
    let fleet = node.fleet().await?;
    let user = User::of(&fleet).await?;
    start_pod(&node, &fleet.namespace).await?;

    let mut logs = user.kubectl(&["logs", "-f", POD])?.spawn()?;
    logs.wait_for("the first line").await?;
    assert_eq!(user.kubectl(&["logs", POD])?.ok().await?, "the first line");
    user.kubectl(&[
        "exec",
        POD,
        "--",
        "sh",
        "-c",
        "echo the second line >>/tmp/log",
    ])?
    .ok()
    .await?;
    logs.wait_for("the second line").await?;

    runs_commands(&user).await.context("exec, attach and cp")?;
    let mut open = vec![logs];
    for over_websocket in ["true", "false"] {
        open.push(
            forwards_a_port(&user, over_websocket)
                .await
                .context("port-forward")?,
        );
    }
    let mut asleep = user
        .kubectl(&[
            "exec",
            POD,
            "--",
            "sh",
            "-c",
            "echo asleep; sleep 600",
            "a-password",
        ])?
        .spawn()?;
    asleep.wait_for("asleep").await?;
    open.push(asleep);
    assert!(open_streams(&node).await? >= 4);

    fleet.broker.revoke(&user.token()?).await?;
    for command in open {
        command.wait().await?;
    }
    eventually("the streams to end", async || {
        let in_agent = fleet
            .agent()
            .telemetry
            .metrics()
            .await?
            .sum("towline_tunnel_open_requests", &[]);
        let in_api_server = open_streams(&node).await?;
        ensure!(
            in_agent == Some(0.0) && in_api_server == 0,
            "{in_agent:?} and {in_api_server} are open"
        );
        Ok(())
    })
    .await?;

    fleet.broker.terminate().await?;
    fleet.broker.restart().await?;
    let events = fleet.cli(&["events"])?.ok().await?;
    assert!(
        events.contains("/pods/app/exec: 101") && !events.contains("a-password"),
        "{events}"
    );
    Ok(())
}

async fn runs_commands(user: &User) -> Result<()> {
    // More than every window on the way, in both directions at once.
    let input = noise(6 << 20);
    let echoed = user
        .kubectl(&["exec", "-i", POD, "--", "cat"])?
        .stdin(input.clone())
        .ok()
        .await?;
    ensure!(
        echoed == input,
        "{} of {} bytes came back",
        echoed.len(),
        input.len()
    );
    user.kubectl(&["exec", POD, "--", "sh", "-c", "absent"])?
        .exits(127)
        .await?
        .complains_of(&["absent: not found"])?;
    assert_eq!(
        user.kubectl(&["attach", "-i", "-q", POD, "-c", "echo"])?
            .stdin("knock")
            .ok()
            .await?,
        "knock"
    );

    let content: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..))
        .take(3 << 20)
        .collect();
    user.folder.write("sent", &content)?;
    user.kubectl(&["cp", "sent", &format!("{POD}:/tmp/blob")])?
        .ok()
        .await?;
    user.kubectl(&["cp", &format!("{POD}:/tmp/blob"), "fetched"])?
        .ok()
        .await?;
    ensure!(
        fs::read(user.folder.file("fetched"))? == content,
        "the copy differs"
    );
    Ok(())
}

/// Without WebSocket, kubectl upgrades to SPDY.
async fn forwards_a_port(user: &User, over_websocket: &str) -> Result<Running> {
    let command = user.kubectl(&["port-forward", "--address", "127.0.0.1", POD, ":8080"])?;
    let mut forwarding = command
        .env("KUBECTL_PORT_FORWARD_WEBSOCKETS", over_websocket)
        .spawn()?;
    let said = forwarding.wait_for("-> 8080").await?.stdout;
    let mut socket =
        TcpStream::connect(said.split_whitespace().nth(2).context("no address")?).await?;
    for message in ["ping".into(), noise(60_000)] {
        let mut echo = vec![0; message.len()];
        socket.write_all(message.as_bytes()).await?;
        timeout(WAIT_TIMEOUT, socket.read_exact(&mut echo)).await??;
        ensure!(echo == message.as_bytes(), "the echo differs");
    }
    Ok(forwarding)
}
