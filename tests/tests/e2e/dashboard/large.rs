//! Ten thousand clusters.

use towline_tests::prelude::*;

use super::Dashboard;

const CLUSTERS: usize = 10_000;

fn record(index: usize) -> v1::Cluster {
    let labels = [("rack".into(), (index % 2500).to_string())].into();
    let metadata = Some(v1::Metadata {
        name: format!("till-{index:04}"),
        labels,
        ..Default::default()
    });
    v1::Cluster {
        metadata,
        ..Default::default()
    }
}

#[tokio::test]
async fn only_the_rows_in_sight_are_drawn_and_all_can_be_reached() -> Result<()> {
    let broker = Broker::start().await?;
    let dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;
    browser.sees("main", &["No cluster has joined yet"]).await?;
    for first in (0..CLUSTERS).step_by(500) {
        let request = v1::ApplyClustersRequest {
            clusters: (first..first + 500).map(record).collect(),
            ..Default::default()
        };
        broker.client()?.clusters().apply_clusters(request).await?;
    }
    browser.sees("#clusters", &["0 of 10,000 ready"]).await?;

    for page in ["Clusters", "Grid"] {
        browser.click("nav a", page).await?;
        browser
            .sees(&format!("[aria-label={page}] tbody"), &["till-0000"])
            .await?;
        for (share, name) in [(0.5, "till-5000"), (1.0, "till-9999")] {
            let scroll = format!(
                "{{ const it = document.querySelector('.scroller'); it.scrollTop = it.scrollHeight * {share} }}"
            );
            browser.eval(&scroll).await?;
            browser.sees("tbody", &[name]).await?;
            assert!(browser.texts("tr").await?.len() < 100);
        }
        let in_sight = "{ const box = document.querySelector('.scroller').getBoundingClientRect();
            document.elementFromPoint(box.left + 30, box.bottom - 30).closest('tr').innerText }";
        assert!(text(&browser.eval(in_sight).await?).contains("till-9999"));
    }

    browser.type_text("/rack=7").await?;
    browser
        .lists(
            "tbody .name",
            &["till-0007", "till-2507", "till-5007", "till-7507"],
        )
        .await?;
    broker
        .cli(&["label", "cluster", "till-2507", "rack=8"])?
        .ok()
        .await?;
    browser
        .lists("tbody .name", &["till-0007", "till-5007", "till-7507"])
        .await?;

    for index in 0..26 {
        let name = format!("app-{index:02}");
        broker
            .client()?
            .apply(work(
                &name,
                &["till-0007"],
                &[config_map("till", &name, "1")],
            ))
            .await?;
    }
    browser.sees(".choices", &["Works 1 to 24 of 26"]).await?;
    browser.click(".choice", "Later").await?;
    browser.sees("thead", &["app-25"]).await?;
    browser.expect_no_errors().await
}
