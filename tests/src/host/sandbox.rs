//! Holds every process and file that the rig makes, so that none outlives this program, however it
//! ends.
//!
//! Children join one process group, and files go under one folder. A watchdog shell waits for its
//! standard input to close, which the kernel does even after `kill -9`, and then kills the group
//! and removes the folder.

use std::{
    env,
    ffi::OsStr,
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::runtime::Runtime;

/// The removal is retried because a process may still write between its signal and its death.
const WATCHDOG: &str = r#"trap '' HUP INT TERM
read -r _
kill -s KILL -- "-$1"
for _ in 1 2 3; do rm -rf "$2" && break; sleep 1; done"#;

struct Sandbox {
    root: PathBuf,
    group: i32,
    /// The watchdog, then an idle process that keeps the group in being while it has no other
    /// member.
    guards: Mutex<[Child; 2]>,
}

static SANDBOX: LazyLock<Sandbox> =
    LazyLock::new(|| open().expect("the rig needs a temporary folder and `sh`"));

fn open() -> Result<Sandbox> {
    let shell = |script: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", script, "towline-rig"]).process_group(0);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
    };
    let root = tempfile::Builder::new().prefix("towline-").tempdir()?;
    let leader = shell("read -r _").spawn()?;
    let group = i32::try_from(leader.id())?;
    let watchdog = shell(WATCHDOG)
        .arg(group.to_string())
        .arg(root.path())
        .spawn()?;
    Ok(Sandbox {
        root: root.keep(),
        group,
        guards: Mutex::new([watchdog, leader]),
    })
}

/// Cleans up now and waits for it, where a program should be seen to leave nothing behind. The rig
/// is unusable after.
pub(crate) fn close() {
    for guard in SANDBOX.guards.lock().iter_mut() {
        // Waiting closes the standard input first. It fails only if the guard is gone already.
        let _ = guard.wait();
    }
}

/// A command whose process dies with this program, and that the user's own settings cannot send
/// elsewhere.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.process_group(SANDBOX.group).stdin(Stdio::null());
    for (name, _) in env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if ["TOWLINE_", "OTEL_", "TRACEPARENT", "KUBE", "ETCD_"]
            .iter()
            .any(|prefix| upper.starts_with(prefix))
            || upper.ends_with("_PROXY")
        {
            command.env_remove(name);
        }
    }
    command
}

/// Runs what must outlive one test's runtime, or keep going while a test blocks.
pub(crate) fn background() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Runtime::new().expect("the rig needs threads"));
    &RUNTIME
}

/// A DNS label that no other call in this program returns, for objects on a shared control plane.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A temporary folder, removed when dropped.
pub struct Folder(TempDir);

impl Folder {
    pub fn new(purpose: &str) -> Result<Self> {
        Ok(Self(
            tempfile::Builder::new()
                .prefix(&format!("{purpose}-"))
                .tempdir_in(&SANDBOX.root)?,
        ))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The path of a file in the folder, as text because it mostly becomes an argument.
    pub fn file(&self, name: &str) -> String {
        self.path().join(name).display().to_string()
    }

    /// Writes a file, with any folders that it needs, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<String> {
        let path = self.file(name);
        fs::create_dir_all(Path::new(&path).parent().context("a file needs a name")?)?;
        fs::write(&path, content).with_context(|| format!("cannot write {path}"))?;
        Ok(path)
    }
}
