//! A stopped agent learns on its return what was deleted, and the last policy that was set for it.

use towline_tests::prelude::*;

use super::{owned_by, released};
use crate::support::{
    agent::stop_agent,
    barriers::later_session_ended,
    works::{apply_with, deliver_with},
};

#[tokio::test]
async fn works_deleted_remade_and_kept_meanwhile_end_as_they_were_last_told() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let [deleted, dropped, common, kept] =
        ["deleted", "dropped", "common", "kept"].map(|name| config_map(ns, name, "old"));
    fleet.deliver("deleted", &[&deleted]).await?;
    fleet.deliver("remade", &[&dropped, &common]).await?;
    fleet.deliver("kept", &[&kept]).await?;
    let delivered = plane.get(&kept).await?;

    stop_agent(&fleet).await?;
    fleet.client.delete("deleted").await?;
    fleet.client.delete("remade").await?;
    let remade = [
        config_map(ns, "common", "new"),
        config_map(ns, "added", "new"),
    ];
    fleet.apply("remade", &remade).await?;
    apply_with(
        &fleet,
        "kept",
        &[&kept],
        json!({"policy": {"deletion": "Keep"}}),
    )
    .await?;
    fleet.client.delete("kept").await?;
    fleet.broker.restart().await?;
    fleet.client.wait_for_work("deleted", "Deleting").await?;
    later_session_ended(&fleet.broker).await?;
    fleet.client.work_is("deleted", "Deleting").await?;

    fleet.agent().start()?;
    fleet.client.wait_for_removal("deleted").await?;
    plane.absent(&deleted).await?;
    fleet.client.wait_for_work("remade", "Healthy").await?;
    plane.absent(&dropped).await?;
    for object in &remade {
        assert_eq!(plane.get(object).await?["data"], object["data"]);
    }
    fleet.client.wait_for_removal("kept").await?;
    released(plane, &delivered).await
}

#[tokio::test]
async fn a_keep_rule_counts_though_the_agent_never_saw_it() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let [kept, pruned, staying] =
        ["kept", "pruned", "staying"].map(|name| config_map(&fleet.namespace, name, "1"));
    let rule = |name, deletion| json!({"match": {"name": name}, "policy": {"deletion": deletion}});
    let all = [&kept, &pruned, &staying];
    deliver_with(
        &fleet,
        "app",
        &all,
        json!({"rules": [rule("pruned", "Keep")]}),
    )
    .await?;
    let delivered_kept = plane.get(&kept).await?;
    let delivered_staying = plane.get(&staying).await?;

    stop_agent(&fleet).await?;
    apply_with(
        &fleet,
        "app",
        &all,
        json!({"rules": [rule("kept", "Keep"), rule("pruned", "Delete")]}),
    )
    .await?;
    fleet.apply("app", &[&staying]).await?;
    fleet.agent().start()?;

    fleet.client.wait_for_work("app", "Healthy").await?;
    plane.absent(&pruned).await?;
    released(plane, &delivered_kept).await?;
    owned_by(plane, &delivered_staying, "app").await
}

#[tokio::test]
async fn force_hides_the_work_at_once_and_the_cluster_still_removes_it_on_its_return() -> Result<()>
{
    let fleet = Fleet::one().await?;
    let settings = config_map(&fleet.namespace, "settings", "1");
    fleet.deliver("app", &[&settings]).await?;

    stop_agent(&fleet).await?;
    fleet
        .cli(&["delete", "work", "app", "--force", "--wait"])?
        .ok()
        .await?;
    assert!(fleet.client.work_names().await?.is_empty());
    fleet.broker.restart().await?;
    fleet.plane().get(&settings).await?;

    fleet.agent().start()?;
    fleet.plane().wait_until_gone(&settings).await
}
