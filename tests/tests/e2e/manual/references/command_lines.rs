//! The command lines, from each program's `--help`.

use towline_tests::prelude::*;

use super::escape;

const INTRODUCTION: &str = "\
[towline](#towline), [towline-broker](#towline-broker), [towline-agent](#towline-agent) and
[towline-operator](#towline-operator). The exit status is 0 for success, 1 for failure and 2 for wrong usage. Results go
to standard output, and progress and errors to standard error. The flags of `towline` itself hold for all its commands.";

/// What `--help` prints for one command.
#[derive(Default)]
struct Help {
    about: Vec<String>,
    usage: String,
    commands: Vec<String>,
    /// Each argument or flag, and what it does.
    rows: Vec<(String, String)>,
}

impl Help {
    async fn of(words: &[String]) -> Result<Self> {
        let command = Command::new(executable(&words[0])?)
            .args(&words[1..])
            .args(["--help"]);
        let text = command
            .env("COLUMNS", "1000")
            .env("NO_COLOR", "1")
            .ok()
            .await?;
        let mut help = Self::default();
        let mut section = "";
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            let (name, meaning) = line.trim().split_once("  ").unwrap_or((line.trim(), ""));
            if let Some(usage) = line.strip_prefix("Usage: ") {
                help.usage = usage.to_owned();
                section = "Usage:";
            } else if !line.starts_with(' ') && line.ends_with(':') {
                section = line;
            } else if !line.starts_with(' ') {
                help.about
                    .push(format!("{}.", escape(line.trim_end_matches('.'))));
            } else if section == "Commands:" {
                if name != "help" {
                    help.commands.push(name.to_owned());
                }
            } else if section != "Usage:" && (section != "Global options:" || words.len() == 1) {
                ensure!(
                    name.starts_with(['-', '<', '[']),
                    "{words:?} has a line of help that is no flag: {line}"
                );
                if !name.ends_with("--help") && !name.ends_with("--version") {
                    help.rows
                        .push((name.to_owned(), meaning.replace("=]", "]")));
                }
            }
        }
        Ok(help)
    }
}

pub(super) async fn page() -> Result<Vec<String>> {
    let mut lines = vec![INTRODUCTION.to_owned()];
    let programs = [
        "towline-operator",
        "towline-agent",
        "towline-broker",
        "towline",
    ];
    let mut pending: Vec<Vec<String>> = programs
        .iter()
        .map(|program| vec![program.to_string()])
        .collect();
    while let Some(words) = pending.pop() {
        let help = Help::of(&words).await?;
        for command in help.commands.iter().rev() {
            pending.push(words.iter().chain([command]).cloned().collect());
        }
        let is_program = words.len() == 1;
        if !is_program && !help.commands.is_empty() {
            continue;
        }
        let level = if is_program { "##" } else { "###" };
        lines.push(format!(
            "\n{level} {}\n\n`{}`\n\n{}",
            words.join(" "),
            help.usage,
            help.about.join(" ")
        ));
        let rows: Vec<_> = help
            .rows
            .iter()
            .filter(|(name, meaning)| name.starts_with('-') || !meaning.is_empty())
            .collect();
        if !rows.is_empty() {
            lines.push("\n| Argument | Meaning |\n|---|---|".into());
        }
        lines.extend(rows.iter().map(|(name, meaning)| {
            format!("| `{}` | {} |", name.replace('|', "\\|"), escape(meaning))
        }));
    }
    Ok(lines)
}
