//! Trust across rotations, and what certificates say.

use std::time::Duration;

use rcgen::{CertificateParams, KeyPair};
use rustls::{client::danger::ServerCertVerifier, pki_types::UnixTime};
use towline_common::{
    model::clock::Time,
    runtime::net::{Trust, fingerprint, parse_certificates},
};

use super::*;
use crate::{
    fleet::{records::Authority, tests::key},
    store::Cipher,
};

const DAY: Duration = Duration::from_hours(24);

fn generations(count: usize) -> Vec<Authority> {
    std::iter::successors(Some(Authority::default()), |last| {
        last.rotated(Time::now()).ok()
    })
    .skip(1)
    .take(count)
    .collect()
}

fn is_trusted(trust: &Trust, authority: &Authority) -> bool {
    let chain = parse_certificates(
        &authority
            .issue_serving(&[], Time::now(), DAY)
            .unwrap()
            .chain,
    )
    .unwrap();
    trust
        .verify_server_cert(
            &chain[0],
            &chain[1..],
            &"any.name.test".try_into().unwrap(),
            &[],
            UnixTime::now(),
        )
        .is_ok()
}

#[test]
fn a_client_that_missed_five_rotations_still_trusts_the_broker() {
    let all = generations(7);
    for (first, last) in [(0, 0), (0, 1), (0, 5), (1, 6)] {
        assert!(
            is_trusted(&Trust::bundle(&all[first].bundle()).unwrap(), &all[last]),
            "{first} to {last}"
        );
        assert!(
            is_trusted(
                &Trust::Pinned(all[first].fingerprint().unwrap()),
                &all[last]
            ),
            "{first} to {last}"
        );
    }
    assert!(
        !is_trusted(&Trust::bundle(&all[2].bundle()).unwrap(), &all[0]),
        "two rotations retire a CA"
    );
    assert!(!is_trusted(
        &Trust::Pinned(all[0].fingerprint().unwrap()),
        &generations(1)[0]
    ));
}

#[test]
fn only_an_agents_certificate_from_our_own_ca_names_a_cluster() {
    let ours = generations(2);
    let now = Time::from_seconds(Time::now().seconds());
    let csr = CertificateParams::default()
        .serialize_request(&KeyPair::generate().unwrap())
        .unwrap()
        .pem()
        .unwrap();
    let issued = ours[0]
        .issue_agent(
            &PublicKey::from_csr(&csr).unwrap(),
            &key("eu"),
            "id",
            now,
            3 * DAY,
        )
        .unwrap();
    let read = |pem: &str, authority| {
        AgentCertificate::read(&parse_certificates(pem).unwrap()[0], authority)
    };
    let certificate = read(&issued, &ours[1]).unwrap();
    assert_eq!(
        (
            &certificate.identity.cluster,
            certificate.identity.generation
        ),
        (&key("eu"), 1)
    );
    assert_eq!(
        (
            certificate.until_renewal(&ours[0], now),
            certificate.until_renewal(&ours[1], now)
        ),
        (2 * DAY, Duration::ZERO)
    );

    let impostor = Authority {
        broker_id: ours[0].broker_id.clone(),
        ..Authority::default()
    }
    .rotated(now)
    .unwrap();
    assert!(read(&issued, &impostor).is_none());
    assert!(
        read(
            &ours[0].issue_serving(&[], now, DAY).unwrap().chain,
            &ours[0]
        )
        .is_none()
    );
}

/// Agents hold this key, so a release that derived another could not take them back.
#[test]
fn the_fallback_key_follows_from_the_stores_key_and_the_brokers_id_as_it_always_has() {
    let cipher = Cipher::from_key_file(b"AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=").unwrap();
    let key_of = |broker_id| {
        let ca = FallbackCa::derive(&cipher, broker_id, Time::now()).unwrap();
        hex::encode(fingerprint(&parse_certificates(ca.root()).unwrap()[0]).unwrap())
    };
    assert_eq!(
        key_of("0123456789abcdef"),
        "037776a1d5ff74a2be54fa253f46c1db0f1ec5783f9217f6516b0b1c0625c049"
    );
    assert_ne!(key_of("0123456789abcdef"), key_of("fedcba9876543210"));
}
