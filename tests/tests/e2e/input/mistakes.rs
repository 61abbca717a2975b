//! Mistakes in files and selectors: each error says where the mistake is, and nothing is stored.

use tonic::Code;
use towline_tests::{prelude::*, refused};

const GOOD: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: good\n";

/// Applies `content` as the file `input.yaml`, and requires a refusal that mentions each of
/// `texts`.
async fn file_is_refused(args: &[&str], content: &str, texts: &[&str]) -> Result<String> {
    let broker = Broker::start().await?;
    let folder = Folder::new("input")?;
    folder.write("input.yaml", content)?;
    let command = broker
        .cli(&["apply", "-f", "input.yaml"])?
        .args(args)
        .current_dir(folder.path());
    let output = command.output().await?;
    ensure!(
        matches!(output.code, Some(1 | 2)) && output.stdout.is_empty(),
        "{output}"
    );
    output.complains_of(texts)?;
    assert!(broker.client()?.work_names().await?.is_empty());
    Ok(output.stderr)
}

/// As [`file_is_refused`], for a mistake in a document that follows a good one, and so starts on
/// line 6.
async fn second_document_refused(document: &str, line: usize, texts: &[&str]) -> Result<()> {
    let complaint =
        file_is_refused(&["app", "--all"], &format!("{GOOD}---\n{document}"), texts).await?;
    let places = [format!("input.yaml:{line}"), format!("line {line}")];
    assert!(
        complaint.contains("input.yaml") && places.iter().any(|place| complaint.contains(place)),
        "{complaint}"
    );
    Ok(())
}

#[tokio::test]
async fn broken_yaml_is_refused_by_file_and_line() -> Result<()> {
    second_document_refused(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: name: broken\n",
        8,
        &[],
    )
    .await
}

#[tokio::test]
async fn input_is_parsed_before_the_broker_is_dialled() -> Result<()> {
    let broker = Broker::start().await?;
    broker.kill();
    for verb in ["apply", "diff"] {
        for named in [&[][..], &["app", "--all", "-n", "shop"]] {
            let command = broker.cli(&[verb, "-f", "-"])?.args(named);
            let output = command.stdin("{kind: [").output().await?;
            output.complains_of(&["stdin"])?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_manifest_without_a_kind_is_refused() -> Result<()> {
    second_document_refused("apiVersion: v1\nmetadata: {name: other}\n", 6, &["kind"]).await
}

#[tokio::test]
async fn a_manifest_without_a_name_is_refused() -> Result<()> {
    second_document_refused(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {}\n",
        6,
        &["metadata.name"],
    )
    .await
}

#[tokio::test]
async fn the_same_object_twice_is_refused_if_the_two_differ() -> Result<()> {
    second_document_refused(
        &format!("{GOOD}immutable: true\n"),
        6,
        &["ConfigMap", "good"],
    )
    .await
}

#[tokio::test]
async fn an_unknown_field_is_refused_along_with_the_good_work_beside_it() -> Result<()> {
    let spec = |name| json!({"placement": {"selector": {}}, "manifests": [config_map("default", name, "1")]});
    let good = work_file("good", spec("a"));
    let mut bad = work_file("bad", spec("b"));
    bad["spec"]["policy"] = json!({"deleteion": "Keep"});
    file_is_refused(&[], &documents(&[good, bad]), &["input.yaml", "deleteion"])
        .await
        .map(drop)
}

#[tokio::test]
async fn a_bad_selector_is_refused() -> Result<()> {
    file_is_refused(&["app", "-l", "env in prod"], GOOD, &["env in prod"]).await?;
    let selector =
        json!({"matchExpressions": [{"key": "env", "operator": "Like", "values": ["prod"]}]});
    let spec = json!({"placement": {"selector": selector}, "manifests": [config_map("default", "a", "1")]});
    file_is_refused(
        &[],
        &work_file("app", spec).to_string(),
        &["selector", "Like"],
    )
    .await
    .map(drop)
}

#[tokio::test]
async fn the_broker_checks_manifests_itself() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    let manifests = [
        config_map("default", "good", "1"),
        json!({"apiVersion": "v1", "metadata": {"name": "bad"}}),
    ];
    let outcome = client.apply(work("app", &["eu-1"], &manifests)).await;
    refused(outcome, Code::InvalidArgument, &["manifests[1]", "kind"])?;
    assert!(client.work_names().await?.is_empty());
    Ok(())
}
