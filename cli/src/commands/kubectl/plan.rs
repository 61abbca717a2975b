//! Decides what a kubectl command line does, and how its answers are put together.

use super::flags::{Flags, Operand, operands};

/// Everything else counts as a write.
const READS: &[&[&str]] = &[
    &["api-resources"],
    &["api-versions"],
    &["apply", "view-last-applied"],
    &["auth", "can-i"],
    &["auth", "whoami"],
    &["cluster-info"],
    &["describe"],
    &["diff"],
    &["events"],
    &["explain"],
    &["get"],
    &["logs"],
    &["rollout", "history"],
    &["rollout", "status"],
    &["top"],
    &["version"],
    &["wait"],
];
const PRINT_TABLES: &[&str] = &["api-resources", "events", "get", "top"];
/// They need the terminal, a local port or a local path to themselves.
const FOR_ONE_CLUSTER: &[&str] = &["attach", "cp", "debug", "edit", "port-forward", "proxy"];
const FLAGS_FOR_ONE_CLUSTER: &[&str] = &[
    "-i",
    "-t",
    "--attach",
    "--edit",
    "--interactive",
    "--output-directory",
    "--stdin",
    "--tty",
];
const LOCAL: &[&str] = &[
    "completion",
    "config",
    "help",
    "kuberc",
    "kustomize",
    "options",
    "plugin",
];
const CONNECTION_FLAGS: &[&str] = &[
    "-s",
    "--as",
    "--as-group",
    "--as-uid",
    "--certificate-authority",
    "--client-certificate",
    "--client-key",
    "--cluster",
    "--context",
    "--insecure-skip-tls-verify",
    "--kubeconfig",
    "--password",
    "--server",
    "--tls-server-name",
    "--token",
    "--user",
    "--username",
];
/// In these, `--user` names the subject of a binding.
const BIND_USERS: &[&str] = &["create", "set"];

/// None of these quotes a value, which may be a credential.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("give kubectl's command after --, as in `towline kubectl --all -- get pods`")]
    NoCommand,
    #[error(
        "kubectl's {0} is interactive, or needs a port or a path to itself, so it is for one \
         cluster at a time; run it with the file that `towline kubeconfig CLUSTER` prints"
    )]
    ForOneCluster(String),
    #[error("kubectl's {0} asks no cluster; run it without towline")]
    Local(String),
    #[error(
        "kubectl's {0} would send it elsewhere, or as somebody else; remove it, and choose the \
         clusters with --all or -l, before the --"
    )]
    ConnectionFlag(String),
    #[error("kubectl's --kuberc could change what the command means; remove it")]
    Preferences,
    #[error("only the first cluster could read a pipe in /dev/fd; give a file, or - for stdin")]
    Pipe,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Notation {
    Json,
    Yaml,
}

/// What kubectl prints.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    Tables { shows_headers: bool },
    Names,
    Objects(Notation),
    Text,
}

#[derive(Debug, PartialEq)]
pub(super) struct Plan {
    /// What kubectl is given.
    pub(super) words: Vec<String>,
    pub(super) command: String,
    pub(super) shape: Shape,
    pub(super) is_write: bool,
    /// It goes on until it is interrupted.
    pub(super) is_stream: bool,
    pub(super) reads_stdin: bool,
}

impl Plan {
    pub(super) fn of(given: &[String]) -> Result<Self, Refusal> {
        let operands = operands(given);
        let command = operands.first().ok_or(Refusal::NoCommand)?.word;
        let flags = Flags::of(given, command);
        check_command(command, &operands)?;
        check_flags(command, &flags)?;
        let own_words = &given[..flags.end];
        if own_words.iter().any(|word| word.contains("/dev/fd/")) {
            return Err(Refusal::Pipe);
        }
        let is_stream = match command {
            "logs" => flags.is_on(&["-f", "--follow"]),
            _ => flags.is_on(&["-w", "--watch"]) || flags.is_on(&["--watch-only"]),
        };
        let shape = match shape(command, &flags) {
            Shape::Tables { .. } | Shape::Names if is_stream => Shape::Text,
            shape => shape,
        };
        let mut words = given.to_vec();
        if let Some(flag) = overriding_flag(shape) {
            words.insert(flags.end, flag.into());
        }
        let reads_stdin = flags.all.iter().any(|flag| flag.value == Some("-"))
            || own_words.iter().any(|word| word.ends_with("/dev/stdin"));
        Ok(Self {
            words,
            command: command.into(),
            shape,
            is_write: !READS.iter().any(|read| starts_with(&operands, read)),
            is_stream,
            reads_stdin,
        })
    }
}

fn starts_with(operands: &[Operand], path: &[&str]) -> bool {
    let certain = operands.iter().take_while(|operand| operand.is_certain);
    let words: Vec<_> = certain.map(|operand| operand.word).collect();
    words.starts_with(path)
}

fn check_command(command: &str, operands: &[Operand]) -> Result<(), Refusal> {
    if FOR_ONE_CLUSTER.contains(&command) {
        return Err(Refusal::ForOneCluster(command.into()));
    }
    let subcommand = operands.get(1).map(|operand| operand.word);
    if command == "apply" && subcommand == Some("edit-last-applied") {
        return Err(Refusal::ForOneCluster("edit-last-applied".into()));
    }
    if LOCAL.contains(&command) {
        return Err(Refusal::Local(command.into()));
    }
    Ok(())
}

fn check_flags(command: &str, flags: &Flags) -> Result<(), Refusal> {
    for flag in &flags.all {
        match flag.name.as_str() {
            "--user" if BIND_USERS.contains(&command) => {}
            "--kuberc" => return Err(Refusal::Preferences),
            name @ ("-h" | "--help") => return Err(Refusal::Local(name.into())),
            name if CONNECTION_FLAGS.contains(&name) => {
                return Err(Refusal::ConnectionFlag(name.into()));
            }
            name if FLAGS_FOR_ONE_CLUSTER.contains(&name) && flag.is_on() => {
                return Err(Refusal::ForOneCluster(name.into()));
            }
            _ => {}
        }
    }
    Ok(())
}

fn shape(command: &str, flags: &Flags) -> Shape {
    let output = flags.last(&["-o", "--output"]).and_then(|flag| flag.value);
    let output = output.unwrap_or_default().to_lowercase();
    let is_table = matches!(&*output, "" | "wide") || output.starts_with("custom-columns");
    let is_free_text = flags.last(&["--raw", "--template"]).is_some();
    match &*output {
        "json" => Shape::Objects(Notation::Json),
        "yaml" => Shape::Objects(Notation::Yaml),
        "name" => Shape::Names,
        _ if is_table && !is_free_text && PRINT_TABLES.contains(&command) => Shape::Tables {
            shows_headers: !flags.is_on(&["--no-headers"]),
        },
        _ => Shape::Text,
    }
}

/// Has kubectl print what can be merged. Only a header says where an empty cell is.
fn overriding_flag(shape: Shape) -> Option<&'static str> {
    match shape {
        Shape::Objects(Notation::Yaml) => Some("--output=json"),
        Shape::Tables {
            shows_headers: false,
        } => Some("--no-headers=false"),
        _ => None,
    }
}
