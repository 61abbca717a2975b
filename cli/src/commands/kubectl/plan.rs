//! Decides what a kubectl command line does, and how its answers are put together.

use std::collections::BTreeSet;

use super::{
    flags::{Flags, Operand, operands},
    tables::Layout,
};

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
    Tables { layout: Layout, shows_headers: bool },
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
        for flag in overriding_flags(shape, &flags) {
            words.insert(flags.end, flag.into());
        }
        // A flag may take a list of files.
        let values = flags.all.iter().filter_map(|flag| flag.value);
        let mut files = values.flat_map(|value| value.split(','));
        let mut paths = own_words.iter().flat_map(|word| word.split(','));
        let reads_stdin =
            files.any(|file| file == "-") || paths.any(|path| path.ends_with("/dev/stdin"));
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
    let is_free_text = flags.last(&["--raw", "--template"]).is_some();
    let tables = |layout| Shape::Tables {
        layout,
        shows_headers: !flags.is_on(&["--no-headers"]),
    };
    match &*output {
        "json" => Shape::Objects(Notation::Json),
        "yaml" => Shape::Objects(Notation::Yaml),
        "name" => Shape::Names,
        _ if is_free_text || !PRINT_TABLES.contains(&command) => Shape::Text,
        "" | "wide" if command == "get" => tables(Layout::TablePerKind),
        "" | "wide" => tables(Layout::OneTable),
        _ if has_titled_columns(&output) => tables(Layout::OneTable),
        _ => Shape::Text,
    }
}

/// Only its title says where a column starts. Those of `custom-columns-file` are not known.
fn has_titled_columns(output: &str) -> bool {
    let is_titled = |column: &str| !column.trim_start().starts_with(':');
    let columns = output.strip_prefix("custom-columns=");
    columns.is_some_and(|columns| columns.split(',').all(is_titled))
}

/// Has kubectl print what can be merged.
fn overriding_flags(shape: Shape, flags: &Flags) -> Vec<&'static str> {
    let mut overriding = Vec::new();
    match shape {
        Shape::Objects(Notation::Yaml) => overriding.push("--output=json"),
        Shape::Tables {
            layout,
            shows_headers,
        } => {
            // Only a header says where an empty cell is.
            if !shows_headers {
                overriding.push("--no-headers=false");
            }
            // kubectl leaves the kind out on a cluster that has only one of them.
            if layout == Layout::TablePerKind && may_name_several_kinds(flags) {
                overriding.push("--show-kind");
            }
        }
        _ => {}
    }
    overriding
}

fn may_name_several_kinds(flags: &Flags) -> bool {
    let reads_files = flags
        .last(&["-f", "--filename", "-k", "--kustomize"])
        .is_some();
    let words = flags.positional.get(1..).unwrap_or_default();
    let has_list = words.first() == Some(&"all") || words.iter().any(|word| word.contains(','));
    let qualified = words.iter().filter_map(|word| word.split_once('/'));
    let kinds: BTreeSet<_> = qualified.map(|(kind, _)| kind).collect();
    reads_files || has_list || kinds.len() > 1
}
