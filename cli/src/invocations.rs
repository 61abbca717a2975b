//! Turns a command line that holds names such as `work/shop` into those that the parser takes: one
//! for each name, with the kind as a word of its own where the command needs one. So `get -o name |
//! xargs towline ...` works.

use std::ffi::OsString;

use clap::{Arg, Command, CommandFactory};

use crate::{
    commands::Cli,
    error::{Error, Result},
    qualified_name::{Kind, QualifiedName},
};

pub(crate) type Line = Vec<OsString>;

/// A command line, taken apart.
struct ParsedLine {
    /// The subcommands, outermost first.
    path: Vec<String>,
    /// The index of the first word after the last of those.
    start: usize,
    /// The indexes of the later words that are neither options nor their values.
    operands: Vec<usize>,
}

impl ParsedLine {
    fn of(line: &[OsString]) -> Self {
        let mut root = Cli::command();
        root.build();
        let mut command = &root;
        let mut parsed = Self {
            path: Vec::new(),
            start: 1,
            operands: Vec::new(),
        };
        let mut words = line
            .iter()
            .map(|word| word.to_string_lossy())
            .enumerate()
            .skip(1);
        while let Some((index, word)) = words.next() {
            if word.starts_with('-') {
                if takes_next_word(command, &word) {
                    words.next();
                }
            } else if let Some(inner) = command
                .find_subcommand(&*word)
                .filter(|_| parsed.operands.is_empty())
            {
                command = inner;
                parsed.path.push(inner.get_name().into());
                parsed.start = index + 1;
            } else {
                parsed.operands.push(index);
            }
        }
        parsed
    }
}

/// The options of subcommands count too, because the word for the kind may be missing.
fn takes_next_word(command: &Command, option: &str) -> bool {
    let all = command
        .get_arguments()
        .chain(command.get_subcommands().flat_map(Command::get_arguments));
    let valued: Vec<&Arg> = all
        .filter(|arg| arg.get_action().takes_values() && !arg.is_require_equals_set())
        .collect();
    if let Some(long) = option.strip_prefix("--") {
        return valued.iter().any(|arg| arg.get_long() == Some(long));
    }
    // Short ones may be joined, and the first that takes a value takes the rest of the word.
    let is_valued = |letter| valued.iter().any(|arg| arg.get_short() == Some(letter));
    option
        .split_once(is_valued)
        .is_some_and(|(_, rest)| rest.is_empty())
}

/// The kinds that a command runs once for each name of.
fn repeated_for(path: &[&str]) -> Option<&'static [Kind]> {
    match path {
        // An offer is always OWNER/NAME, whatever its owner is called.
        ["cluster", "accept"] => None,
        ["delete"] => Some(&[Kind::Work, Kind::Cluster, Kind::Source]),
        ["delete", "source"] | ["source", "sync" | "suspend" | "resume"] => Some(&[Kind::Source]),
        ["credential", "delete"] => Some(&[Kind::Credential]),
        ["notifier", "delete" | "test"] => Some(&[Kind::Notifier]),
        ["wait" | "status"] => Some(&[Kind::Work, Kind::Cluster]),
        ["delete" | "wait", "work"] | ["rollout", _] | ["suspend" | "resume"] => {
            Some(&[Kind::Work])
        }
        ["delete" | "wait" | "label", "cluster"] | ["label"] | ["cluster", _] => {
            Some(&[Kind::Cluster])
        }
        ["token", "revoke"] => Some(&[Kind::Token]),
        ["workspace", "delete"] => Some(&[Kind::Workspace]),
        _ => None,
    }
}

pub(crate) fn split(mut line: Line) -> Result<Vec<Line>> {
    if !line.iter().any(|word| qualified_name_in(word).is_some()) {
        return Ok(vec![line]);
    }
    let parsed = ParsedLine::of(&line);
    let path: Vec<&str> = parsed.path.iter().map(String::as_str).collect();
    // `get` takes several names itself, to print them as one list.
    if path == ["get"]
        && let Some(first) = parsed
            .operands
            .first()
            .and_then(|&index| qualified_name_in(&line[index]))
    {
        first.require(&[Kind::Work, Kind::Cluster, Kind::Service, Kind::Source])?;
        let word = first.kind.word();
        line.insert(parsed.start, word.into());
        return Ok(vec![line]);
    }
    let Some(kinds) = repeated_for(&path) else {
        return Ok(vec![line]);
    };
    let is_qualified = |index: &usize| {
        qualified_name_in(&line[*index]).is_some_and(|it| !it.kind.is_part_of_name_among(kinds))
    };
    let named: Vec<usize> = parsed
        .operands
        .iter()
        .copied()
        .filter(is_qualified)
        .collect();
    if named.is_empty() {
        return Ok(vec![line]);
    }

    // Every cluster after the first would get an empty secret.
    if named.len() > 1
        && line
            .iter()
            .any(|word| word.as_encoded_bytes().ends_with(b"=-"))
    {
        return Err(Error::Usage(
            "standard input can be read only once; give one name, or a file".into(),
        ));
    }
    let mut lines = Vec::new();
    for qualified in named
        .iter()
        .filter_map(|&index| qualified_name_in(&line[index]))
    {
        qualified.require(kinds)?;
        let mut single = line[..parsed.start].to_vec();
        if matches!(path[..], ["delete" | "wait" | "label"]) {
            single.push(qualified.kind.word().into());
        }
        // First, because xargs puts it after the labels or taints.
        single.push(match qualified.kind {
            // A shared one's own name could be taken for KIND/NAME.
            Kind::Cluster => format!("cluster/{}", qualified.name).into(),
            _ => qualified.name.into(),
        });
        let rest = (parsed.start..line.len()).filter(|index| !named.contains(index));
        single.extend(rest.map(|index| line[index].clone()));
        lines.push(single);
    }
    Ok(lines)
}

fn qualified_name_in(word: &OsString) -> Option<QualifiedName<'_>> {
    QualifiedName::parse(word.to_str()?)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn split_text(text: &str) -> Result<Vec<Line>> {
        split(
            format!("towline {text}")
                .split(' ')
                .map(OsString::from)
                .collect(),
        )
    }

    #[test]
    fn each_name_gets_a_command_line_that_parses() {
        for (given, wanted) in [
            (
                "delete work/a cluster/b",
                "delete work a; delete cluster cluster/b",
            ),
            (
                "-w team delete --wait --timeout 1m work/a",
                "-w team delete work a --wait --timeout 1m",
            ),
            (
                "delete work -y work/a work/b",
                "delete work a -y; delete work b -y",
            ),
            (
                "wait --for Ready cluster/team/a",
                "wait cluster cluster/team/a --for Ready",
            ),
            (
                "label cluster/k=v cluster/old- cluster/a",
                "label cluster cluster/a cluster/k=v cluster/old-",
            ),
            (
                "cluster taint work/k:NoSchedule cluster/a",
                "cluster taint cluster/a work/k:NoSchedule",
            ),
            ("rollout status --watch work/a", "rollout status a --watch"),
            (
                "status --cluster cluster/b work/a",
                "status a --cluster cluster/b",
            ),
            (
                "status -ojson cluster/a work/b",
                "status cluster/a -ojson; status b -ojson",
            ),
            ("status -w workspace/team", "status -w workspace/team"),
            (
                "get -o json work/a work/b",
                "get work -o json work/a work/b",
            ),
            (
                "get services service/shop/web",
                "get services service/shop/web",
            ),
            (
                "token revoke token/a token/b",
                "token revoke a; token revoke b",
            ),
            ("workspace delete workspace/a", "workspace delete a"),
            (
                "apply work/a -f work/b --cluster cluster/c",
                "apply work/a -f work/b --cluster cluster/c",
            ),
            ("cluster accept work/a", "cluster accept work/a"),
            ("delete source/a work/b", "delete source a; delete work b"),
            (
                "source sync source/a source/b",
                "source sync a; source sync b",
            ),
            ("suspend work/a work/b", "suspend a; suspend b"),
            (
                "cluster pin --work work/w cluster/a",
                "cluster pin cluster/a --work work/w",
            ),
            (
                "kubectl --all -- get cluster/a cluster/b",
                "kubectl --all -- get cluster/a cluster/b",
            ),
            ("get source/a", "get source source/a"),
            ("credential delete credential/a", "credential delete a"),
            ("cluster cordon source/eu-1", "cluster cordon source/eu-1"),
        ] {
            let lines = split_text(given).unwrap();
            let texts: Vec<_> = lines
                .iter()
                .map(|line| line[1..].join(" ".as_ref()).into_string().unwrap())
                .collect();
            assert_eq!(texts.join("; "), wanted);
            for line in lines {
                assert_eq!(
                    Cli::try_parse_from(line)
                        .err()
                        .map(|error| error.to_string()),
                    None,
                    "{given}"
                );
            }
        }
    }

    #[test]
    fn standard_input_is_not_shared_out() {
        assert!(split_text("cluster set --secret-file key=- cluster/a").is_ok());
        assert!(split_text("cluster set --secret-file key=- cluster/a cluster/b").is_err());
    }

    #[test]
    fn one_name_of_a_wrong_kind_refuses_them_all() {
        for given in [
            "delete work/a token/b",
            "delete cluster work/a",
            "rollout undo cluster/a",
            "get workspace/a",
        ] {
            assert!(split_text(given).is_err(), "{given}");
        }
    }
}
