//! Saving and loading, against a fake API server.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use prost::Message;
use tokio::time::Instant;
use towline_proto::v1::Directive;

use super::{
    KEY,
    format::{FORMAT, ShardHeader},
    load::Saved,
    shard_name, shard_of,
};
use crate::{
    executor::testing::{
        SAVES, TestAgent, api_server::FakeApiServer, config_map, config_map_path, directive, pack,
        spec_of, until,
    },
    work::WorkKey,
};

const SECRETS: &str = "/api/v1/namespaces/agent/secrets/";

fn shard_path(work: &str) -> String {
    let key = WorkKey::parse("team", work).unwrap();
    format!("{SECRETS}{}", shard_name(shard_of(&key)))
}

fn overwrite_shard(server: &FakeApiServer, work: &str, bytes: &[u8]) {
    server.edit(&shard_path(work), |secret| {
        secret["data"][KEY] = STANDARD.encode(bytes).into()
    });
}

async fn first_save(agent: &TestAgent) -> Instant {
    until("a save", || !agent.server.times_of(SAVES).is_empty()).await;
    agent.server.times_of(SAVES)[0]
}

#[tokio::test(start_paused = true)]
async fn changes_that_come_together_are_saved_once() {
    let agent = TestAgent::start().await;
    let began = Instant::now();
    for revision in 1..=5 {
        agent.send("web", revision, &[]);
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let delay = first_save(&agent).await - began;
    assert!((50..500).contains(&delay.as_millis()), "{delay:?}");
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(agent.server.times_of(SAVES).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn steady_changes_are_saved_at_most_once_a_second() {
    let agent = TestAgent::start().await;
    for revision in 1..=40 {
        agent.send("web", revision, &[config_map("a", &revision.to_string())]);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let saves = agent.server.times_of(SAVES);
    assert!(saves.len() >= 3, "{}", saves.len());
    for pair in saves.windows(2) {
        assert!(pair[1] - pair[0] >= Duration::from_secs(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_cuts_the_pause_between_saves_short() {
    let agent = TestAgent::start().await;
    agent.apply("web", 1, &[config_map("a", "1")]).await;
    let saved_at = first_save(&agent).await;
    agent.send_tombstone("web", 2);
    agent.reported("web", 2, "Healthy").await;
    assert!(saved_at.elapsed() < Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_waits_for_the_save() {
    let agent = TestAgent::start().await;
    agent.apply("web", 1, &[config_map("a", "1")]).await;
    agent.server.fail(SAVES);
    agent.send_tombstone("web", 2);
    agent.reported("web", 2, "Saving").await;
    until("several failed saves", || {
        agent.server.times_of(SAVES).len() >= 4
    })
    .await;
    assert!(agent.server.get(&config_map_path("a")).is_some());

    agent.server.recover();
    agent.reported("web", 2, "Healthy").await;
    assert!(agent.server.get(&config_map_path("a")).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_damaged_shard_loses_only_its_own_works() {
    assert_ne!(shard_path("first"), shard_path("second"));
    let agent = TestAgent::start().await;
    agent.apply("first", 1, &[config_map("a", "1")]).await;
    agent.apply("second", 1, &[config_map("b", "1")]).await;
    let server = agent.stop().await;
    overwrite_shard(&server, "first", b"not protobuf");

    let agent = TestAgent::resume(server).await.unwrap();
    assert_eq!(agent.held(), ["second"]);
    agent.reported("second", 1, "Healthy").await;
    assert_eq!(
        agent.server.times_of("PATCH /api/v1/namespaces/shop").len(),
        2
    );
    assert!(agent.server.get(&config_map_path("a")).is_some());
}

#[tokio::test(start_paused = true)]
async fn a_newer_format_is_refused() {
    let agent = TestAgent::start().await;
    agent.apply("web", 1, &[]).await;
    let server = agent.stop().await;
    let header = ShardHeader {
        format: FORMAT + 1,
        shard: None,
    };
    overwrite_shard(&server, "web", &header.encode_to_vec());

    let message = TestAgent::resume(server).await.err().unwrap().to_string();
    assert!(
        message.ends_with("has format 3, and this release reads up to 2; run a newer agent"),
        "{message}"
    );
}

#[tokio::test(start_paused = true)]
async fn large_content_is_saved_in_parts_that_go_with_it() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = || {
        (0..600_000)
            .map(|_| random.alphanumeric())
            .collect::<String>()
    };
    let manifests = [config_map("a", &noise()), config_map("b", &noise())];
    let agent = TestAgent::start().await;
    agent.apply("web", 1, &manifests).await;
    let server = agent.stop().await;
    assert_eq!(server.paths(SECRETS).len(), 3, "a shard and two parts");

    let agent = TestAgent::resume(server).await.unwrap();
    agent.reported("web", 1, "Healthy").await;
    agent.apply("web", 2, &[config_map("a", "small")]).await;
    until("the parts go", || {
        agent.server.paths(SECRETS) == [shard_path("web")]
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_traceparent_of_a_directive_is_not_saved() {
    let agent = TestAgent::start().await;
    let secrets = agent.running.executor().context.secrets.clone();
    // The first makes the Work's entry, and the second replaces its directive.
    for revision in [1, 2] {
        let packed = pack(spec_of(&[config_map("a", &revision.to_string())]));
        let traced = Directive {
            traceparent: "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01".into(),
            ..directive("web", revision, Some(&packed))
        };
        agent.send_directive(traced, packed);
        tokio::time::sleep(Duration::from_secs(3)).await;

        let saved = Saved::load(&secrets).await.unwrap();
        let works = saved.open("broker").unwrap().works;
        let directive = &works[0].desired.directive;
        assert_eq!(directive.revision, revision);
        assert_eq!(directive.traceparent, "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_puts_the_next_save_off_but_not_for_good() {
    let agent = TestAgent::start().await;
    for revision in 1..=1200 {
        agent.send("web", revision, &[]);
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let saves = agent.server.times_of(SAVES);
    assert_eq!(saves.len(), 2);
    assert_eq!((saves[1] - saves[0]).as_secs(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_part_whose_earlier_write_has_landed_unnoticed_is_written_over() {
    let agent = TestAgent::start().await;
    let secrets = &agent.running.executor().context.secrets;
    let data = |byte| [(KEY.to_owned(), vec![byte])].into();
    secrets.put_new("part", "part", data(1)).await.unwrap();
    assert!(agent.server.times_of(SAVES).is_empty());
    secrets.put_new("part", "part", data(2)).await.unwrap();
    assert_eq!(secrets.get("part").await.unwrap(), Some(data(2)));
}
