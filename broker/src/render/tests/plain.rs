//! Objects that are rendered once for all clusters come out as if each cluster had rendered them.

use serde_json::json;
use towline_proto::v1::{Bundle, Match, Override, WorkSpec};

use crate::render::{PlainObjects, Recipe};

#[test]
fn plain_objects_change_no_digest_and_no_error() {
    let config_map = |name: &str, value: &str| {
        let metadata = json!({"name": name});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": value}})
    };
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
        "spec": {"replicas": 6},
    });
    let manifests = [
        config_map("${cluster.name}", "named"),
        config_map("escaped", "$${cluster.name}"),
        config_map("patched", ""),
        config_map("plain", ""),
        deployment,
    ];
    let spec = WorkSpec {
        manifests: manifests.iter().map(ToString::to_string).collect(),
        substitute: true,
        overrides: vec![Override {
            r#match: Some(Match {
                name: "patched".into(),
                ..Match::default()
            }),
            merge_patch: r#"{"data": {"b": "${cluster.name}"}}"#.into(),
            ..Override::default()
        }],
        ..WorkSpec::default()
    };
    let plain = PlainObjects::of(&spec);
    let template = Bundle {
        spec: Some(spec),
        ..Bundle::default()
    };
    let mut outcomes = std::collections::BTreeSet::new();
    // The second name is that of another object.
    for name in ["edge", "plain"] {
        for overrides in [vec![], vec![0]] {
            for shares in [vec![], vec![(6, 2)]] {
                let recipe = Recipe {
                    overrides: overrides.clone(),
                    values: [("name".into(), name.into())].into(),
                    shares: shares.into_iter().collect(),
                    ..Recipe::default()
                };
                let render = |plain: &PlainObjects| {
                    let rendered = recipe.render_bundle(&template, None, plain);
                    rendered.map(|it| it.digest).map_err(|it| it.to_string())
                };
                assert_eq!(render(&plain), render(&PlainObjects::default()));
                outcomes.insert(render(&plain));
            }
        }
    }
    assert_eq!(outcomes.iter().filter(|it| it.is_ok()).count(), 4);
    assert_eq!(outcomes.len(), 5);
}
