//! What counts as a Secret, and what is left to see of one.

use serde_json::{Value, json};
use towline_proto::v1::Match;

use crate::model::manifest::{
    ManifestSet, documents, masking,
    secret::{REDACTED, may_reach_secret, mistake_warning, redact},
};

fn object(api_version: &str, kind: &str, rest: &str) -> Value {
    let text =
        format!("{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: shown}}, {rest}}}");
    documents(&text).next().unwrap().unwrap().value
}

#[test]
fn no_slip_shows_a_value_to_a_viewer_or_in_a_diff() {
    let inner = "{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {k: v7788}}";
    let mut misplaced = object("v1", "Secret", "type: Opaque");
    misplaced["metadata"]["data"] = json!({"k": "v7788"});
    for secret in [
        object("v1", "secret", "data: {k: v7788}"),
        object("v1", "Secrets", "data: {k: v7788}"),
        object("v1", "Sercet", "spec: {k: v7788}"),
        object("v1", "Sekrit", "data: {k: v7788}"),
        object("v1", "ConfigMap", "stringData: {k: v7788}"),
        object("v1", "ConfigMap", "type: Opaque, data: {k: v7788}"),
        object("core/v1", "Secret", "spec: {data: {k: v7788}}"),
        object("core.k8s.io/v1", "Secret", "spec: {data: {k: v7788}}"),
        object("towline.dev/v1", "Secret", "data: {k: v7788}"),
        object(
            "v1",
            "Secret",
            "stringdata: {k: v7788, pin: 7788, list: [v7788]}",
        ),
        object("v1", "Secret", "stringData: null, password: v7788"),
        object(
            "v1",
            "Secret",
            "string_data: {password:v7788}, password=v7788",
        ),
        object("v1", "secretlist", "items: [{data: {k: v7788}}]"),
        object("v1", "list", &format!("items: [{inner}]")),
        object(
            "example.com/v1",
            "Template",
            &format!("spec: {{parts: [{{name: a, object: {inner}}}]}}"),
        ),
        misplaced,
    ] {
        assert!(masking::holds_secrets(&secret), "{secret}");
        let mut redacted = secret.clone();
        redact(&mut redacted);
        let mut masked = secret.clone();
        masking::mask(&mut masked, &mut Value::Null);
        for seen in [redacted.to_string(), masked.to_string()] {
            assert!(
                !seen.contains("7788") && seen.contains("shown") && seen.contains(REDACTED),
                "{seen}"
            );
        }
    }
}

#[test]
fn what_only_speaks_of_secrets_is_left_as_it_is() {
    let schema = "{kind: {type: string}, metadata: {type: object}, stringData: {type: object}}";
    for other in [
        object("v1", "ConfigMap", "data: {kind: Secret, k: v}"),
        object("v1", "Service", "spec: {type: ClusterIP}"),
        object(
            "gateway.networking.k8s.io/v1",
            "Gateway",
            "spec: {refs: [{kind: Secret, name: a}]}",
        ),
        object(
            "secretsmanager.aws.upbound.io/v1beta1",
            "Secret",
            "spec: {forProvider: {region: eu}}",
        ),
        object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            &format!("spec: {{properties: {schema}}}"),
        ),
    ] {
        let mut seen = other.clone();
        assert!(
            !redact(&mut seen) && seen == other && !masking::holds_secrets(&other),
            "{seen}"
        );
        assert_eq!(mistake_warning(&other), None);
    }
}

#[test]
fn the_author_is_told_of_a_slip_without_its_value() {
    let said = |object: Value| {
        let mut set = ManifestSet::new("");
        set.add(object, "in")
            .map_or_else(|invalid| invalid.to_string(), |()| set.warnings.concat())
    };
    for (secret, hint) in [
        (object("v1", "secret", "data: {k: v7788}"), "`kind: Secret`"),
        (
            object("v1", "Secret", "stringdata: {k: v7788}"),
            "\"stringdata\"",
        ),
        (
            object("v1", "Secret", "password=v7788"),
            "data or stringData",
        ),
        (
            object("v1", "Secret", "stringData: {password:v7788}"),
            "KEY: VALUE",
        ),
    ] {
        let said = said(secret);
        assert!(said.contains(hint) && !said.contains("7788"), "{said}");
    }
    assert_eq!(
        said(object("v1", "Secret", "type: Opaque, stringData: {k: v}")),
        ""
    );
}

#[test]
fn an_override_that_was_meant_for_a_secret_counts_as_one() {
    let reaches = |group: &str, kind: &str| {
        may_reach_secret(&Match {
            group: Some(group.into()),
            kind: kind.into(),
            ..Match::default()
        })
    };
    for (group, kind) in [
        ("", "Secret"),
        ("", "secrets"),
        ("", "Secert"),
        ("v1", "Secret"),
        ("core", "S*"),
        ("", ""),
    ] {
        assert!(reaches(group, kind), "{kind}");
    }
    assert!(!reaches("", "ConfigMap") && !reaches("apps", "Deploy*"));
}
