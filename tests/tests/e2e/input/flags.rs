//! A flag is obeyed or refused, whatever form the input has.

use towline_tests::prelude::*;

use super::{
    peers::{karmada_work, manifest_work},
    support::stored_spec,
};

const FLAGS_OF_A_NAMED_WORK: [(&str, &str); 7] = [
    ("--cluster=eu-1", "--cluster"),
    ("-lenv=prod", "--selector"),
    ("--all", "--all"),
    ("-nshop", "--namespace"),
    ("--create-namespace", "--create-namespace"),
    ("--adopt", "--adopt"),
    ("--adopt=false", "--adopt"),
];

fn cluster_file() -> Value {
    object("towline.dev/v1", "Cluster", "", "eu-1")
}

#[tokio::test]
async fn a_flag_that_edits_a_named_work_is_refused_beside_whole_ones() -> Result<()> {
    let broker = Broker::start().await?;
    let folder = Folder::new("flags")?;
    let settings = config_map("shop", "settings", "1");
    let manifests = folder.write(
        "manifests.yaml",
        config_map("shop", "more", "1").to_string(),
    )?;
    let own = work_file(
        "app",
        json!({"placement": {"selector": {}}, "manifests": [settings]}),
    );
    for file in [
        own,
        manifest_work(&[&settings], json!({})),
        karmada_work(&[&settings], json!({})),
        cluster_file(),
    ] {
        for form in [
            &["apply"][..],
            &["diff"],
            &["apply", "--manifests", &manifests],
            &["diff", "--manifests", &manifests],
        ] {
            for (flag, name) in FLAGS_OF_A_NAMED_WORK {
                let command = broker
                    .cli(form)?
                    .args(["-f", "-", flag])
                    .stdin(file.to_string());
                command.exits(2).await?.complains_of(&[name, "NAME"])?;
            }
        }
    }
    assert!(broker.client()?.work_names().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn each_flag_of_a_named_work_reaches_its_field_in_diff_and_in_apply() -> Result<()> {
    let broker = Broker::start().await?;
    let run = |command| {
        let flags = [
            "--cluster",
            "eu-1,us-1",
            "-n",
            "shop",
            "--create-namespace",
            "--adopt",
        ];
        anyhow::Ok(
            broker
                .cli(&[command, "app", "-f", "-"])?
                .args(flags)
                .stdin(config_map("", "a", "1").to_string()),
        )
    };
    let foreseen = run("diff")?.exits(1).await?.stdout;
    for line in [
        "us-1",
        "defaultNamespace: shop",
        "createNamespace: true",
        "existing: Adopt",
    ] {
        assert!(foreseen.contains(line), "{foreseen}");
    }
    run("apply")?.ok().await?;
    let spec = stored_spec(&broker, "app").await?;
    assert!(spec.create_namespace && spec.default_namespace == "shop");
    assert_eq!(
        spec.placement.unwrap_or_default().clusters,
        ["eu-1", "us-1"]
    );
    assert_eq!(spec.policy.unwrap_or_default().existing, "Adopt");
    Ok(())
}

#[tokio::test]
async fn a_flag_for_waiting_is_refused_where_it_would_do_nothing() -> Result<()> {
    let broker = Broker::start().await?;
    for flag in ["--timeout=1m", "--skip-offline"] {
        let dry_run = broker.cli(&["apply", "app", "-f", "-", "--all", "--dry-run", flag])?;
        dry_run.exits(2).await?.complains_of(&["--dry-run"])?;
    }
    let clusters = broker
        .cli(&["apply", "-f", "-", "--wait", "--skip-offline"])?
        .stdin(cluster_file().to_string());
    clusters
        .exits(2)
        .await?
        .complains_of(&["--skip-offline", "Clusters"])?;
    assert!(broker.client()?.cluster_status("eu-1").await.is_err());
    Ok(())
}

#[tokio::test]
async fn the_second_file_of_a_shell_pattern_is_not_taken_for_a_name() -> Result<()> {
    let broker = Broker::start().await?;
    let folder = Folder::new("flags")?;
    for name in ["a", "b"] {
        folder.write(
            &format!("{name}.yaml"),
            config_map("shop", name, "1").to_string(),
        )?;
    }
    let command = broker
        .cli(&["apply", "-f", "a.yaml", "b.yaml", "--all"])?
        .current_dir(folder.path());
    command
        .exits(2)
        .await?
        .complains_of(&["b.yaml", "-f before each"])?;
    assert!(broker.client()?.work_names().await?.is_empty());
    Ok(())
}
