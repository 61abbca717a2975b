//! `get images`.

use towline_tests::prelude::*;

use super::{Shops, towline};
use crate::support::{
    output::has_words,
    works::{apply_work, work_for_all},
};

#[tokio::test]
async fn images_are_grouped_by_work_and_a_silent_cluster_is_named() -> Result<()> {
    let Shops { fleet, .. } = Shops::start().await?;
    let broker = &fleet.broker;
    let web = deployment(&fleet.namespace, "web", "web:1");
    apply_work(broker, &work_for_all("shop", &[web], json!({}))).await?;
    let till = deployment(&fleet.namespace, "till", "till:2");
    fleet.client.apply(work("till", &["us-1"], &[till])).await?;
    fleet.client.wait_for_work("till", "Healthy").await?;
    fleet.client.wait_for_work("shop", "Unknown").await?;

    let all = towline(broker, "get images")?.exits(3).await?;
    let rows = "WORK IMAGE CLUSTERS WHERE shop web:1 2 eu-1, us-1 till till:2 1 us-1";
    has_words(&all.stdout, &[rows])?;
    all.complains_of(&["2 of 3 clusters answered", "silent: shop-9"])?;

    let wide = towline(broker, "get images -l env=prod --work till -o wide")?;
    let wide = wide.ok().await?;
    let row = format!("till till:2 us-1 {} Deployment/till main", fleet.namespace);
    has_words(&wide, &[&row])?;
    assert_eq!(wide.lines().count(), 2, "{wide}");

    let list = towline(broker, "get images --cluster eu-1 -o json")?;
    let list = list.json().await?;
    assert_eq!(list["items"][0]["cluster"], "eu-1");
    assert_eq!(list["items"][0]["images"][0]["image"], "web:1");
    towline(broker, "get images --cluster shop-9")?
        .exits(1)
        .await?;
    towline(broker, "get images shop")?.exits(2).await.map(drop)
}
