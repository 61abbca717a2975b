//! After any revisions and edits by hand, each object is as a fresh `kubectl apply` of its manifest
//! would store it.
//!
//! `PARITY_SEED` and `PARITY_ROUNDS` try more than the fixed seeds do.

use towline_common::model::manifest::drop_nulls;
use towline_tests::prelude::*;

use super::{
    manifests::{Maker, feed_schema},
    oracle::wait_for_parity,
};
use crate::support::{
    agent::{restart_writes_nothing, stop_agent},
    member::definition,
    works::{apply_with, deliver_with},
};

/// Ways in which a person turns the objects into others.
const EDITS: [&[&str]; 4] = [
    &["apply"],
    &["apply", "--server-side", "--force-conflicts"],
    &["replace"],
    &["replace", "--field-manager=kubectl-edit"],
];

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok()?.parse().ok()
}

/// Returns how many objects it changed. The server refuses some edits, as it would a person's.
async fn edit_by_hand(fleet: &Fleet, maker: &mut Maker) -> Result<usize> {
    let mut others = maker.all();
    if maker.random.u8(..5) == 0 {
        for object in &others {
            fleet
                .plane()
                .patch(object, json!({"metadata": {"managedFields": [{}]}}))
                .await?;
        }
        return Ok(others.len());
    }
    let command = EDITS[maker.random.usize(..EDITS.len())];
    for other in &mut others {
        drop_nulls(other);
        // An editor starts from the live object, and so keeps its stamp.
        if command.len() == 2 {
            other["metadata"] = fleet.plane().get(other).await?["metadata"].take();
            other["metadata"]["resourceVersion"].take();
        }
    }
    let edit = fleet
        .plane()
        .kubectl(command)?
        .args(["-o", "name", "-f", "-"]);
    Ok(edit
        .stdin(documents(&others))
        .output()
        .await?
        .stdout
        .lines()
        .count())
}

async fn follows_kubectl(seed: u64) -> Result<()> {
    let seed = seed + setting("PARITY_SEED").unwrap_or_default();
    let fleet = Fleet::one().await?;
    let group = format!("{}.example.test", unique("feeds"));
    let mut feeds = definition(&group, "Feed", "Namespaced");
    feeds["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = feed_schema();
    fleet.deliver("feeds", &[feeds]).await?;
    let mut maker = Maker {
        random: fastrand::Rng::with_seed(seed),
        namespace: fleet.namespace.clone(),
        group,
    };
    let settings = json!({"rules": [{"health": {"healthy": "true"}}]});
    let mut manifests = maker.all();
    deliver_with(&fleet, "app", &manifests, settings.clone()).await?;

    let mut edited = 0;
    for round in 0..setting("PARITY_ROUNDS").unwrap_or(9) {
        let play = async {
            // A revision, an edit that is repaired, and an edit that a revision overtakes.
            match round % 3 {
                0 => manifests = maker.all(),
                1 => edited += edit_by_hand(&fleet, &mut maker).await?,
                _ => {
                    stop_agent(&fleet).await?;
                    edited += edit_by_hand(&fleet, &mut maker).await?;
                    manifests = maker.all();
                    apply_with(&fleet, "app", &manifests, settings.clone()).await?;
                    fleet.agent().start()?;
                }
            }
            deliver_with(&fleet, "app", &manifests, settings.clone()).await?;
            wait_for_parity(&fleet, &manifests).await
        };
        play.await
            .with_context(|| format!("seed {seed}, round {round}"))?;
    }
    assert!(
        edited >= manifests.len(),
        "the server took only {edited} edits"
    );
    fleet.client.wait_for_work("app", "Healthy").await?;
    let audit = fleet.agent().audit()?;
    restart_writes_nothing(&fleet, "app").await?;
    audit.none(|request| request.is_write() && request.namespace == fleet.namespace)
}

#[tokio::test]
async fn the_first_seed_ends_as_with_kubectl() -> Result<()> {
    follows_kubectl(1).await
}

#[tokio::test]
async fn the_second_seed_ends_as_with_kubectl() -> Result<()> {
    follows_kubectl(2).await
}
