//! The broker's own credentials: the certificate that it serves, and its admin's token.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use tonic::Code;
use towline_tests::{Authority, Certificate, prelude::*, refused};

use super::token;

async fn served(broker: &Broker) -> Result<Certificate> {
    Certificate::served_at(broker.address(), &broker.ca()?).await
}

#[tokio::test]
async fn the_serving_certificate_is_renewed_without_a_restart() -> Result<()> {
    let broker = Broker::start_with(Options::new().args(["--serving-cert-ttl", "5s"])).await?;
    let first = served(&broker).await?;
    first.outlive_by(secs(1)).await?;
    let second = served(&broker).await?;
    assert!(
        second.expires > first.expires && second.public_key != first.public_key,
        "{second:?}"
    );
    broker.cli(&["get", "clusters"])?.ok().await.map(drop)
}

#[tokio::test]
async fn the_certificate_and_new_tokens_follow_a_change_of_the_advertised_address() -> Result<()> {
    let fleet = Fleet::one().await?;
    let broker = &fleet.broker;
    let ca = fleet.broker.ca()?;
    for (host, former) in [
        ("old.localhost", "new.localhost"),
        ("new.localhost", "old.localhost"),
    ] {
        let address = format!("{host}:{}", broker.address().port());
        broker.set_options(Options::new().args(["--advertise", &address]));
        broker.restart().await?;
        let names = served(broker).await?.names.join(" ");
        assert!(names.contains(host) && !names.contains(former), "{names}");
        let token = token(broker, &[]).await?;
        let body = BASE64_URL_SAFE_NO_PAD
            .decode(token.rsplit('.').next().context("the token has no body")?)?;
        assert!(
            String::from_utf8_lossy(&body).contains(&address),
            "the token does not name {address}"
        );
    }
    assert_eq!(broker.ca()?, ca);
    fleet.deliver_one("app").await.map(drop)
}

#[tokio::test]
async fn a_certificate_from_files_is_reloaded_and_agents_still_get_the_brokers_own() -> Result<()> {
    let plane = ControlPlane::shared(0).await?;
    let broker = Broker::start().await?;
    let authority = Authority::new("A public CA")?;
    let folder = Folder::new("tls")?;
    let first = authority.server()?;
    let second = authority.server()?;
    let files = [
        folder.write("tls.crt", &first.certificate)?,
        folder.write("tls.key", &first.key)?,
    ];
    broker.kill();
    broker.set_options(Options::new().args([
        "--tls-cert-file",
        &files[0],
        "--tls-key-file",
        &files[1],
    ]));
    broker.start()?;
    let serves = async |pem: &str| {
        let served = Certificate::served_at(broker.address(), &authority.pem()).await?;
        ensure!(served == Certificate::parse(pem)?, "it serves {served:?}");
        Ok(())
    };
    eventually("the first certificate", async || {
        serves(&first.certificate).await
    })
    .await?;

    folder.write("tls.crt", &second.certificate)?;
    // A handshake is what makes the broker read the files again.
    eventually("the broker to read half a change", async || {
        Certificate::served_at(broker.address(), &authority.pem()).await?;
        ensure!(
            broker
                .logs()
                .contains("still serving the previous certificate")
        );
        Ok(())
    })
    .await?;
    serves(&first.certificate).await?;
    folder.write("tls.key", &second.key)?;
    eventually("the second certificate", async || {
        serves(&second.certificate).await
    })
    .await?;

    let _agent = Agent::builder(&broker, &plane, "eu-1")
        .token(&token(&broker, &[]).await?)
        .start()
        .await?;
    let client = Client::new(
        broker.address(),
        &authority.pem(),
        Some(&broker.admin_token()?),
        None,
    )?;
    client.wait_for_cluster("eu-1", "Ready").await.map(drop)
}

#[tokio::test]
async fn whoever_holds_the_store_can_replace_a_lost_admin_token() -> Result<()> {
    let broker = Broker::start().await?;
    let lost = broker.admin_token()?;
    let viewer = broker.client()?.access_token("", "viewer").await?;
    let program = executable("towline-broker")?;
    let reset = || Command::new(&program).args(["reset-admin", "--data-dir", &broker.data_dir()]);
    reset()
        .exits(1)
        .await?
        .complains_of(&[&broker.data_dir()])?;
    assert_eq!(broker.admin_token()?, lost);

    broker.terminate().await?;
    std::fs::remove_file(broker.file("admin.token"))?;
    std::fs::remove_file(broker.config())?;
    let output = reset().exits(0).await?;
    assert!(
        !output.to_string().contains(&broker.admin_token()?),
        "the new token was printed"
    );
    broker.restart().await?;

    refused(
        broker.client_as(Some(&lost), None)?.work_names().await,
        Code::Unauthenticated,
        &[],
    )?;
    broker.cli(&["workspace", "create", "team"])?.ok().await?;
    broker
        .client_as(Some(&viewer), None)?
        .work_names()
        .await
        .map(drop)
}

#[tokio::test]
async fn a_damaged_admin_configuration_does_not_stop_the_broker_and_is_written_once_it_is_removed()
-> Result<()> {
    let broker = Broker::start().await?;
    std::fs::write(broker.config(), "contexts: [")?;
    broker.restart().await?;
    broker
        .wait_for_log("cannot bring ca.crt and admin.yaml up to date")
        .await?;
    assert_eq!(std::fs::read_to_string(broker.config())?, "contexts: [");

    std::fs::remove_file(broker.config())?;
    eventually("a new configuration", async || {
        broker.cli(&["get", "works"])?.ok().await
    })
    .await
    .map(drop)
}
