//! `WatchAssignments`.

use towline_tests::postgres::Postgres;

use super::*;

struct Watcher(Streaming<v1::WatchAssignmentsResponse>);

impl Watcher {
    async fn start(client: &Client, request: Value) -> Result<Self> {
        let request: v1::WatchAssignmentsRequest = message(request)?;
        let response = client.works().watch_assignments(request).await?;
        Ok(Self(response.into_inner()))
    }

    /// Each message up to `Synced`, and that one's token.
    async fn until_synced(&mut self) -> Result<(Vec<String>, String)> {
        let mut steps = Vec::new();
        loop {
            let response = next(&mut self.0).await?;
            if response.r#type == "Synced" {
                return Ok((steps, response.resume_token));
            }
            ensure!(response.resume_token.is_empty(), "{response:?}");
            steps.push(describe(&response));
        }
    }

    async fn step(&mut self) -> Result<String> {
        Ok(describe(&next(&mut self.0).await?))
    }

    async fn status(&mut self) -> Result<v1::AssignmentStatus> {
        let assignment = next(&mut self.0).await?.assignment;
        assignment.and_then(|it| it.status).context("no status")
    }
}

/// Such as "Changed till@a Healthy".
fn describe(response: &v1::WatchAssignmentsResponse) -> String {
    let assignment = response.assignment.clone().unwrap_or_default();
    let name = assignment.metadata.unwrap_or_default().name;
    let state = assignment.status.unwrap_or_default().state;
    format!("{} {name} {state}", response.r#type).trim().into()
}

#[tokio::test]
async fn a_watch_hears_of_reports_silence_and_labels_and_of_nothing_else() -> Result<()> {
    let estate = Estate::running(&[("a b", "ring=shops"), ("c", "ring=depot")]).await?;
    let request = json!({"work": WORK, "labelSelector": "ring=shops"});
    let mut watcher = Watcher::start(&estate.client, request).await?;
    assert_eq!(
        watcher.until_synced().await?.0,
        ["Reset", "Changed till@a Healthy", "Changed till@b Healthy"]
    );

    // None of these changes a view that is watched.
    estate.run("label cluster a till=new").await?;
    estate.run("label cluster c till=new").await?;
    let other = work("other", &["absent"], &[namespace("other")]);
    estate.client.apply(other).await?;
    estate["b"].turn("Failed");
    assert_eq!(watcher.step().await?, "Changed till@b Failed");

    estate.sleep("a").await?;
    assert_eq!(watcher.step().await?, "Changed till@a Unknown");
    for (cluster, ring, step) in [
        ("a", "depot", "Deleted till@a"),
        ("c", "shops", "Changed till@c Healthy"),
    ] {
        let label: v1::LabelClusterRequest =
            message(json!({"name": cluster, "set": {"ring": ring}}))?;
        estate.client.clusters().label_cluster(label).await?;
        assert_eq!(watcher.step().await?, step);
    }
    Ok(())
}

#[tokio::test]
async fn a_watch_hears_of_a_rollback_on_a_cluster_that_never_got_the_revision() -> Result<()> {
    let estate = Estate::running(&[("a", "ring=canary"), ("b", "")]).await?;
    let mut watcher = Watcher::start(&estate.client, json!({"cluster": "b"})).await?;
    watcher.until_synced().await?;

    let rollout = json!({"stages": [stage("canary", json!({}))], "onFailure": "Rollback"});
    estate.ship("bad", &rollout).await?;
    while watcher.status().await?.reason != "RolledBack" {}
    assert_eq!(estate.takers("bad"), ["a"]);
    Ok(())
}

#[tokio::test]
async fn an_owners_freeze_and_its_thaw_reach_the_owners_watch_and_a_guests() -> Result<()> {
    let broker = Broker::start().await?;
    let owner = broker.client()?;
    FakeAgent::join(&broker, "a").await?;
    let guest = share_with_guest(&broker, "a", "shop/lodger").await?;
    let objects = [config_map("shop", "app", "1")];
    owner.apply(work("own", &["a"], &objects)).await?;
    guest
        .apply(work("lodging", &["default/a"], &objects))
        .await?;
    let mut watchers = [
        Watcher::start(&owner, json!({})).await?,
        Watcher::start(&guest, json!({})).await?,
    ];
    assert_eq!(
        watchers[0].until_synced().await?.0,
        ["Reset", "Changed own@a Unknown"]
    );
    assert_eq!(
        watchers[1].until_synced().await?.0,
        ["Reset", "Changed lodging@default/a Unknown"]
    );

    let mut holds = v1::hold_service_client::HoldServiceClient::new(owner.transport());
    let freeze: v1::SetFreezeRequest =
        message(json!({"scope": {"all": true}, "reason": "outage"}))?;
    holds.set_freeze(freeze).await?;
    for watcher in &mut watchers {
        assert_eq!(watcher.status().await?.holds[0].kind, "Freeze");
    }
    let thaw: v1::ThawRequest = message(json!({"scope": {"all": true}}))?;
    holds.thaw(thaw).await?;
    for watcher in &mut watchers {
        assert_eq!(watcher.status().await?.holds, []);
    }
    Ok(())
}

#[tokio::test]
async fn a_watch_hears_of_a_window_that_opens_or_closes_by_the_clock() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    FakeAgent::join(&broker, "a").await?;
    client
        .apply(work("app", &["a"], &[namespace("shop")]))
        .await?;
    // It turns twice a minute, so the wait for a turn is well within the timeout.
    let window = json!({"cron": "* * * * *", "duration": "30s"});
    let set: v1::ConfigureClusterRequest =
        message(json!({"name": "a", "windows": {"windows": [window]}}))?;
    client.clusters().configure_cluster(set).await?;

    let mut watcher = Watcher::start(&client, json!({})).await?;
    assert_eq!(watcher.step().await?, "Reset");
    let was_open = watcher.status().await?.holds.is_empty();
    assert_eq!(watcher.step().await?, "Synced");
    while watcher.status().await?.holds.is_empty() == was_open {}
    Ok(())
}

#[tokio::test]
async fn a_watch_resumes_from_a_list_on_another_broker_and_ends_with_its_token() -> Result<()> {
    let postgres = Postgres::start().await?;
    let [first, second] = postgres.brokers().await?;
    let writer = first.client()?;
    FakeAgent::join(&first, "a").await?;
    let apply = async |name: &str| {
        let objects = [config_map("shop", name, "1")];
        writer.apply(work(name, &["a"], &objects)).await
    };
    apply("old").await?;
    let request = v1::ListAssignmentsRequest::default();
    let listed = writer.works().list_assignments(request).await?.into_inner();
    let token = writer.access_token("default", "viewer").await?;
    apply("new").await?;

    let viewer = second.client_as(Some(&token), None)?;
    let mut watcher = Watcher::start(&viewer, json!({"resumeToken": listed.resume_token})).await?;
    let (steps, resume_token) = watcher.until_synced().await?;
    assert_eq!(steps, ["Changed new@a Unknown"]);

    // It has `old` from the list, so an edit that leaves that view as it is brings nothing.
    let label: v1::LabelClusterRequest = message(json!({"name": "a", "set": {"k": "v"}}))?;
    writer.clusters().label_cluster(label).await?;
    apply("newer").await?;
    assert_eq!(watcher.step().await?, "Changed newer@a Unknown");

    let mut again = Watcher::start(
        &viewer,
        json!({"resumeToken": resume_token, "work": "newer"}),
    )
    .await?;
    assert_eq!(again.until_synced().await?.0, ["Changed newer@a Unknown"]);
    let mut stale = Watcher::start(&viewer, json!({"resumeToken": "1", "work": "old"})).await?;
    assert_eq!(
        stale.until_synced().await?.0,
        ["Reset", "Changed old@a Unknown"]
    );
    let garbled = Watcher::start(&viewer, json!({"resumeToken": "x"})).await;
    refused(garbled, Code::InvalidArgument, &["resumeToken"])?;

    first.revoke(&token).await?;
    refused(watcher.step().await, Code::Unauthenticated, &[])
}

#[tokio::test]
async fn a_watch_of_a_retained_copy_hears_what_it_still_waits_for() -> Result<()> {
    let estate = Estate::of(&[("old x y", "")]).await?;
    let apply = |clusters: &[&str], version, flags| {
        let manifests = [config_map("till", "version", version)];
        let spec = json!({"placement": {"clusters": clusters}, "manifests": manifests});
        estate.apply_spec(spec, flags)
    };
    apply(&["old"], "v1", "--wait")?.ok().await?;
    apply(&["x", "y"], "slow", "--yes")?.ok().await?;
    estate.reaches("slow", "x y").await?;
    estate.stops_at("v1", "old").await?;
    let mut watcher = Watcher::start(&estate.client, json!({"cluster": "old"})).await?;
    watcher.until_synced().await?;

    estate["x"].turn("Healthy");
    let message = watcher.status().await?.message;
    assert!(message.ends_with("until it is Healthy on y"), "{message}");
    Ok(())
}
