//! Traces, as an OTLP receiver gets them from the real programs.

use base64::{Engine, engine::general_purpose::STANDARD};
use towline_tests::{Authority, Collector, Port, Span, prelude::*};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const PROTOCOL: &str = "OTEL_EXPORTER_OTLP_PROTOCOL";

fn exporting_to(endpoint: &str) -> Options {
    Options::new()
        .env(ENDPOINT, endpoint)
        .env("OTEL_BSP_SCHEDULE_DELAY", 50)
}

/// The broker exports by gRPC, and the agent by HTTP.
async fn traced_fleet() -> Result<(Fleet, Collector)> {
    let collector = Collector::start(None).await?;
    let options = || exporting_to(&collector.endpoint());
    let broker = Broker::start_with(options().env(PROTOCOL, "grpc")).await?;
    let fleet = Fleet::with(broker, options()).await?;
    Ok((fleet, collector))
}

fn apply(fleet: &Fleet, collector: &Collector, mut spec: Value) -> Result<Command> {
    spec["placement"] = json!({"clusters": ["eu-1"]});
    let command = fleet
        .cli(&["apply", "-f", "-"])?
        .env(ENDPOINT, collector.endpoint());
    Ok(command.stdin(work_file("shop", spec).to_string()))
}

fn has(span: &Span, attributes: &[(&str, &str)]) -> bool {
    attributes.iter().all(|(key, value)| {
        span.attributes
            .get(*key)
            .is_some_and(|found| found == value)
    })
}

/// Waits for a span and all of its ancestors, and returns them from the root down.
async fn path_to(
    collector: &Collector,
    name: &str,
    attributes: &[(&str, &str)],
) -> Result<Vec<Span>> {
    eventually(&format!("the span {name} {attributes:?}"), async || {
        let spans = collector.spans();
        let last = spans
            .iter()
            .find(|span| span.name == name && has(span, attributes));
        let mut path = vec![
            last.with_context(|| format!("there are {spans:?}"))?
                .clone(),
        ];
        while !path[0].parent.is_empty() {
            let child = &path[0];
            let parent = spans
                .iter()
                .find(|span| span.trace == child.trace && span.id == child.parent);
            let parent = parent.with_context(|| format!("the parent of {child:?} is missing"))?;
            path.insert(0, parent.clone());
        }
        Ok(path)
    })
    .await
}

fn steps(path: &[Span]) -> Vec<String> {
    path.iter()
        .map(|span| format!("{}: {}", span.service, span.name))
        .collect()
}

#[tokio::test]
async fn an_apply_and_a_delete_are_followed_from_the_command_line_to_the_members_write()
-> Result<()> {
    let (fleet, collector) = traced_fleet().await?;
    for revision in ["1", "2"] {
        let manifests = [config_map(&fleet.namespace, "settings", revision)];
        apply(&fleet, &collector, json!({"manifests": manifests}))?
            .ok()
            .await?;
        let of_work = [
            ("workspace", "default"),
            ("work", "shop"),
            ("revision", revision),
        ];
        let path = path_to(&collector, "write", &of_work).await?;
        assert_eq!(
            steps(&path),
            [
                "towline: towline apply",
                "towline-broker: towline.v1.WorkService/ApplyWorks",
                "towline-broker: commit",
                "towline-broker: send directive",
                "towline-agent: reconcile",
                "towline-agent: write",
            ]
        );
        assert!(path[1..].iter().all(|span| has(span, &of_work)), "{path:?}");
        assert!(
            path[3..]
                .iter()
                .all(|span| has(span, &[("cluster", "eu-1")])),
            "{path:?}"
        );
        let object = format!("ConfigMap/{}/settings", fleet.namespace);
        assert!(has(&path[5], &[("object", &object)]), "{path:?}");
    }

    let delete = fleet.cli(&["delete", "work", "shop", "--yes"])?;
    delete.env(ENDPOINT, collector.endpoint()).ok().await?;
    let path = path_to(&collector, "remove", &[("work", "shop")]).await?;
    assert_eq!(path[0].name, "towline delete");

    // A span is exported when it ends.
    fleet.agent().terminate().await?;
    let session = [("workspace", "default"), ("cluster", "eu-1")];
    eventually("both ends of the session", async || {
        let spans = collector.spans();
        for service in ["towline-broker", "towline-agent"] {
            let is_session = |span: &Span| {
                span.service == service && span.name == "session" && has(span, &session)
            };
            ensure!(spans.iter().any(is_session), "none from {service}");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_render_is_in_the_trace_of_its_apply_and_no_span_holds_a_secret() -> Result<()> {
    let (fleet, collector) = traced_fleet().await?;
    let folder = Folder::new("traces")?;
    let secret_file = format!("till={}", folder.write("till", "of-the-cluster")?);
    let set = fleet.cli(&["cluster", "set", "eu-1", "--secret-file", &secret_file])?;
    set.env(ENDPOINT, collector.endpoint()).ok().await?;
    // The API server refuses the last one, in words that quote its label.
    let mut refused = secret(&fleet.namespace, "refused", "of-a-refused-object");
    refused["metadata"]["labels"] = json!({"a": "quoted by the server"});
    let manifests = [
        secret(&fleet.namespace, "plain", "of-the-work"),
        config_map(&fleet.namespace, "rendered", "${cluster.secrets.till}"),
        refused,
    ];
    let spec = json!({"substitute": true, "manifests": manifests});
    apply(&fleet, &collector, spec)?.ok().await?;

    let of_work = [("work", "shop"), ("cluster", "eu-1"), ("revision", "1")];
    let render = path_to(&collector, "render", &of_work).await?;
    assert_eq!(render[0].name, "towline apply");
    for (object, has_failed) in [
        ("Secret/{}/plain", false),
        ("ConfigMap/{}/rendered", false),
        ("Secret/{}/refused", true),
    ] {
        let object = object.replace("{}", &fleet.namespace);
        let write = path_to(&collector, "write", &[("object", &object)]).await?;
        assert_eq!(write[0], render[0]);
        assert_eq!(write[write.len() - 1].has_failed, has_failed, "{object}");
    }

    // A stop sends all that is left.
    fleet.agent().terminate().await?;
    fleet.broker.terminate().await?;
    assert!(collector.has_seen("shop"));
    let token = fleet.broker.admin_token()?;
    for value in [
        "of-the-cluster",
        "of-the-work",
        "of-a-refused-object",
        "quoted by the server",
        token.trim(),
    ] {
        assert!(!collector.has_seen(value), "{value}");
        assert!(!collector.has_seen(&STANDARD.encode(value)), "{value}");
    }
    Ok(())
}

#[tokio::test]
async fn an_edit_of_a_cluster_leaves_a_work_in_the_trace_of_its_apply() -> Result<()> {
    let (fleet, collector) = traced_fleet().await?;
    fleet
        .cli(&["label", "cluster", "eu-1", "env=prod"])?
        .ok()
        .await?;
    let manifest = config_map(&fleet.namespace, "settings", "1");
    let apply = fleet.cli(&["apply", "shop", "-f", "-", "-l", "env=prod", "--wait"])?;
    apply
        .env(ENDPOINT, collector.endpoint())
        .stdin(manifest.to_string())
        .ok()
        .await?;

    let unlabel = fleet.cli(&["label", "cluster", "eu-1", "env-", "--yes"])?;
    unlabel.env(ENDPOINT, collector.endpoint()).ok().await?;
    let path = path_to(&collector, "remove", &[("work", "shop")]).await?;
    assert_eq!(path[0].name, "towline apply");
    Ok(())
}

#[tokio::test]
async fn a_collector_is_reached_over_tls_and_a_pipelines_trace_is_continued() -> Result<()> {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    let broker = Broker::start().await?;
    let authority = Authority::new("collectors")?;
    let folder = Folder::new("traces")?;
    let ca_file = folder.write("ca.crt", authority.pem())?;
    for protocol in ["grpc", "http/protobuf"] {
        let collector = Collector::start(Some(&authority.server()?)).await?;
        let get = || {
            let command = broker
                .cli(&["get", "clusters"])?
                .env(ENDPOINT, collector.endpoint());
            anyhow::Ok(
                command
                    .env(PROTOCOL, protocol)
                    .env("TRACEPARENT", format!("00-{TRACE}-b7ad6b7169203331-01")),
            )
        };
        let distrusting = get()?.exits(0).await?;
        distrusting.complains_of(&["traces"])?;
        assert_eq!(collector.spans(), []);

        get()?
            .env("OTEL_EXPORTER_OTLP_CERTIFICATE", &ca_file)
            .env("OTEL_SERVICE_NAME", "pipeline")
            .ok()
            .await?;
        let spans = collector.spans();
        assert_eq!(steps(&spans), ["pipeline: towline get"]);
        assert_eq!(spans[0].trace, TRACE);
    }
    Ok(())
}

#[tokio::test]
async fn a_collector_that_is_down_or_set_up_wrongly_is_logged_and_stops_nothing() -> Result<()> {
    let closed = Port::reserve()?;
    let options = || exporting_to(&format!("http://{closed}"));
    let broker = Broker::start_with(options()).await?;
    let fleet = Fleet::with(broker, options().env(PROTOCOL, "http/json")).await?;
    fleet.deliver_one("settings").await?;
    fleet.broker.wait_for_log("cannot export traces").await?;
    fleet
        .agent()
        .wait_for_log("use http/protobuf or grpc")
        .await?;
    assert!(fleet.broker.terminate().await?.success());
    Ok(())
}
