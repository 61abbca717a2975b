//! Exec credential plugins.

use futures::future::try_join_all;
use towline_tests::prelude::*;

use super::{Caller, Desk, read_json};

const PAST: &str = "2001-01-01T00:00:00Z";

#[tokio::test]
async fn a_plugin_beside_the_kubeconfig_is_told_what_kubectl_tells_it() -> Result<()> {
    let mut desk = Desk::new().await?;
    desk.cluster["extensions"] =
        json!([{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]);
    std::os::unix::fs::symlink("/bin/sh", desk.folder.file("sh"))?;
    desk.issue(json!({"token": desk.token("robot").await?}))?;
    let mut user =
        desk.plugin("printf %s \"$KUBERNETES_EXEC_INFO\" > ours; [ -e kubectls ] || mv ours kubectls; cat credential");
    user["exec"]["command"] = json!("./sh");
    user["exec"]["provideClusterInfo"] = json!(true);
    desk.as_with_kubectl(&desk.kubeconfig(&user)?).await?;
    assert_eq!(
        read_json(&desk.folder.file("ours"))?,
        read_json(&desk.folder.file("kubectls"))?
    );
    Ok(())
}

#[tokio::test]
async fn a_refused_token_is_replaced_once_and_fails_no_request() -> Result<()> {
    let desk = Desk::new().await?;
    desk.issue(json!({"token": "revoked"}))?;
    let caller =
        Caller::of(&desk.kubeconfig(&desk.plugin("echo >> runs; cat credential"))?).await?;
    desk.issue(json!({"token": desk.token("robot").await?}))?;
    try_join_all((0..8).map(|_| caller.is_let_in())).await?;
    assert_eq!(std::fs::read(desk.folder.file("runs"))?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn what_has_expired_is_replaced_whether_token_or_certificate() -> Result<()> {
    let desk = Desk::new().await?;
    desk.issue(json!({"token": desk.token("robot").await?, "expirationTimestamp": PAST}))?;
    let caller = Caller::of(&desk.kubeconfig(&desk.plugin("cat credential"))?).await?;
    caller.becomes("robot").await?;
    for name in ["ann", "bob"] {
        let pair = desk.identity(name)?;
        desk.issue(
            json!({"clientCertificateData": pair.certificate, "clientKeyData": pair.key, "expirationTimestamp": PAST}),
        )?;
        caller.becomes(name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_agent_waits_for_a_plugin_that_fails_and_nobody_repeats_its_output() -> Result<()> {
    let desk = Desk::new().await?;
    let broker = Broker::start().await?;
    let script = "[ -e credential ] && exec cat credential; echo hunter2; echo hunter2 >&2; exit 7";
    let kubeconfig = desk.kubeconfig(&desk.plugin(script))?;
    let output = broker
        .cli(&["join", "eu-1", "--kubeconfig", &kubeconfig])?
        .exits(1)
        .await?;
    output.complains_of(&["the credential plugin sh failed", "7"])?;
    assert!(!output.to_string().contains("hunter2"), "{output}");

    let name = unique("agent");
    let agent = Agent::builder(&broker, &desk.plane, "eu-1")
        .kubeconfig(&name, &kubeconfig)
        .start()
        .await?;
    agent
        .wait_for_log("the credential plugin sh failed")
        .await?;
    let pair = desk.identity(&name)?;
    desk.issue(json!({"clientCertificateData": pair.certificate, "clientKeyData": pair.key}))?;
    broker.client()?.wait_for_cluster("eu-1", "Ready").await?;
    assert!(!agent.logs().contains("hunter2") && !agent.logs().contains("PRIVATE KEY"));
    Ok(())
}

#[tokio::test]
async fn a_plugin_that_is_not_installed_shows_its_hint() -> Result<()> {
    let desk = Desk::new().await?;
    let mut user = desk.plugin("");
    user["exec"]["command"] = json!("./absent");
    user["exec"]["installHint"] = json!("Ask the\nplatform team");
    let refusal = Caller::of(&desk.kubeconfig(&user)?)
        .await
        .err()
        .context("it was taken")?;
    assert!(
        refusal
            .to_string()
            .ends_with("is not installed: Ask the platform team"),
        "{refusal}"
    );
    Ok(())
}
