//! The real node itself.

use std::{env, fs, net::SocketAddr};

use tokio::net::TcpStream;
use towline_tests::{
    Process,
    prelude::*,
    real_node::{BUSYBOX, running},
};

/// The test that others here run in a program of its own.
const STARTS_A_POD: &str = "rig::a_delivered_pod_serves_from_its_volume_behind_a_service";

async fn only_pod(node: &RealNode, namespace: &str, name: &str) -> Result<Value> {
    eventually("a ready pod", async || {
        node.ready_pods(namespace, name)
            .await?
            .pop()
            .context("there is none")
    })
    .await
}

#[tokio::test]
async fn a_delivered_pod_serves_from_its_volume_behind_a_service() -> Result<()> {
    let node = RealNode::shared().await?;
    let fleet = node.fleet().await?;
    let ns = &fleet.namespace;
    let mut claim = object("v1", "PersistentVolumeClaim", ns, "pages");
    claim["spec"] =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let mut web = running(
        ns,
        "web",
        "echo started >>/pages/index.html && httpd -f -p 8080 -h /pages",
    );
    let pod = &mut web["spec"]["template"]["spec"];
    pod["securityContext"] = json!({"fsGroup": 65532});
    pod["volumes"] = json!([{"name": "pages", "persistentVolumeClaim": {"claimName": "pages"}}]);
    pod["containers"][0]["volumeMounts"] = json!([{"name": "pages", "mountPath": "/pages"}]);
    let mut service = service(ns, "web", "ClusterIP");
    service["spec"]["ports"][0]["targetPort"] = 8080.into();
    fleet.apply("web", &[&claim, &web, &service]).await?;

    let first = only_pod(&node, ns, "web").await?;
    let address = SocketAddr::new(text(&first["status"]["podIP"]).parse()?, 8080);
    eventually("the pod to listen", async || {
        Ok(TcpStream::connect(address).await?)
    })
    .await?;
    node.delete(&first).await?;
    node.wait_until_gone(&first).await?;

    let url = format!(
        "http://{}",
        text(&node.get(&service).await?["spec"]["clusterIP"])
    );
    eventually("the next pod to serve what the first wrote", async || {
        let page = node
            .kubectl(&[
                "exec",
                "-n",
                ns,
                "deployment/web",
                "--",
                "wget",
                "-qO-",
                &url,
            ])?
            .ok()
            .await?;
        ensure!(page == "started\nstarted", "{page}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_panic_in_a_pod_fails_the_test_and_nothing_of_the_node_is_left() -> Result<()> {
    let node = RealNode::private(ControlPlane::private()).await?;
    let mut pod = object("v1", "Pod", "default", "brief");
    let script = "echo \"thread 'main' panicked at a.rs:1:1:\" >&2";
    let container = json!({"name": "main", "image": BUSYBOX, "command": ["sh", "-c", script]});
    pod["spec"] = json!({"restartPolicy": "Never", "containers": [container]});
    node.apply(&pod).await?;
    node.wait_for_field(&pod, "/status/phase", "Succeeded")
        .await?;
    node.delete(&pod).await?;
    node.wait_until_gone(&pod).await?;

    let marker = format!("left-behind-{}", noise(12));
    node.apply(&running(
        "default",
        "sleeper",
        &format!("sleep 600; echo {marker}"),
    ))
    .await?;
    only_pod(&node, "default", "sleeper").await?;
    let owners = async || {
        let processes = Command::new("ps")
            .args(["-A", "-ww", "-o", "uid=,args="])
            .ok()
            .await?;
        let marked = processes.lines().filter(|line| line.contains(&marker));
        anyhow::Ok(
            marked
                .filter_map(|line| line.split_whitespace().next())
                .map(str::to_owned)
                .collect::<Vec<_>>(),
        )
    };
    let before = owners().await?;
    assert!(
        !before.is_empty() && before.iter().all(|uid| uid != "0" && uid != "65532"),
        "{before:?}"
    );
    assert!(!fs::read_to_string("/proc/self/mounts")?.contains("/run/node"));

    let failure = std::thread::spawn(move || drop(node))
        .join()
        .err()
        .context("the panic went unnoticed")?;
    let complaint = failure
        .downcast_ref::<String>()
        .context("the failure has no message")?;
    assert!(
        complaint.starts_with("default_brief_") && complaint.contains("a.rs:1:1"),
        "{complaint}"
    );
    eventually("the node's processes to end", async || {
        owners().await?.is_empty().then_some(()).context("one runs")
    })
    .await
}

/// The ids and names of all processes that descend from `ancestor`.
async fn descendants(ancestor: u32) -> Result<Vec<(String, String)>> {
    let table = Command::new("ps")
        .args(["-A", "-o", "ppid=,pid=,comm="])
        .ok()
        .await?;
    let rows: Vec<Vec<_>> = table
        .lines()
        .map(|line| line.split_whitespace().collect())
        .collect();
    let mut parents = vec![ancestor.to_string()];
    let mut found = Vec::new();
    while let Some(parent) = parents.pop() {
        for row in rows.iter().filter(|row| row[0] == parent) {
            parents.push(row[1].to_owned());
            found.push((row[1].to_owned(), row[2..].concat()));
        }
    }
    Ok(found)
}

#[tokio::test]
async fn nothing_of_a_node_outlives_a_killed_test_program() -> Result<()> {
    let folder = Folder::new("killed")?;
    let this_program = env::current_exe()?.display().to_string();
    let options = Options::new()
        .args([&this_program, "--exact", STARTS_A_POD])
        .env("TMPDIR", folder.file(""));
    let program = Process::spawn(
        "the test program",
        repository().join("scripts/isolate"),
        options,
    )?;
    let started = within(2 * WAIT_TIMEOUT, "a container", async || {
        let started = descendants(program.pid()?).await?;
        ensure!(
            started.iter().any(|(_, name)| name == "containerd-shim"),
            "only these run: {started:?}"
        );
        Ok(started)
    })
    .await?;

    program.kill();
    eventually("the clean-up", async || {
        for (pid, name) in &started {
            // An orphan that has ended stays listed, without a command line, where nothing reaps
            // it.
            ensure!(
                fs::read(format!("/proc/{pid}/cmdline"))
                    .unwrap_or_default()
                    .is_empty(),
                "{name} still runs"
            );
        }
        ensure!(
            fs::read_dir(folder.path())?.next().is_none(),
            "files are left"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn no_node_starts_on_a_network_that_is_not_the_rigs() -> Result<()> {
    let elsewhere = Command::new("unshare")
        .args(["--net"])
        .args([env::current_exe()?])
        .args(["--exact", STARTS_A_POD]);
    let output = elsewhere.exits(101).await?;
    assert!(
        output
            .stdout
            .contains("a real node needs a network of its own"),
        "{output}"
    );
    Ok(())
}
