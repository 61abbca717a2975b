//! Cordons, taints and tolerations.

use towline_tests::prelude::*;

use super::{place, why_not};
use crate::support::{estate::*, output::has_words};

#[tokio::test]
async fn a_cordon_blocks_new_works_and_those_there_still_update() -> Result<()> {
    let estate = Estate::of(&[("a b", "")]).await?;
    assert_eq!(
        estate.run("cluster cordon a --dry-run").await?,
        "cluster/a cordoned (dry run)"
    );
    assert_eq!(estate.run("cluster cordon b").await?, "cluster/b cordoned");
    has_words(
        &estate.run("get clusters").await?,
        &["a Ready ", "b Ready,Cordoned"],
    )?;
    place(&estate, "v1", json!({})).await?;
    estate.stops_at("v1", "a").await?;
    has_words(
        &estate.run("status till --cluster b").await?,
        &["b: Tainted", "towline.dev/cordoned:NoSchedule"],
    )?;

    estate.run("cluster cordon a").await?;
    place(&estate, "v2", json!({})).await?;
    estate.reaches("v2", "a").await?;
    estate.run("cluster uncordon b").await?;
    estate.run("cluster uncordon b").await?;
    estate.reaches("v2", "a b").await
}

#[tokio::test]
async fn a_toleration_must_fit_the_key_the_value_and_the_effect() -> Result<()> {
    let estate = Estate::of(&[("a b c d", "")]).await?;
    for taint in [
        "a gpu=small:NoSchedule",
        "b gpu=big:NoSchedule",
        "c gpu=big:NoExecute",
        "d edge:NoSchedule",
    ] {
        estate.run(&format!("cluster taint {taint}")).await?;
    }
    for (version, toleration, names) in [
        (
            "v1",
            json!({"key": "gpu", "value": "big", "effect": "NoSchedule"}),
            "b",
        ),
        ("v2", json!({"key": "gpu", "value": "big"}), "b c"),
        ("v3", json!({"key": "gpu", "operator": "Exists"}), "a b c"),
        ("v4", json!({"operator": "Exists"}), "a b c d"),
    ] {
        place(&estate, version, json!({"tolerations": [toleration]})).await?;
        estate.stops_at(version, names).await?;
    }
    Ok(())
}

#[tokio::test]
async fn no_execute_evicts_behind_the_brake() -> Result<()> {
    let estate = Estate::of(&[("a b", "")]).await?;
    place(&estate, "v1", json!({})).await?;
    estate.reaches("v1", "a b").await?;
    assert_eq!(
        estate.run("cluster taint a closed:NoExecute").await?,
        "cluster/a tainted"
    );
    estate.reaches("v1", "b").await?;
    assert_eq!(why_not(&estate, "a").await?, "Tainted");

    estate
        .cli("cluster taint b closed:NoExecute")?
        .exits(1)
        .await?
        .complains_of(&["till", "--yes"])?;
    estate.stops_at("v1", "b").await?;
    estate.run("cluster taint b closed:NoExecute --yes").await?;
    estate.reaches("v1", "").await?;

    estate.run("cluster taint a closed:NoSchedule-").await?;
    assert_eq!(
        estate.run("cluster taint b closed-").await?,
        "cluster/b untainted"
    );
    estate.stops_at("v1", "b").await?;

    for (taint, cause) in [
        ("closed", "needs an effect"),
        ("closed=yes-", "needs an effect"),
        ("closed:PreferNoSchedule", "NoSchedule, NoExecute"),
        ("a/b/c:NoSchedule", "a/b/c"),
        ("x:NoSchedule x-", "twice"),
    ] {
        estate
            .cli(&format!("cluster taint a {taint}"))?
            .exits(2)
            .await?
            .complains_of(&[cause])?;
    }
    Ok(())
}
