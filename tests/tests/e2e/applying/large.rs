//! Works that are larger than any one Kubernetes object may be.

use towline_tests::prelude::*;

use crate::support::{member::Widgets, works::CLUSTER};

#[tokio::test]
async fn ten_large_definitions_and_five_thousand_config_maps_apply_and_survive_a_restart()
-> Result<()> {
    // These would slow every client of a shared plane.
    let fleet = Fleet::on(&[ControlPlane::private().start().await?]).await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let definitions = [(); 10].map(|()| {
        let mut definition = Widgets::only_v1().definition();
        definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] =
            noise(800 << 10).into();
        definition
    });
    let audit = fleet.agent().audit()?;
    fleet.apply("definitions", &definitions).await?;
    fleet.apply("maps", &config_maps(ns, 5000, "1")).await?;
    for (work, objects) in [("definitions", 10), ("maps", 5000)] {
        within(3 * WAIT_TIMEOUT, "a large Work", async || {
            fleet.client.work_is(work, "Healthy").await
        })
        .await?;
        assert_eq!(
            fleet
                .client
                .assignment(work, CLUSTER)
                .await?
                .healthy_objects,
            objects
        );
    }
    assert_eq!(plane.list("v1", "ConfigMap", ns).await?.len(), 5000);
    let live = plane.get(&definitions[9]).await?;
    assert!(
        live["spec"]["versions"] == definitions[9]["spec"]["versions"],
        "the schema has changed on the way"
    );

    // With the broker away, only the saved state can bring an object back.
    let map = config_map(ns, "item-4999", "1");
    let definition = &definitions[0];
    fleet.agent().terminate().await?;
    let refused =
        audit.matching(|request| request.is_write() && matches!(request.code, 413 | 422 | 500))?;
    assert!(refused.is_empty(), "{refused:?}");
    fleet.broker.kill();
    plane.delete(&map).await?;
    plane.delete(definition).await?;
    plane.wait_until_gone(definition).await?;
    let audit = fleet.agent().audit()?;
    fleet.agent().start()?;
    for object in [&map, definition] {
        eventually("the repair", async || plane.get(object).await).await?;
    }
    let rewritten = audit.matching(|request| request.is_write() && request.namespace == *ns)?;
    assert!(
        rewritten.iter().all(|request| request.name == "item-4999"),
        "{} writes",
        rewritten.len()
    );
    Ok(())
}
