//! `towline recover` shows its plan, and acts only on one that was agreed to.

use towline_tests::prelude::*;

use super::copy;
use crate::support::output::has_words;

/// The store has `app` and `other` at 1 and `eu-1` holds them at 2. `us-1` was asleep, and holds
/// them at 1.
async fn diverged() -> Result<Fleet> {
    let fleet = Fleet::two().await?;
    let folder = Folder::new("saved")?;
    let data = fleet.broker.data_dir();
    let saved = folder.file("data");
    for name in ["app", "other"] {
        fleet
            .deliver(name, &[config_map(&fleet.namespace, name, "1")])
            .await?;
    }
    fleet.agents[1].terminate().await?;
    fleet.broker.kill();
    copy(&data, &saved).await?;
    fleet.broker.restart().await?;
    for name in ["app", "other"] {
        fleet
            .apply(name, &[config_map(&fleet.namespace, name, "2")])
            .await?;
        fleet
            .client
            .wait_for_assignment(name, "eu-1", "Healthy", None)
            .await?;
    }
    fleet.broker.kill();
    copy(&saved, &data).await?;
    fleet.broker.restart().await?;
    for name in ["app", "other"] {
        fleet
            .client
            .wait_for_assignment(name, "eu-1", "Diverged", None)
            .await?;
    }
    Ok(fleet)
}

#[tokio::test]
async fn nothing_happens_without_agreement_to_the_plan_that_was_shown() -> Result<()> {
    let fleet = diverged().await?;
    let recover = |flags: &str| anyhow::Ok(fleet.cli(&["recover"])?.args(flags.split_whitespace()));
    let on_a_terminal = |flags: &str, answer: &str| {
        let line = format!("\"$TOWLINE\" recover {flags}");
        let script = Command::new("script")
            .args(["-qec", &line, "/dev/null"])
            .stdin(answer);
        anyhow::Ok(
            script
                .env("TOWLINE", executable("towline")?)
                .env("TOWLINE_CONFIG", fleet.broker.config()),
        )
    };
    let differences = [
        "work default/app: the store has revision 1",
        "is held by eu-1",
        "default/other",
    ];
    fleet.client.wait_for_cluster("us-1", "Unknown").await?;
    let shown = recover("")?.exits(0).await?;
    has_words(&shown.stdout, &differences)?;
    shown.complains_of(&["may hold more than is shown: default/us-1"])?;
    for wrong in [
        "--yes",
        "--accept-agent --accept-broker",
        "--accept-broker --trust eu-1",
        "--accept-agent --work a/",
    ] {
        recover(wrong)?.exits(2).await?;
    }
    recover("--accept-broker --work absent --yes")?
        .exits(1)
        .await?
        .complains_of(&["default/absent"])?;
    has_words(
        &recover("--accept-agent --trust us-1 --dry-run")?
            .ok()
            .await?,
        &["Skip: no trusted cluster"],
    )?;

    let unasked = recover("--accept-agent --work app")?.exits(1).await?;
    unasked.complains_of(&["Nothing was changed", "--yes"])?;
    has_words(
        &unasked.stdout,
        &["trust eu-1", "ConfigMap", "would receive them: us-1"],
    )?;
    has_words(
        &on_a_terminal("--accept-broker", "n\n")?
            .exits(1)
            .await?
            .stdout,
        &["Overrule", "Go ahead?"],
    )?;
    let plan = recover("--accept-agent --work app --dry-run -o json")?
        .json()
        .await?;
    let agreed = format!(
        "--accept-agent --yes -o json --plan {}",
        text(&plan["planId"])
    );
    recover(&agreed)?
        .exits(1)
        .await?
        .complains_of(&["the plan has changed"])?;
    assert_eq!(
        recover("-o json")?.json().await?["works"]
            .as_array()
            .map(Vec::len),
        Some(2)
    );

    let done = recover(&format!("{agreed} --work default/app"))?
        .json()
        .await?;
    assert_eq!(
        (text(&done["works"][0]["action"]), &done["works"][1]),
        ("Restore", &Value::Null)
    );
    has_words(
        &on_a_terminal("--accept-broker", "y\n")?.ok().await?,
        &["work default/other overruled"],
    )?;
    for (name, value) in [("app", "2"), ("other", "1")] {
        fleet
            .client
            .wait_for_assignment(name, "eu-1", "Healthy", None)
            .await?;
        assert_eq!(
            fleet
                .plane()
                .get(&config_map(&fleet.namespace, name, ""))
                .await?["data"]["value"],
            value
        );
    }
    Ok(())
}

#[tokio::test]
async fn status_claims_no_health_and_no_downgrade_of_what_the_store_has_lost() -> Result<()> {
    let fleet = diverged().await?;
    let status = async || {
        fleet
            .cli(&["status", "app", "--cluster", "eu-1"])?
            .ok()
            .await
    };
    let shown = status().await?;
    ensure!(
        shown.ends_with("the last report was of revision 2"),
        "{shown}"
    );

    let mut gated = work(
        "app",
        &["eu-1", "us-1"],
        &[config_map(&fleet.namespace, "app", "3")],
    );
    let stages = vec![v1::Stage {
        name: "all".into(),
        manual_approval: true,
        ..Default::default()
    }];
    gated.spec.get_or_insert_default().rollout = Some(v1::Rollout {
        stages,
        ..Default::default()
    });
    fleet.client.apply(gated).await?;
    let shown = status().await?;
    ensure!(
        shown.ends_with("meanwhile it keeps the revision that the store has lost"),
        "{shown}"
    );
    assert_eq!(
        fleet
            .plane()
            .get(&config_map(&fleet.namespace, "app", ""))
            .await?["data"]["value"],
        "2"
    );
    Ok(())
}
