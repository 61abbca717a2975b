//! Hubs with caps, and the life of a RegisteredCluster.

use base64::{Engine, prelude::BASE64_STANDARD};
use tonic::Code;
use towline_tests::{prelude::*, refused};

use super::{Centre, HOME, binding, cluster, hub, work_resource};

#[tokio::test]
async fn workspaces_go_to_a_hub_with_room_and_stay_there() -> Result<()> {
    let (centre, east, west) = tokio::try_join!(
        Centre::start(&["web", "bank"]),
        Broker::start(),
        Broker::start()
    )?;
    let plane = &centre.plane;
    let resources = centre.resources();
    let crds = Command::new(executable("towline-operator")?)
        .args(["crds"])
        .ok()
        .await?;
    plane
        .kubectl(&["apply", "--server-side", "--force-conflicts", "-f", "-"])?
        .stdin(crds)
        .ok()
        .await?;
    let placed = async |workspace| {
        resources
            .wait_for(&binding(workspace, &[]), "Ready", "Placed")
            .await?;
        anyhow::Ok(plane.get(&binding(workspace, &[])).await?["status"]["hub"].take())
    };
    centre
        .add_hub("east", &east, json!({"maxClusters": 1}))
        .await?;
    plane.apply(&binding("web", &["web"])).await?;
    assert_eq!(placed("web").await?, "east");

    // Both at once, for one place.
    let first = cluster("web", "eu-1");
    let second = cluster("web", "eu-2");
    tokio::try_join!(plane.apply(&first), plane.apply(&second))?;
    eventually("one to be turned away", async || {
        let mut reasons = Vec::new();
        for cluster in [&first, &second] {
            reasons
                .push(text(&resources.condition(cluster, "Accepted").await?["reason"]).to_owned());
        }
        reasons.sort();
        ensure!(reasons == ["Accepted", "NoRoom"], "{reasons:?}");
        Ok(())
    })
    .await?;
    resources.wait_for(&hub("east"), "Ready", "Full").await?;
    plane.apply(&binding("bank", &["bank"])).await?;
    resources
        .wait_for(&binding("bank", &[]), "Ready", "NoRoom")
        .await?;
    centre.add_hub("west", &west, json!({})).await?;
    assert_eq!(placed("bank").await?, "west");

    // Neither an edit nor making the binding anew moves a workspace to the emptier Hub.
    plane
        .patch(&binding("web", &[]), json!({"spec": {"hub": "west"}}))
        .await?;
    assert!(
        resources
            .wait_for(&binding("web", &[]), "Ready", "Invalid")
            .await?
            .starts_with("spec.hub: ")
    );
    resources.remove(&binding("web", &[])).await?;
    resources.wait_for(&first, "Accepted", "NotBound").await?;
    plane.apply(&binding("web", &["web"])).await?;
    assert_eq!(placed("web").await?, "east");
    assert!(
        !west
            .cli(&["workspace", "list"])?
            .ok()
            .await?
            .contains("web")
    );

    plane
        .patch(&hub("east"), json!({"spec": {"maxClusters": 2}}))
        .await?;
    for cluster in [&first, &second] {
        resources
            .wait_for(cluster, "Joined", "AwaitingImport")
            .await?;
    }

    plane
        .patch(&hub("east"), json!({"spec": {"brokers": ["east"]}}))
        .await?;
    assert!(
        resources
            .wait_for(&hub("east"), "Ready", "Invalid")
            .await?
            .starts_with("spec.brokers[0]: ")
    );
    resources.wait_until(&first, "Ready", "Unknown").await?;
    let editor = west.client()?.access_token("bank", "editor").await?;
    let mut secret = object("v1", "Secret", HOME, "editor");
    secret["stringData"] = json!({"token": editor, "ca.crt": west.ca()?});
    plane.apply(&secret).await?;
    plane
        .patch(
            &hub("west"),
            json!({"spec": {"credentialSecret": "editor"}}),
        )
        .await?;
    assert!(
        resources
            .wait_for(&hub("west"), "Ready", "BadCredential")
            .await?
            .contains("the broker's admin")
    );
    assert_eq!(
        east.cli(&["-w", "web", "get", "clusters", "-o", "name"])?
            .ok()
            .await?
            .lines()
            .count(),
        2
    );
    assert!(!centre.operator.logs().contains(&editor));
    Ok(())
}

async fn offered_token(centre: &Centre, cluster: &str) -> Result<String> {
    let secret = centre
        .plane
        .get(&object("v1", "Secret", "web", &format!("{cluster}-import")))
        .await?;
    Ok(String::from_utf8(
        BASE64_STANDARD.decode(text(&secret["data"]["token"]))?,
    )?)
}

async fn usable_tokens(client: &Client) -> Result<usize> {
    let tokens = client
        .tokens()
        .list_tokens(v1::ListTokensRequest::default())
        .await?
        .into_inner()
        .tokens;
    let join = |token: &&v1::Token| {
        matches!(
            token.spec.as_ref().and_then(|spec| spec.kind.as_ref()),
            Some(v1::token_spec::Kind::Join(_))
        )
    };
    Ok(tokens
        .iter()
        .filter(join)
        .filter_map(|token| token.status.as_ref())
        .filter(|it| it.state == "Active")
        .count())
}

#[tokio::test]
async fn an_unused_import_is_renewed_and_a_deletion_cleans_up_in_order() -> Result<()> {
    let (centre, broker, member) = tokio::try_join!(
        Centre::start(&["web"]),
        Broker::start(),
        ControlPlane::shared(0)
    )?;
    let plane = &centre.plane;
    let resources = centre.resources();
    let client = broker.client()?;
    centre.add_hub("main", &broker, json!({})).await?;
    plane.apply(&binding("default", &["web"])).await?;
    let unused = cluster("web", "unused");
    let eu = cluster("web", "eu-1");
    for (resource, spec) in [
        (&unused, json!({"tokenTtl": "10s"})),
        (&eu, json!({"labels": {"env": "prod"}})),
    ] {
        let mut resource = resource.clone();
        resource["spec"] = spec;
        plane.apply(&resource).await?;
        resources
            .wait_for(&resource, "Joined", "AwaitingImport")
            .await?;
    }
    let first = offered_token(&centre, "unused").await?;
    let token = offered_token(&centre, "eu-1").await?;
    let agent = Agent::builder(&broker, &member, "eu-1")
        .token(&token)
        .options(Options::new().args(["--claim=tier=edge"]));
    let agent = agent.join().await?;
    eventually("the claim, and a new token", async || {
        ensure!(
            plane.get(&eu).await?["status"]["claims"]["tier"] == "edge",
            "the claim is not there"
        );
        ensure!(
            offered_token(&centre, "unused").await? != first,
            "the token is the first"
        );
        Ok(())
    })
    .await?;
    let secret = plane
        .get(&object("v1", "Secret", "web", "unused-import"))
        .await?;
    plane.delete(&secret).await?;
    eventually("a new Secret", async || plane.get(&secret).await).await?;
    resources.remove(&unused).await?;
    plane.absent(&secret).await?;
    assert_eq!(usable_tokens(&client).await?, 0);

    let settings = config_map(&member.new_namespace().await?, "settings", "1");
    let placement = json!({"selector": {"matchLabels": {"env": "prod"}}});
    let app = work_resource(
        "web",
        "app",
        json!({"placement": placement, "manifests": [settings]}),
    );
    plane.apply(&app).await?;
    resources.wait_for(&app, "Ready", "Healthy").await?;
    let delivered = member.get(&settings).await?;
    for (spec, reason, named) in [
        (
            json!({"labels": {"env": "not valid"}}),
            "Invalid",
            "spec.labels",
        ),
        (
            json!({"labels": {"env": "prod"}, "prune": true}),
            "Invalid",
            "prune",
        ),
        (
            json!({"labels": {"env": "test"}, "prune": null}),
            "NeedsConfirmation",
            "kubectl annotate",
        ),
    ] {
        plane.patch(&eu, json!({"spec": spec})).await?;
        let message = resources.wait_for(&eu, "Accepted", reason).await?;
        assert!(message.contains(named), "{message}");
    }

    // What the resource has no field for stays as an admin set it.
    broker
        .cli(&["cluster", "set", "eu-1", "--var", "colour=blue"])?
        .ok()
        .await?;
    plane
        .patch(
            &eu,
            json!({"spec": {"labels": {"env": "prod", "ring": "canary"}, "purge": true}}),
        )
        .await?;
    resources.wait_for(&eu, "Ready", "Ready").await?;
    let record = broker
        .cli(&["get", "cluster", "eu-1", "-o", "json"])?
        .json()
        .await?;
    assert!(
        record["metadata"]["labels"]["ring"] == "canary"
            && record["spec"]["vars"]["colour"] == "blue",
        "{record}"
    );
    member.untouched(&delivered).await?;

    agent.kill();
    resources.wait_until(&eu, "Ready", "Unknown").await?;
    plane.delete(&eu).await?;
    resources.wait_for(&eu, "Ready", "Deleting").await?;
    client.cluster_is("eu-1", "Removing").await?;
    agent.start()?;
    plane.wait_until_gone(&eu).await?;
    refused(client.cluster_status("eu-1").await, Code::NotFound, &[])?;
    assert!(!centre.operator.logs().contains(&token));
    member.absent(&settings).await
}
