//! What kubectl takes is taken, and means the same.

use towline_tests::prelude::*;

use super::{Caller, Desk, decoded, read_json};

#[tokio::test]
async fn each_way_to_give_a_credential_is_the_user_that_it_is_with_kubectl() -> Result<()> {
    let desk = Desk::new().await?;
    let token = desk.token("robot").await?;
    let ann = desk.identity("ann")?;
    desk.folder.write("token", format!("{token}\n"))?;
    desk.folder
        .write("both.pem", format!("{}{}", ann.key, ann.certificate))?;
    let mut broken_lines = desk.admin("ann")?;
    let data = text(&broken_lines["client-key-data"]).split_at(64);
    broken_lines["client-key-data"] = format!("{}\r\n{}\n", data.0, data.1).into();
    let mut outranked_plugin = desk.plugin("exit 1");
    outranked_plugin["token"] = json!(token);
    let mut impersonating = desk.admin("ann")?;
    impersonating["as"] = json!("bob");
    impersonating["as-uid"] = json!("7");
    impersonating["as-groups"] = json!(["a", "b"]);
    impersonating["as-user-extra"] = json!({"example.com/team": ["x", "y"]});

    for user in [
        json!({"tokenFile": "token", "token": "stale"}),
        json!({"tokenFile": "absent", "token": token}),
        json!({"token": token, "client-certificate": "", "client-key-data": "", "exec": null, "as-groups": null}),
        json!({"client-certificate": "both.pem", "client-key": "both.pem"}),
        broken_lines,
        outranked_plugin,
        impersonating,
    ] {
        desk.as_with_kubectl(&desk.kubeconfig(&user)?)
            .await
            .with_context(|| user.to_string())?;
    }
    Ok(())
}

#[tokio::test]
async fn the_server_is_checked_as_the_kubeconfig_says() -> Result<()> {
    let mut desk = Desk::new().await?;
    let user = desk.admin("ann")?;
    let server = text(&desk.cluster["server"]).to_owned();
    desk.folder.write(
        "ca.crt",
        decoded(&desk.cluster["certificate-authority-data"])?,
    )?;
    for cluster in [
        json!({"server": format!("{server}/"), "certificate-authority": "ca.crt"}),
        json!({"server": server, "certificate-authority": "ca.crt", "tls-server-name": "localhost"}),
        json!({"server": server, "insecure-skip-tls-verify": true}),
    ] {
        desk.cluster = cluster;
        desk.as_with_kubectl(&desk.kubeconfig(&user)?)
            .await
            .with_context(|| desk.cluster.to_string())?;
    }
    for cluster in [
        json!({"server": server}),
        json!({"server": server, "certificate-authority": "ca.crt", "tls-server-name": "other.test"}),
    ] {
        desk.cluster = cluster;
        let refusal = Caller::of(&desk.kubeconfig(&user)?)
            .await?
            .is_let_in()
            .await
            .err()
            .context("it was trusted")?;
        assert!(
            format!("{refusal:#}").contains("certificate"),
            "{refusal:#}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_files_of_the_variable_are_merged_and_absent_ones_are_skipped() -> Result<()> {
    let desk = Desk::new().await?;
    let broker = Broker::start().await?;
    let name = unique("nobody");
    let powerless = read_json(&desk.plane.user_kubeconfig(&name)?)?;
    let first = desk.folder.write(
        "first",
        json!({"users": powerless["users"], "clusters": null}).to_string(),
    )?;
    let second = desk.kubeconfig(&json!({"token": "outranked"}))?;
    let list = format!("{}::{first}:{second}", desk.folder.file("absent"));
    broker
        .cli(&["join", "eu-1"])?
        .env("KUBECONFIG", list)
        .exits(1)
        .await?
        .complains_of(&["forbidden", &name])
}
