//! Somebody deletes the namespace or the Secrets of an agent that is running.

use towline_tests::prelude::*;

use crate::support::rights::{EVERYTHING, confined_fleet, grant, rule, user, wait_for_access};

fn watchful() -> Options {
    Options::new().args(["--api-probe-interval=500ms"])
}

fn elected() -> Options {
    watchful()
        .without("--leader-elect")
        .args(["--lease-duration=4s"])
}

fn identity_of(agent: &Agent) -> Value {
    object("v1", "Secret", &agent.namespace, "towline-agent-identity")
}

async fn secrets_of(agent: &Agent) -> Result<Vec<String>> {
    let secrets = agent.plane.list("v1", "Secret", &agent.namespace).await?;
    Ok(secrets
        .iter()
        .map(|secret| text(&secret["metadata"]["name"]).to_owned())
        .collect())
}

async fn delete_secrets(agent: &Agent, pick: impl Fn(&str) -> bool) -> Result<()> {
    for name in secrets_of(agent).await?.iter().filter(|name| pick(name)) {
        agent
            .plane
            .delete(&object("v1", "Secret", &agent.namespace, name))
            .await?;
    }
    Ok(())
}

/// Delivers a Work that is saved in a part of its own. Returns its object, and the names of all the
/// agent's Secrets.
async fn deliver_and_save(fleet: &Fleet) -> Result<(Value, Vec<String>)> {
    let large = config_map(&fleet.namespace, "large", &noise(100 << 10));
    fleet.deliver("large", &[&large]).await?;
    let saved = eventually("an identity, a shard and a part", async || {
        let saved = secrets_of(fleet.agent()).await?;
        ensure!(saved.len() == 3, "there are {saved:?}");
        Ok(saved)
    });
    let saved = saved.await?;
    Ok((fleet.plane().get(&large).await?, saved))
}

async fn wait_for_secrets(agent: &Agent, wanted: &[String]) -> Result<()> {
    eventually("the Secrets", async || {
        let found = secrets_of(agent).await?;
        ensure!(found == wanted, "there are {found:?}");
        Ok(())
    })
    .await
}

async fn wait_until_not_ready(fleet: &Fleet, why: &str) -> Result<()> {
    eventually("the cluster to say why it is not ready", async || {
        let message = fleet.client.cluster_is("eu-1", "NotReady").await?.message;
        ensure!(message.contains(why), "it says {message}");
        Ok(())
    })
    .await?;
    fleet
        .agent()
        .telemetry
        .expect("/readyz", 503)
        .await
        .map(drop)
}

/// Only what was saved can bring the object back, and then the cluster.
async fn survives_a_restart(fleet: &Fleet, object: &Value) -> Result<()> {
    fleet.broker.kill();
    fleet.agent().restart()?;
    assert!(
        fleet.see_repaired(object).await?["data"] == object["data"],
        "the content has changed"
    );
    fleet.broker.restart().await?;
    fleet.deliver_one("after-the-restart").await.map(drop)
}

/// Does the namespace controller's job, which a plane without controllers leaves undone.
async fn empty_namespace(agent: &Agent) -> Result<()> {
    agent.plane.delete(&namespace(&agent.namespace)).await?;
    eventually(
        "the namespace to be empty, and to take nothing new",
        async || {
            let refusal = agent
                .plane
                .apply(&config_map(&agent.namespace, &unique("probe"), ""))
                .await
                .err();
            refusal.context("it still takes objects")
        },
    )
    .await?;
    for lease in agent
        .plane
        .list("coordination.k8s.io/v1", "Lease", &agent.namespace)
        .await?
    {
        let name = text(&lease["metadata"]["name"]);
        agent
            .plane
            .delete(&object(
                "coordination.k8s.io/v1",
                "Lease",
                &agent.namespace,
                name,
            ))
            .await?;
    }
    delete_secrets(agent, |_| true).await
}

async fn finish_namespace(agent: &Agent) -> Result<()> {
    let mut finished = agent.plane.get(&namespace(&agent.namespace)).await?;
    finished["spec"]["finalizers"] = json!([]);
    let path = format!("/api/v1/namespaces/{}/finalize", agent.namespace);
    agent
        .plane
        .call(
            http::Method::PUT,
            &path,
            "application/json",
            Some(&finished),
        )
        .await
        .map(drop)
}

#[tokio::test]
async fn a_deleted_namespace_is_made_again_with_the_lease_the_identity_and_the_works() -> Result<()>
{
    let plane = ControlPlane::private().controllers().start().await?;
    let broker = Broker::start().await?;
    let agent = Agent::builder(&broker, &plane, "eu-1")
        .options(elected())
        .join()
        .await?;
    let fleet = Fleet::of(broker, vec![agent]).await?;
    let (large, saved) = deliver_and_save(&fleet).await?;
    let home = namespace(&fleet.agent().namespace);
    let first = plane.get(&home).await?;

    let mut blocker = config_map(&fleet.agent().namespace, "blocker", "");
    blocker["metadata"]["finalizers"] = json!(["example.com/held"]);
    plane.apply(&blocker).await?;
    plane.delete(&home).await?;
    wait_until_not_ready(&fleet, "is being deleted").await?;
    plane
        .patch(&blocker, json!({"metadata": {"finalizers": null}}))
        .await?;

    eventually("a new namespace", async || {
        (uid(&plane.get(&home).await?) != uid(&first))
            .then_some(())
            .context("not yet")
    })
    .await?;
    wait_for_secrets(fleet.agent(), &saved).await?;
    fleet.client.wait_for_cluster("eu-1", "Ready").await?;
    plane.untouched(&large).await?;
    fleet.deliver_one("after").await?;
    survives_a_restart(&fleet, &large).await
}

#[tokio::test]
async fn each_deleted_secret_is_written_again_even_with_the_broker_away() -> Result<()> {
    let fleet = Fleet::with(Broker::start().await?, watchful()).await?;
    let (large, saved) = deliver_and_save(&fleet).await?;
    fleet.broker.kill();
    for lost in &saved {
        delete_secrets(fleet.agent(), |name| name == lost).await?;
        wait_for_secrets(fleet.agent(), &saved).await?;
    }
    survives_a_restart(&fleet, &large).await
}

#[tokio::test]
async fn an_agent_that_may_not_write_them_is_not_ready_until_it_may() -> Result<()> {
    let fleet = confined_fleet().await?;
    let agent = fleet.agent();
    let mut leases = rule("leases", &["get", "list", "watch", "create", "update"]);
    leases["apiGroups"] = json!(["coordination.k8s.io"]);
    let subject = user(&agent.user);
    let allow =
        async |rules: &[Value]| grant(fleet.plane(), &agent.namespace, &subject, rules).await;

    allow(&[rule("secrets", &["get", "list"]), leases.clone()]).await?;
    let patching = json!({"namespace": agent.namespace, "resource": "secrets", "verb": "patch"});
    wait_for_access(fleet.plane(), &agent.user, patching, false).await?;
    delete_secrets(agent, |_| true).await?;
    wait_until_not_ready(&fleet, "cannot save its identity").await?;

    allow(&[rule("secrets", EVERYTHING)]).await?;
    wait_until_not_ready(&fleet, "cannot renew its Lease").await?;

    allow(&[rule("secrets", EVERYTHING), leases]).await?;
    fleet.client.wait_for_cluster("eu-1", "Ready").await?;
    fleet.plane().get(&identity_of(agent)).await.map(drop)
}

#[tokio::test]
async fn a_standby_has_the_identity_if_the_leader_goes_with_the_namespace() -> Result<()> {
    let fleet = Fleet::with(Broker::start().await?, elected()).await?;
    let leader = fleet.agent();
    let standby = Agent::builder(&fleet.broker, &leader.plane, "eu-1").namespace(&leader.namespace);
    let standby = standby
        .options(elected().without("--join-token"))
        .start()
        .await?;
    standby.wait_for_log("standing by").await?;
    let before = fleet.plane().get(&identity_of(leader)).await?;

    leader.pause()?;
    empty_namespace(leader).await?;
    leader.kill();
    finish_namespace(leader).await?;
    let after = eventually("the identity", async || {
        fleet.plane().get(&identity_of(leader)).await
    })
    .await?;
    assert!(after["data"] == before["data"], "it is another identity");
    fleet.deliver_one("after").await.map(drop)
}

#[tokio::test]
async fn an_agent_that_runs_as_an_account_of_the_namespace_lets_it_go() -> Result<()> {
    let plane = ControlPlane::shared(1).await?;
    let broker = Broker::start().await?;
    let home = plane.new_namespace().await?;
    let kubeconfig = plane
        .service_account_kubeconfig(&home, "towline-agent")
        .await?;
    let mut binding = object(
        "rbac.authorization.k8s.io/v1",
        "ClusterRoleBinding",
        "",
        &home,
    );
    binding["roleRef"] = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
    binding["subjects"] =
        json!([{"kind": "ServiceAccount", "namespace": home, "name": "towline-agent"}]);
    plane.apply(&binding).await?;
    let agent = Agent::builder(&broker, &plane, "eu-1")
        .namespace(&home)
        .options(elected());
    let agent = agent
        .kubeconfig(
            &format!("system:serviceaccount:{home}:towline-agent"),
            &kubeconfig,
        )
        .join()
        .await?;
    let fleet = Fleet::of(broker, vec![agent]).await?;

    // The account is left in place, so its token goes on working as a deleted one's does for a
    // while.
    empty_namespace(fleet.agent()).await?;
    wait_until_not_ready(&fleet, "is being deleted").await?;
    finish_namespace(fleet.agent()).await?;
    wait_until_not_ready(&fleet, "counts as uninstalled").await?;
    plane.absent(&namespace(&home)).await
}
