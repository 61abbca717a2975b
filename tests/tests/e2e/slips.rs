//! Users' slips that the command line must catch.

use towline_tests::prelude::*;

#[tokio::test]
async fn applying_a_list_of_works_does_not_empty_them() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    client.apply(work("app", &["eu-1"], &[config_map("shop", "settings", "1")])).await?;

    let list = broker.cli(&["get", "works", "-o", "yaml"])?.ok().await?;
    broker.cli(&["apply", "-f", "-", "--yes"])?.stdin(list).exits(1).await?.complains_of(&["comes from a list"])?;
    let whole = broker.cli(&["get", "work", "app", "-o", "yaml"])?.ok().await?;
    broker.cli(&["apply", "-f", "-"])?.stdin(whole).ok().await?;
    assert_eq!(client.work_status("app").await?.objects, 1);
    Ok(())
}
