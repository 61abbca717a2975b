//! A slip that would empty a Work or take it off its clusters is stopped, and goes ahead when it is confirmed.

use tonic::Code;
use towline_tests::{prelude::*, refused};

use crate::support::works::apply_objects;

#[tokio::test]
async fn an_empty_file_prunes_only_when_confirmed() -> Result<()> {
    let fleet = Fleet::one().await?;
    let (folder, settings) = (Folder::new("input")?, config_map(&fleet.namespace, "settings", "1"));
    fleet.deliver("app", &[&settings]).await?;
    let delivered = fleet.plane().get(&settings).await?;

    for content in ["", "# nothing\n---\n"] {
        let empty = folder.write("empty.yaml", content)?;
        fleet.cli(&["apply", "app", "-f", &empty])?.exits(1).await?.complains_of(&["--yes"])?;
    }
    refused(fleet.apply("app", &[] as &[Value]).await, Code::FailedPrecondition, &[])?;
    assert_eq!(fleet.client.work_status("app").await?.revision, 1);
    fleet.plane().untouched(&delivered).await?;

    fleet.cli(&["apply", "app", "-f", &folder.file("empty.yaml"), "--yes"])?.ok().await?;
    fleet.plane().wait_until_gone(&settings).await
}

#[tokio::test]
async fn a_mistyped_selector_or_label_removes_a_work_only_when_confirmed() -> Result<()> {
    let fleet = Fleet::one().await?;
    let settings = config_map(&fleet.namespace, "settings", "1");
    fleet.cli(&["label", "cluster", "eu-1", "env=prod"])?.ok().await?;
    apply_objects(&fleet, "app", &[&settings], &["-l", "env=prod", "--wait"])?.ok().await?;
    let delivered = fleet.plane().get(&settings).await?;

    apply_objects(&fleet, "app", &[&settings], &["-l", "env=prdo"])?.exits(1).await?.complains_of(&["--yes"])?;
    fleet.cli(&["label", "cluster", "eu-1", "env-"])?.exits(1).await?.complains_of(&["--yes"])?;
    fleet.client.work_is("app", "Healthy").await?;
    fleet.plane().untouched(&delivered).await?;

    apply_objects(&fleet, "app", &[&settings], &["-l", "env=prdo", "--yes"])?.ok().await?;
    fleet.plane().wait_until_gone(&settings).await
}
