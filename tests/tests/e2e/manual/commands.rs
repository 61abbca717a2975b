//! Runs each of Towline's commands in the manual's code blocks.
//!
//! A page's commands run in order against a broker of its own, with simulated members and the files
//! of `stage.sh`. The other programs of a pipeline do not run. The exceptions are [`ONLY_PARSED`]
//! and [`RUN_WHOLE`].

use tokio::task::JoinSet;
use towline_agent::{AgentError, simulated::Simulated};
use towline_tests::prelude::*;

use super::{
    pages::{Block, Page},
    shell::shell,
};

const PROGRAMS: [&str; 4] = [
    "towline",
    "towline-broker",
    "towline-agent",
    "towline-operator",
];

/// `rollouts::ci`, `questions::manual`, `holds::runbook` and `manual::tutorial` run these pages as
/// scripts, on real members.
const RUN_WHOLE: [&str; 4] = [
    "docs/ci.md",
    "docs/fleet-commands.md",
    "docs/incident.md",
    "docs/tutorial.md",
];

/// A command with one of these in it is only given to its parser, which checks its flags and their
/// values.
const ONLY_PARSED: [&str; 11] = [
    // They name a server's folders, ports and hosts. `servers`, `membership` and `restoring` run
    // them.
    "towline-broker ",
    "towline-agent ",
    // They need a member that runs pods, or a broker that manages itself. `tests/node` and
    // `self_managed` run them.
    "towline join ",
    "towline -w system ",
    // They would have the broker ask a forge, or need its key. `sources` runs them.
    "towline source ",
    " --ssh-key-file ",
    "towline apply -f sources.yaml ",
    // It would have the broker ask a registry. `remote_charts` runs it.
    " --chart oci://",
    // They would have the broker post to another host. `notifications` runs them.
    "towline notifier ",
    // They never end. `dashboard` and `access` run them.
    "towline dashboard ",
    " --watch ",
];

/// Those that the pages name. Each joins a page's broker if the page has its name, and the first
/// always does.
const MEMBERS: [&str; 6] = ["eu-1", "eu-2", "us-1", "gpu-1", "shop-17", "shop-18"];

/// Towline's own commands, with their redirections, cut out of pipelines, subshells and
/// `kubectl exec`.
fn commands(block: &Block) -> Vec<String> {
    let text = block.text.replace("\\\n", " ");
    let lines: Vec<&str> = match block.language.as_str() {
        "sh" => text.lines().collect(),
        "console" => text
            .lines()
            .filter_map(|line| line.strip_prefix("$ "))
            .collect(),
        _ => Vec::new(),
    };
    let code = lines.into_iter().filter_map(|line| line.split('#').next());
    let parts = code
        .flat_map(|line| line.split(['|', '&', ';', '(', ')']))
        .flat_map(|part| part.split(" -- /"));
    let is_ours = |part: &&str| {
        part.split(' ')
            .next()
            .is_some_and(|program| PROGRAMS.contains(&program))
    };
    parts
        .map(str::trim)
        .filter(is_ours)
        .map(String::from)
        .collect()
}

fn is_only_parsed(command: &str) -> bool {
    ONLY_PARSED
        .iter()
        .any(|text| format!("{command} ").contains(*text))
}

/// The commands of each block that has any to run.
fn runnable_blocks(page: &Page) -> Vec<Vec<String>> {
    let mut blocks = Vec::new();
    for block in &page.blocks {
        let mut runnable = commands(block);
        runnable.retain(|command| !is_only_parsed(command));
        if !runnable.is_empty() {
            blocks.push(runnable);
        }
    }
    blocks
}

async fn join_members(broker: &Broker, page: &Page) -> Result<JoinSet<Result<(), AgentError>>> {
    let client = broker.client()?;
    let mut members = JoinSet::new();
    let is_named = |name: &&str| {
        *name == MEMBERS[0] || page.blocks.iter().any(|block| block.text.contains(*name))
    };
    for name in MEMBERS.into_iter().filter(is_named) {
        let token = client.join_token(v1::JoinGrant::default()).await?;
        let member = Simulated::joining(name, &token, &[broker.address()])?;
        members.spawn(member.run());
        client.wait_for_cluster(name, "Ready").await?;
    }
    Ok(members)
}

async fn run(page: &Page, blocks: &[Vec<String>]) -> Result<()> {
    let broker = Broker::start_with(Options::new().renderers()?).await?;
    let folder = Folder::new("reader")?;
    let _members = join_members(&broker, page).await?;
    folder.write("ca.crt", broker.ca()?)?;
    let stage = std::fs::read_to_string(repository().join("tests/tests/e2e/manual/stage.sh"))?;
    let stage = shell(&folder, &stage)?
        .env("PAGE", &page.name)
        .env("CHECKOUT", repository());
    stage.env("TOWLINE_CONFIG", broker.config()).ok().await?;
    let input = std::fs::read(folder.file("stdin"))?;

    for block in blocks {
        // A block may change its configuration, and the next starts afresh.
        let config = broker.config_for(&broker.admin_token()?, broker.address())?;
        for command in block {
            let differs = command.starts_with("towline diff ");
            let run = shell(&folder, command)?
                .env("TOWLINE_CONFIG", &config)
                .stdin(input.clone());
            run.exits(i32::from(differs)).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_commands_of_each_page_work() -> Result<()> {
    let mut pages = 0;
    let mut failures = Vec::new();
    for page in Page::all()? {
        let blocks = runnable_blocks(&page);
        if blocks.is_empty() || RUN_WHOLE.contains(&page.name.as_str()) {
            continue;
        }
        pages += 1;
        if let Err(error) = run(&page, &blocks).await {
            failures.push(format!("{}: {error:#}", page.name));
        }
    }
    ensure!(pages > 0, "no command was found");
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

#[tokio::test]
async fn the_other_commands_are_understood() -> Result<()> {
    let folder = Folder::new("reader")?;
    // The parser stops at the first flag or value that it refuses, and so before it meets this one.
    let parse = |command: &str| shell(&folder, &format!("{command} --help"));
    parse("towline-broker --data-folder x")?.exits(2).await?;
    parse("towline-broker --data-dir x --listen nowhere")?
        .exits(2)
        .await?;
    for page in Page::all()? {
        for command in page
            .blocks
            .iter()
            .flat_map(commands)
            .filter(|command| is_only_parsed(command))
        {
            parse(&command)?
                .ok()
                .await
                .with_context(|| page.name.clone())?;
        }
    }
    Ok(())
}
