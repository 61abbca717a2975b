//! Runs a command line, such as `towline` or `kubectl`, to its end or in the background.

use std::{
    ffi::OsStr,
    fmt,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Child,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

use crate::{
    WAIT_TIMEOUT, eventually,
    host::panics,
    sandbox::{self, Folder},
    within,
};

/// None of its streams is a terminal.
#[must_use]
pub struct Command {
    inner: std::process::Command,
    stdin: Vec<u8>,
    timeout: Duration,
}

impl Command {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self {
            inner: sandbox::command(program.into()),
            stdin: Vec::new(),
            timeout: 2 * WAIT_TIMEOUT,
        }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.inner.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.inner.env(name, value);
        self
    }

    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.inner.current_dir(folder);
        self
    }

    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.stdin = input.into();
        self
    }

    /// How long it may run. The default is two minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Starts it in the background.
    pub fn spawn(mut self) -> Result<Running> {
        let words = [self.inner.get_program()]
            .into_iter()
            .chain(self.inner.get_args());
        let line = words
            .map(OsStr::to_string_lossy)
            .collect::<Vec<_>>()
            .join(" ");
        // Files, unlike pipes, need no reader to keep the command going.
        let folder = Folder::new("command")?;
        let stdin = File::open(folder.write("stdin", &self.stdin)?)?;
        let child = self
            .inner
            .stdin(stdin)
            .stdout(File::create(folder.file("stdout"))?)
            .stderr(File::create(folder.file("stderr"))?)
            .spawn()
            .with_context(|| format!("cannot start `{line}`"))?;
        Ok(Running {
            line,
            child,
            folder,
            timeout: self.timeout,
        })
    }

    /// Runs it to its end, whatever its exit status.
    pub async fn output(self) -> Result<Output> {
        self.spawn()?.wait().await
    }

    /// Requires success, and returns standard output without the final newline.
    pub async fn ok(self) -> Result<String> {
        Ok(self.exits(0).await?.stdout.trim_end().to_owned())
    }

    /// Requires success, and parses standard output.
    pub async fn json(self) -> Result<Value> {
        let output = self.exits(0).await?;
        serde_json::from_str(&output.stdout)
            .with_context(|| format!("the output is not JSON: {output}"))
    }

    /// Requires an exit status.
    pub async fn exits(self, code: i32) -> Result<Output> {
        let output = self.output().await?;
        ensure!(
            output.code == Some(code),
            "wanted exit status {code} from {output}"
        );
        Ok(output)
    }
}

/// A command in the background. It is killed when dropped, which fails the test if it has logged a
/// panic.
pub struct Running {
    line: String,
    child: Child,
    folder: Folder,
    timeout: Duration,
}

impl Running {
    /// What it has printed so far, with the exit status if it has ended.
    pub fn output(&mut self) -> Result<Output> {
        let code = self.child.try_wait()?.and_then(|status| status.code());
        let read = |name| {
            fs::read(self.folder.file(name))
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        Ok(Output {
            line: self.line.clone(),
            code,
            stdout: read("stdout")?,
            stderr: read("stderr")?,
        })
    }

    pub fn is_running(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_none())
    }

    /// Waits until either of its output streams contains `text`.
    pub async fn wait_for(&mut self, text: &str) -> Result<Output> {
        eventually(&format!("the output {text:?}"), async || {
            let output = self.output()?;
            ensure!(
                output.stdout.contains(text) || output.stderr.contains(text),
                "{output}"
            );
            Ok(output)
        })
        .await
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        ensure!(
            self.is_running()?,
            "too late for {signal}: {}",
            self.output()?
        );
        Ok(kill(Pid::from_raw(self.child.id().try_into()?), signal)?)
    }

    pub async fn wait(mut self) -> Result<Output> {
        let ended = within(self.timeout, "a command to end", async || {
            self.child.try_wait()?.context("it still runs")
        });
        let ended = ended.await;
        let output = self.output()?;
        ended.with_context(|| output.to_string())?;
        Ok(output)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        let stderr = fs::read(self.folder.file("stderr")).unwrap_or_default();
        if let Some(panic) = panics::find(&String::from_utf8_lossy(&stderr)) {
            panics::fail(&format!("`{}`", self.line), &panic);
        }
    }
}

/// It displays as the command line and all that it printed.
#[derive(Debug)]
pub struct Output {
    line: String,
    /// `None` while it runs, or if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Requires standard error to contain each of `texts`.
    pub fn complains_of(&self, texts: &[&str]) -> Result<()> {
        for text in texts {
            ensure!(
                self.stderr.contains(text),
                "wanted {text:?} in the standard error of {self}"
            );
        }
        Ok(())
    }
}

impl fmt::Display for Output {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            line,
            code,
            stdout,
            stderr,
        } = self;
        write!(
            formatter,
            "`{line}` (exit status {code:?})\n-- stdout --\n{stdout}\n-- stderr --\n{stderr}"
        )
    }
}
