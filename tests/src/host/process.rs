//! A server process with a log file, which can be stopped in several ways and started again.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, ExitStatus},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use parking_lot::Mutex;

use crate::{
    eventually,
    host::panics,
    sandbox::{self, Folder},
};

const TAIL_LINES: usize = 40;

/// Where the tails of logs go instead of standard error, once [`Process::hold_tails`] is called.
static HELD_TAILS: Mutex<Option<String>> = Mutex::new(None);

/// Arguments and environment for a process. A flag given here replaces the rig's default for it.
#[derive(Clone, Default)]
pub struct Options {
    args: Vec<String>,
    env: Vec<(String, String)>,
    omitted: Vec<String>,
    program: Option<PathBuf>,
    max_open_files: Option<usize>,
}

impl Options {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.to_owned(), value.to_string()));
        self
    }

    /// Leaves out a flag that the rig would pass, such as `--leader-elect` or `--join-token`.
    pub fn without(mut self, flag: &str) -> Self {
        self.omitted.push(flag.to_owned());
        self
    }

    /// Runs this in place of the rig's own program, such as an earlier release of it.
    pub fn program(mut self, program: PathBuf) -> Self {
        self.program = Some(program);
        self
    }

    /// Its soft and its hard limit.
    pub fn max_open_files(mut self, limit: usize) -> Self {
        self.max_open_files = Some(limit);
        self
    }

    /// Gives a broker the real helm and kustomize.
    pub fn renderers(self) -> Result<Self> {
        let with_helm = self.env("TOWLINE_HELM", crate::component("helm")?.display());
        Ok(with_helm.env(
            "TOWLINE_KUSTOMIZE",
            crate::component("kustomize")?.display(),
        ))
    }

    fn overrides(&self, flag: &str) -> bool {
        self.args
            .iter()
            .chain(&self.omitted)
            .any(|arg| arg.split('=').next() == Some(flag))
    }
}

/// It is killed when dropped, which fails the test if it has logged a panic.
pub struct Process {
    name: String,
    program: PathBuf,
    defaults: Vec<(&'static str, String)>,
    options: Mutex<Options>,
    child: Mutex<Option<Child>>,
    folder: Folder,
    shows_tail: bool,
}

impl Process {
    /// Starts any program, such as a proxy that a test puts in the way.
    pub fn spawn(name: &str, program: PathBuf, options: Options) -> Result<Self> {
        let process = Self::new(name, program, Vec::new(), options)?;
        process.start()?;
        Ok(process)
    }

    pub(crate) fn new(
        name: &str,
        program: PathBuf,
        defaults: Vec<(&'static str, String)>,
        options: Options,
    ) -> Result<Self> {
        let options = Mutex::new(options);
        let child = Mutex::new(None);
        let folder = Folder::new("process")?;
        Ok(Self {
            name: name.to_owned(),
            program,
            defaults,
            options,
            child,
            folder,
            shows_tail: true,
        })
    }

    /// Keeps this log out of a failed test's output.
    pub(crate) fn quiet(mut self) -> Self {
        self.shows_tail = false;
        self
    }

    /// Replaces the options from the next start on.
    pub fn set_options(&self, options: Options) {
        *self.options.lock() = options;
    }

    /// Starts a stopped process without waiting for it to serve. Its log goes on where it ended.
    pub fn start(&self) -> Result<()> {
        ensure!(self.pid().is_err(), "{} is already running", self.name);
        let options = self.options.lock().clone();
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.log_file())?;
        let defaults = self
            .defaults
            .iter()
            .filter(|(flag, _)| !options.overrides(flag));
        let program = options.program.as_ref().unwrap_or(&self.program);
        let mut command = sandbox::command(program);
        if let Some(limit) = options.max_open_files {
            command = sandbox::command("prlimit");
            command.arg(format!("--nofile={limit}")).arg(program);
        }
        let child = command
            .args(defaults.map(|(flag, value)| format!("{flag}={value}")))
            .args(&options.args)
            .envs(options.env)
            .current_dir(self.folder.path())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        *self.child.lock() = Some(child);
        Ok(())
    }

    /// Fails, with the end of the log, unless the process is running.
    pub fn pid(&self) -> Result<u32> {
        let mut child = self.child.lock();
        let child = child
            .as_mut()
            .with_context(|| format!("{} is stopped", self.name))?;
        match child.try_wait()? {
            None => Ok(child.id()),
            Some(status) => bail!("{} ended with {status}:\n{}", self.name, self.tail()),
        }
    }

    /// `kill -9`. The process is gone when this returns.
    pub fn kill(&self) {
        if let Some(mut child) = self.child.lock().take() {
            // Both fail only if it is gone already.
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.signal(Signal::SIGTERM)?;
        self.exited().await
    }

    /// Waits for the process to end by itself.
    pub async fn exited(&self) -> Result<ExitStatus> {
        eventually(&format!("{} to exit", self.name), async || {
            self.child
                .lock()
                .as_mut()
                .context("it was killed or never started")?
                .try_wait()?
                .context("it still runs")
        })
        .await
    }

    /// Freezes the process with its sockets open.
    pub fn pause(&self) -> Result<()> {
        self.signal(Signal::SIGSTOP)
    }

    pub fn resume(&self) -> Result<()> {
        self.signal(Signal::SIGCONT)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.pid()?.try_into()?), signal)?)
    }

    /// Waits for a server that is starting, but not for one that has died.
    pub(crate) async fn wait_until_serving(
        &self,
        probe: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        let outcome = crate::within(
            2 * crate::WAIT_TIMEOUT,
            &format!("{} to serve", self.name),
            async || {
                if self.pid().is_ok() {
                    probe().await
                } else {
                    Ok(())
                }
            },
        )
        .await;
        self.pid()?;
        outcome.with_context(|| self.tail())
    }

    /// Resident memory in bytes.
    pub fn rss(&self) -> Result<u64> {
        let pid = self.pid()?.to_string();
        let kib = match fs::read_to_string(format!("/proc/{pid}/status")) {
            Ok(status) => status
                .lines()
                .find_map(|line| line.strip_prefix("VmRSS:"))
                .context("no VmRSS")?
                .replace("kB", ""),
            Err(_) => String::from_utf8(
                sandbox::command("ps")
                    .args(["-o", "rss=", "-p", &pid])
                    .output()?
                    .stdout,
            )?,
        };
        Ok(kib.trim().parse::<u64>()? * 1024)
    }

    fn log_file(&self) -> String {
        self.folder.file("log")
    }

    /// Standard output and standard error, of every start so far.
    pub fn logs(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_file()).unwrap_or_default()).into_owned()
    }

    /// Waits for a log line that contains `text`, and returns it.
    pub async fn wait_for_log(&self, text: &str) -> Result<String> {
        eventually(&format!("{} to log {text:?}", self.name), async || {
            self.logs()
                .lines()
                .find(|line| line.contains(text))
                .map(str::to_owned)
                .context("no line has it")
        })
        .await
    }

    fn tail(&self) -> String {
        tail(&self.name, &self.logs())
    }

    /// For programs, which have no test harness to hide output on success: collects the tails
    /// instead of printing them, and returns those collected since the last call.
    pub(crate) fn hold_tails() -> String {
        HELD_TAILS.lock().replace(String::new()).unwrap_or_default()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if self.shows_tail {
            match HELD_TAILS.lock().as_mut() {
                Some(held) => held.push_str(&self.tail()),
                // The test harness shows this only if the test fails.
                None => eprint!("{}", self.tail()),
            }
        }
        if let Some(panic) = panics::find(&self.logs()) {
            panics::fail(&self.name, &panic);
        }
    }
}

/// The end of a log, under a heading.
pub(crate) fn tail(name: &str, log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
    format!("---- the end of the log of {name} ----\n{tail}\n")
}
