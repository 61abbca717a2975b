//! Files, folders and standard input, in every shape and encoding that means the same.

use towline_tests::prelude::*;

use super::support::*;

const CLEAN: &str = "apiVersion: v1
kind: ConfigMap
metadata:
  name: first
data:
  value: |
    crème brûlée
    🚢
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: second
data:
  value: two
";

fn map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
}

/// Requires each variant, as a file and on standard input, to leave a Work made from [`CLEAN`] as
/// it is.
async fn all_mean_the_same(variants: Vec<(&str, Vec<u8>)>) -> Result<()> {
    let broker = Broker::start().await?;
    let folder = Folder::new("input")?;
    let apply = |source: &str| broker.cli(&["apply", "app", "--all", "-f", source]);
    assert_eq!(apply("-")?.stdin(CLEAN).ok().await?, "work/app created");
    let digest = broker.client()?.work_status("app").await?.digest;
    for (name, bytes) in variants {
        assert_eq!(
            apply(&folder.write(name, &bytes)?)?.ok().await?,
            "work/app unchanged",
            "{name}"
        );
        assert_eq!(
            apply("-")?.stdin(bytes).ok().await?,
            "work/app unchanged",
            "{name} on standard input"
        );
    }
    let status = broker.client()?.work_status("app").await?;
    assert_eq!(
        (status.revision, status.objects, status.digest),
        (1, 2, digest)
    );
    Ok(())
}

#[tokio::test]
async fn marks_line_ends_utf16_and_empty_documents_give_the_same_digest() -> Result<()> {
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let padded = format!(
        "# A heading.\n---\n---\n{}---\n\n---\n",
        CLEAN.replace("---\n", "---\n# Nothing.\n---\n")
    );
    all_mean_the_same(vec![
        ("mark.yaml", format!("\u{feff}{CLEAN}").into()),
        ("crlf.yaml", CLEAN.replace('\n', "\r\n").into()),
        (
            "little-endian.yaml",
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ),
        (
            "big-endian.yaml",
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ),
        (
            "joined.yaml",
            format!("\u{feff}{}", CLEAN.replace("---", "\u{feff}---")).into(),
        ),
        ("padded.yaml", padded.into()),
        ("no-final-newline.yaml", CLEAN.trim_end().into()),
    ])
    .await
}

#[tokio::test]
async fn json_lists_and_another_order_give_the_same_digest() -> Result<()> {
    let first = config_map("", "first", "crème brûlée\n🚢\n");
    let second = config_map("", "second", "two");
    let list = |kind, items: Value| json!({"apiVersion": "v1", "kind": kind, "items": items});
    let bare = |object: &Value| json!({"metadata": object["metadata"], "data": object["data"]});
    let nested = list("List", json!([list("List", json!([first])), second]));
    all_mean_the_same(vec![
        ("reversed.yaml", documents(&[&second, &first]).into()),
        ("stream.json", format!("{first:#}\n{second:#}\n").into()),
        (
            "escaped.json",
            format!("{first}{second}")
                .replace('🚢', "\\ud83d\\udea2")
                .into(),
        ),
        (
            "list.json",
            format!("{:#}", list("List", json!([first, second]))).into(),
        ),
        (
            "typed-list.json",
            list("ConfigMapList", json!([bare(&first), bare(&second)]))
                .to_string()
                .into(),
        ),
        ("nested-list.yaml", documents(&[nested]).into()),
    ])
    .await
}

#[tokio::test]
async fn what_is_ambiguous_is_refused_by_its_cause() -> Result<()> {
    let broker = Broker::start().await?;
    let cases: [(Vec<u8>, &str); 4] = [
        (
            [map("a").as_bytes(), b"data: {value: caf\xe9}\n"].concat(),
            "UTF-8",
        ),
        (format!("{}{}", map("a"), map("b")).into(), "---"),
        (
            format!("{}  labels: {{enabled: yes}}\n", map("a")).into(),
            "quote",
        ),
        (
            format!("{}data:\n  value: {{{{ .Values.colour }}}}\n", map("a")).into(),
            "template",
        ),
    ];
    for (bytes, cause) in cases {
        broker
            .cli(&["apply", "app", "--all", "-f", "-"])?
            .stdin(bytes)
            .exits(1)
            .await?
            .complains_of(&[cause])?;
    }
    assert!(broker.client()?.work_names().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_folder_is_read_to_any_depth_without_hidden_or_foreign_files() -> Result<()> {
    let fleet = Fleet::one().await?;
    let folder = Folder::new("input")?;
    folder.write("app/top.yaml", format!("{}---\n{}", map("a"), map("b")))?;
    folder.write("app/one/short.yml", map("c"))?;
    folder.write(
        "app/one/two/deep.json",
        config_map("", "d", "1").to_string(),
    )?;
    folder.write("app/one/empty.yaml", "# Nothing yet.\n")?;
    folder.write("app/README.md", "Not: a: manifest")?;
    folder.write("app/.draft.yaml", map("hidden-file"))?;
    folder.write("app/.git/config.yaml", map("hidden-folder"))?;
    let apply = fleet.cli(&[
        "apply",
        "app",
        "-f",
        ".",
        "--all",
        "-n",
        &fleet.namespace,
        "--wait",
    ])?;
    apply.current_dir(folder.file("app")).ok().await?;

    assert_eq!(
        stored_names(&fleet.broker, "app").await?,
        ["a", "b", "c", "d"]
    );
    for name in ["a", "b", "c", "d"] {
        fleet
            .plane()
            .get(&config_map(&fleet.namespace, name, ""))
            .await?;
    }

    folder.write(
        "app/one/two/broken.yaml",
        "kind: ConfigMap\nmetadata: {name: e}\n",
    )?;
    fleet
        .cli(&["apply", "app", "-f", &folder.file("app")])?
        .exits(1)
        .await?
        .complains_of(&["two/broken.yaml"])?;
    assert_eq!(fleet.client.work_status("app").await?.revision, 1);
    Ok(())
}

#[tokio::test]
async fn a_work_file_takes_its_manifests_from_a_folder_or_standard_input() -> Result<()> {
    let fleet = Fleet::one().await?;
    let folder = Folder::new("input")?;
    let spec = json!({
        "placement": {"clusters": ["eu-1"]},
        "defaultNamespace": fleet.namespace,
        "policy": {"drift": "Report"},
    });
    let work = folder.write("work.yaml", documents(&[work_file("app", spec)]))?;
    folder.write("manifests/a.yaml", map("a"))?;
    folder.write("manifests/more/b.yaml", map("b"))?;
    fleet
        .cli(&[
            "apply",
            "-f",
            &work,
            "--manifests",
            &folder.file("manifests"),
            "--wait",
        ])?
        .ok()
        .await?;
    for name in ["a", "b"] {
        fleet
            .plane()
            .get(&config_map(&fleet.namespace, name, ""))
            .await?;
    }
    assert_eq!(
        stored_spec(&fleet.broker, "app")
            .await?
            .policy
            .unwrap_or_default()
            .drift,
        "Report"
    );

    let piped = fleet
        .cli(&["apply", "-f", &work, "--manifests", "-"])?
        .stdin(format!("{}---\n{}", map("b"), map("a")));
    assert_eq!(piped.ok().await?, "work/app unchanged");
    Ok(())
}

#[tokio::test]
async fn a_work_that_is_read_back_applies_again_unchanged() -> Result<()> {
    let broker = Broker::start().await?;
    let awkward = [
        "no", "y", "0644", "1e3", "1_000", "0x1F", "~", "", " a ", "a\n\n", " a\nb", "a\r\nb",
        "<<", "# a", "a: b",
    ];
    let mut settings = config_map("", "settings", &noise(300));
    for (index, value) in awkward.into_iter().enumerate() {
        settings["data"][index.to_string()] = value.into();
    }
    settings["data"]["on"] = "2031-01-02".into();
    let mut secret = object("v1", "Secret", "", "login");
    secret["stringData"] = json!({"password": "0123"});
    let rule = json!({
        "match": {"group": "", "kind": "ConfigMap", "name": "*"},
        "wave": 0,
        "ignoreFields": ["/data/on"],
        "feedback": {"value": "$.data.value"},
        "health": {"healthy": "object.data.value != ''"},
    });
    let mut work = work_file(
        "app",
        json!({
            "manifests": [settings, secret, deployment("", "web", "web:1")],
            "placement": {"selector": {}},
            "defaultNamespace": "shop",
            "createNamespace": true,
            "policy": {"deletion": "Keep"},
            "rules": [rule],
            "dependsOn": ["base"],
            "serviceAccount": "shop/deployer",
            "suspend": true,
        }),
    );
    work["metadata"]["labels"] = json!({"live": "yes"});
    broker
        .cli(&["apply", "-f", "-"])?
        .stdin(work.to_string())
        .ok()
        .await?;
    for format in ["yaml", "json"] {
        let exported = broker
            .cli(&["get", "work", "app", "-o", format])?
            .exits(0)
            .await?
            .stdout;
        assert_eq!(
            broker
                .cli(&["apply", "-f", "-"])?
                .stdin(&*exported)
                .ok()
                .await?,
            "work/app unchanged",
            "{exported}"
        );
    }
    Ok(())
}
