//! One pod's process: its private root, its restarts, its probes, and the status that follows from them.

use std::{
    fs,
    net::Ipv4Addr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    Host,
    inputs::{Inputs, expand},
    items, port_of,
};
use crate::{Command, Options, Process, executable, objects::text, sandbox::Folder, secs, towline::telemetry};

const PROGRAMS: [&str; 4] = ["towline", "towline-agent", "towline-broker", "towline-operator"];
const RESTART_DELAY: Duration = secs(1);

/// Takes the root, pairs of what to mount and where, `--`, variables, `--`, and the command. Every step is an `exec`,
/// so signals reach the program. The libraries are there because the programs under test are not static.
const ENTER: &str = r#"set -eu
root=$1; shift
PATH=$PATH:/usr/sbin:/sbin
mount --bind "$root" "$root"
for folder in /lib /lib64 /usr/lib /usr/lib64 /dev /proc; do
  if [ -d $folder ]; then mkdir -p "$root$folder"; mount --rbind $folder "$root$folder"; fi
done
while [ "$1" != -- ]; do mount --bind "$1" "$root$2"; shift 2; done
shift
mount -o remount,bind,ro "$root"
for word; do
  shift
  if [ "$word" = -- ] && [ -z "${entered:-}" ]; then entered=1; set -- "$@" "$(command -v chroot)" "$root"
  else set -- "$@" "$word"; fi
done
exec env -i "$@""#;

pub(super) struct Container {
    pub(super) name: String,
    ip: Ipv4Addr,
    state: Mutex<State>,
    root: Folder,
    scratch: Folder,
}

#[derive(Default)]
struct State {
    process: Option<Process>,
    /// The arguments of `unshare`, up to the command.
    entry: Vec<String>,
    starts: u32,
    ended: Option<Instant>,
    stopping: bool,
    problem: String,
    /// Deployments count `minReadySeconds` from here.
    ready_since: Option<String>,
}

impl Container {
    pub(super) fn new(pod: &Value) -> Result<Self> {
        let ip = Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
        let name = text(&pod["metadata"]["name"]).to_owned();
        Ok(Self { name, ip, state: Mutex::default(), root: Folder::new("root")?, scratch: Folder::new("scratch")? })
    }

    /// Refreshes the mounted files, starts the process if it is due, and returns the pod's status.
    pub(super) async fn tend(&self, host: &Host, pod: &Value) -> Value {
        let inputs = Inputs { host, pod, ip: self.ip, root: &self.root, scratch: &self.scratch };
        let mounts = inputs.mount().await;
        let waiting = if self.is_running() {
            None
        } else if self.is_backing_off() {
            Some(("CrashLoopBackOff", "back-off restarting failed container".to_owned()))
        } else {
            let problem = self.start(&inputs, mounts).await.err().map(|error| format!("{error:#}"));
            self.state.lock().problem = problem.clone().unwrap_or_default();
            problem.map(|problem| ("CreateContainerConfigError", problem))
        };
        let ready = waiting.is_none() && self.probe(pod).await.is_ok();
        self.status(pod, waiting, ready)
    }

    fn is_running(&self) -> bool {
        self.state.lock().process.as_ref().is_some_and(|process| process.pid().is_ok())
    }

    fn is_backing_off(&self) -> bool {
        let mut state = self.state.lock();
        state.starts > 0 && state.ended.get_or_insert_with(Instant::now).elapsed() < RESTART_DELAY
    }

    async fn start(&self, inputs: &Inputs<'_>, mounts: Result<Vec<[String; 2]>>) -> Result<()> {
        let spec = &inputs.pod["spec"];
        ensure!(
            items(&spec["containers"]).len() == 1 && spec["initContainers"].is_null(),
            "the rig runs one container"
        );
        let (mut mounts, variables) = (mounts?, inputs.variables().await?);
        for name in PROGRAMS {
            if let Ok(program) = executable(name) {
                fs::File::options().create(true).append(true).open(self.root.file(name))?;
                mounts.push([program.display().to_string(), format!("/{name}")]);
            }
        }
        let container = &spec["containers"][0];
        ensure!(!container["command"].is_null(), "the pod names no command");
        let words = items(&container["command"]).iter().chain(items(&container["args"]));
        let command: Vec<_> = words.map(|word| expand(text(word), &variables)).collect();
        let is_wildcard = |word: &String| ["0.0.0.0:", "[0.0.0.0]:", "[::]:"].iter().any(|any| word.contains(any));
        ensure!(
            !command.iter().chain(variables.values()).any(is_wildcard),
            "pods share the host's network here, so they must listen on $(POD_IP); the broker's chart has listenIP"
        );

        let mut entry = Vec::from(["--map-root-user", "--mount", "sh", "-c", ENTER, "pod"].map(String::from));
        entry.push(self.root.path().display().to_string());
        entry.extend(mounts.into_iter().flatten().chain(["--".into()]));
        entry.extend(variables.iter().map(|(name, value)| format!("{name}={value}")).chain(["--".into()]));
        let options = Options::new().args(&entry).args(command);
        let mut state = self.state.lock();
        ensure!(!state.stopping, "the pod is stopping");
        match &state.process {
            Some(process) => {
                process.set_options(options);
                process.start()?;
            }
            None => state.process = Some(Process::spawn(&format!("pod {}", self.name), "unshare".into(), options)?),
        }
        (state.entry, state.starts, state.ended) = (entry, state.starts + 1, None);
        Ok(())
    }

    /// Every probe must pass, so that a wrong liveness probe shows too.
    async fn probe(&self, pod: &Value) -> Result<()> {
        let probes =
            ["startupProbe", "livenessProbe", "readinessProbe"].map(|name| &pod["spec"]["containers"][0][name]);
        for probe in probes.into_iter().filter(|probe| !probe.is_null()) {
            let target = &probe["httpGet"];
            self.get(port_of(pod, &target["port"])?, text(&target["path"])).await?;
        }
        Ok(())
    }

    /// The body of the answer, which must be a 200.
    pub(super) async fn get(&self, port: u16, path: &str) -> Result<String> {
        let (status, body) = timeout(secs(5), telemetry::get((self.ip, port).into(), path)).await??;
        ensure!(status == 200, "{path} answered {status}: {body}");
        Ok(body)
    }

    fn status(&self, pod: &Value, waiting: Option<(&str, String)>, ready: bool) -> Value {
        let (mut state, created) = (self.state.lock(), &pod["metadata"]["creationTimestamp"]);
        state.ready_since = ready.then(|| state.ready_since.take().unwrap_or_else(now));
        let condition = |kind, holds| {
            let since = state.ready_since.as_deref().unwrap_or(text(created));
            json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": since})
        };
        let container = &pod["spec"]["containers"][0];
        json!({
            "phase": if state.starts == 0 { "Pending" } else { "Running" },
            "podIP": self.ip.to_string(),
            "startTime": created,
            "conditions": [
                condition("PodScheduled", true),
                condition("Initialized", true),
                condition("ContainersReady", ready),
                condition("Ready", ready),
            ],
            "containerStatuses": [{
                "name": container["name"],
                "image": container["image"],
                "imageID": "",
                "ready": ready,
                "restartCount": state.starts.saturating_sub(1),
                "state": match waiting {
                    Some((reason, message)) => json!({"waiting": {"reason": reason, "message": message}}),
                    None => json!({"running": {"startedAt": created}}),
                },
            }],
        })
    }

    /// Sends SIGTERM, once, and returns whether the process has ended.
    pub(super) fn stop(&self) -> bool {
        let mut state = self.state.lock();
        let is_first = !std::mem::replace(&mut state.stopping, true);
        state.process.as_ref().is_none_or(|process| {
            if is_first { process.signal(Signal::SIGTERM).is_err() } else { process.pid().is_err() }
        })
    }

    pub(super) fn kill(&self) {
        self.state.lock().process.iter().for_each(Process::kill);
    }

    /// Kills the process for good, and prints what a failed test should show.
    pub(super) fn discard(&self) {
        let mut state = self.state.lock();
        (state.stopping, state.process) = (true, None);
        if !state.problem.is_empty() {
            eprintln!("---- pod {} could not start: {}", self.name, state.problem);
        }
    }

    pub(super) fn exec(&self, command: &[&str]) -> Result<Command> {
        let state = self.state.lock();
        state.process.as_ref().context("the pod has not started")?.pid()?;
        Ok(Command::new("unshare").args(&state.entry).args(command))
    }

    pub(super) fn logs(&self) -> String {
        self.state.lock().process.as_ref().map(Process::logs).unwrap_or_default()
    }
}

fn now() -> String {
    humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string()
}
