//! `cluster set`, and Cluster files with a spec.

use towline_tests::prelude::*;

use super::spec;
use crate::support::{estate::*, output::has_words};

#[tokio::test]
async fn vars_and_secrets_are_set_and_removed_and_a_secret_is_never_shown() -> Result<()> {
    let estate = Estate::of(&[("a", "")]).await?;
    let files = Folder::new("secrets")?;
    let flags = format!(
        "--var town=Ely=1 --secret-file pin=- --secret-file key={}",
        files.write("key", "hunter2\n")?
    );
    let output = estate
        .cli(&format!("cluster set a {flags}"))?
        .stdin("pin-4711")
        .exits(0)
        .await?;
    output.complains_of(&["\"key\" ends in a line break"])?;
    let mut spec = spec(
        "${cluster.vars.town} ${cluster.secrets.pin} ${cluster.secrets.key}",
        1,
        json!({}),
    );
    spec["substitute"] = true.into();
    estate.apply_spec(spec, "")?.ok().await?;
    estate.reaches("Ely=1 pin-4711 hunter2\n", "a").await?;

    let shown =
        estate.run("status --cluster a").await? + &estate.run("get cluster a -o yaml").await?;
    has_words(&shown, &["Vars: town=Ely=1", "Secrets: key,pin"])?;
    assert!(
        !shown.contains("hunter2") && !shown.contains("pin-4711"),
        "{shown}"
    );
    estate
        .run("cluster set a --var town- --secret-file pin- --yes")
        .await?;
    let cluster = estate.cli("get cluster a -o json")?.json().await?;
    assert_eq!(
        (&cluster["spec"]["vars"], &cluster["status"]["secretNames"]),
        (&Value::Null, &json!(["key"]))
    );

    for (flags, code, cause) in [
        ("", 2, "--var"),
        ("--var town", 2, "KEY- to remove"),
        ("--var a=1 --var a-", 2, "twice"),
        ("--secret-file a=- --secret-file b=-", 2, "only once"),
        ("--secret-file pin=-", 1, "empty"),
        ("--secret-file pin=hunter2", 1, "No such file"),
        (
            &format!("--secret-file pin={}", files.write("binary", [0xff, 0xfe])?),
            1,
            "UTF-8",
        ),
    ] {
        let output = estate
            .cli(&format!("cluster set a {flags}"))?
            .exits(code)
            .await?;
        output.complains_of(&[cause])?;
        assert!(!output.stderr.contains("hunter2"), "{output}");
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_file_replaces_taints_and_vars_only_if_it_has_a_spec() -> Result<()> {
    let estate = Estate::of(&[("a", "")]).await?;
    let apply = |spec: &str| {
        let file =
            format!("apiVersion: towline.dev/v1\nkind: Cluster\nmetadata: {{name: a}}\n{spec}");
        anyhow::Ok(estate.cli("apply -f -")?.stdin(file))
    };
    apply("spec: {taints: [{key: gpu, value: big, effect: NoSchedule}], vars: {town: Ely}}")?
        .ok()
        .await?;
    let exported = estate.run("get cluster a -o yaml").await?;
    assert_eq!(
        estate.cli("apply -f -")?.stdin(exported).ok().await?,
        "cluster/a unchanged"
    );
    assert_eq!(apply("")?.ok().await?, "cluster/a unchanged");
    has_words(
        &estate.run("status --cluster a").await?,
        &["Taints: gpu=big:NoSchedule", "Vars: town=Ely"],
    )?;

    apply("spec: {taints: [{key: gpu}]}")?
        .exits(1)
        .await?
        .complains_of(&["spec.taints[0].effect"])?;
    apply("spec: {vars: {tills: 3}}")?
        .exits(1)
        .await?
        .complains_of(&["spec.vars.tills"])?;
    assert_eq!(apply("spec: {}")?.ok().await?, "cluster/a configured");
    assert!(!estate.run("status --cluster a").await?.contains("gpu"));
    Ok(())
}
