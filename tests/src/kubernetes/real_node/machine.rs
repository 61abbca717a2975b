//! The namespaces in which containerd, the kubelet and kube-proxy run. `boot.sh` is their inside.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{NAME, network::Subnet, volumes};
use crate::{Command, Options, Process, component, sandbox::Folder};

const COMPONENTS: [&str; 7] = [
    "containerd",
    "runc",
    "cni-plugins",
    "kubelet",
    "kube-proxy",
    "nft",
    "ip",
];
/// Ids 0 to 65534: the most that 65,536 subordinate ids leave room for.
const IDS: u64 = 65_535;
/// Below the ids that some programs read as negative, and far above those that systems hand out.
const ID_CEILING: u64 = 1 << 30;

/// All that runs in it ends when it is dropped.
pub(super) struct Machine {
    pub(super) process: Process,
    folder: Folder,
}

impl Machine {
    /// `kubeconfig` and `client_ca` are contents: how the node reaches its API server, and whom the
    /// kubelet serves.
    pub(super) async fn boot(subnet: Subnet, kubeconfig: &str, client_ca: &str) -> Result<Self> {
        let folder = Folder::new("node")?;
        folder.write("boot.sh", include_str!("boot.sh"))?;
        folder.write("containerd.toml", include_str!("containerd.toml"))?;
        folder.write("cni/pods.conflist", subnet.cni_config().to_string())?;
        folder.write("network", subnet.node_end())?;
        folder.write("kubelet.json", kubelet_config().to_string())?;
        folder.write("kubeconfig", kubeconfig)?;
        folder.write("ca.crt", client_ca)?;
        folder.write("volumes", volumes::paths().collect::<Vec<_>>().join("\n"))?;
        fs::create_dir(folder.file("components"))?;
        for name in COMPONENTS {
            symlink(
                fs::canonicalize(component(name)?)?,
                folder.file(&format!("components/{name}")),
            )?;
        }

        let first_uid = first_spare_id("uid_map")?;
        let first_gid = first_spare_id("gid_map")?;
        let options = Options::new()
            .args([
                "--mount",
                "--wd",
                &folder.file(""),
                "bash",
                "boot.sh",
                "stage",
            ])
            .args([first_uid.to_string(), first_gid.to_string()])
            .env("NODE_NAME", NAME)
            .env("NODE_IP", subnet.node());
        let process = Process::spawn("the node", "unshare".into(), options)?;
        process
            .wait_until_serving(async || Ok(fs::metadata(folder.file("unshared")).map(drop)?))
            .await?;
        let pid = process.pid()?;
        fs::write(
            format!("/proc/{pid}/uid_map"),
            format!("0 {first_uid} {IDS}"),
        )
        .context("cannot map user ids")?;
        fs::write(
            format!("/proc/{pid}/gid_map"),
            format!("0 {first_gid} {IDS}"),
        )
        .context("cannot map group ids")?;
        subnet.attach(pid).await?;
        folder.write("attached", "")?;
        process
            .wait_until_serving(
                async || Ok(fs::metadata(folder.file("containerd.sock")).map(drop)?),
            )
            .await?;
        Ok(Self { process, folder })
    }

    /// containerd's client, for the kubelet's images.
    pub(super) fn ctr(&self, args: &[&str]) -> Result<Command> {
        let program = fs::canonicalize(component("containerd")?)?.with_file_name("ctr");
        let socket = self.folder.file("containerd.sock");
        Ok(Command::new(program)
            .args(["--address", &socket, "--namespace", "k8s.io"])
            .args(args))
    }

    /// Where the kubelet keeps the logs of containers.
    pub(super) fn pod_logs(&self) -> PathBuf {
        self.folder.path().join("pods")
    }
}

/// The first of the ids that the node gets, from the highest that this program may hand out.
fn first_spare_id(map: &str) -> Result<u64> {
    let ranges = fs::read_to_string(format!("/proc/self/{map}"))?;
    let first = ranges.lines().find_map(|line| {
        let numbers: Vec<u64> = line
            .split_whitespace()
            .filter_map(|word| word.parse().ok())
            .collect();
        let [start, _, count] = numbers[..] else {
            return None;
        };
        let first = ID_CEILING.min(start + count).checked_sub(IDS)?;
        // Never 0, which may be the host's root.
        (first >= start.max(1)).then_some(first)
    });
    first.with_context(|| {
        format!("a real node needs {IDS} spare ids in a row, and /proc/self/{map} has:\n{ranges}")
    })
}

fn kubelet_config() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/node/containerd.sock",
        "authentication": {"x509": {"clientCAFile": "/run/node/ca.crt"}},
        "podLogsDir": "/run/node/pods",
        "volumePluginDir": "/var/lib/volume-plugins",
        "resolvConf": "",
        // What an unprivileged root cannot do.
        "featureGates": {"KubeletInUserNamespace": true},
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "makeIPTablesUtilChains": false,
        "localStorageCapacityIsolation": false,
        // The host's swap, disk and memory are not the node's concern.
        "failSwapOn": false,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%"},
    })
}
