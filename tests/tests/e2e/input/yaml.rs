//! A manifest means what it means to the real kubectl.

use towline_tests::prelude::*;

use super::support::*;
use crate::support::{agent::at_rest, member::Widgets};

#[tokio::test]
async fn the_corners_of_yaml_make_the_same_objects_as_kubectl_makes() -> Result<()> {
    let fleet = Fleet::one().await?;
    let widgets = Widgets::only_v1();
    let plane = fleet.plane();
    let theirs = fleet.plane().new_namespace().await?;
    let corners = include_str!("fixtures/corners.yaml").replace("GROUP", &widgets.group);
    plane.apply(&widgets.definition()).await?;
    eventually("kubectl to apply the file", async || {
        plane
            .kubectl(&["apply", "--server-side", "-n", &theirs, "-f", "-"])?
            .stdin(&*corners)
            .ok()
            .await
    })
    .await?;
    deliver_text(&fleet, "app", &*corners)?.ok().await?;

    let objects = |ns: &str| {
        [
            (widgets.widget("v1", ns, "scalars"), "spec"),
            (widgets.widget("v1", ns, "merges"), "spec"),
            (config_map(ns, "blocks", ""), "data"),
            (deployment(ns, "typed", ""), "spec"),
        ]
    };
    for ((ours, field), (theirs, _)) in objects(&fleet.namespace).into_iter().zip(objects(&theirs))
    {
        let ours = plane.get(&ours).await?;
        let theirs = plane.get(&theirs).await?;
        assert!(theirs[field].is_object(), "{theirs}");
        assert_eq!(ours[field], theirs[field]);
    }
    at_rest(&fleet).await?;

    // The broker reads the same text in the same way as the command line.
    let mut raw = work("app", &["eu-1"], &[] as &[Value]);
    let spec = raw.spec.get_or_insert_default();
    (spec.manifests, spec.default_namespace) = (vec![corners], fleet.namespace.clone());
    assert_eq!(fleet.client.apply(raw).await?.outcome, "unchanged");
    Ok(())
}
