//! Deleting a Namespace would delete all that is in it.

use towline_tests::prelude::*;

#[tokio::test]
async fn a_namespace_that_a_rule_deletes_stays_while_it_holds_something_that_was_kept() -> Result<()> {
    let fleet = Fleet::one().await?;
    let name = format!("{}-own", fleet.namespace);
    let (space, kept) = (namespace(&name), config_map(&name, "kept", "1"));
    let rules = json!([
        {"match": {"kind": "Namespace"}, "policy": {"deletion": "Delete"}},
        {"match": {"name": "kept"}, "policy": {"deletion": "Keep"}},
    ]);
    let spec = json!({"placement": {"selector": {}}, "rules": rules, "manifests": [space, kept]});
    fleet.cli(&["apply", "-f", "-", "--wait"])?.stdin(work_file("app", spec).to_string()).ok().await?;
    fleet.cli(&["delete", "work", "app", "--wait"])?.ok().await?;
    assert_eq!(fleet.plane().get(&space).await?["status"]["phase"], "Active");
    assert_eq!(fleet.plane().get(&kept).await?["data"]["value"], "1");
    Ok(())
}
