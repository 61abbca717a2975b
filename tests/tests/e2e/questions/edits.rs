//! Edits by selector, windows and checks in files, `suspend`, and `rollout diff`.

use towline_tests::prelude::*;

use super::{declare, towline};
use crate::support::{
    output::has_words,
    works::{apply_work, work_with},
};

async fn spec_of(broker: &Broker, resource: &str) -> Result<Value> {
    let get = towline(broker, &format!("get {resource} -o json"))?;
    Ok(get.json().await?["spec"].take())
}

#[tokio::test]
async fn an_edit_by_selector_changes_those_clusters_and_no_other() -> Result<()> {
    let broker = Broker::start().await?;
    declare(&broker, &["a".into(), "b".into()], json!({"tier": "shop"})).await?;
    declare(&broker, &["hq".into()], json!({})).await?;
    for (line, done) in [
        (
            "label cluster -l tier=shop ring=1 --dry-run",
            "labeled (dry run)",
        ),
        ("label cluster -l tier=shop ring=1 zone=x", "labeled"),
        ("label cluster zone- -l ring=1", "labeled"),
        ("cluster set -l ring=1 --var tills=2", "configured"),
        ("cluster cordon -l ring=1", "cordoned"),
        ("cluster uncordon -l ring=1", "uncordoned"),
        ("cluster taint -l ring=1 gpu:NoSchedule", "tainted"),
    ] {
        let printed = towline(&broker, line)?.ok().await?;
        assert_eq!(printed, format!("cluster/a {done}\ncluster/b {done}"));
    }
    let taints = [json!({"key": "gpu", "effect": "NoSchedule"})];
    let edited = json!({"vars": {"tills": "2"}, "taints": taints});
    assert_eq!(spec_of(&broker, "cluster/b").await?, edited);
    assert!(spec_of(&broker, "cluster/hq").await?["vars"].is_null());

    let again = towline(&broker, "label cluster -l tier=shop ring=1")?;
    again
        .exits(0)
        .await?
        .complains_of(&["2 clusters selected, 2 unchanged"])?;
    let slip = towline(&broker, "cluster cordon -l tier=shpo")?;
    slip.exits(1).await?.complains_of(&["no cluster matches"])?;
    for line in [
        "label cluster a -l tier=shop ring=2",
        "label cluster ring=2 zone=x",
        "label cluster a",
        "cluster taint -l tier=shop",
        "cluster cordon",
        "cluster set a -l tier=shop --no-windows",
    ] {
        towline(&broker, line)?.exits(2).await?;
    }
    Ok(())
}

#[tokio::test]
async fn windows_are_set_by_flags_or_in_a_file_and_print_back() -> Result<()> {
    let broker = Broker::start().await?;
    declare(&broker, &["a".into()], json!({})).await?;
    let set = |window| broker.cli(&["cluster", "set", "a", "--window", window]);
    let nightly = "0 2 * * * for 3h in Europe/London";
    set(nightly)?
        .args(["--window", "0 12 * * 6 for 1h"])
        .ok()
        .await?;
    let windows = json!([
        {"cron": "0 2 * * *", "duration": "3h", "timeZone": "Europe/London"},
        {"cron": "0 12 * * 6", "duration": "1h"},
    ]);
    assert_eq!(spec_of(&broker, "cluster/a").await?["windows"], windows);
    let status = towline(&broker, "status cluster/a")?.ok().await?;
    has_words(&status, &[nightly])?;

    let file = towline(&broker, "get cluster a -o yaml")?.ok().await?;
    towline(&broker, "cluster set a --no-windows")?.ok().await?;
    assert!(spec_of(&broker, "cluster/a").await?["windows"].is_null());
    towline(&broker, "apply -f -")?.stdin(file).ok().await?;
    assert_eq!(spec_of(&broker, "cluster/a").await?["windows"], windows);

    for (window, status, named) in [
        ("0 2 * * *", 2, "CRON for DURATION"),
        ("0 25 * * * for 1h", 1, "cron"),
        ("0 2 * * * for 1h in Europe/Lodnon", 1, "timeZone"),
    ] {
        set(window)?.exits(status).await?.complains_of(&[named])?;
    }
    Ok(())
}

#[tokio::test]
async fn a_bound_of_zero_survives_a_file_and_its_printed_copy() -> Result<()> {
    let broker = Broker::start().await?;
    let prometheus = json!({"service": "monitoring/prometheus:9090", "query": "up"});
    let checks = json!([
        {"name": "errors", "prometheus": prometheus, "max": 0.5},
        {"name": "crashes", "prometheus": prometheus, "max": 0},
        {"name": "alive", "prometheus": prometheus, "min": 1},
    ]);
    let stages = json!([{"name": "all", "soak": "10m", "checks": checks}]);
    let settings = json!({"rollout": {"windows": "Ignore", "stages": stages}});
    let manifests = [config_map("shop", "settings", "1")];
    apply_work(&broker, &work_with("shop", &manifests, settings)).await?;

    let file = towline(&broker, "get work shop -o yaml")?.ok().await?;
    has_words(&file, &["windows: Ignore", "max: 0.5", "min: 1"])?;
    let again = towline(&broker, "apply -f -")?.stdin(file).ok().await?;
    assert_eq!(again, "work/shop unchanged");
    let spec = spec_of(&broker, "work/shop").await?;
    let crashes = &spec["rollout"]["stages"][0]["checks"][1];
    assert_eq!(crashes["max"].as_f64(), Some(0.0));
    assert!(crashes["min"].is_null());
    Ok(())
}

#[tokio::test]
async fn suspending_keeps_the_manifests_and_makes_no_revision() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    let manifests = [config_map("shop", "settings", "1")];
    client.apply(work("shop", &["eu-1"], &manifests)).await?;
    for (line, printed, suspend) in [
        ("suspend shop --dry-run", "suspended (dry run)", Value::Null),
        ("suspend shop", "suspended", json!(true)),
        ("suspend work/shop", "unchanged", json!(true)),
        ("resume shop", "resumed", Value::Null),
    ] {
        assert_eq!(
            towline(&broker, line)?.ok().await?,
            format!("work/shop {printed}")
        );
        let spec = spec_of(&broker, "work/shop").await?;
        assert_eq!(spec["suspend"], suspend);
        assert_eq!(spec["manifests"], json!(manifests));
    }
    assert_eq!(client.work_status("shop").await?.revision, 1);
    Ok(())
}

#[tokio::test]
async fn any_two_of_the_revisions_that_are_kept_can_be_compared() -> Result<()> {
    let broker = Broker::start().await?;
    towline(&broker, "workspace set --keep-revisions 3")?
        .ok()
        .await?;
    let workspace = towline(&broker, "workspace get")?.ok().await?;
    has_words(&workspace, &["3 revisions of each Work"])?;
    let client = broker.client()?;
    for value in ["first", "second", "third", "fourth"] {
        let hidden = format!("hidden-{value}");
        let manifests = [
            config_map("shop", "settings", value),
            secret("shop", "key", &hidden),
        ];
        client.apply(work("shop", &["eu-1"], &manifests)).await?;
    }
    let diff = towline(&broker, "rollout diff shop 4 2")?.ok().await?;
    has_words(&diff, &["from revision 4 to revision 2", "~ change Secret"])?;
    let has_line = |sign, value| {
        let mut lines = diff.lines().map(str::trim_start);
        lines.any(|line| line.starts_with(sign) && line.contains(value))
    };
    assert!(has_line('-', "fourth") && has_line('+', "second"), "{diff}");
    assert!(!diff.contains("hidden-"), "{diff}");

    let same = towline(&broker, "rollout diff shop 3 3")?.exits(0).await?;
    assert_eq!((&*same.stdout, same.stderr.trim()), ("", "no differences"));
    towline(&broker, "rollout diff shop 1 4")?
        .exits(1)
        .await
        .map(drop)
}
