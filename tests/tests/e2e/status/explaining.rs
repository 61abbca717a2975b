//! `towline status` says why a Work is not running on a cluster.

use towline_tests::prelude::*;

use crate::support::works::apply_with;

async fn wait_for_words(fleet: &Fleet, args: &[&str], words: &[&str]) -> Result<()> {
    eventually(&format!("{args:?} to say {words:?}"), async || {
        let shown = fleet.cli(args)?.ok().await?;
        ensure!(words.iter().all(|word| shown.contains(word)), "{shown}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn status_names_the_object_and_its_reason() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    fleet
        .apply(
            "shop",
            &[
                deployment(ns, "storefront", node::UNPULLABLE_IMAGE),
                config_map(ns, "prices", "1"),
            ],
        )
        .await?;
    fleet
        .plane()
        .apply(&config_map(ns, "taken", "theirs"))
        .await?;
    fleet
        .apply("blog", &[config_map(ns, "taken", "ours")])
        .await?;

    let shop = ["Deployment", "storefront", "ImagePullBackOff"];
    let blog = ["ConfigMap", "taken", "Conflict"];
    wait_for_words(&fleet, &["status", "shop", "--cluster", "eu-1"], &shop).await?;
    wait_for_words(&fleet, &["status", "blog", "--cluster", "eu-1"], &blog).await?;
    let both = [&["shop", "Progressing", "blog", "Failed"][..], &shop, &blog].concat();
    wait_for_words(&fleet, &["status", "--cluster", "eu-1"], &both).await
}

#[tokio::test]
async fn status_names_the_dependency_that_a_work_waits_for() -> Result<()> {
    let fleet = Fleet::one().await?;
    let settings = config_map(&fleet.namespace, "settings", "1");
    apply_with(
        &fleet,
        "shop",
        &[&settings],
        json!({"dependsOn": ["database"]}),
    )
    .await?;

    let words = ["WaitingForDependency", "database"];
    wait_for_words(&fleet, &["status", "shop", "--cluster", "eu-1"], &words).await?;
    wait_for_words(&fleet, &["status", "--cluster", "eu-1"], &words).await?;
    fleet.plane().absent(&settings).await?;

    fleet
        .deliver("database", &[config_map(&fleet.namespace, "schema", "1")])
        .await?;
    fleet.client.wait_for_work("shop", "Healthy").await?;
    let shown = fleet
        .cli(&["status", "shop", "--cluster", "eu-1"])?
        .ok()
        .await?;
    assert!(
        shown.contains("Healthy") && !shown.contains(words[0]),
        "{shown}"
    );
    Ok(())
}
