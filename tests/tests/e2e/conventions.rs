//! What every call of the API has in common: expected versions, and errors that a program can read.

use tonic::{Code, Status};
use tonic_types::StatusExt;
use towline_tests::{prelude::*, refused};

#[tokio::test]
async fn expected_versions_go_by_position_so_that_one_name_can_be_in_two_workspaces() -> Result<()>
{
    let broker = Broker::start().await?;
    let client = broker.client()?;
    client.create_workspace("team").await?;
    let app = |workspace: &str| {
        let mut app = work("app", &["eu-1"], &[config_map("shop", "settings", "1")]);
        app.metadata.get_or_insert_default().workspace = workspace.into();
        app
    };
    let stored = client
        .apply(app("default"))
        .await?
        .work
        .and_then(|work| work.metadata)
        .unwrap_or_default();
    let apply = async |versions: &[&str]| {
        let expected_versions = versions.iter().map(ToString::to_string).collect();
        let works = vec![app("default"), app("team")];
        client
            .works()
            .apply_works(v1::ApplyWorksRequest {
                works,
                expected_versions,
                ..Default::default()
            })
            .await
    };

    refused(
        apply(&["0"]).await,
        Code::InvalidArgument,
        &["expectedVersions", "1 for 2"],
    )?;
    refused(apply(&["0", "0"]).await, Code::Aborted, &["already exists"])?;
    refused(
        apply(&["", &stored.resource_version]).await,
        Code::Aborted,
        &["does not exist"],
    )?;
    apply(&[&stored.resource_version, "0"]).await?;
    refused(apply(&["", "0"]).await, Code::Aborted, &["already exists"])
}

#[tokio::test]
async fn what_was_not_found_is_named_in_the_details() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    for (error, kind) in [
        (client.work_status("x").await.err(), "work"),
        (client.cluster_status("x").await.err(), "cluster"),
    ] {
        let status: Status = error.context("it was found")?.downcast()?;
        let info = status
            .get_details_resource_info()
            .context("there are no details")?;
        assert_eq!(
            (status.code(), &*info.resource_type, &*info.resource_name),
            (Code::NotFound, kind, "default/x")
        );
    }
    Ok(())
}
