//! `towline kubectl` and `kubeconfig`, with the real kubectl on two members and a silent cluster.

use std::{fs, path::Path};

use nix::sys::signal::Signal;
use tokio::{io::AsyncReadExt, net::unix::pipe};
use towline_tests::prelude::*;

use super::{Shops, towline};
use crate::support::output::has_words;

const PROD: &str = "-l env=prod";

/// Each member has the ConfigMap `settings` with its own name in it, and `us-1` a Secret.
async fn stocked() -> Result<Shops> {
    let shops = Shops::start().await?;
    let namespace = &shops.fleet.namespace;
    for agent in &shops.fleet.agents {
        let mut settings = config_map(namespace, "settings", &agent.cluster);
        settings["metadata"]["labels"] = json!({"app": "till"});
        agent.plane.apply(&settings).await?;
    }
    let mut key = secret(namespace, "key", "1");
    key["metadata"]["labels"] = json!({"app": "till"});
    shops.fleet.agents[1].plane.apply(&key).await?;
    Ok(shops)
}

/// The first `columns` words of each line.
fn starts(text: &str, columns: usize) -> Vec<String> {
    let start = |line: &str| {
        let words: Vec<_> = line.split_whitespace().take(columns).collect();
        words.join(" ")
    };
    text.lines().map(start).collect()
}

fn cluster_of(object: &Value) -> &str {
    text(&object["metadata"]["annotations"]["towline.dev/cluster"])
}

#[tokio::test]
async fn tables_are_merged_and_a_silent_cluster_makes_the_answer_partial() -> Result<()> {
    let shops = stocked().await?;
    let all = shops.kubectl("--all", "get configmaps,secrets -l app=till -L none,app")?;
    let all = all.exits(3).await?;
    let expected = [
        "CLUSTER NAME",
        "eu-1 configmap/settings",
        "us-1 configmap/settings",
        "",
        "CLUSTER NAME",
        "us-1 secret/key",
    ];
    assert_eq!(starts(&all.stdout, 2), expected);
    has_words(&all.stdout, &["AGE NONE APP", "- till"])?;
    all.complains_of(&["2 of 3 clusters answered", "silent: shop-9"])?;

    for (flag, name) in [
        ("--no-headers", "settings"),
        ("-o name", "configmap/settings"),
    ] {
        let get = format!("get configmap settings {flag}");
        let rows = shops
            .kubectl("-l env=prod --parallel 1", &get)?
            .ok()
            .await?;
        assert_eq!(
            starts(&rows, 2),
            [format!("eu-1 {name}"), format!("us-1 {name}")]
        );
    }
    let untitled = "get configmap settings --no-headers -o custom-columns=:metadata.name";
    let names = shops.kubectl("-l env=prod --parallel 1", untitled)?;
    assert_eq!(names.ok().await?, "[eu-1] settings\n[us-1] settings");

    let only_here = config_map(&shops.fleet.namespace, "here", "1");
    shops.fleet.agents[0].plane.apply(&only_here).await?;
    let apart = shops.kubectl(PROD, "get --ignore-not-found cm/here secret/key")?;
    let expected = [
        "CLUSTER NAME",
        "eu-1 configmap/here",
        "",
        "CLUSTER NAME",
        "us-1 secret/key",
    ];
    assert_eq!(starts(&apart.ok().await?, 2), expected);

    let none = shops.kubectl(PROD, "get configmaps -l app=none")?;
    let none = none.exits(0).await?;
    assert_eq!(none.stdout, "");
    none.complains_of(&["[eu-1, us-1] No resources found"])
}

#[tokio::test]
async fn objects_come_as_one_list_and_other_text_has_its_cluster_in_front() -> Result<()> {
    let shops = stocked().await?;
    for get in [
        "get configmaps -l app=till -o json",
        "get configmap settings -ojson",
    ] {
        let list = shops.kubectl(PROD, get)?.json().await?;
        let items = list["items"].as_array().context("no items")?;
        assert_eq!(list["kind"], "List");
        assert_eq!(
            items.iter().map(cluster_of).collect::<Vec<_>>(),
            ["eu-1", "us-1"]
        );
        for item in items {
            assert_eq!(item["data"], config_map("", "", cluster_of(item))["data"]);
        }
    }
    let yaml = shops.kubectl(PROD, "get configmap settings -o yaml")?;
    let yaml = yaml.ok().await?;
    has_words(&yaml, &["kind: List", "towline.dev/cluster: us-1"])?;

    let described = shops.kubectl(PROD, "describe configmap settings")?;
    let words = ["[eu-1] Name: settings", "[us-1] Name: settings"];
    has_words(&described.ok().await?, &words)
}

#[tokio::test]
async fn the_exit_status_tells_some_from_none_and_the_caller_has_only_their_rights() -> Result<()> {
    let shops = stocked().await?;
    let some = shops.kubectl(PROD, "get secret key")?.exits(3).await?;
    assert_eq!(starts(&some.stdout, 2), ["CLUSTER NAME", "us-1 key"]);
    some.complains_of(&["[eu-1] Error from server (NotFound)", "): eu-1"])?;

    let none = shops.kubectl(PROD, "get pods")?.exits(1).await?;
    none.complains_of(&["towline:default:the-editor", "0 of 2 clusters answered"])?;
    let nowhere = shops.kubectl("-l env=prdo", "get pods")?.exits(1).await?;
    nowhere.complains_of(&["no cluster matches"])?;

    let never = "wait configmap/settings --for=delete --timeout=1h";
    let slow = shops.kubectl("-l env=prod --timeout 1s", never)?;
    slow.exits(1)
        .await?
        .complains_of(&["--timeout of 1s: eu-1, us-1"])?;

    let bare = shops
        .kubectl(PROD, "get pods")?
        .env("PATH", shops.folder.path());
    bare.exits(1)
        .await?
        .complains_of(&["kubectl is not on the PATH"])
}

#[tokio::test]
async fn a_write_to_several_needs_a_yes_and_standard_input_reaches_each() -> Result<()> {
    let shops = Shops::start().await?;
    let prices = config_map(&shops.fleet.namespace, "prices", "1");
    let apply = |flags| -> Result<Command> {
        let command = shops.kubectl(flags, "apply -f -")?;
        Ok(command.stdin(prices.to_string()))
    };
    let refused = apply(PROD)?.exits(1).await?;
    refused.complains_of(&["may write to 2 clusters: eu-1, us-1", "--yes"])?;
    let listed = apply("-l env=prod --yes --dry-run")?.ok().await?;
    assert_eq!(listed, "cluster/eu-1\ncluster/us-1");
    for agent in &shops.fleet.agents {
        agent.plane.absent(&prices).await?;
    }
    let applied = apply("-l env=prod --yes")?.ok().await?;
    has_words(&applied, &["[us-1] configmap/prices created"])?;
    for agent in &shops.fleet.agents {
        assert_eq!(agent.plane.get(&prices).await?["data"], prices["data"]);
    }

    let label = towline(&shops.fleet.broker, "label cluster eu-1 ring=first")?;
    label.ok().await?;
    let delete = shops.kubectl("-l ring=first", "delete configmap prices")?;
    delete.ok().await?;
    shops.fleet.agents[0].plane.absent(&prices).await?;
    shops.fleet.agents[1].plane.get(&prices).await?;

    for (theirs, named) in [
        ("get pods --context other", "--context"),
        ("edit configmap prices", "interactive"),
    ] {
        let refused = shops.kubectl("--all --yes", theirs)?.exits(2).await?;
        refused.complains_of(&[named])?;
    }
    Ok(())
}

#[tokio::test]
async fn the_callers_kuberc_does_not_change_the_command() -> Result<()> {
    let shops = stocked().await?;
    let preferences = json!({
        "apiVersion": "kubectl.config.k8s.io/v1beta1",
        "kind": "Preference",
        "defaults": [{"command": "get", "options": [{"name": "output", "default": "json"}]}],
    });
    fs::create_dir(shops.folder.path().join(".kube"))?;
    shops
        .folder
        .write(".kube/kuberc", preferences.to_string())?;
    let rows = shops.kubectl(PROD, "get configmap settings")?.ok().await?;
    assert_eq!(starts(&rows, 1), ["CLUSTER", "eu-1", "us-1"]);
    Ok(())
}

/// The contents of every file under a folder.
fn contents(folder: &Path) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            all.extend(contents(&path)?);
        } else {
            all.push(String::from_utf8_lossy(&fs::read(path)?).into_owned());
        }
    }
    Ok(all)
}

#[tokio::test]
async fn a_watch_streams_from_all_with_no_token_on_disk_and_a_signal_ends_it() -> Result<()> {
    let shops = stocked().await?;
    let crowded = shops.kubectl("--all --parallel 1", "get configmaps -w")?;
    crowded
        .exits(2)
        .await?
        .complains_of(&["2 clusters at once"])?;

    let mut rows = shops.kubectl("--all", "get configmaps -w")?.spawn()?;
    let objects = shops.kubectl(PROD, "get configmaps -l app=till -w -o json")?;
    let mut objects = objects.spawn()?;
    rows.wait_for("silent, and not followed: shop-9").await?;
    rows.wait_for("[eu-1] settings").await?;
    let late = config_map(&shops.fleet.namespace, "late", "1");
    shops.fleet.agents[1].plane.apply(&late).await?;
    rows.wait_for("[us-1] late").await?;
    for cluster in ["eu-1", "us-1"] {
        let mark = format!("\"towline.dev/cluster\":\"{cluster}\"");
        objects.wait_for(&mark).await?;
    }
    for line in objects.output()?.stdout.lines() {
        assert_eq!(serde_json::from_str::<Value>(line)?["kind"], "ConfigMap");
    }

    let kubeconfigs = || -> Result<usize> {
        let files = contents(shops.folder.path())?;
        ensure!(!files.iter().any(|file| file.contains(&shops.token)));
        Ok(files
            .iter()
            .filter(|file| file.contains("current-context"))
            .count())
    };
    assert_eq!(kubeconfigs()?, 4);
    rows.signal(Signal::SIGINT)?;
    objects.signal(Signal::SIGTERM)?;
    assert_eq!(rows.wait().await?.code, Some(130));
    assert_eq!(objects.wait().await?.code, Some(143));
    assert_eq!(kubeconfigs()?, 0);
    Ok(())
}

#[tokio::test]
async fn a_signal_ends_it_while_nobody_reads() -> Result<()> {
    let shops = Shops::start().await?;
    let large = config_map(&shops.fleet.namespace, "large", &"x".repeat(200_000));
    shops.fleet.agents[0].plane.apply(&large).await?;
    for (name, flag) in [("once", ""), ("stream", "--watch")] {
        let fifo = shops.folder.path().join(name);
        Command::new("mkfifo").args([&fifo]).ok().await?;
        let mut reader = pipe::OpenOptions::new()
            .read_write(true)
            .open_receiver(&fifo)?;
        let script = format!(
            "exec towline kubectl {PROD} -- -n {} get cm \
             -o jsonpath='{{..data}}{{\"\\n\"}}' {flag} \
             > {name}",
            shops.fleet.namespace
        );
        let shell = shops.as_editor(Command::new("/bin/sh"))?;
        let mut running = shell.args(["-c", &script]).spawn()?;
        // The line has begun, and the rest of it is more than the pipe holds.
        let mut start = [0; 10_000];
        tokio::time::timeout(WAIT_TIMEOUT, reader.read_exact(&mut start)).await??;
        running.signal(Signal::SIGTERM)?;
        assert_eq!(running.wait().await?.code, Some(143), "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn one_kubeconfig_has_a_context_for_each_cluster() -> Result<()> {
    let shops = stocked().await?;
    let line = format!("kubeconfig --all -n {}", shops.fleet.namespace);
    let printing = shops.as_editor(towline(&shops.fleet.broker, &line)?)?;
    let printed = printing.exits(0).await?;
    printed.complains_of(&["shop-9"])?;
    assert!(!printed.stdout.contains("current-context"));
    let file = shops.folder.write("fleet.yaml", printed.stdout)?;
    for cluster in ["eu-1", "us-1"] {
        let context = format!("--context=towline/default/{cluster}");
        let kubectl = shops.as_editor(Command::new(component("kubectl")?))?;
        let get = [
            "--kubeconfig",
            &file,
            &context,
            "get",
            "configmap/settings",
            "-ojson",
        ];
        let settings = kubectl.args(get).json().await?;
        assert_eq!(settings["data"], config_map("", "", cluster)["data"]);
    }
    Ok(())
}
