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
        "large-fleet",
        "assignments",
        "soak",
        "tunnel",
        "services",
        "charts",
        "holds",
        "capacity",
    ];
    let addons = Folder::new("addons")?;
    addons.write("shop.yaml", documents(&[deployment("", "web", "app:1")]))?;
    let report = bench()
        .args(["--tiny", "--addons", &addons.file("")])
        .args(parts)
        .env("TMPDIR", folder.path())
        .timeout(secs(900))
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
        (
            "20 one-ConfigMap Works at once, until all are Healthy, median of 2",
            3,
        ),
        (
            "a one-line change to a 1 MB Work, on the wire (baseline: all of it)",
            3,
        ),
        (
            "a one-line change to a 1 MB Work that is rendered, on the wire (baseline: all of it)",
            3,
        ),
        (
            "the store's growth for a 1 MiB Work with one variable on 10 clusters (baseline: with none)",
            3,
        ),
        ("agent memory with the add-ons shop", 1),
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
            "100 agents: broker memory for each connection, with its Works",
            3,
        ),
        (
            "100 agents: broker killed, until all are in sync (bare: connecting with the same reports)",
            3,
        ),
        (
            "100 agents: a small apply beside a fleet-wide relabel, p99 (baseline: p50 at rest)",
            3,
        ),
        (
            "200 clusters, 100 connected: one Work to all, until recorded Healthy",
            3,
        ),
        (
            "200 clusters, 100 connected: a read beside a large render, the longest (baseline: p50 at rest)",
            3,
        ),
        (
            "200 clusters, 100 connected: a broker lost: sessions ended on the others",
            1,
        ),
        ("from 20 to 200 clusters: broker memory grows", 1),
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

#[tokio::test]
async fn the_benchmark_publishes_the_median_of_its_runs_and_of_their_ratios() -> Result<()> {
    let folder = Folder::new("results")?;
    let run = |measured: f64, baseline: f64| json!([{"what": "a figure", "unit": "s", "measured": measured, "baseline": baseline}]);
    let runs = json!({"fleet": [run(2.0, 1.0), run(9.0, 3.0), run(4.0, 4.0)]});
    let results = folder.write("all.json", runs.to_string())?;
    let tables = Command::new(env!("CARGO_BIN_EXE_towline-bench"))
        .args(["--json", &results, "--publish", &folder.file("chart.svg")])
        .ok()
        .await?;
    let row = "| a figure | 4 s (2 to 9) | 3 s | 2.00 (1.00 to 3.00) | 3 |";
    assert!(tables.contains(row), "{tables}");
    Ok(())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_benchmark_stops_at_its_limits_and_leaves_nothing() -> Result<()> {
    let folder = Folder::new("bench")?;
    for (limit, complaint) in [
        ("--keep-free=1000000000", "of memory available"),
        ("--time-limit=2s", "stopped after 2s"),
    ] {
        let output = Command::new(env!("CARGO_BIN_EXE_towline-bench"))
            .args(["--tiny", "fleet", limit])
            .env("TMPDIR", folder.path())
            .exits(1)
            .await?;
        output.complains_of(&[complaint])?;
        leaves_nothing_in(&folder).await?;
    }
    Ok(())
}
