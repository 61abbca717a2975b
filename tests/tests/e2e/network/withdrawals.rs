//! A Work is taken back, with no directive in its place, while its bundle is on its way.

use towline_tests::prelude::*;

use crate::support::{
    clusters::set_var,
    works::{apply_work, template},
};

/// Less than the large Work, however well it is compressed.
const MOST_OF_IT: usize = 6 << 20;

async fn set_env(fleet: &Fleet, value: &str) -> Result<()> {
    let set = [("env".into(), value.into())].into();
    let request = v1::LabelClusterRequest {
        name: "eu-1".into(),
        set,
        confirm: true,
        ..Default::default()
    };
    Ok(fleet
        .client
        .clusters()
        .label_cluster(request)
        .await
        .map(drop)?)
}

#[tokio::test]
async fn a_withdrawn_transfer_holds_up_no_deletion_is_never_applied_and_can_start_again()
-> Result<()> {
    let (fleet, relay) = Fleet::relayed().await?;
    let doomed = fleet.deliver_one("doomed").await?;
    set_env(&fleet, "prod").await?;
    set_var(&fleet.broker, "eu-1", "till=7").await?;
    let part = |index| {
        config_map(
            &fleet.namespace,
            &format!("part-{index}"),
            &noise(512 << 10),
        )
    };
    let mut parts: Vec<_> = (0..20).map(part).collect();
    parts.push(config_map(&fleet.namespace, "till", "${cluster.vars.till}"));
    let placement = json!({"placement": {"selector": {"matchLabels": {"env": "prod"}}}});
    let large = template("large", &parts.iter().collect::<Vec<_>>(), placement);

    let dials = relay.connections();
    let start = relay.bytes(Direction::Down);
    relay.stall_after(Direction::Down, 100 << 10);
    apply_work(&fleet.broker, &large).await?;
    eventually("the transfer to stall", async || {
        (!relay.is_armed()).then_some(()).context("not yet")
    })
    .await?;

    // The Work leaves and comes back with nothing to run. The link is full, so the tombstone
    // between is never sent.
    let forget = v1::ConfigureClusterRequest {
        name: "eu-1".into(),
        remove_vars: vec!["till".into()],
        confirm: true,
        ..Default::default()
    };
    fleet.client.clusters().configure_cluster(forget).await?;
    set_env(&fleet, "test").await?;
    set_env(&fleet, "prod").await?;
    fleet.client.delete("doomed").await?;

    relay.restore();
    fleet.plane().wait_until_gone(&doomed).await?;
    assert!(
        relay.bytes(Direction::Down) - start < MOST_OF_IT,
        "the deletion waited for the withdrawn Work"
    );
    fleet.deliver_one("later").await?;
    fleet.plane().absent(&parts[0]).await?;

    set_var(&fleet.broker, "eu-1", "till=7").await?;
    fleet.client.wait_for_work("large", "Healthy").await?;
    assert!(
        fleet.plane().get(&parts[19]).await?["data"] == parts[19]["data"],
        "the content has changed"
    );
    assert_eq!(relay.connections(), dials, "it took a new session");
    Ok(())
}
