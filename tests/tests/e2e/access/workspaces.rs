//! Workspaces keep tenants apart, even where their names are the same.

use tonic::Code;
use towline_tests::{prelude::*, refused};

use super::{column, some_work};

#[tokio::test]
async fn two_workspaces_use_the_same_names_without_meeting() -> Result<()> {
    let fleet = Fleet::one().await?;
    let broker = &fleet.broker;
    let plane = ControlPlane::shared(1).await?;
    plane.create_namespace(&fleet.namespace).await?;
    let ours = fleet.deliver_one("app").await?;
    broker.cli(&["workspace", "create", "team"])?.ok().await?;
    let token = broker
        .cli(&[
            "-w",
            "team",
            "token",
            "create",
            "--role",
            "admin",
            "--user",
            "team-admin",
        ])?
        .ok()
        .await?;
    let team = broker.client_as(Some(&token), None)?;
    for list in [
        &["get", "works"][..],
        &["get", "clusters"],
        &["events", "--work", "app"],
    ] {
        let listed = broker
            .cli_as(&token, list)?
            .args(["-o", "json"])
            .json()
            .await?;
        assert!(column(&listed, "")?.is_empty(), "{listed}");
    }
    broker
        .cli_as(&token, &["-w", "default", "get", "works"])?
        .exits(1)
        .await?
        .complains_of(&["team"])?;

    let join_token = broker.cli_as(&token, &["token", "create"])?.ok().await?;
    let _agent = Agent::builder(broker, &plane, "eu-1")
        .token(&join_token)
        .start()
        .await?;
    team.apply(work(
        "app",
        &["eu-1"],
        &[config_map(&fleet.namespace, "app", "theirs")],
    ))
    .await?;
    team.wait_for_work("app", "Healthy").await?;
    assert_eq!(plane.get(&ours).await?["data"]["value"], "theirs");

    team.delete("app").await?;
    team.wait_for_removal("app").await?;
    plane.absent(&ours).await?;
    fleet.client.work_is("app", "Healthy").await?;
    fleet.plane().untouched(&ours).await
}

#[tokio::test]
async fn only_an_empty_workspace_can_be_deleted_and_its_tokens_go_with_it() -> Result<()> {
    let broker = Broker::start().await?;
    let workspace = |verb, name| broker.cli(&["workspace", verb, name]);
    workspace("create", "team")?.ok().await?;
    workspace("create", "team")?
        .exits(1)
        .await?
        .complains_of(&["exists"])?;
    let list = broker.cli(&["workspace", "list"])?.ok().await?;
    assert!(list.contains("default") && list.contains("team"), "{list}");
    let team = broker.client_as(
        Some(&broker.client()?.access_token("team", "editor").await?),
        None,
    )?;
    team.apply(some_work("app")).await?;

    workspace("delete", "default")?.exits(1).await?;
    workspace("delete", "team")?
        .exits(1)
        .await?
        .complains_of(&["1 work"])?;
    team.delete("app").await?;
    workspace("delete", "team")?.ok().await?;
    broker
        .cli(&["-w", "team", "get", "works"])?
        .exits(1)
        .await?
        .complains_of(&["team"])?;

    workspace("create", "team")?.ok().await?;
    refused(team.work_names().await, Code::Unauthenticated, &[])
}
