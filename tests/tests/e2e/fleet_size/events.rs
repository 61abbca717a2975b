//! What the event of an apply says.

use super::*;
use crate::support::works::{apply_work, work_for_all};

#[tokio::test]
async fn the_event_of_an_apply_a_patch_or_an_undo_names_what_changed_and_no_value() -> Result<()> {
    let broker = Broker::start().await?;
    let first = [
        config_map("shop", "same", "1"),
        config_map("shop", "dropped", "1"),
        secret("shop", "login", "hush-1"),
    ];
    apply_work(&broker, &work_for_all("app", &first, json!({}))).await?;
    let mut second = config_maps("shop", 3, "1");
    second.extend([first[0].clone(), secret("shop", "login", "hush-2")]);
    let settings = json!({"placement": {"clusters": ["absent"]}, "rollout": {"deadline": "5m"}});
    apply_work(&broker, &work_for_all("app", &second, settings)).await?;
    let labelled =
        json!({"metadata": {"name": "app", "labels": {"team": "a"}}, "spec": {"suspend": true}});
    let patch: v1::PatchWorkRequest =
        message(json!({"work": labelled, "updateMask": "metadata.labels,spec.suspend"}))?;
    broker.client()?.works().patch_work(patch).await?;
    let undo = broker.cli(&["rollout", "undo", "app", "--to-revision=1"])?;
    undo.ok().await?;

    assert_eq!(
        event_messages(&broker, "WorkApplied").await?,
        [
            "created: revision 1, 3 objects",
            "configured: revision 2, 5 objects; edited placement, rollout; \
             3 added (ConfigMap/shop/item-0, ConfigMap/shop/item-1, ...); \
             1 changed (Secret/shop/login); 1 removed (ConfigMap/shop/dropped)",
            "configured: revision 2, 5 objects; suspended; edited labels",
            "configured: revision 3, 3 objects; undo to revision 1; \
             1 added (ConfigMap/shop/dropped); 1 changed (Secret/shop/login); \
             3 removed (ConfigMap/shop/item-0, ConfigMap/shop/item-1, ...)",
        ]
    );
    Ok(())
}
