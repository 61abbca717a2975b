//! Lists come in pages, and watches pick up where a list or an earlier watch ended.

use std::collections::BTreeSet;

use tonic::Code;
use towline_tests::{next, prelude::*, refused};

use super::{column, some_work};

/// Watches Works until the watch has caught up. Returns its steps, as "TYPE NAME", and where to
/// resume.
async fn catch_up(client: &Client, resume_token: String) -> Result<(BTreeSet<String>, String)> {
    let request = v1::WatchWorksRequest {
        resume_token,
        ..Default::default()
    };
    let mut watch = client.works().watch_works(request).await?.into_inner();
    let mut steps = BTreeSet::new();
    loop {
        let step = next(&mut watch).await?;
        if step.r#type == "Synced" {
            return Ok((steps, step.resume_token));
        }
        let name = step
            .work
            .and_then(|work| work.metadata)
            .unwrap_or_default()
            .name;
        steps.insert(format!("{} {name}", step.r#type).trim().to_owned());
    }
}

#[tokio::test]
async fn pages_give_each_work_once_without_manifests_while_others_come_and_go() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    for name in ["b", "c", "d", "e", "f"] {
        client.apply(some_work(name)).await?;
    }
    let mut request = v1::ListWorksRequest {
        page_size: 2,
        ..Default::default()
    };
    let mut pages = Vec::new();
    for round in 0..3 {
        let page = client
            .works()
            .list_works(request.clone())
            .await?
            .into_inner();
        assert!(
            page.works
                .iter()
                .flat_map(|work| &work.spec)
                .all(|spec| spec.manifests.is_empty())
        );
        pages.push(
            page.works
                .into_iter()
                .flat_map(|work| work.metadata)
                .map(|meta| meta.name)
                .collect::<String>(),
        );
        request.page_token = page.next_page_token;
        if round == 0 {
            client.delete("c").await?;
            client.delete("b").await?;
            client.apply(some_work("a")).await?;
        }
    }
    assert_eq!(pages, ["bc", "de", "f"]);
    assert_eq!(request.page_token, "");

    request.page_token = "not a token".into();
    refused(
        client.works().list_works(request).await,
        Code::InvalidArgument,
        &["pageToken"],
    )
}

#[tokio::test]
async fn the_command_line_follows_every_page_and_selects_by_label() -> Result<()> {
    let broker = Broker::start().await?;
    let record = |index: usize| {
        let labels = [("parity".to_owned(), (index % 2).to_string())].into();
        let metadata = Some(v1::Metadata {
            name: format!("edge-{index:04}"),
            labels,
            ..Default::default()
        });
        v1::Cluster {
            metadata,
            ..Default::default()
        }
    };
    let request = v1::ApplyClustersRequest {
        clusters: (0..1100).map(record).collect(),
        ..Default::default()
    };
    broker.client()?.clusters().apply_clusters(request).await?;

    let list = broker
        .cli(&["get", "clusters", "-l", "parity=0", "-o", "json"])?
        .json()
        .await?;
    let even: Vec<_> = (0..1100)
        .step_by(2)
        .map(|index| format!("edge-{index:04}"))
        .collect();
    assert_eq!(column(&list, "/metadata/name")?, even);
    Ok(())
}

#[tokio::test]
async fn a_watch_resumes_with_only_what_changed_and_starts_over_when_it_cannot() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    for name in ["stays", "goes"] {
        client.apply(some_work(name)).await?;
    }
    let listed = client
        .works()
        .list_works(v1::ListWorksRequest::default())
        .await?
        .into_inner()
        .resume_token;
    client.delete("goes").await?;
    client.apply(some_work("comes")).await?;

    let (steps, resume_token) = catch_up(&client, listed.clone()).await?;
    assert_eq!(Vec::from_iter(steps), ["Changed comes", "Deleted goes"]);
    assert_eq!(catch_up(&client, resume_token).await?.0, BTreeSet::new());

    broker.restart().await?;
    for too_old in [listed, String::new()] {
        let (steps, _) = catch_up(&broker.client()?, too_old).await?;
        assert_eq!(
            Vec::from_iter(steps),
            ["Changed comes", "Changed stays", "Reset"]
        );
    }
    Ok(())
}
