//! Who a caller is to the member, what it cannot pass for, and the record of what it did.

use towline_tests::{endpoint::drain, prelude::*};

use super::{User, WATCH, all_requests_end, allow, config_maps_path, is_status};

async fn identity(user: &User) -> Result<Value> {
    Ok(user
        .kubectl(&["auth", "whoami", "-o", "json"])?
        .json()
        .await?["status"]["userInfo"]
        .take())
}

#[tokio::test]
async fn the_members_rbac_decides_and_grants_nothing_by_default() -> Result<()> {
    let fleet = Fleet::one().await?;
    let viewer = User::with_token(
        &fleet,
        &fleet.client.access_token("default", "viewer").await?,
    )
    .await?;
    let groups = ["towline:default:viewer", "system:authenticated"];
    assert_eq!(
        identity(&viewer).await?,
        json!({"username": "towline:default:the-viewer", "groups": groups})
    );
    let admin = User::with_token(&fleet, &fleet.broker.admin_token()?).await?;
    for (user, name) in [
        (&viewer, "towline:default:the-viewer"),
        (&admin, "towline:default:admin"),
    ] {
        user.kubectl(&["get", "configmaps"])?
            .exits(1)
            .await?
            .complains_of(&["Forbidden", name])?;
    }
    allow(&fleet, "User", "towline:default:the-viewer").await?;
    viewer.kubectl(&["get", "configmaps"])?.ok().await.map(drop)
}

#[tokio::test]
async fn a_caller_cannot_pass_for_another_or_for_the_agent() -> Result<()> {
    let fleet = Fleet::one().await?;
    let user = User::editor(&fleet).await?;
    let audit = fleet.agent().audit()?;
    let endpoint = user.endpoint()?;
    let path = format!("{}/probe", config_maps_path(&fleet));
    for (name, value) in [
        ("Impersonate-User", "system:admin"),
        ("impersonate-group", "system:masters"),
        ("Impersonate-Uid", "1"),
        ("Impersonate-Extra-Scopes", "all"),
        ("X-Remote-User", "system:admin"),
        ("Towline-Role", "admin"),
        ("Connection", "Impersonate-User"),
        ("Connection", "keep-alive,  IMPERSONATE-GROUP"),
        ("Connection", "upgrade, towline-user"),
    ] {
        is_status(
            endpoint
                .send(endpoint.request(&path).header(name, value))
                .await?,
            403,
            "token's own user",
        )?;
    }
    user.kubectl(&["get", "--raw", &path, "--as", "system:admin"])?
        .exits(1)
        .await?
        .complains_of(&["own user"])?;
    for escape in ["/../us-1/api", "/api/%2e%2e/version", "//version"] {
        is_status(endpoint.get(escape).await?, 400, "segment")?;
    }
    is_status(
        endpoint
            .get(&format!("/api?q={}", "x".repeat(40 << 10)))
            .await?,
        414,
        "32 KiB",
    )?;

    is_status(
        endpoint
            .send(
                endpoint
                    .request(&path)
                    .header("Connection", "Authorization"),
            )
            .await?,
        404,
        "probe",
    )?;
    let seen = eventually("the audit log", async || {
        Some(audit.matching(|request| request.name == "probe")?)
            .filter(|seen| !seen.is_empty())
            .context("nothing")
    });
    let callers: Vec<_> = seen
        .await?
        .into_iter()
        .map(|request| request.acting_as)
        .collect();
    assert_eq!(callers, ["towline:default:the-editor"]);
    Ok(())
}

#[tokio::test]
async fn only_a_valid_token_of_the_clusters_workspace_gets_through() -> Result<()> {
    let fleet = Fleet::one().await?;
    let mut endpoint = User::editor(&fleet).await?.endpoint()?;
    let mut elsewhere = endpoint.clone();
    elsewhere.server = endpoint.server.replace("eu-1", "us-1");
    is_status(elsewhere.get("/version").await?, 404, "\"us-1\" not found")?;

    fleet.client.create_workspace("other").await?;
    for (token, code, words) in [
        (None, 401, "Bearer TOKEN"),
        (Some("wrong".into()), 401, "token"),
        (
            Some(fleet.client.join_token(v1::JoinGrant::default()).await?),
            401,
            "token",
        ),
        (
            Some(fleet.client.access_token("other", "admin").await?),
            403,
            "only in workspace \"other\"",
        ),
    ] {
        endpoint.token = token;
        is_status(endpoint.get("/version").await?, code, words)?;
    }
    assert!(!fleet.agent().logs().contains("opened the tunnel"));
    Ok(())
}

#[tokio::test]
async fn a_watch_ends_when_its_token_is_revoked_or_expires() -> Result<()> {
    let fleet = Fleet::one().await?;
    let user = User::editor(&fleet).await?;
    let mut endpoint = user.endpoint()?;
    let path = format!("{}?{WATCH}", config_maps_path(&fleet));
    let connection = endpoint.connect().await?;
    let watch = connection.open(&path).await?;
    fleet.broker.revoke(&user.token()?).await?;
    all_requests_end(fleet.agent()).await?;
    assert!(drain(watch).await.is_err(), "the watch seemed to end well");
    is_status(endpoint.get("/version").await?, 401, "revoked")?;

    // On a busy machine a token may expire before its first use.
    let (_connection, watch) = eventually("a watch with a brief token", async || {
        let create = [
            "token", "create", "--role", "editor", "--user", "brief", "--ttl", "3s",
        ];
        endpoint.token = Some(fleet.cli(&create)?.ok().await?);
        let connection = endpoint.connect().await?;
        let watch = connection.open(&path).await?;
        Ok((connection, watch))
    })
    .await?;
    all_requests_end(fleet.agent()).await?;
    assert!(drain(watch).await.is_err(), "the watch seemed to end well");
    is_status(endpoint.get("/version").await?, 401, "expired")
}

#[tokio::test]
async fn a_guest_is_known_by_its_own_workspace_for_as_long_as_the_share_lasts() -> Result<()> {
    let fleet = Fleet::one().await?;
    allow(&fleet, "Group", "towline:default:admin").await?;
    fleet.client.create_workspace("guest").await?;
    fleet
        .cli(&[
            "cluster",
            "share",
            "eu-1",
            "--with",
            "guest",
            "--service-account",
            "default/lodger",
        ])?
        .ok()
        .await?;
    let token = fleet.client.access_token("guest", "admin").await?;
    let guest = User::from(
        fleet
            .broker
            .cli_as(&token, &["kubeconfig", "default/eu-1"])?,
    )
    .await?;
    let endpoint = guest.endpoint()?;
    let path = config_maps_path(&fleet);
    is_status(endpoint.get(&path).await?, 403, "towline cluster accept")?;

    fleet
        .broker
        .cli_as(&token, &["cluster", "accept", "default/eu-1"])?
        .ok()
        .await?;
    assert_eq!(identity(&guest).await?["groups"][0], "towline:guest:admin");
    is_status(endpoint.get(&path).await?, 403, "towline:guest:the-admin")?;
    allow(&fleet, "Group", "towline:guest:admin").await?;
    let connection = endpoint.connect().await?;
    let watch = connection.open(&format!("{path}?{WATCH}")).await?;
    eventually("the owner to be told", async || {
        let events = fleet.cli(&["events"])?.ok().await?;
        ensure!(
            events.contains(&format!("GET {path}: 200, as towline:guest:the-admin")),
            "{events}"
        );
        Ok(())
    })
    .await?;

    fleet
        .cli(&["cluster", "unshare", "default/eu-1", "--with", "guest"])?
        .ok()
        .await?;
    all_requests_end(fleet.agent()).await?;
    assert!(drain(watch).await.is_err(), "the watch seemed to end well");
    Ok(())
}

#[tokio::test]
async fn requests_are_recorded_within_bounds_and_without_their_queries() -> Result<()> {
    let fleet = Fleet::one().await?;
    let endpoint = User::editor(&fleet).await?.endpoint()?;
    let path = config_maps_path(&fleet);
    for index in 0..50 {
        is_status(
            endpoint
                .get(&format!("{path}/absent-{index}?key=a-password"))
                .await?,
            404,
            "absent",
        )?;
    }
    is_status(
        endpoint
            .send(endpoint.request(&format!("{path}/last")).method("DELETE"))
            .await?,
        404,
        "last",
    )?;
    // A stop writes the counts that would otherwise wait for the end of the minute.
    fleet.broker.terminate().await?;
    fleet.broker.restart().await?;

    let request = v1::ListEventsRequest {
        page_size: 500,
        ..Default::default()
    };
    let mut events = fleet
        .broker
        .client()?
        .events()
        .list_events(request)
        .await?
        .into_inner()
        .events;
    events.retain(|event| event.reason.starts_with("Tunnel"));
    assert!(
        events
            .iter()
            .all(|event| event.actor == "the-editor" && event.cluster == "eu-1"),
        "{events:#?}"
    );
    let messages: Vec<_> = events.iter().map(|event| event.message.as_str()).collect();
    for wanted in [
        format!("GET {path}/absent-0: 404"),
        format!("DELETE {path}/last: 404"),
    ] {
        assert!(messages.contains(&&*wanted), "{messages:#?}");
    }
    let named = messages
        .iter()
        .filter(|message| message.starts_with("GET"))
        .count();
    let counted: usize = messages
        .iter()
        .filter_map(|message| message.split(' ').next()?.parse::<usize>().ok())
        .sum();
    assert!(counted > 0 && named + counted == 50, "{messages:#?}");
    assert!(
        !format!(
            "{messages:?}{}{}",
            fleet.broker.logs(),
            fleet.agent().logs()
        )
        .contains("a-password")
    );
    Ok(())
}
