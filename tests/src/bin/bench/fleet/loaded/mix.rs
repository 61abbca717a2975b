//! The Works of a loaded fleet. Each is one application of 30 objects.

use towline_tests::prelude::*;

use super::application;
use crate::fleet::{
    labels::{POOLS, REGIONS},
    select, work_for,
};

/// Clusters with this label and value have twice the weight in each division of replicas.
pub(super) const HEAVY: (&str, &str) = ("size", "large");
/// The label and value of a rollout's first stage.
pub(super) const CANARY: (&str, &str) = ("ring", "canary");

/// Of the ten Works on every cluster. The timed fan-outs bring the others.
pub(super) const FIRST_WORKS: usize = 5;

const REPLICAS: usize = 3;
const COUNTED_WORKS: usize = 10;
/// With the one that is divided over all clusters, there are twenty.
const DIVIDED_POOLS: usize = 19;

/// The same content for all that `wanted` selects.
pub(super) fn plain(name: &str, wanted: &str) -> Result<v1::Work> {
    work_for(name, wanted, &application::objects(name, REPLICAS))
}

/// Each cluster gets content of its own.
pub(super) fn substituted(name: &str) -> Result<v1::Work> {
    let mut objects = application::objects(name, REPLICAS);
    for object in &mut objects {
        if object["kind"] == "ConfigMap" {
            object["data"]["site"] = "${cluster.name}".into();
        }
    }
    let mut work = work_for(name, "", &objects)?;
    work.spec.get_or_insert_default().substitute = true;
    Ok(work)
}

/// Each region pulls from its own registry.
fn overridden(name: &str) -> Result<v1::Work> {
    let mut work = plain(name, "")?;
    let spec = work.spec.get_or_insert_default();
    for region in REGIONS {
        let image = v1::ImageOverride {
            name: "registry.example.com/shop/api".into(),
            new_name: format!("{region}.example.com/shop/api"),
            ..Default::default()
        };
        spec.overrides.push(v1::Override {
            selector: select(&format!("region={region}"))?,
            images: vec![image],
            ..Default::default()
        });
    }
    Ok(work)
}

fn staged(name: &str) -> Result<v1::Work> {
    let (label, value) = CANARY;
    let canary = v1::Stage {
        name: value.into(),
        selector: select(&format!("{label}={value}"))?,
        ..Default::default()
    };
    let mut work = plain(name, "")?;
    work.spec.get_or_insert_default().rollout = Some(v1::Rollout {
        stages: vec![canary],
        max_concurrent: "20%".into(),
        ..Default::default()
    });
    Ok(work)
}

/// `wanted` selects about so many `clusters`.
fn divided(name: &str, wanted: &str, clusters: usize) -> Result<v1::Work> {
    let (label, value) = HEAVY;
    let heavy = v1::Weight {
        selector: select(&format!("{label}={value}"))?,
        weight: 2,
    };
    let objects = application::objects(name, REPLICAS * clusters.max(1));
    let mut work = work_for(name, wanted, &objects)?;
    placement_of(&mut work).divide_replicas = Some(v1::DivideReplicas {
        by: String::new(),
        weights: vec![heavy],
    });
    Ok(work)
}

fn counted(name: &str, count: usize) -> Result<v1::Work> {
    let mut work = plain(name, "")?;
    let placement = placement_of(&mut work);
    placement.count = Some(count.try_into()?);
    placement.spread_by = "region".into();
    Ok(work)
}

fn placement_of(work: &mut v1::Work) -> &mut v1::Placement {
    let spec = work.spec.get_or_insert_default();
    spec.placement.get_or_insert_default()
}

pub(super) fn on_every_cluster(clusters: usize) -> Result<[v1::Work; FIRST_WORKS]> {
    Ok([
        plain("base", "")?,
        substituted("per-cluster")?,
        overridden("per-region")?,
        staged("in-stages")?,
        divided("divided", "", clusters)?,
    ])
}

pub(super) fn timed(round: usize) -> Result<v1::Work> {
    plain(&format!("timed-{round}"), "")
}

/// Works that are each on one cluster in 500, or on one pool.
pub(super) fn on_some_clusters(clusters: usize) -> Result<Vec<v1::Work>> {
    let mut works = Vec::new();
    for index in 0..COUNTED_WORKS {
        let name = format!("counted-{index}");
        works.push(counted(&name, clusters.div_ceil(500))?);
    }
    for pool in 0..DIVIDED_POOLS {
        let name = format!("divided-{pool}");
        works.push(divided(&name, &format!("pool={pool}"), clusters / POOLS)?);
    }
    Ok(works)
}
