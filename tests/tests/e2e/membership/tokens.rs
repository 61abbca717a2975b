//! Join tokens: how long and how often they work, and what they grant.

use tonic::Code;
use towline_tests::{Applicant, Certificate, prelude::*, refused};

use super::token;

/// The token's status in `towline token list`.
async fn listed(broker: &Broker, token: &str) -> Result<Value> {
    let list = broker.cli(&["token", "list", "-o", "json"])?.json().await?;
    let id = Broker::token_id(token)?;
    let found = list["items"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|item| item["metadata"]["name"] == id);
    Ok(found.with_context(|| format!("{id} is not in {list}"))?["status"].clone())
}

/// Starts an agent, and requires that it logs a warning or an error with `words` and joins nothing.
async fn join_refused(broker: &Broker, token: &str, words: &str) -> Result<()> {
    let options = Options::new().args([
        "--broker",
        &broker.address().to_string(),
        "--log-level",
        "warn",
    ]);
    let plane = ControlPlane::shared(0).await?;
    let agent = Agent::builder(broker, &plane, "eu-1")
        .token(token)
        .options(options)
        .start()
        .await?;
    agent.wait_for_log(words).await?;
    assert!(
        !agent.logs().contains(token) && !broker.logs().contains(token),
        "the token was logged"
    );
    let clusters = broker
        .client()?
        .clusters()
        .list_clusters(v1::ListClustersRequest::default())
        .await?;
    assert_eq!(clusters.into_inner().clusters, []);
    Ok(())
}

#[tokio::test]
async fn a_token_admits_as_many_clusters_as_it_has_uses_and_labels_each() -> Result<()> {
    let broker = Broker::start().await?;
    let token = token(
        &broker,
        &["--uses", "2", "--label", "env=prod", "--label", "tier=edge"],
    )
    .await?;
    assert_eq!(
        token.split_whitespace().count(),
        1,
        "standard output holds more than the token"
    );
    for name in ["eu-1", "eu-2"] {
        assert_eq!(listed(&broker, &token).await?["state"], "Active");
        Applicant::new()?.join(&broker, &token, name).await?;
        assert_eq!(
            json!(broker.client()?.cluster_metadata(name).await?.labels),
            json!({"env": "prod", "tier": "edge"})
        );
    }

    refused(
        Applicant::new()?.join(&broker, &token, "eu-3").await,
        Code::Unauthenticated,
        &["spent"],
    )?;
    let status = listed(&broker, &token).await?;
    assert_eq!(
        (&status["state"], &status["used"]),
        (&json!("Spent"), &json!(2))
    );
    refused(
        broker.client()?.cluster_status("eu-3").await,
        Code::NotFound,
        &[],
    )
}

#[tokio::test]
async fn an_expired_token_admits_nobody() -> Result<()> {
    let broker = Broker::start().await?;
    let token = token(&broker, &["--ttl", "1s"]).await?;
    eventually("the token to expire", async || {
        let status = listed(&broker, &token).await?;
        ensure!(status["state"] == "Expired", "{status}");
        Ok(())
    })
    .await?;
    refused(
        Applicant::new()?.join(&broker, &token, "eu-1").await,
        Code::Unauthenticated,
        &["expired"],
    )?;
    join_refused(&broker, &token, "expired").await
}

#[tokio::test]
async fn a_mistyped_join_token_is_refused() -> Result<()> {
    let broker = Broker::start().await?;
    let mut token = token(&broker, &[]).await?;
    // Not the last character, whose low bits an encoding may ignore.
    let typo = token.len() - 3..token.len() - 2;
    token.replace_range(typo.clone(), if &token[typo] == "a" { "b" } else { "a" });
    join_refused(&broker, &token, "the token is malformed or cut short").await
}

#[tokio::test]
async fn a_well_formed_join_token_that_the_broker_does_not_honour_is_refused() -> Result<()> {
    let broker = Broker::start().await?;
    let token = token(&broker, &[]).await?;
    broker.revoke(&token).await?;
    join_refused(&broker, &token, "wrong, revoked or from another broker").await
}

#[tokio::test]
async fn a_token_is_listed_without_its_secret_and_can_be_revoked() -> Result<()> {
    let broker = Broker::start().await?;
    let token = token(&broker, &[]).await?;
    let id = Broker::token_id(&token)?;
    let secret = token
        .rsplit('.')
        .next()
        .context("the token has no secret")?;
    for format in [&[][..], &["-o", "json"]] {
        let list = broker.cli(&["token", "list"])?.args(format).ok().await?;
        assert!(list.contains(id) && !list.contains(secret), "{list}");
    }

    broker.cli(&["token", "revoke", id])?.ok().await?;
    refused(
        Applicant::new()?.join(&broker, &token, "eu-1").await,
        Code::Unauthenticated,
        &["revoked"],
    )?;
    assert!(!broker.cli(&["token", "list"])?.ok().await?.contains(id));
    broker.cli(&["token", "revoke", id])?.exits(1).await?;
    assert!(!broker.logs().contains(secret), "the broker logged a token");
    Ok(())
}

#[tokio::test]
async fn a_bound_token_gives_its_name_and_no_other() -> Result<()> {
    let broker = Broker::start().await?;
    let token = token(&broker, &["--cluster", "eu-1"]).await?;
    refused(
        Applicant::new()?.join(&broker, &token, "us-1").await,
        Code::PermissionDenied,
        &["eu-1"],
    )?;

    let nameless = Options::new().without("--cluster-name");
    let plane = ControlPlane::shared(0).await?;
    let agent = Agent::builder(&broker, &plane, "eu-1")
        .token(&token)
        .options(nameless)
        .join()
        .await?;
    assert!(!agent.logs().contains(&token), "the agent logged its token");
    Ok(())
}

#[tokio::test]
async fn a_retry_with_the_same_key_spends_no_use_even_after_a_restart() -> Result<()> {
    let broker = Broker::start().await?;
    let token = token(&broker, &[]).await?;
    let applicant = Applicant::new()?;
    let first = applicant.join(&broker, &token, "eu-1").await?;
    broker.restart().await?;
    let second = applicant.join(&broker, &token, "eu-1").await?;
    assert_eq!(first.credential.identity, second.credential.identity);
    assert_eq!(listed(&broker, &token).await?["used"], 1);
    second.connect(vec![]).await?;

    let mut other_key = Applicant::new()?;
    other_key.member_uid.clone_from(&applicant.member_uid);
    refused(
        other_key.join(&broker, &token, "eu-1").await,
        Code::Unauthenticated,
        &["spent"],
    )
}

#[tokio::test]
async fn only_the_public_key_of_a_signing_request_is_used() -> Result<()> {
    let broker = Broker::start().await?;
    let mut greedy = Applicant::new()?;
    greedy.requested = rcgen::CertificateParams::new(["wanted.example.test".to_owned()])?;
    greedy
        .requested
        .distinguished_name
        .push(rcgen::DnType::CommonName, "wanted-name");
    greedy.requested.subject_alt_names.push(rcgen::SanType::URI(
        "towline://cluster/default/wanted/1".try_into()?,
    ));
    // DER for basic constraints with the CA flag set.
    let authority =
        rcgen::CustomExtension::from_oid_content(&[2, 5, 29, 19], vec![0x30, 3, 1, 1, 0xff]);
    greedy.requested.custom_extensions.push(authority);

    let member = greedy
        .join(&broker, &token(&broker, &[]).await?, "eu-1")
        .await?;
    for credential in [&member.credential, &member.renew(&greedy).await?] {
        let issued = Certificate::parse(&credential.certificate)?;
        assert_eq!(issued.public_key, greedy.public_key());
        assert!(
            issued.subject.contains("eu-1") && !issued.is_ca && issued.names.len() == 1,
            "{issued:?}"
        );
        assert!(!format!("{issued:?}").contains("wanted"), "{issued:?}");
    }
    Ok(())
}
