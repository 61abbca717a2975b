//! Claims, `count` and `spreadBy`.

use towline_tests::prelude::*;

use super::{place, why_not};
use crate::support::{estate::*, output::has_words};

async fn claim(estate: &Estate, name: &str, gpu: &str) -> Result<()> {
    estate[name].claim(&format!("gpu={gpu}"));
    eventually("the claim", async || {
        let claims = estate
            .client
            .cluster_status(name)
            .await?
            .facts
            .unwrap_or_default()
            .claims;
        ensure!(claims.get("gpu").is_some_and(|claimed| claimed == gpu));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn claims_only_narrow_and_never_take_a_work_away() -> Result<()> {
    let estate = Estate::of(&[("a b", "env=prod"), ("c", "env=test")]).await?;
    claim(&estate, "a", "yes").await?;
    claim(&estate, "c", "yes").await?;
    let placement = json!({"selector": {"matchLabels": {"env": "prod"}}, "claimSelector": {"matchLabels": {"gpu": "yes"}}});
    place(&estate, "v1", placement.clone()).await?;
    estate.stops_at("v1", "a").await?;
    let shown = estate.run("status till").await?;
    has_words(
        &shown,
        &[
            "env=prod; claiming gpu=yes",
            "Not chosen:",
            "b: ClaimMismatch",
            "c: SelectorMismatch",
        ],
    )?;

    claim(&estate, "a", "no").await?;
    claim(&estate, "b", "yes").await?;
    estate.stops_at("v1", "a b").await?;
    place(&estate, "v2", placement).await?;
    estate.stops_at("v2", "a b").await
}

#[tokio::test]
async fn count_keeps_its_choices() -> Result<()> {
    let mut estate = Estate::of(&[("a b c d", "env=prod")]).await?;
    let placement = |count| json!({"selector": {"matchLabels": {"env": "prod"}}, "count": count});
    place(&estate, "v1", placement(2)).await?;
    let chosen: Vec<String> = estate
        .stops_at_any("v1", 2)
        .await?
        .into_iter()
        .map(Into::into)
        .collect();
    estate.add("e f g h", "env=prod").await?;
    assert_eq!(why_not(&estate, "e").await?, "CountReached");
    estate.sleep(&chosen[0]).await?;
    estate.stops_at("v1", &chosen.join(" ")).await?;
    estate.wake(&chosen[0]).await?;
    estate.broker.restart().await?;
    place(&estate, "v2", placement(3)).await?;
    let three = estate.stops_at_any("v2", 3).await?;
    assert!(
        chosen.iter().all(|name| three.contains(&name.as_str())),
        "{chosen:?} became {three:?}"
    );

    estate
        .run(&format!("label cluster {} env-", three[0]))
        .await?;
    place(&estate, "v3", placement(3)).await?;
    let next = estate.stops_at_any("v3", 3).await?;
    assert!(
        estate[three[0]].version().is_none() && three[1..].iter().all(|name| next.contains(name)),
        "{next:?}"
    );

    place(&estate, "v4", placement(8)).await?;
    estate.stops_at_any("v4", 7).await?;
    estate.client.work_is(WORK, "Pending").await.map(drop)
}

#[tokio::test]
async fn spread_by_evens_the_count_out_over_a_label() -> Result<()> {
    let groups = [
        ("eu-1 eu-2 eu-3 eu-4 eu-5 eu-6", "region=eu"),
        ("us-1 us-2 us-3", "region=us"),
        ("ap-1", "region=ap"),
    ];
    let estate = Estate::of(&groups).await?;
    for (version, count, regions) in [("v1", 3, "ap eu us"), ("v2", 5, "ap eu eu us us")] {
        place(
            &estate,
            version,
            json!({"count": count, "spreadBy": "region"}),
        )
        .await?;
        let chosen = estate.stops_at_any(version, count).await?;
        assert_eq!(
            chosen
                .iter()
                .map(|name| &name[..2])
                .collect::<Vec<_>>()
                .join(" "),
            regions
        );
    }
    has_words(
        &estate.run("get works -o wide").await?,
        &["5 of all clusters; spread by region"],
    )
}
