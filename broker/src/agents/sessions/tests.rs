//! Sessions against a real writer, with the test in the place of the agent's streams.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::FutureExt;
use rcgen::CertificateParams;
use tokio_util::sync::CancellationToken;
use towline_common::{
    model::{bundle::PackedBundle, clock::Time, delta::Delta, states::Capability},
    runtime::net::{new_key, parse_certificates},
};
use towline_proto::v1::{SyncWorkResponse, WorkSpec};

use super::{EndReason, Outbox, Session, SessionError, SessionLimit, Sessions, StreamRequests};
use crate::{
    fleet::{
        Tx,
        auth::identity::Identity,
        model::{error::DecisionError, held_work::HeldWork},
        session::brokers::renew_lease,
    },
    pki::{AgentCertificate, PublicKey},
    state::fixture::{Fixture, config_map, key},
    store::bundles::Wanted,
};

/// A broker with one cluster, `edge`.
struct Setup {
    fixture: Fixture,
    sessions: Arc<Sessions>,
    identity: Identity,
    stop: CancellationToken,
}

impl Setup {
    async fn new() -> Self {
        let sessions = Arc::new(Sessions::default());
        let told = sessions.clone();
        let fixture = Fixture::start_with(move |fleet, changes| told.on_commit(fleet, changes));
        let identity = fixture.join("edge").await;
        Self {
            fixture,
            sessions,
            identity,
            stop: CancellationToken::new(),
        }
    }

    fn certificate(&self) -> Arc<AgentCertificate> {
        let request = CertificateParams::default().serialize_request(&new_key().unwrap());
        let key = PublicKey::from_csr(&request.unwrap().pem().unwrap()).unwrap();
        let authority = self.fixture.state.fleet().authority.clone();
        let Identity { cluster, id, .. } = &self.identity;
        let lifetime = Duration::from_hours(1);
        let pem = authority.issue_agent(&key, cluster, id, Time::now(), lifetime);
        let chain = parse_certificates(&pem.unwrap()).unwrap();
        Arc::new(AgentCertificate::read(&chain[0], &authority).unwrap())
    }

    async fn connect(&self) -> Arc<Session> {
        let number = self.fixture.connect(&self.identity, "").await;
        self.sessions.open(number, self.certificate(), &self.stop)
    }

    fn outbox(&self) -> Outbox {
        Outbox::new(&self.fixture.state.fleet(), &key("edge"), &HashMap::new())
    }

    /// So that no transfer waits for the store.
    async fn load_latest_bundles(&self) {
        for work in self.fixture.state.fleet().works.values() {
            let wanted = Wanted {
                digest: work.latest.digest,
                base: None,
            };
            self.fixture.bundles.payload(wanted).await.unwrap();
        }
    }

    /// Takes messages until the outbox has nothing more.
    async fn drain(&self, outbox: &mut Outbox) -> Vec<SyncWorkResponse> {
        let Fixture {
            bundles, metrics, ..
        } = &self.fixture;
        let mut messages = Vec::new();
        loop {
            if outbox.ready().now_or_never().is_some() {
                messages.push(outbox.next_message(bundles, metrics));
            } else if outbox.is_loading() {
                tokio::task::yield_now().await;
            } else {
                messages.retain(|message| *message != SyncWorkResponse::default());
                return messages;
            }
        }
    }
}

fn is_superseded(session: &Session) -> bool {
    let reason = session.ended().now_or_never();
    matches!(reason, Some(EndReason::Fenced(refusal)) if *refusal == DecisionError::SessionSuperseded)
}

/// A Work whose bundle needs several messages, as it does not compress.
fn large_work(name: &str) -> (String, WorkSpec) {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..150_000).map(|_| random.alphanumeric()).collect();
    (name.into(), config_map(name, &noise))
}

#[tokio::test]
async fn a_newer_session_ends_the_older_and_outlives_its_close() {
    let setup = Setup::new().await;
    let older = setup.connect().await;
    let newer = setup
        .sessions
        .open(older.number + 1, setup.certificate(), &setup.stop);
    assert!(is_superseded(&older));
    assert!(newer.ended().now_or_never().is_none());

    setup.sessions.close(&older);
    assert!(setup.sessions.find(&setup.identity, newer.number).is_ok());
    let found = setup.sessions.find(&setup.identity, older.number);
    assert!(matches!(found, Err(SessionError::NotOpen)));
}

#[tokio::test]
async fn a_newer_session_at_another_broker_ends_the_one_here() {
    let setup = Setup::new().await;
    let session = setup.connect().await;
    let take_lease = |tx: &mut Tx| renew_lease(tx, &"other".to_owned(), "other:7443");
    setup
        .fixture
        .state
        .write_as_broker(take_lease)
        .await
        .unwrap();
    assert!(!is_superseded(&session));
    setup.fixture.connect(&setup.identity, "other").await;
    assert!(is_superseded(&session));
}

#[tokio::test]
async fn the_first_reason_is_the_one_that_the_agent_gets() {
    let setup = Setup::new().await;
    let first = setup.connect().await;
    setup.sessions.end_all(|| EndReason::LeaseLapsed);
    let second = setup.connect().await;
    setup.stop.cancel();
    assert!(matches!(first.ended().await, EndReason::LeaseLapsed));
    assert!(matches!(second.ended().await, EndReason::Stopping));
}

#[tokio::test]
async fn pending_directives_coalesce_to_the_latest() {
    let setup = Setup::new().await;
    let session = setup.connect().await;
    let mut outbox = setup.outbox();
    setup.drain(&mut outbox).await;
    for (name, value) in [("web", "1"), ("db", "1"), ("web", "2"), ("web", "3")] {
        let work = (name.into(), config_map(name, value));
        setup.fixture.apply(vec![work]).await;
    }

    outbox.add(&setup.sessions.take_directives(&session).unwrap());
    assert!(setup.sessions.take_directives(&session).is_none());
    setup.load_latest_bundles().await;
    let messages = setup.drain(&mut outbox).await;
    let [message] = &messages[..] else {
        panic!("{} messages", messages.len())
    };
    let directives = message.directives.iter();
    let sent: Vec<_> = directives
        .map(|sent| (sent.name.as_str(), sent.revision))
        .collect();
    assert_eq!(sent, [("db", 1), ("web", 3)]);
    assert!(message.directives_complete);
    assert_eq!(message.chunks.len(), 2);
}

#[tokio::test]
async fn bundles_take_turns_so_a_large_one_holds_up_no_other() {
    let setup = Setup::new().await;
    setup.connect().await;
    let small = ("c".into(), config_map("c", ""));
    setup
        .fixture
        .apply(vec![large_work("a"), large_work("b"), small])
        .await;
    setup.load_latest_bundles().await;

    let messages = setup.drain(&mut setup.outbox()).await;
    assert_eq!(messages[0].directives.len(), 3);
    let chunks: Vec<_> = messages
        .iter()
        .flat_map(|message| &message.chunks)
        .collect();
    let turns: Vec<_> = chunks.iter().map(|chunk| chunk.name.as_str()).collect();
    assert_eq!(turns[..7], ["a", "b", "c", "a", "b", "a", "b"]);
    for directive in &messages[0].directives {
        let own = chunks.iter().filter(|chunk| chunk.name == directive.name);
        let received: Vec<u8> = own.flat_map(|chunk| chunk.data.to_vec()).collect();
        let stored = setup
            .fixture
            .store
            .whole_bundle(directive.digest.parse().unwrap());
        assert!(received == stored.unwrap().unwrap().bytes);
    }
    assert_eq!(chunks.iter().filter(|chunk| chunk.last).count(), 3);
    let hashed: Vec<_> = chunks.iter().map(|it| it.object_hashes.len()).collect();
    assert_eq!(hashed[..5], [4, 4, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_bundle_that_cannot_be_read_is_tried_again_later() {
    let setup = Setup::new().await;
    setup.connect().await;
    setup
        .fixture
        .apply(vec![("web".into(), config_map("web", ""))])
        .await;
    setup.fixture.sql("ALTER TABLE bundles RENAME TO hidden");
    let mut outbox = setup.outbox();
    let messages = setup.drain(&mut outbox).await;
    assert!(messages.iter().all(|message| message.chunks.is_empty()));

    setup.fixture.sql("ALTER TABLE hidden RENAME TO bundles");
    outbox.ready().await;
    assert!(setup.drain(&mut outbox).await[0].chunks[0].last);
}

#[tokio::test]
async fn a_ticket_holds_once_for_its_own_cluster_while_it_is_awaited() {
    let setup = Setup::new().await;
    let session = setup.connect().await;
    let requests = StreamRequests::new();
    let _awaited = requests.request(&session, Capability::Tunnel, "awaited");
    drop(requests.request(&session, Capability::Tunnel, "withdrawn"));
    let sent = session.take_stream_requests();

    assert_eq!(requests.claim(&key("other"), sent[0].ticket), None);
    assert_eq!(
        requests.claim(&key("edge"), sent[0].ticket),
        Some("awaited")
    );
    assert_eq!(requests.claim(&key("edge"), sent[0].ticket), None);
    assert_eq!(requests.claim(&key("edge"), sent[1].ticket), None);
}

#[test]
fn a_cluster_that_opens_sessions_too_fast_is_refused_and_no_other() {
    let limit = SessionLimit::new(1024);
    let allowed = (0..1000)
        .take_while(|_| limit.check(&key("busy")).is_ok())
        .count();
    assert!((30..1000).contains(&allowed), "{allowed}");
    assert!(limit.check(&key("quiet")).is_ok());

    // A sweep does not give it a new burst.
    limit.sweep();
    assert!((0..30).any(|_| limit.check(&key("busy")).is_err()));
}

/// The large Work, with one more line.
fn edited_work(name: &str, line: &str) -> (String, WorkSpec) {
    let (name, mut spec) = large_work(name);
    spec.manifests[0] = spec.manifests[0].replace(r#""value":""#, &format!(r#""value":"{line}"#));
    (name, spec)
}

/// The base and the bytes of the one transfer in `messages`.
fn transferred(messages: &[SyncWorkResponse]) -> (String, Vec<u8>) {
    let chunks: Vec<_> = messages.iter().flat_map(|it| &it.chunks).collect();
    assert!(chunks.iter().all(|chunk| chunk.base == chunks[0].base));
    assert!(chunks[chunks.len() - 1].last);
    let data = chunks.iter().flat_map(|chunk| chunk.data.to_vec());
    (chunks[0].base.clone(), data.collect())
}

impl Setup {
    async fn apply_and_queue(
        &self,
        session: &Session,
        outbox: &mut Outbox,
        line: &str,
    ) -> PackedBundle {
        self.fixture.apply(vec![edited_work("web", line)]).await;
        outbox.add(&self.sessions.take_directives(session).unwrap());
        let digest = self.fixture.state.fleet().works[&key("web")].latest.digest;
        self.fixture.bundles.get(digest).await.unwrap()
    }
}

#[tokio::test]
async fn a_change_goes_as_a_delta_and_whole_once_if_the_agent_asks() {
    let setup = Setup::new().await;
    let session = setup.connect().await;
    let mut outbox = setup.outbox();
    let first = setup.apply_and_queue(&session, &mut outbox, "one").await;
    let sent = transferred(&setup.drain(&mut outbox).await);
    assert!(sent == (String::new(), first.bytes.to_vec()));

    // The second never arrives, so it is no base.
    setup.apply_and_queue(&session, &mut outbox, "two").await;
    let third = setup.apply_and_queue(&session, &mut outbox, "three").await;
    let (base, bytes) = transferred(&setup.drain(&mut outbox).await);
    assert_eq!(base, first.digest.to_string());
    assert!(bytes.len() < 1000, "{}", bytes.len());
    let delta = Delta {
        base: first.digest,
        bytes: bytes.into(),
    };
    delta.apply(&first, third.digest).unwrap();

    outbox.send_whole(&key("web"), first.digest);
    assert!(setup.drain(&mut outbox).await.is_empty());
    outbox.send_whole(&key("web"), third.digest);
    let sent = transferred(&setup.drain(&mut outbox).await);
    assert!(sent == (String::new(), third.bytes.to_vec()));
    outbox.send_whole(&key("web"), third.digest);
    assert!(setup.drain(&mut outbox).await.is_empty());
}

#[tokio::test]
async fn a_bundle_that_a_hello_names_is_a_base_only_if_it_is_that_works() {
    let setup = Setup::new().await;
    setup.connect().await;
    let latest = |work| setup.fixture.state.fleet().works[&key(work)].latest.digest;
    let works = vec![large_work("web"), large_work("other")];
    setup.fixture.apply(works).await;
    let earlier = latest("web");
    setup.fixture.apply(vec![edited_work("web", "two")]).await;
    let claims = [
        (earlier, earlier.to_string()),
        (latest("other"), String::new()),
    ];
    for (claimed, expected_base) in claims {
        let holding = |digest| HeldWork {
            sequence: 1,
            revision: 1,
            digest: Some(digest),
        };
        let held = [
            (key("web"), holding(claimed)),
            (key("other"), holding(latest("other"))),
        ];
        let mut outbox = Outbox::new(&setup.fixture.state.fleet(), &key("edge"), &held.into());
        let (base, _) = transferred(&setup.drain(&mut outbox).await);
        assert_eq!(base, expected_base);
    }
}

#[tokio::test]
async fn many_bundles_that_must_be_read_all_arrive() {
    let setup = Setup::new().await;
    setup.connect().await;
    // Some share their content, and so find it read by their turn.
    let work = |index: u32| {
        (
            format!("w{index}"),
            config_map("c", &(index % 7).to_string()),
        )
    };
    setup.fixture.apply((0..50).map(work).collect()).await;
    let messages = setup.drain(&mut setup.outbox()).await;
    let chunks = messages.iter().flat_map(|message| &message.chunks);
    assert_eq!(chunks.filter(|chunk| chunk.last).count(), 50);
}

#[tokio::test]
async fn an_agent_that_reads_nothing_keeps_no_fleet_alive_and_misses_nothing() {
    let setup = Setup::new().await;
    let session = setup.connect().await;
    let mut outbox = setup.outbox();
    setup.drain(&mut outbox).await;
    let work = ("web".into(), config_map("web", ""));
    setup.fixture.apply(vec![work]).await;
    let then = Arc::downgrade(&setup.fixture.state.fleet());
    setup.fixture.join("other").await;
    assert!(then.upgrade().is_none());

    outbox.add(&setup.sessions.take_directives(&session).unwrap());
    assert_eq!(setup.drain(&mut outbox).await[0].directives[0].name, "web");
}

#[test]
fn sessions_leave_some_descriptors_free() {
    let limit = SessionLimit::new(2000);
    let mut places: Vec<_> = std::iter::from_fn(|| limit.take_place().ok()).collect();
    assert_eq!(places.len(), 1900);
    assert!(matches!(limit.take_place(), Err(SessionError::Full(1900))));
    places.pop();
    assert!(limit.take_place().is_ok());
}
