//! Looks at what a broker stores.

use towline_common::model::bundle::{PackedBundle, decompress};
use towline_tests::prelude::*;

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

pub(crate) async fn commits(broker: &Broker) -> Result<f64> {
    broker
        .telemetry
        .metrics()
        .await?
        .sum("towline_store_commit_seconds_count", &[])
        .context("no commits are counted")
}

/// Whether `bytes` hold a bundle that is compressed and not encrypted, which a search for its
/// content would miss.
pub(crate) fn holds_open_bundle(bytes: &[u8]) -> bool {
    // Random bytes can start like a frame, but do not unpack to a manifest. Reading on past a
    // frame's end fails, so several lengths are tried.
    let is_bundle = |frame: &[u8]| {
        (1..=64)
            .filter_map(|steps| decompress(frame, steps * 32).ok())
            .any(|plain| String::from_utf8_lossy(&plain).contains("apiVersion"))
    };
    (0..bytes.len())
        .any(|start| bytes[start..].starts_with(&ZSTD_MAGIC) && is_bundle(&bytes[start..]))
}

#[test]
fn an_open_bundle_is_found_and_a_chance_magic_number_is_not() {
    for length in [30, 300_000] {
        let spec = work(
            "app",
            &["eu-1"],
            &[secret("default", "login", &noise(length))],
        )
        .spec;
        let packed = PackedBundle::new(&v1::Bundle {
            spec,
            ..Default::default()
        });
        assert!(holds_open_bundle(
            &[&b"before"[..], &packed.bytes[..], &b"after"[..]].concat()
        ));
    }
    assert!(!holds_open_bundle(
        &[&ZSTD_MAGIC[..], noise(1000).as_bytes()].concat()
    ));
}
