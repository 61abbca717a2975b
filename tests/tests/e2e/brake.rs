//! A slip that would prune most of a Work or take it off its clusters is stopped, and goes ahead
//! when it is confirmed.

use tonic::Code;
use towline_tests::{prelude::*, refused};

use crate::support::{
    clusters::set_var,
    estate::Estate,
    output::has_words,
    works::{apply_objects, apply_work, deliver_work, template, work_with},
};

#[tokio::test]
async fn an_empty_file_prunes_only_when_confirmed() -> Result<()> {
    let fleet = Fleet::one().await?;
    let folder = Folder::new("input")?;
    let settings = config_map(&fleet.namespace, "settings", "1");
    fleet.deliver("app", &[&settings]).await?;
    let delivered = fleet.plane().get(&settings).await?;

    for content in ["", "# nothing\n---\n"] {
        let empty = folder.write("empty.yaml", content)?;
        fleet
            .cli(&["apply", "app", "-f", &empty])?
            .exits(1)
            .await?
            .complains_of(&["--yes"])?;
    }
    refused(
        fleet.apply("app", &[] as &[Value]).await,
        Code::FailedPrecondition,
        &[],
    )?;
    assert_eq!(fleet.client.work_status("app").await?.revision, 1);
    fleet.plane().untouched(&delivered).await?;

    fleet
        .cli(&["apply", "app", "-f", &folder.file("empty.yaml"), "--yes"])?
        .ok()
        .await?;
    fleet.plane().wait_until_gone(&settings).await
}

#[tokio::test]
async fn a_mistyped_selector_or_label_removes_a_work_only_when_confirmed() -> Result<()> {
    let fleet = Fleet::one().await?;
    let settings = config_map(&fleet.namespace, "settings", "1");
    fleet
        .cli(&["label", "cluster", "eu-1", "env=prod"])?
        .ok()
        .await?;
    apply_objects(&fleet, "app", &[&settings], &["-l", "env=prod", "--wait"])?
        .ok()
        .await?;
    let delivered = fleet.plane().get(&settings).await?;

    apply_objects(&fleet, "app", &[&settings], &["-l", "env=prdo"])?
        .exits(1)
        .await?
        .complains_of(&["--yes"])?;
    fleet
        .cli(&["label", "cluster", "eu-1", "env-"])?
        .exits(1)
        .await?
        .complains_of(&["--yes"])?;
    fleet.client.work_is("app", "Healthy").await?;
    fleet.plane().untouched(&delivered).await?;

    apply_objects(&fleet, "app", &[&settings], &["-l", "env=prdo", "--yes"])?
        .ok()
        .await?;
    fleet.plane().wait_until_gone(&settings).await
}

#[tokio::test]
async fn a_render_that_is_cut_short_or_a_mistyped_variable_prunes_only_when_confirmed() -> Result<()>
{
    let fleet = Fleet::one().await?;
    let real = config_maps(&fleet.namespace, 12, "1");
    let templated = config_maps("${cluster.vars.ns}", 12, "1");
    let templated: Vec<_> = templated.iter().collect();
    set_var(&fleet.broker, "eu-1", &format!("ns={}", fleet.namespace)).await?;
    deliver_work(&fleet, &template("app", &templated, json!({}))).await?;
    let last = fleet.plane().get(&real[11]).await?;

    let cut_short = template("app", &templated[..1], json!({})).to_string();
    let refusal = fleet
        .cli(&["apply", "-f", "-"])?
        .stdin(cut_short.clone())
        .exits(1)
        .await?;
    refusal.complains_of(&["prune 11 of the 12 objects", "eu-1", "--yes"])?;
    let preview = fleet
        .cli(&["diff", "-f", "-"])?
        .stdin(cut_short)
        .exits(1)
        .await?;
    ensure!(
        preview.to_string().contains("prune 11 of the 12 objects"),
        "{preview}"
    );

    let elsewhere = format!("ns={}", fleet.plane().new_namespace().await?);
    let set = || fleet.cli(&["cluster", "set", "eu-1", "--var", &elsewhere]);
    set()?
        .exits(1)
        .await?
        .complains_of(&["prune 12 of the 12 objects", "--yes"])?;
    fleet.plane().untouched(&last).await?;
    set()?.args(["--yes"]).ok().await?;
    fleet.plane().wait_until_gone(&last).await
}

#[tokio::test]
async fn a_loop_that_mislabels_one_cluster_at_a_time_is_stopped_at_half_also_across_a_restart()
-> Result<()> {
    let estate = Estate::of(&[("a b c d", "env=prod")]).await?;
    let manifests = [config_map("till", "version", "v1")];
    let spec = json!({"placement": {"selector": {"matchLabels": {"env": "prod"}}}, "manifests": manifests});
    estate.apply_spec(spec, "--wait")?.ok().await?;
    estate.run("label cluster a env=prd").await?;
    estate.run("label cluster b env=prd").await?;
    estate.broker.restart().await?;
    estate
        .cli("label cluster c env=prd")?
        .exits(1)
        .await?
        .complains_of(&["in the last ten minutes", "--yes"])?;
    estate.stops_at("v1", "c d").await
}

#[tokio::test]
async fn a_deletion_can_be_previewed_and_is_held_while_others_depend_on_the_work() -> Result<()> {
    let fleet = Fleet::one().await?;
    let settings = config_map(&fleet.namespace, "settings", "1");
    let rules = json!({"rules": [{"match": {"kind": "Secret"}, "policy": {"deletion": "Keep"}}]});
    deliver_work(
        &fleet,
        &work_with(
            "db",
            &[&settings, &secret(&fleet.namespace, "key", "hunter2")],
            rules,
        ),
    )
    .await?;
    let delivered = fleet.plane().get(&settings).await?;

    let preview = fleet
        .cli(&["delete", "work", "db", "--dry-run"])?
        .ok()
        .await?;
    has_words(
        &preview,
        &[
            "eu-1",
            "- prune ConfigMap",
            "= keep Secret",
            "work/db deleted (dry run)",
        ],
    )?;
    let keeping = fleet
        .cli(&["delete", "work", "db", "--dry-run", "--keep-resources"])?
        .exits(0)
        .await?;
    keeping.complains_of(&["release 2 objects on 1 cluster"])?;

    let app = work_with(
        "app",
        &[config_map(&fleet.namespace, "app", "1")],
        json!({"dependsOn": ["db"]}),
    );
    apply_work(&fleet.broker, &app).await?;
    fleet
        .cli(&["delete", "work", "db"])?
        .exits(1)
        .await?
        .complains_of(&["depend on work", "app", "--yes"])?;
    fleet.client.work_is("db", "Healthy").await?;
    fleet.plane().untouched(&delivered).await?;
    fleet
        .cli(&["delete", "work", "db", "--yes", "--wait"])?
        .ok()
        .await?;
    fleet.plane().absent(&settings).await
}
