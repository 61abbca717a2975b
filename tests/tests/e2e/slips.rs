//! Users' slips that the command line must catch.

use towline_tests::prelude::*;

use crate::support::output::has_words;

#[tokio::test]
async fn applying_a_list_of_works_does_not_empty_them() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    client
        .apply(work(
            "app",
            &["eu-1"],
            &[config_map("shop", "settings", "1")],
        ))
        .await?;

    let list = broker.cli(&["get", "works", "-o", "yaml"])?.ok().await?;
    broker
        .cli(&["apply", "-f", "-", "--yes"])?
        .stdin(list)
        .exits(1)
        .await?
        .complains_of(&["comes from a list"])?;
    let whole = broker
        .cli(&["get", "work", "app", "-o", "yaml"])?
        .ok()
        .await?;
    broker.cli(&["apply", "-f", "-"])?.stdin(whole).ok().await?;
    assert_eq!(client.work_status("app").await?.objects, 1);
    Ok(())
}

#[tokio::test]
async fn a_rotation_leaves_a_context_that_trusts_another_ca_alone() -> Result<()> {
    let broker = Broker::start().await?;
    let folder = Folder::new("company")?;
    let company = rcgen::generate_simple_self_signed([broker.address().ip().to_string()])?;
    let certificate = folder.write("tls.crt", company.cert.pem())?;
    let key = folder.write("tls.key", company.signing_key.serialize_pem())?;
    broker.kill();
    broker.set_options(Options::new().args([
        "--tls-cert-file",
        &certificate,
        "--tls-key-file",
        &key,
    ]));
    broker.start()?;

    let address = broker.address().to_string();
    let token = broker.admin_token()?;
    let context = json!({"brokers": [address], "token": token, "ca": company.cert.pem()});
    let before = json!({"currentContext": "test", "contexts": {"test": context}}).to_string();
    let config = folder.write("config.yaml", &before)?;
    eventually("the broker to serve", async || {
        broker
            .cli(&["--config", &config, "get", "works"])?
            .ok()
            .await
    })
    .await?;
    broker
        .cli(&["--config", &config, "ca", "rotate"])?
        .ok()
        .await?;
    assert_eq!(std::fs::read_to_string(&config)?, before);
    Ok(())
}

#[tokio::test]
async fn a_refused_join_leaves_the_labels_as_they_were() -> Result<()> {
    let fleet = Fleet::one().await?;
    let editor = fleet.client.access_token("default", "editor").await?;
    let kubeconfig = fleet.plane().admin_kubeconfig("installer")?;
    let join = [
        "join",
        "eu-1",
        "--replace",
        "--label",
        "env=dev",
        "--kubeconfig",
        &kubeconfig,
    ];
    fleet
        .broker
        .cli_as(&editor, &join)?
        .exits(1)
        .await?
        .complains_of(&["admin"])?;
    assert!(
        !fleet
            .client
            .cluster_metadata("eu-1")
            .await?
            .labels
            .contains_key("env")
    );
    Ok(())
}

#[tokio::test]
async fn joining_an_applicant_again_points_to_its_approval() -> Result<()> {
    let plane = ControlPlane::shared(0).await?;
    let broker = Broker::start().await?;
    let client = broker.client()?;
    let token = client
        .join_token(v1::JoinGrant {
            manual_approval: true,
            ..Default::default()
        })
        .await?;
    let _agent = Agent::builder(&broker, &plane, "eu-1")
        .token(&token)
        .start()
        .await?;
    client.wait_for_cluster("eu-1", "Pending").await?;
    broker
        .cli(&["join", "eu-1", "--print"])?
        .exits(1)
        .await?
        .complains_of(&["towline cluster approve eu-1"])
}

#[tokio::test]
async fn a_token_for_a_name_that_is_taken_comes_with_a_warning() -> Result<()> {
    let fleet = Fleet::one().await?;
    let taken = fleet
        .cli(&["token", "create", "--cluster", "eu-1"])?
        .exits(0)
        .await?;
    taken.complains_of(&["has already joined", "--replace"])?;
    assert_eq!(taken.stdout.lines().count(), 1);

    for flags in [&["eu-1", "--replace"][..], &["us-1"]] {
        let output = fleet
            .cli(&["token", "create", "--cluster"])?
            .args(flags)
            .exits(0)
            .await?;
        ensure!(!output.stderr.contains("warning"), "{}", output.stderr);
    }
    Ok(())
}

#[tokio::test]
async fn a_backup_that_is_terminated_leaves_no_draft() -> Result<()> {
    let broker = Broker::start().await?;
    let folder = Folder::new("backups")?;
    let relay = Relay::start(broker.address())?;
    relay.stall(Direction::Both);
    let config = broker.config_for(&broker.admin_token()?, relay.address())?;
    let mut backup = broker
        .cli(&["--config", &config, "backup", &folder.file("backup")])?
        .spawn()?;
    eventually("the draft", async || {
        std::fs::read_dir(folder.path())?
            .next()
            .context("there is none")
    })
    .await??;

    backup.signal(nix::sys::signal::Signal::SIGTERM)?;
    backup
        .wait()
        .await?
        .complains_of(&["no backup was written"])?;
    assert_eq!(std::fs::read_dir(folder.path())?.count(), 0);
    Ok(())
}

#[tokio::test]
async fn an_empty_variable_names_no_configuration_and_an_empty_flag_is_refused() -> Result<()> {
    let folder = Folder::new("home")?;
    let towline = || -> Result<Command> {
        Ok(Command::new(executable("towline")?)
            .env("XDG_CONFIG_HOME", folder.path())
            .env("TOWLINE_CONFIG", ""))
    };
    let usual = folder.file("towline/config.yaml");
    towline()?
        .args(["get", "works"])
        .exits(1)
        .await?
        .complains_of(&["there is no configuration", &usual])?;
    towline()?
        .args(["--config", "", "get", "works"])
        .exits(2)
        .await?
        .complains_of(&["--config"])
}

#[tokio::test]
async fn a_work_that_goes_nowhere_says_so_when_it_is_applied_and_in_the_overview() -> Result<()> {
    let broker = Broker::start().await?;
    let spec = json!({"placement": {"selector": {}}, "rollout": {"stages": [{"name": "canary", "soak": "5m"}]}});
    let mut till = json!({"apiVersion": "towline.dev/v1", "kind": "Work", "metadata": {"name": "till"}, "spec": spec});
    let apply =
        |work: &Value| anyhow::Ok(broker.cli(&["apply", "-f", "-"])?.stdin(work.to_string()));
    apply(&till)?
        .exits(1)
        .await?
        .complains_of(&["--manifests"])?;

    till["spec"]["manifests"] = json!([config_map("shop", "settings", "1")]);
    let nowhere = "no cluster matches the placement";
    apply(&till)?
        .args(["--dry-run"])
        .exits(0)
        .await?
        .complains_of(&["warning", nowhere])?;
    apply(&till)?
        .args(["--wait", "--timeout", "1s"])
        .exits(1)
        .await?
        .complains_of(&[nowhere])?;
    has_words(
        &broker.cli(&["status"])?.ok().await?,
        &["No cluster has joined", &format!("work/till: {nowhere}")],
    )
}

#[tokio::test]
async fn status_of_a_cluster_that_was_named_as_a_work_points_to_the_flag() -> Result<()> {
    let broker = Broker::start().await?;
    let record =
        json!({"apiVersion": "towline.dev/v1", "kind": "Cluster", "metadata": {"name": "eu-1"}});
    broker
        .cli(&["apply", "-f", "-"])?
        .stdin(record.to_string())
        .ok()
        .await?;
    broker
        .cli(&["status", "eu-1"])?
        .exits(1)
        .await?
        .complains_of(&["towline status --cluster eu-1"])?;
    has_words(
        &broker.cli(&["status"])?.ok().await?,
        &[
            "cluster/eu-1: Pending",
            "towline token create --cluster eu-1",
        ],
    )
}
