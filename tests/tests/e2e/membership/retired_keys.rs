//! What the key of a retired CA no longer does.

use std::fs;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{CertificateParams, Issuer, KeyPair, SanType};
use tokio::{net::TcpListener, time::timeout};
use tonic::Code;
use towline_common::runtime::net::BROKER_NAME;
use towline_tests::{FakeAgent, Identity, prelude::*, refused};

use super::agent_certificates::{moves_to, rotate};

/// The broker's present CA with its key, from its store.
fn read_ca(broker: &Broker) -> Result<Issuer<'static, KeyPair>> {
    let store = rusqlite::Connection::open(broker.file("towline.db"))?;
    let mut sealed: Vec<u8> = store.query_row(
        "SELECT value FROM records WHERE kind = 'authority'",
        [],
        |row| row.get(0),
    )?;
    let key = BASE64_STANDARD.decode(fs::read_to_string(broker.file("encryption.key"))?.trim())?;
    let cipher = LessSafeKey::new(UnboundKey::new(&AES_256_GCM_SIV, &key)?);
    let (nonce, content) = sealed[1..].split_at_mut(NONCE_LEN);
    let plain = cipher.open_in_place(
        Nonce::try_assume_unique_for_key(nonce)?,
        Aad::from("authority//"),
        content,
    )?;
    let authority: Value = serde_json::from_slice(plain)?;
    Ok(Issuer::from_ca_cert_pem(
        &broker.ca()?,
        KeyPair::from_pem(text(&authority["key"]))?,
    )?)
}

fn sign(ca: &Issuer<'_, KeyPair>, name: SanType) -> Result<Identity> {
    let key = KeyPair::generate()?;
    let mut parameters = CertificateParams::default();
    parameters.subject_alt_names = vec![name];
    Ok(Identity {
        certificate: parameters.signed_by(&key, ca)?.pem(),
        key: key.serialize_pem(),
    })
}

#[tokio::test]
async fn an_agent_that_has_heard_of_a_rotation_trusts_no_server_of_the_old_ca() -> Result<()> {
    let fleet = Fleet::one().await?;
    let agent = fleet.agent();
    let server = sign(
        &read_ca(&fleet.broker)?,
        SanType::DnsName(BROKER_NAME.try_into()?),
    )?
    .acceptor(&["h2"])?;
    // Whether the agent finishes each of its first two handshakes with that server.
    let handshakes = async || {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        agent.set_options(Options::new().args([format!("--broker={}", listener.local_addr()?)]));
        agent.restart()?;
        let mut finished = Vec::new();
        for _ in 0..2 {
            let (socket, _) = timeout(WAIT_TIMEOUT, listener.accept()).await??;
            finished.push(server.accept(socket).await.is_ok());
        }
        anyhow::Ok(finished)
    };
    assert_eq!(
        handshakes().await?,
        [true, true],
        "the server is no good even before the rotation"
    );

    let authority = rotate(&fleet.broker).await?;
    agent.set_options(Options::new());
    agent.restart()?;
    moves_to(agent, &authority).await?;
    // The second is the attempt by the fallback CA.
    assert_eq!(handshakes().await?, [false, false]);
    agent
        .wait_for_log("cannot trust the broker")
        .await
        .map(drop)
}

#[tokio::test]
async fn the_old_ca_cannot_make_up_a_cluster_that_asks_for_approval() -> Result<()> {
    let broker = Broker::start().await?;
    let ca = read_ca(&broker)?;
    let connect = async |name: &str| {
        let identity = sign(
            &ca,
            SanType::URI(format!("towline://cluster/default/{name}/made-up").try_into()?),
        )?;
        let client = broker.client_as(None, Some(&identity))?;
        FakeAgent {
            client,
            identity,
            member_uid: name.into(),
            credential: Default::default(),
        }
        .connect(vec![])
        .await
    };
    refused(
        connect("before").await,
        Code::PermissionDenied,
        &["approve"],
    )?;
    rotate(&broker).await?;
    refused(
        connect("after").await,
        Code::Unauthenticated,
        &["retired CA"],
    )?;
    refused(
        broker.client()?.cluster_status("after").await,
        Code::NotFound,
        &[],
    )
}
