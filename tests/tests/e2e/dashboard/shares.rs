//! A Work's shares, with each cluster's room.

use towline_tests::prelude::*;

use super::Dashboard;
use crate::support::works::{deliver_work, work_for_all};

#[tokio::test]
async fn a_work_shows_each_clusters_share_its_room_and_what_bounds_that() -> Result<()> {
    let fleet = Fleet::one().await?;
    let mut quota = object("v1", "ResourceQuota", &fleet.namespace, "team");
    quota["spec"] = json!({"hard": {"pods": "7"}});
    let mut web = deployment(&fleet.namespace, "web", "web:1");
    web["spec"]["replicas"] = 3.into();
    let placement = json!({"selector": {}, "divideReplicas": {"by": "Capacity"}});
    deliver_work(
        &fleet,
        &work_for_all("shop", &[quota, web], json!({"placement": placement})),
    )
    .await?;

    let dashboard = Dashboard::start(&fleet.broker).await?;
    let browser = dashboard.visit().await?;
    browser.open(&dashboard.link("works/shop/shares")).await?;
    browser.sees("p.summary", &["divided by capacity"]).await?;
    let workload = format!("Deployment/{}/web", fleet.namespace);
    browser
        .lists(
            "tr[data-row] td",
            &["eu-1", &workload, "3", "7", "pods of quota team"],
        )
        .await?;
    browser.expect_no_errors().await
}
