//! What `-o name` prints is a name for every command, one at a time or several as xargs gives them.

use towline_tests::prelude::*;

async fn stocked_broker() -> Result<Broker> {
    let broker = Broker::start().await?;
    for name in ["a", "b"] {
        broker
            .client()?
            .apply(work(name, &["absent"], &[config_map("shop", name, "1")]))
            .await?;
        let cluster =
            json!({"apiVersion": "towline.dev/v1", "kind": "Cluster", "metadata": {"name": name}});
        broker
            .cli(&["apply", "-f", "-"])?
            .stdin(cluster.to_string())
            .ok()
            .await?;
    }
    Ok(broker)
}

fn cli(broker: &Broker, line: &str) -> Result<Command> {
    Ok(broker.cli(&[])?.args(line.split_whitespace()))
}

/// `towline LISTING -o name | xargs towline COMMAND`.
async fn pipe(broker: &Broker, listing: &str, command: &str) -> Result<String> {
    let names = cli(broker, &format!("{listing} -o name"))?.ok().await?;
    cli(broker, &format!("{command} {names}"))?.ok().await
}

#[tokio::test]
async fn listed_names_are_taken_by_the_other_commands() -> Result<()> {
    let broker = stocked_broker().await?;
    assert_eq!(
        pipe(&broker, "get works", "get -o name").await?,
        "work/a\nwork/b"
    );
    assert_eq!(
        pipe(&broker, "get clusters", "get clusters -o name").await?,
        "cluster/a\ncluster/b"
    );
    assert_eq!(
        pipe(&broker, "get clusters", "label env=prod").await?,
        "cluster/a labeled\ncluster/b labeled"
    );
    assert_eq!(
        pipe(&broker, "get clusters -l env=prod", "cluster cordon")
            .await?
            .lines()
            .count(),
        2
    );
    assert_eq!(
        cli(&broker, "status cluster/a -o json")?.json().await?["cluster"]["metadata"]["name"],
        "a"
    );
    for command in [
        "status",
        "rollout history",
        "events --work",
        "status --cluster cluster/b",
    ] {
        pipe(&broker, "get work a", command).await?;
    }
    assert_eq!(
        pipe(&broker, "get works", "delete").await?,
        "work/a deleted\nwork/b deleted"
    );
    assert_eq!(
        pipe(&broker, "get clusters", "delete cluster").await?,
        "cluster/a deleted\ncluster/b deleted"
    );

    cli(&broker, "workspace create team")?.ok().await?;
    cli(&broker, "-w workspace/team token create")?.ok().await?;
    assert!(
        pipe(&broker, "-w team token list", "-w team token revoke")
            .await?
            .ends_with(" revoked")
    );
    assert_eq!(
        cli(&broker, "workspace delete workspace/team")?
            .ok()
            .await?,
        "workspace/team deleted"
    );
    Ok(())
}

#[tokio::test]
async fn a_wrong_kind_changes_nothing_and_a_missing_name_does_not_stop_the_rest() -> Result<()> {
    let broker = stocked_broker().await?;
    for line in [
        "delete work work/a cluster/a",
        "get works cluster/a",
        "events --work cluster/a",
    ] {
        cli(&broker, line)?
            .exits(2)
            .await?
            .complains_of(&["names a cluster, and a work is needed"])?;
    }
    assert_eq!(broker.client()?.work_names().await?, ["a", "b"]);
    let output = cli(&broker, "delete work/missing work/b")?.exits(1).await?;
    assert_eq!(output.stdout, "work/b deleted\n");
    Ok(())
}
