//! A workspace's vars and secrets, on real clusters.

use base64::{Engine, engine::general_purpose::STANDARD};
use towline_tests::prelude::*;

use crate::support::{
    clusters::set_var,
    output::has_words,
    works::{apply_work, deliver_work, template},
};

async fn set(fleet: &Fleet, flags: &[&str]) -> Result<String> {
    fleet.cli(&["workspace", "set"])?.args(flags).ok().await
}

#[tokio::test]
async fn an_edit_reaches_every_cluster_with_no_new_revision() -> Result<()> {
    let fleet = Fleet::two().await?;
    let ns = &fleet.namespace;
    let settings = config_map(
        ns,
        "url${workspace.vars.suffix:-}",
        "${cluster.name}.${workspace.vars.domain}",
    );
    let delivered = config_map(ns, "url", "");
    let mut web = deployment(ns, "web", "web:${workspace.vars.tag:-1}");
    web["spec"]["replicas"] = "${cluster.vars.tills:-0|int}".into();
    web["spec"]["paused"] = "${workspace.vars.paused:-false|bool}".into();
    set_var(&fleet.broker, "us-1", "tills=2").await?;
    apply_work(
        &fleet.broker,
        &template("shop", &[&settings, &web], json!({})),
    )
    .await?;
    let failed = fleet
        .client
        .wait_for_assignment("shop", "eu-1", "Failed", None)
        .await?;
    has_words(
        &failed.message,
        &["towline workspace set --var domain=VALUE"],
    )?;

    for domain in ["example.com", "example.org"] {
        let edit = format!("domain={domain}");
        assert_eq!(
            set(&fleet, &["--var", &edit]).await?,
            "workspace/default configured"
        );
        assert_eq!(
            set(&fleet, &["--var", &edit]).await?,
            "workspace/default unchanged"
        );
        for agent in &fleet.agents {
            let url = format!("{}.{domain}", agent.cluster);
            agent
                .plane
                .wait_for_field(&delivered, "/data/value", &*url)
                .await?;
        }
    }
    for (agent, replicas) in fleet.agents.iter().zip([0, 2]) {
        agent
            .plane
            .wait_for_field(&web, "/spec/replicas", replicas)
            .await?;
    }
    assert_eq!(fleet.client.work_status("shop").await?.revision, 1);

    set(&fleet, &["--var", "domain-", "--dry-run", "--yes"]).await?;
    has_words(
        &fleet.cli(&["workspace", "get"])?.ok().await?,
        &["Vars: domain=example.org"],
    )?;
    set(&fleet, &["--var", "paused=yes"]).await?;
    let failed = fleet
        .client
        .wait_for_assignment("shop", "us-1", "Failed", None)
        .await?;
    has_words(
        &failed.message,
        &["${workspace.vars.paused} is \"yes\", which is not true or false"],
    )
}

#[tokio::test]
async fn a_workspaces_secret_is_delivered_and_shows_nowhere() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let files = Folder::new("secrets")?;
    let old = noise(24);
    let new = noise(24);
    let settings = config_map(ns, "url", "db://${workspace.secrets.key}");
    let rules = json!({"rules": [{"feedback": {"url": "$.data.value"}}]});
    let work = template("shop", &[&settings], rules);
    let file = files.write("key", format!("\u{feff}{old}"))?;
    set(&fleet, &["--secret-file", &format!("key={file}")]).await?;
    deliver_work(&fleet, &work).await?;
    assert_eq!(
        fleet.plane().get(&settings).await?["data"]["value"],
        format!("db://{old}")
    );
    let mut seen = fleet
        .cli(&["status", "shop", "--cluster", "eu-1", "-o", "json"])?
        .ok()
        .await?;
    has_words(&seen, &["<redacted by towline>"])?;
    assert!(!seen.contains("db://"), "{seen}");

    let from_stdin = fleet.cli(&["workspace", "set", "--secret-file", "key=-"])?;
    from_stdin.stdin(new.clone()).ok().await?;
    let url = format!("db://{new}");
    fleet
        .plane()
        .wait_for_field(&settings, "/data/value", &*url)
        .await?;

    let moved = config_map(ns, "url", "other://${workspace.secrets.key}");
    let diff = fleet
        .cli(&["diff", "-f", "-"])?
        .stdin(template("shop", &[&moved], json!({})).to_string());
    seen += &diff.exits(1).await?.stdout;
    for args in [
        &["render", "shop", "--cluster", "eu-1"][..],
        &["workspace", "get"],
        &["workspace", "list", "-o", "yaml"],
        &["events"],
    ] {
        seen += &fleet.cli(args)?.ok().await?;
    }
    has_words(
        &seen,
        &[
            "Secrets: key",
            "WorkspaceConfigured",
            "secret key",
            "(after)",
        ],
    )?;
    seen.extend([fleet.broker.logs(), fleet.agent().logs()]);
    for value in [old, new] {
        assert!(
            !seen.contains(&value) && !seen.contains(&STANDARD.encode(&value)),
            "{seen}"
        );
    }

    set(&fleet, &["--secret-file", "key-", "--yes"]).await?;
    let failed = fleet
        .client
        .wait_for_assignment("shop", "eu-1", "Failed", None)
        .await?;
    has_words(&failed.message, &["--secret-file key=FILE"])
}

#[tokio::test]
async fn a_bad_edit_is_refused_and_an_editor_makes_none() -> Result<()> {
    let broker = Broker::start().await?;
    let files = Folder::new("secrets")?;
    let large = format!("key={}", files.write("large", "x".repeat(300 << 10))?);
    for (flags, code, cause) in [
        (&[][..], 2, "--var"),
        (&["--var", "a=1", "--var", "a-"], 2, "twice"),
        (
            &["--health-rules", "-", "--secret-file", "a=-"],
            2,
            "only once",
        ),
        (&["--var", "a b=1"], 1, "not a valid label key"),
        (&["--var", "a=1", "--secret-file", &large], 1, "256 KiB"),
    ] {
        let command = broker.cli(&["workspace", "set"])?.args(flags);
        command.exits(code).await?.complains_of(&[cause])?;
    }
    let editor = broker.client()?.access_token("default", "editor").await?;
    let command = broker.cli_as(&editor, &["workspace", "set", "--var", "a=1"])?;
    command.exits(1).await?.complains_of(&["admin"])?;
    let workspace = broker
        .cli(&["workspace", "get", "-o", "json"])?
        .json()
        .await?;
    assert_eq!(workspace["vars"], Value::Null);
    Ok(())
}
