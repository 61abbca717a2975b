//! Starts kubectl for one cluster. The token is in its environment, and in no file or argument.

use std::{
    fs, io,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::AsyncWriteExt,
    process::{ChildStderr, ChildStdin, ChildStdout, Command},
};
use towline_common::runtime::net::tunnel::Destination;

use crate::commands::kubeconfig::Access;

const CREDENTIAL_VARIABLE: &str = "TOWLINE_KUBECTL_CREDENTIAL";
const CREDENTIAL_VERSION: &str = "client.authentication.k8s.io/v1";
/// The most that is kept in memory of one cluster's output.
pub(super) const MAX_OUTPUT_BYTES: usize = 256 << 20;

/// Why a cluster's answer is missing, or not whole. Its names follow in the message.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("kubectl is not on the PATH; install it")]
    NotInstalled,
    #[error("cannot run kubectl ({0})")]
    Io(#[from] io::Error),
    #[error("kubectl failed ({0})")]
    Exited(ExitStatus),
    #[error("stopped after the --timeout of {0:?}")]
    TimedOut(Duration),
    #[error("the answer is over {} MiB; ask for less", MAX_OUTPUT_BYTES >> 20)]
    TooLarge,
    #[error("the answer is not JSON")]
    NotJson,
}

/// What the runs on all clusters have in common.
pub(super) struct Launcher {
    pub(super) access: Access,
    /// For the kubeconfigs.
    pub(super) folder: TempDir,
    pub(super) words: Vec<String>,
    /// Each run gets all of it.
    pub(super) input: Vec<u8>,
    pub(super) timeout: Option<Duration>,
}

impl Launcher {
    /// `read` must read both streams to their ends. If this is dropped, kubectl is killed.
    pub(super) async fn run(
        &self,
        destination: &Destination,
        read: impl AsyncFnOnce(ChildStdout, ChildStderr) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let running = self.run_to_end(destination, read);
        let Some(limit) = self.timeout else {
            return running.await;
        };
        let outcome = tokio::time::timeout(limit, running).await;
        outcome.unwrap_or(Err(Failure::TimedOut(limit)))
    }

    async fn run_to_end(
        &self,
        destination: &Destination,
        read: impl AsyncFnOnce(ChildStdout, ChildStderr) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let started = self.command(destination)?.spawn();
        let mut child = started.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Failure::NotInstalled,
            _ => Failure::Io(error),
        })?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            return Err(io::Error::from(io::ErrorKind::BrokenPipe).into());
        };
        tokio::try_join!(self.feed(stdin), read(stdout, stderr))?;
        match child.wait().await? {
            status if status.success() => Ok(()),
            status => Err(Failure::Exited(status)),
        }
    }

    async fn feed(&self, mut stdin: ChildStdin) -> Result<(), Failure> {
        match stdin.write_all(&self.input).await {
            // kubectl has ended without reading it all, and says why itself.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    fn command(&self, destination: &Destination) -> io::Result<Command> {
        let user = json!({"exec": {
            "apiVersion": CREDENTIAL_VERSION,
            "command": "printenv",
            "args": [CREDENTIAL_VARIABLE],
            "interactiveMode": "Never",
        }});
        let credential = json!({
            "apiVersion": CREDENTIAL_VERSION,
            "kind": "ExecCredential",
            "status": {"token": self.access.token_for(destination)},
        });
        let destinations = std::slice::from_ref(destination);
        let kubeconfig = self.access.kubeconfig(destinations, None, |_| user.clone());
        let file_name = destination.cluster.replace('/', ".");
        let path = self.folder.path().join(file_name);
        fs::write(&path, kubeconfig.to_string())?;

        let mut command = Command::new("kubectl");
        command
            .args(&self.words)
            .env("KUBECONFIG", path)
            .env(CREDENTIAL_VARIABLE, credential.to_string())
            // Its aliases and default flags would make another command of the one that was judged.
            .env("KUBERC", "off")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        Ok(command)
    }
}
