//! Freezes, beside a silent member, a restore, a guest and a second broker.

use towline_tests::{postgres::Postgres, prelude::*};

use super::{Chart, close_window, comes_to_hold, is_held, settings, towline, value_on};
use crate::support::{
    agent::stop_agent,
    output::has_words,
    rights::{grant, rule, user},
    store::commits,
    works::{apply_work, work_with},
};

#[tokio::test]
async fn a_member_that_was_away_for_a_change_keeps_what_it_had_under_a_freeze() -> Result<()> {
    let fleet = Fleet::one().await?;
    fleet.deliver("app", &[settings(&fleet, "1")]).await?;
    stop_agent(&fleet).await?;
    fleet.apply("app", &[settings(&fleet, "2")]).await?;
    let before = commits(&fleet.broker).await?;
    towline(&fleet.broker, "freeze --all --reason outage").await?;
    assert_eq!(commits(&fleet.broker).await? - before, 1.0);

    fleet.agent().start()?;
    is_held(&fleet.client, "app", "eu-1").await?;
    let repaired = fleet.see_repaired(&settings(&fleet, "")).await?;
    assert_eq!(repaired["data"]["value"], "1");
    towline(&fleet.broker, "thaw --all").await?;
    comes_to_hold(&fleet, 0, "2").await
}

#[tokio::test]
async fn a_store_that_is_restored_from_before_a_freeze_reverts_no_hotfix() -> Result<()> {
    let fleet = Fleet::one().await?;
    let broker = &fleet.broker;
    let folder = Folder::new("saved")?;
    let backup = folder.file("backup");
    fleet.deliver("app", &[settings(&fleet, "1")]).await?;
    towline(broker, &format!("backup {backup}")).await?;
    towline(broker, "freeze --all --stop-repair --reason hotfix").await?;
    put_in_hotfix(&fleet).await?;

    broker.kill();
    for file in ["towline.db", "towline.db-wal", "towline.db-shm"].map(|it| broker.file(it)) {
        if std::fs::exists(&file)? {
            std::fs::remove_file(file)?;
        }
    }
    let key = broker.file("encryption.key");
    broker.restore(&backup, &key)?.ok().await?;
    broker.restart().await?;
    fleet.client.wait_for_cluster("eu-1", "Ready").await?;
    let listed = towline(broker, "get freezes -o json").await?;
    has_words(&listed, &["\"recoveredFrom\": \"eu-1\"", "hotfix"])?;
    fleet.apply("app", &[settings(&fleet, "2")]).await?;
    is_held(&fleet.client, "app", "eu-1").await?;
    assert_eq!(value_on(&fleet, 0).await?, "hotfix");

    towline(broker, "thaw --all").await?;
    comes_to_hold(&fleet, 0, "2").await
}

#[tokio::test]
async fn an_owners_holds_bind_a_guest_and_a_guests_bind_only_itself() -> Result<()> {
    const SHARED: &str = "default/eu-1";
    let fleet = Fleet::one().await?;
    let broker = &fleet.broker;
    let ns = &fleet.namespace;
    let account = object("v1", "ServiceAccount", ns, "lodger");
    fleet.plane().apply(&account).await?;
    let lodger = user(&format!("system:serviceaccount:{ns}:lodger"));
    grant(fleet.plane(), ns, &lodger, &[rule("configmaps", &["*"])]).await?;
    fleet.client.create_workspace("guest").await?;
    let share = format!("cluster share eu-1 --with guest --service-account {ns}/lodger");
    towline(broker, &share).await?;
    towline(broker, &format!("-w guest cluster accept {SHARED}")).await?;
    let token = fleet.client.access_token("guest", "editor").await?;
    let guest = broker.client_as(Some(&token), None)?;
    let ship = async |value: &str| {
        let spec = json!({"placement": {"clusters": [SHARED]}, "rollout": {"windows": "Ignore"}});
        let mut work = work_with("app", &[settings(&fleet, value)], spec);
        work["metadata"]["workspace"] = "guest".into();
        apply_work(broker, &work).await
    };

    close_window(broker, "eu-1").await?;
    ship("1").await?;
    is_held(&guest, "app", SHARED).await?;
    towline(broker, "cluster set eu-1 --no-windows").await?;
    guest.wait_for_work("app", "Healthy").await?;

    towline(broker, "freeze --cluster eu-1 --reason outage").await?;
    ship("2").await?;
    is_held(&guest, "app", SHARED).await?;
    let thaw = broker.cli_as(&token, &["thaw", "--cluster", SHARED])?;
    thaw.exits(1).await?;
    towline(broker, "thaw --cluster eu-1").await?;
    comes_to_hold(&fleet, 0, "2").await?;

    towline(broker, "-w guest freeze --all --stop-repair --reason ours").await?;
    towline(broker, &format!("-w guest cluster pin {SHARED} --work app")).await?;
    fleet.deliver_one("owners").await?;
    towline(broker, "cluster unshare eu-1 --purge").await?;
    fleet.plane().wait_until_gone(&settings(&fleet, "")).await
}

#[tokio::test]
async fn a_freeze_from_one_broker_holds_on_another_and_runs_out_there() -> Result<()> {
    let postgres = Postgres::start().await?;
    let [first, second] = postgres.brokers().await?;
    let fleet = Fleet::with(second, Options::new()).await?;
    fleet.deliver("app", &[settings(&fleet, "1")]).await?;
    towline(&first, "freeze --work app --reason outage").await?;
    fleet.apply("app", &[settings(&fleet, "2")]).await?;
    is_held(&fleet.client, "app", "eu-1").await?;

    towline(&first, "freeze --work app --reason nearly --for 3s").await?;
    first.kill();
    comes_to_hold(&fleet, 0, "2").await?;
    let events = towline(&fleet.broker, "events --reason Thawed").await?;
    has_words(&events, &["the freeze of work app has run out"])
}

#[tokio::test]
async fn a_thaw_does_not_put_the_old_chart_back_over_a_hotfix_while_the_new_is_rendered()
-> Result<()> {
    let broker = Broker::start_with(Options::new().renderers()?).await?;
    let fleet = Fleet::with(broker, Options::new()).await?;
    let chart = Chart::showing(&fleet, "{{ .Values.v }}")?;
    let apply = |value: &str| chart.command("apply", json!({"v": value}));
    apply("bad")?.args(["--wait"]).ok().await?;
    towline(&fleet.broker, "freeze --all --stop-repair --reason hotfix").await?;
    put_in_hotfix(&fleet).await?;
    // The apply's own trial of the chart is of no use once a variable has changed.
    apply("${cluster.vars.v:-unset}")?.ok().await?;
    towline(&fleet.broker, "cluster set eu-1 --var v=fixed").await?;

    let audit = fleet.agent().audit()?;
    towline(&fleet.broker, "thaw --all").await?;
    comes_to_hold(&fleet, 0, "fixed").await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    let writes = audit.matching(|it| it.is_write() && it.namespace == fleet.namespace)?;
    assert_eq!(writes.len(), 1, "{writes:?}");
    Ok(())
}

/// Returns once the agent has seen it, and left it.
async fn put_in_hotfix(fleet: &Fleet) -> Result<()> {
    eventually("the drift", async || {
        fleet.plane().apply(&settings(fleet, "hotfix")).await?;
        let status = fleet.client.assignment("app", "eu-1").await?;
        let has_drift = status.objects.iter().any(|it| !it.drift.is_empty());
        ensure!(has_drift, "{status:?}");
        Ok(())
    })
    .await
}
