//! Follows the tutorial on two real members, and compares what each command prints with the page.
//!
//! The blocks before the first `console` block start `make demo` and set the reader's shell up, so
//! the test starts a fleet like the demo's in their place.

use std::os::unix::fs::symlink;

use towline_tests::prelude::*;

use super::{pages::Page, shell::shell};

/// On the page, this stands for any text, line breaks included.
const ELLIPSIS: &str = "…";

/// Columns of a table whose values depend on the time, a release, or other tests' pods.
const VARYING_COLUMNS: [&str; 7] = [
    "AGE",
    "AGENT",
    "CPU",
    "CREATED",
    "KUBERNETES",
    "LAST SEEN",
    "MEMORY",
];

/// A command with one of these in it changes nothing, and may show a change only after a while.
const READS: [&str; 2] = [" get ", "towline status "];

/// A command of a `console` block, and the output that the page shows for it.
struct Step<'a> {
    command: &'a str,
    shown: Vec<&'a str>,
}

impl Step<'_> {
    fn exit_code(&self) -> i32 {
        let fails = self.shown.iter().any(|line| line.starts_with("error: "));
        let differs = self.command.starts_with("towline diff ");
        i32::from(fails || differs)
    }
}

fn steps(block: &str) -> Result<Vec<Step<'_>>> {
    let mut steps = Vec::new();
    for line in block.lines() {
        if let Some(command) = line.strip_prefix("$ ") {
            steps.push(Step {
                command,
                shown: Vec::new(),
            });
        } else {
            let step = steps.last_mut().context("a block starts with output")?;
            step.shown.push(line);
        }
    }
    Ok(steps)
}

/// The shown output, with an ellipsis for each value in a varying column.
fn pattern(shown: &[&str]) -> String {
    let mut headers: Vec<&str> = Vec::new();
    let mut lines = Vec::new();
    for line in shown {
        let mut cells: Vec<&str> = line
            .split("   ")
            .map(str::trim)
            .filter(|cell| !cell.is_empty())
            .collect();
        if cells.iter().any(|cell| VARYING_COLUMNS.contains(cell)) {
            headers.clone_from(&cells);
        } else {
            for (cell, header) in cells.iter_mut().zip(&headers) {
                if VARYING_COLUMNS.contains(header) {
                    *cell = ELLIPSIS;
                }
            }
        }
        lines.push(cells.join(" "));
    }
    lines.join("\n")
}

/// Columns are as wide as their values, so the amount of white space is not compared.
fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn is_as_shown(shown: &[&str], printed: &str) -> bool {
    let pattern = single_spaced(&pattern(shown));
    let printed = single_spaced(printed);
    let parts: Vec<&str> = pattern.split(ELLIPSIS).map(str::trim).collect();
    let [first, middle @ .., last] = parts.as_slice() else {
        return pattern == printed;
    };
    let Some(mut rest) = printed.strip_prefix(first) else {
        return false;
    };
    for part in middle {
        match rest.split_once(part) {
            Some((_, after)) => rest = after,
            None => return false,
        }
    }
    rest.ends_with(last)
}

/// The reader's second terminal.
struct Terminal {
    fleet: Fleet,
    folder: Folder,
    /// Holds kubectl, and its cache.
    home: Folder,
    eu_kubeconfig: String,
    us_kubeconfig: String,
}

impl Terminal {
    async fn open() -> Result<Self> {
        let fleet = Fleet::two().await?;
        for (cluster, region) in [("eu-1", "region=eu"), ("us-1", "region=us")] {
            let label = ["label", "cluster", cluster, "env=demo", region];
            fleet.cli(&label)?.ok().await?;
        }
        let home = Folder::new("home")?;
        symlink(component("kubectl")?, home.file("kubectl"))?;
        Ok(Self {
            folder: Folder::new("reader")?,
            home,
            eu_kubeconfig: fleet.agents[0].plane.admin_kubeconfig(&unique("reader"))?,
            us_kubeconfig: fleet.agents[1].plane.admin_kubeconfig(&unique("reader"))?,
            fleet,
        })
    }

    /// Standard error goes to standard output, to keep the order that a terminal shows.
    fn command(&self, script: &str) -> Result<Command> {
        let script = format!("PATH=$HOME:$PATH\nexec 2>&1\n{script}");
        Ok(shell(&self.folder, &script)?
            .env("HOME", self.home.path())
            .env("TOWLINE_CONFIG", self.fleet.broker.config())
            .env("EU", &self.eu_kubeconfig)
            .env("US", &self.us_kubeconfig)
            .timeout(secs(180)))
    }

    async fn check(&self, step: &Step<'_>) -> Result<()> {
        let output = self.command(step.command)?.exits(step.exit_code()).await?;
        ensure!(
            is_as_shown(&step.shown, &output.stdout),
            "the page shows:\n{}\nbut the output is that of {output}",
            step.shown.join("\n")
        );
        Ok(())
    }
}

#[tokio::test]
async fn each_command_prints_what_the_tutorial_shows() -> Result<()> {
    let page = Page::read(&repository().join("docs/tutorial.md"))?;
    let first = page
        .blocks
        .iter()
        .position(|block| block.language == "console")
        .context("the tutorial shows no output")?;
    let terminal = Terminal::open().await?;
    for block in &page.blocks[first..] {
        match block.language.as_str() {
            "sh" => {
                terminal.command(&block.text)?.ok().await?;
            }
            "console" => {
                for step in steps(&block.text)? {
                    if READS.iter().any(|text| step.command.contains(text)) {
                        eventually(step.command, async || terminal.check(&step).await).await?;
                    } else {
                        terminal.check(&step).await?;
                    }
                }
            }
            language => bail!("a block of {language:?} would go untested"),
        }
    }
    Ok(())
}

#[test]
fn only_ellipses_and_varying_columns_may_differ() {
    let table = ["NAME   READY   AGE", "web    2/2     3s"];
    assert!(is_as_shown(&table, "NAME  READY  AGE\nweb  2/2  1m4s\n"));
    assert!(!is_as_shown(&table, "NAME  READY  AGE\nweb  2/5  3s\n"));

    let progress = ["created", "…", "waiting", "…", "Healthy"];
    assert!(is_as_shown(&progress, "created\nwaiting\nstill\nHealthy\n"));
    assert!(!is_as_shown(&progress, "created\nHealthy\n"));
    assert!(!is_as_shown(
        &progress,
        "created\nwaiting\nHealthy\nFailed\n"
    ));
    assert!(!is_as_shown(&["created"], "created\nwarning\n"));
}
