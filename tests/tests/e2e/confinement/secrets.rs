//! No value of a Secret, and no token, shows in a log, status, event, error, metric or file of the
//! store.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use towline_tests::prelude::*;

use crate::support::{
    member::{Admission, wait_for_repair},
    store::holds_open_bundle,
    works::{
        apply_with, deliver_with, wait_for_reason, wait_for_report, wait_for_state, work_with,
    },
};

/// A fleet that logs all that it can, and a value to look for.
struct Search {
    fleet: Fleet,
    marker: String,
    tokens: [String; 2],
}

impl Search {
    async fn start() -> Result<Self> {
        let debug = || Options::new().args(["--log-level", "debug"]);
        let plane = ControlPlane::shared(1).await?;
        let broker = Broker::start_with(debug()).await?;
        let join_token = broker
            .client()?
            .join_token(v1::JoinGrant::default())
            .await?;
        let agent = Agent::builder(&broker, &plane, "eu-1")
            .token(&join_token)
            .options(debug())
            .join()
            .await?;
        let tokens = [join_token, broker.admin_token()?];
        Ok(Self {
            fleet: Fleet::of(broker, vec![agent]).await?,
            marker: format!("m{}", noise(29)),
            tokens,
        })
    }

    fn secret(&self, name: &str) -> Value {
        secret(&self.fleet.namespace, name, &self.marker)
    }

    /// Looks for the marker as it is, and in base64 at each of the three offsets that it can have
    /// in a longer text.
    fn not_in(&self, place: &str, content: &str) -> Result<()> {
        let encoded =
            (0..3).map(|skipped| BASE64_STANDARD.encode(&self.marker[skipped..skipped + 24]));
        for form in encoded
            .chain([self.marker.clone()])
            .chain(self.tokens.clone())
        {
            if let Some(line) = content.lines().find(|line| line.contains(&form)) {
                bail!(
                    "{form} is in {place}: {}",
                    line.chars().take(2000).collect::<String>().escape_debug()
                );
            }
        }
        Ok(())
    }

    async fn finds_nothing(&self) -> Result<()> {
        let Fleet { broker, client, .. } = &self.fleet;
        let assignments = client
            .works()
            .list_assignments(v1::ListAssignmentsRequest::default())
            .await?
            .into_inner();
        self.not_in("the assignments", &format!("{assignments:?}"))?;
        let names = client.work_names().await?;
        let mut commands = vec![
            vec!["events", "-o", "json"],
            vec!["status", "--cluster", "eu-1"],
        ];
        commands.extend(
            names
                .iter()
                .map(|name| vec!["status", name, "--cluster", "eu-1"]),
        );
        for args in commands {
            self.not_in(
                "a command's output",
                &self.fleet.cli(&args)?.exits(0).await?.to_string(),
            )?;
        }
        self.not_in("the broker's metrics", &broker.telemetry.metrics().await?.0)?;
        self.not_in(
            "the agent's metrics",
            &self.fleet.agent().telemetry.metrics().await?.0,
        )?;
        self.not_in("the broker's log", &broker.logs())?;
        self.not_in("the agent's log", &self.fleet.agent().logs())?;
        for file in ["towline.db", "towline.db-wal"] {
            let content = fs::read(broker.file(file))?;
            self.not_in(file, &String::from_utf8_lossy(&content))?;
            ensure!(
                !holds_open_bundle(&content),
                "a bundle in {file} is not encrypted"
            );
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_secret_is_delivered_drifts_and_is_removed_without_its_value_showing() -> Result<()> {
    let search = Search::start().await?;
    let fleet = &search.fleet;
    let plane = search.fleet.plane();
    let marker = &search.marker;
    let mut login = search.secret("login");
    login["data"] = json!({"token": BASE64_STANDARD.encode(marker)});
    deliver_with(
        fleet,
        "app",
        &[&login],
        json!({"policy": {"drift": "Report"}}),
    )
    .await?;
    let live = plane.get(&login).await?;
    assert_eq!(live["data"]["password"], BASE64_STANDARD.encode(marker));
    assert!(
        search.not_in("the Secret", &live.to_string()).is_err(),
        "the search is blind"
    );
    search.not_in("the Secret's metadata", &live["metadata"].to_string())?;

    plane
        .patch(&login, json!({"stringData": {"password": format!("x{marker}"), "token": format!("xy{marker}")}}))
        .await?;
    wait_for_report(fleet, "app", &login, "the drift", |report| {
        !report.drift.is_empty()
    })
    .await?;
    search.finds_nothing().await?;

    fleet.deliver("app", &[&login]).await?;
    wait_for_repair(plane, &live).await?;
    search.not_in(
        "the removal",
        &fleet
            .cli(&["delete", "work", "app", "--wait"])?
            .exits(0)
            .await?
            .to_string(),
    )?;
    search.finds_nothing().await
}

#[tokio::test]
async fn an_invalid_secret_is_refused_without_being_quoted() -> Result<()> {
    let search = Search::start().await?;
    let fleet = &search.fleet;
    let marker = &search.marker;
    let head = format!(
        "apiVersion: v1\nkind: Secret\nmetadata: {{name: login, namespace: {}}}\n",
        fleet.namespace
    );
    for body in [
        format!("data: {{password: '{marker}!'}}"),
        format!("data: {marker}"),
        format!("stringData: {{password: [{marker}]}}"),
        format!("stringData:\n  password: \"{marker}"),
        format!("stringData:\n  password: {marker}: x"),
        format!("stringData:\n  password: *{marker}"),
        format!("stringData:\n  password: !!int {marker}"),
    ] {
        let manifest = format!("{head}{body}\n");
        let command = fleet
            .cli(&["apply", "app", "-f", "-", "--cluster", "eu-1"])?
            .stdin(manifest.clone());
        search.not_in("the command's error", &command.exits(1).await?.to_string())?;
        let mut work = work("app", &["eu-1"], &[] as &[Value]);
        work.spec.get_or_insert_default().manifests.push(manifest);
        let refusal = fleet
            .client
            .apply(work)
            .await
            .err()
            .with_context(|| format!("{body} was accepted"))?;
        search.not_in("the broker's error", &format!("{refusal:?}"))?;
    }

    // Only the API server can tell what is wrong with these.
    let mut registry = search.secret("registry");
    registry["type"] = "kubernetes.io/dockerconfigjson".into();
    registry["stringData"] = json!({".dockerconfigjson": marker});
    fleet.apply("invalid", &[&registry]).await?;
    wait_for_reason(fleet, "invalid", &registry, "Invalid").await?;

    let mut sealed = search.secret("sealed");
    sealed["immutable"] = true.into();
    fleet.deliver("sealed", &[&sealed]).await?;
    sealed["stringData"]["password"] = format!("{marker}2").into();
    fleet.apply("sealed", &[&sealed]).await?;
    wait_for_state(fleet, "sealed", &sealed, "Failed").await?;
    search.finds_nothing().await
}

#[tokio::test]
async fn neither_feedback_nor_cel_reads_a_secret_out() -> Result<()> {
    let search = Search::start().await?;
    let fleet = &search.fleet;
    // kubectl copies the whole manifest into an annotation.
    fleet
        .plane()
        .kubectl(&["apply", "-f", "-"])?
        .stdin(search.secret("theirs").to_string())
        .ok()
        .await?;
    let ours = search.secret("ours");
    let theirs = object("v1", "Secret", &fleet.namespace, "theirs");
    let observe = json!({"match": {"name": "theirs"}, "policy": {"update": "Observe"}});
    let feedback = json!({"feedback": {
        "one": "$.data.password", "data": "$.data", "text": "$.stringData", "all": "$.*",
        "notes": "$.metadata.annotations", "type": "$.type",
    }});
    deliver_with(
        fleet,
        "app",
        &[&ours, &theirs],
        json!({"rules": [observe, feedback]}),
    )
    .await?;
    for object in [&ours, &theirs] {
        wait_for_report(fleet, "app", object, "its type", |report| {
            json!(report.feedback)["type"] == "Opaque"
        })
        .await?;
    }
    search.finds_nothing().await?;

    // The interpreter's errors quote their operands.
    for healthy in [
        "object.data[object.data.password] == 'x'",
        "object.data.password + 1 > 0",
    ] {
        let rules = json!({"rules": [observe, {"health": {"healthy": healthy}}]});
        apply_with(fleet, "app", &[&ours, &theirs], rules).await?;
        for object in [&ours, &theirs] {
            let is_judged =
                |report: &v1::ObjectStatus| matches!(&*report.state, "Progressing" | "Failed");
            wait_for_report(
                fleet,
                "app",
                object,
                "that the check gave no answer",
                is_judged,
            )
            .await?;
        }
        search.finds_nothing().await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_admission_policy_that_quotes_the_value_is_not_repeated() -> Result<()> {
    let search = Search::start().await?;
    let fleet = &search.fleet;
    let plane = search.fleet.plane();
    let marker = &search.marker;
    for (name, action) in [("warned", "Warn"), ("denied", "Deny")] {
        let login = search.secret(name);
        let validation = json!({
            "expression": format!("object.metadata.name != '{name}'"),
            "messageExpression": format!("'too weak: ' + object.data.password + ', that is {marker}'"),
        });
        let operations = &["CREATE", "UPDATE"];
        Admission {
            namespace: &fleet.namespace,
            resource: "secrets",
            operations,
            action,
            validation,
        }
        .install(plane)
        .await?;
        eventually("the policy to quote the value", async || {
            let trial = plane
                .kubectl(&["create", "--dry-run=server", "-f", "-"])?
                .stdin(login.to_string());
            trial
                .output()
                .await?
                .complains_of(&[marker, &BASE64_STANDARD.encode(marker)])
        })
        .await?;
        fleet.apply(name, &[&login]).await?;
    }
    fleet.client.wait_for_work("warned", "Healthy").await?;
    wait_for_reason(fleet, "denied", &search.secret("denied"), "AdmissionDenied").await?;
    search.finds_nothing().await
}

#[tokio::test]
async fn a_secret_with_a_slip_in_it_is_hidden_from_viewers_and_in_diffs() -> Result<()> {
    let search = Search::start().await?;
    let fleet = &search.fleet;
    let marker = &search.marker;
    let slipped = |api_version, kind, field: &str, value: Value| {
        let mut slipped = object(api_version, kind, &fleet.namespace, &unique("slip"));
        slipped[field] = value;
        slipped
    };
    let values = json!({"password": marker});
    let manifests = [
        slipped("v1", "secret", "stringData", values.clone()),
        slipped("core/v1", "Secret", "data", values.clone()),
        slipped("v1", "ConfigMap", "stringData", values.clone()),
        slipped("v1", "Secret", "stringdata", values.clone()),
        slipped("v1", "Secret", "spec", json!({"data": values})),
        slipped("v1", "Secret", "password", json!([marker])),
        slipped("v1", "list", "items", json!([search.secret("listed")])),
    ];
    let overrides = json!([
        {"match": {"kind": "Secrets"}, "mergePatch": {"stringData": values}},
        {"match": {"kind": "Secret"}, "jsonPatch": [{"op": "add", "path": "/string_data", "value": values}]},
    ]);
    let work = work_with("app", &manifests, json!({"overrides": overrides})).to_string();
    for command in [&["diff"][..], &["diff", "--live"], &["apply"]] {
        let output = fleet
            .cli(command)?
            .args(["-f", "-"])
            .stdin(work.clone())
            .output()
            .await?;
        output.complains_of(&["`kind: Secret`", "\"stringdata\""])?;
        search.not_in("a command's output", &output.to_string())?;
    }
    for refused in &manifests[2..6] {
        wait_for_reason(fleet, "app", refused, "Invalid").await?;
    }

    let viewer = fleet.client.access_token("default", "viewer").await?;
    for args in [
        &["get", "work", "app", "-o", "yaml"][..],
        &["render", "app", "--cluster", "eu-1"],
        &["rollout", "history", "app", "--revision", "1"],
    ] {
        assert!(
            fleet.cli(args)?.ok().await?.contains(marker),
            "the search is blind"
        );
        search.not_in(
            "what a viewer reads",
            &fleet.broker.cli_as(&viewer, args)?.ok().await?,
        )?;
    }
    search.finds_nothing().await
}
