//! The demo and the benchmark run, and leave nothing behind.

use towline_tests::prelude::*;

/// Every process that the program starts has its temporary folder in an argument.
async fn leaves_nothing_in(folder: &Folder) -> Result<()> {
    let processes = Command::new("ps")
        .args(["-A", "-ww", "-o", "args="])
        .ok()
        .await?;
    let alive: Vec<_> = processes
        .lines()
        .filter(|line| line.contains(&folder.file("")))
        .collect();
    ensure!(alive.is_empty(), "still running: {alive:#?}");
    let files = std::fs::read_dir(folder.path())?.collect::<Vec<_>>();
    ensure!(files.is_empty(), "still there: {files:?}");
    Ok(())
}

fn demo(folder: &Folder) -> Command {
    Command::new(env!("CARGO_BIN_EXE_towline-demo"))
        .env("TMPDIR", folder.path())
        .timeout(secs(300))
}

#[tokio::test]
async fn without_a_terminal_the_demo_runs_through_and_cleans_up() -> Result<()> {
    let folder = Folder::new("demo")?;
    let shown = demo(&folder).ok().await?;
    let delivery = [
        "simulated node",
        "eu-1",
        "us-1",
        "Healthy",
        "Back within",
        "kubectl --kubeconfig",
        "Open a third till",
        "grpcurl",
    ];
    for text in
        delivery
            .into_iter()
            .chain(["was rolled back", "RolledBack", "undone, as revision 3"])
    {
        assert!(shown.contains(text), "no {text:?} in:\n{shown}");
    }
    leaves_nothing_in(&folder).await
}

#[tokio::test]
async fn a_killed_demo_leaves_nothing_either() -> Result<()> {
    let folder = Folder::new("demo")?;
    let running = demo(&folder).spawn()?;
    eventually("an API server to start", async || {
        let seen = leaves_nothing_in(&folder)
            .await
            .err()
            .context("nothing runs yet")?;
        ensure!(seen.to_string().contains("kube-apiserver"), "{seen}");
        Ok(())
    })
    .await?;
    drop(running);
    eventually("the clean-up", async || leaves_nothing_in(&folder).await).await
}

#[tokio::test]
async fn the_benchmark_reports_every_figure() -> Result<()> {
    let folder = Folder::new("bench")?;
    let results = Folder::new("results")?;
    let bench = || {
        Command::new(env!("CARGO_BIN_EXE_towline-bench"))
            .args(["--json", &results.file("all.json")])
    };
    let parts = [
        "member",
        "large",
        "fleet",
        "assignments",
        "soak",
        "tunnel",
        "services",
        "charts",
        "holds",
    ];
    let report = bench()
        .args(["--tiny"])
        .args(parts)
        .env("TMPDIR", folder.path())
        .timeout(secs(600))
        .ok()
        .await?;
    let tables = bench()
        .args(["--publish", &results.file("chart.svg")])
        .ok()
        .await?;
    assert_eq!(tables.matches("### ").count(), parts.len(), "{tables}");
    assert_eq!(
        std::fs::read_to_string(results.file("chart.svg"))?
            .matches(">Towline<")
            .count(),
        3
    );
    for (figure, columns) in [
        ("submit to object on the member, p50", 3),
        ("submit to Healthy, seen by a watcher, p99", 3),
        ("deleted object repaired (bare: delete, then apply), p50", 3),
        ("20 one-ConfigMap Works at once, until all are Healthy", 3),
        ("member writes an object", 3),
        ("one Work of 30 objects, until Healthy", 3),
        ("cost of 30 objects over that of 3", 3),
        ("agent memory, idle", 1),
        (
            "push to Healthy by webhook (bare: git fetch, helm template, apply), p50",
            3,
        ),
        ("5 polls with no new commit: renders", 1),
        ("a chart for 10 agents, 5 sets of values: renders", 1),
        ("broker memory, after those Works", 1),
        ("agent memory beside 20 foreign ConfigMaps and 10 pods", 1),
        ("100 agents: one Work to all, until recorded Healthy", 3),
        (
            "PostgreSQL, 100 agents: one Work to all, on two brokers (baseline: SQLite)",
            3,
        ),
        (
            "10 assignments: one more Work, until recorded Healthy, p50",
            3,
        ),
        (
            "descriptors, at most, in the last quarter (baseline: in the second)",
            3,
        ),
    ] {
        let row = report
            .lines()
            .find_map(|line| line.strip_prefix(figure))
            .unwrap_or_default();
        let cells = row.split("  ").filter(|cell| !cell.contains(':'));
        let numbers = cells
            .flat_map(str::split_whitespace)
            .filter(|word| word.parse().is_ok_and(f64::is_finite));
        assert_eq!(numbers.count(), columns, "{figure:?} in:\n{report}");
    }
    leaves_nothing_in(&folder).await
}
