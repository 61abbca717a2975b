//! The brake on removing a var or a secret that a Work needs.

use super::*;
use crate::support::works::{apply_work, template};

async fn configure(client: &Client, request: Value) -> Result<()> {
    let request: v1::ConfigureClusterRequest = message(request)?;
    client.clusters().configure_cluster(request).await?;
    Ok(())
}

fn using(name: &str, variables: &str, settings: Value) -> Value {
    template(name, &[&config_map("till", "version", variables)], settings)
}

#[tokio::test]
async fn only_a_value_that_a_work_needs_on_that_cluster_is_held() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    for name in ["a", "b"] {
        FakeAgent::join(&broker, name).await?;
    }
    let vars = json!({"needed": "1", "optional": "1", "unused": "1", "local": "1"});
    let all = json!({"labelSelector": "!none", "setVars": vars, "setSecrets": {"key": "hush"}});
    configure(&client, all).await?;
    let only_on_b =
        json!({"clusters": ["b"], "mergePatch": {"data": {"more": "${cluster.vars.local}"}}});
    let variables = "${cluster.vars.needed} ${cluster.vars.optional:-0} ${cluster.secrets.key} \
        $${cluster.vars.unused}";
    apply_work(
        &broker,
        &using("app", variables, json!({"overrides": [only_on_b]})),
    )
    .await?;

    configure(
        &client,
        json!({"name": "a", "removeVars": ["optional", "unused", "local"]}),
    )
    .await?;
    for (mut request, words) in [
        (
            json!({"name": "b", "removeVars": ["local"]}),
            ["${cluster.vars.local}", "(b)"],
        ),
        (
            json!({"name": "a", "removeSecrets": ["key"]}),
            ["${cluster.secrets.key}", "work \"app\""],
        ),
        (
            json!({"labelSelector": "!none", "removeVars": ["needed"]}),
            ["${cluster.vars.needed}", "2 clusters (a, b)"],
        ),
    ] {
        refused(
            configure(&client, request.clone()).await,
            Code::FailedPrecondition,
            &words,
        )?;
        request["confirm"] = true.into();
        configure(&client, request).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_folder_may_drop_a_var_together_with_its_use_but_not_alone() -> Result<()> {
    let broker = Broker::start().await?;
    FakeAgent::join(&broker, "a").await?;
    let cluster = |vars: Value| {
        let mut document = object("towline.dev/v1", "Cluster", "", "a");
        document["spec"] = json!({"vars": vars});
        document
    };
    let apply = async |all: &[Value]| {
        let apply = broker.cli(&["apply", "-f", "-"])?;
        apply.stdin(documents(all)).output().await
    };
    let needy = using("app", "${cluster.vars.zone}", json!({}));
    assert_eq!(
        apply(&[cluster(json!({"zone": "eu"})), needy.clone()])
            .await?
            .code,
        Some(0)
    );

    let without = cluster(json!({"other": "1"}));
    for all in [vec![without.clone()], vec![without.clone(), needy]] {
        let held = apply(&all).await?;
        assert_ne!(held.code, Some(0));
        assert!(
            held.stderr.contains("${cluster.vars.zone}"),
            "{}",
            held.stderr
        );
    }
    assert_eq!(
        apply(&[without, using("app", "plain", json!({}))])
            .await?
            .code,
        Some(0)
    );
    Ok(())
}

#[tokio::test]
async fn a_workspaces_value_is_held_for_the_revision_that_was_rolled_back_to() -> Result<()> {
    let estate = Estate::of(&[("a", "")]).await?;
    let configure = async |request: Value| {
        let request: v1::ConfigureWorkspaceRequest = message(request)?;
        let mut workspaces = estate.client.workspaces();
        anyhow::Ok(workspaces.configure_workspace(request).await?)
    };
    configure(json!({"setVars": {"version": "v1"}})).await?;
    let careful = json!({"rollout": {"onFailure": "Rollback"}});
    apply_work(
        &estate.broker,
        &using(WORK, "${workspace.vars.version}", careful.clone()),
    )
    .await?;
    estate.rollout_is("Completed").await?;
    apply_work(&estate.broker, &using(WORK, "bad", careful)).await?;
    estate.rollout_is("RolledBack").await?;

    let held = configure(json!({"removeVars": ["version"]})).await;
    refused(
        held,
        Code::FailedPrecondition,
        &["${workspace.vars.version}", "work \"till\""],
    )?;
    configure(json!({"removeVars": ["version"], "confirm": true})).await?;
    Ok(())
}
