//! What the charts render, with no cluster.

use towline_common::{
    VERSION,
    kubernetes::install::{self, AgentInstall, Proxy},
};
use towline_tests::prelude::*;

use super::parse;
use crate::support::site::{AGENT_CHART, BROKER_CHART, OPERATOR_CHART};

fn template(chart: &str, namespace: &str, values: &Value) -> Result<Command> {
    let command = Command::new(component("helm")?)
        .env("KUBECONFIG", "/dev/null")
        .current_dir(repository());
    Ok(command
        .args(["template", "towline", chart, "-n", namespace, "-f", "-"])
        .stdin(values.to_string()))
}

async fn is_in_step(values: Value, agent: &AgentInstall, secrets: Vec<Value>) -> Result<()> {
    let mut chart = parse(
        &template(AGENT_CHART, &agent.namespace, &values)?
            .ok()
            .await?,
    )?;
    chart.push(agent.namespace_object());
    let mut ours = agent.objects(secrets);
    for objects in [&mut chart, &mut ours] {
        objects.sort_by_key(|object| format!("{}{}", object["kind"], object["metadata"]["name"]));
    }
    assert_eq!(chart.len(), ours.len());
    chart
        .iter()
        .zip(&ours)
        .for_each(|(chart, ours)| assert_eq!(chart, ours));
    Ok(())
}

#[tokio::test]
async fn the_agent_chart_renders_what_join_and_the_operator_install() -> Result<()> {
    is_in_step(json!({}), &AgentInstall::default(), Vec::new()).await?;

    // Every field is named, so that a new one cannot be left out of the chart unnoticed.
    let agent = AgentInstall {
        namespace: "fleet".into(),
        image: "registry.example/towline:next".into(),
        cluster_name: Some("eu-1".into()),
        brokers: vec!["a.example:443".into(), "[::1]:7443".into()],
        token_secret: "towline-agent-own".into(),
        pull_secret: Some("registry".into()),
        replicas: 2,
        cluster_role: Some("edit".into()),
        resources: Some(
            json!({"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"memory": "2Gi"}}),
        ),
        node_selector: [("pool".into(), "system".into())].into(),
        tolerations: vec![json!({"operator": "Exists"})],
        affinity: Some(
            json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}}),
        ),
        priority_class: Some("high".into()),
        host_aliases: vec![json!({"ip": "192.0.2.1", "hostnames": ["a.example"]})],
        external_urls: vec!["https://api.example:6443".into()],
        controllers: ["*", "-workStatus", "serviceExport", "tunnel"]
            .map(Into::into)
            .into(),
        claims: [("tier".into(), "1".into()), ("region".into(), "eu".into())].into(),
        proxy: Some(Proxy {
            secret: install::PROXY_SECRET.into(),
            no_proxy: Some("a.example,b.example".into()),
        }),
        pod_annotations: [("note".into(), "yes".into())].into(),
        hosted: None,
    };
    let token = "a-token";
    let proxy = "http://user:word@proxy.example:3128";
    let values = json!({
        "image": agent.image, "clusterName": agent.cluster_name, "brokers": agent.brokers, "token": token,
        "tokenSecret": agent.token_secret, "pullSecret": agent.pull_secret, "replicas": agent.replicas,
        "clusterRole": agent.cluster_role, "resources": agent.resources, "nodeSelector": agent.node_selector,
        "tolerations": agent.tolerations, "affinity": agent.affinity, "priorityClass": agent.priority_class,
        "hostAliases": agent.host_aliases, "externalUrls": agent.external_urls, "controllers": agent.controllers,
        "claims": agent.claims, "proxy": {"url": proxy, "noProxy": "a.example,b.example"},
        "podAnnotations": agent.pod_annotations,
    });
    let secrets = [
        Some(agent.token_secret_object(token)),
        agent.proxy_secret_object(proxy),
    ];
    is_in_step(values, &agent, secrets.into_iter().flatten().collect()).await
}

#[tokio::test]
async fn the_charts_are_of_this_version_and_name_a_wrong_value() -> Result<()> {
    for chart in [AGENT_CHART, BROKER_CHART, OPERATOR_CHART] {
        let about = &parse(&std::fs::read_to_string(
            repository().join(chart).join("Chart.yaml"),
        )?)?[0];
        assert!(
            about["version"] == VERSION && about["appVersion"] == VERSION,
            "{about}"
        );
    }
    for (chart, values, complaint) in [
        (AGENT_CHART, json!({"tokn": "x"}), "tokn"),
        (AGENT_CHART, json!({"clusterName": "EU_1"}), "clusterName"),
        (
            AGENT_CHART,
            json!({"proxy": {"url": "http://a:1", "secret": "b"}}),
            "not both",
        ),
        (BROKER_CHART, json!({"replicas": 2}), "PostgreSQL"),
        (
            BROKER_CHART,
            json!({"service": {"nodePort": 30443}}),
            "service.type",
        ),
        (
            BROKER_CHART,
            json!({"service": {"type": "NodePort", "nodePort": 70000}}),
            "nodePort",
        ),
        (OPERATOR_CHART, json!({"mode": "both"}), "mode"),
        (
            BROKER_CHART,
            json!({"advertise": ["https://broker.example"]}),
            "advertise",
        ),
        (
            BROKER_CHART,
            json!({"advertise": ["192.0.2.1:443"], "passthrough": {"kind": "Ingress"}}),
            "DNS name",
        ),
    ] {
        template(chart, "towline", &values)?
            .exits(1)
            .await?
            .complains_of(&[complaint])?;
    }
    Ok(())
}

#[tokio::test]
async fn the_broker_has_no_rights_by_default_and_uses_the_secret_and_volume_that_it_is_given()
-> Result<()> {
    let values = json!({
        "advertise": ["broker.example:443", "192.0.2.1:7443"],
        "passthrough": {"kind": "TLSRoute", "parentRefs": [{"name": "edge"}]},
        "encryptionKeySecret": "own-key",
        "storage": {"existingClaim": "own-claim"},
    });
    let objects = parse(&template(BROKER_CHART, "towline", &values)?.ok().await?)?;
    let mut kinds: Vec<_> = objects.iter().map(|object| text(&object["kind"])).collect();
    kinds.sort_unstable();
    assert_eq!(
        kinds,
        [
            "Deployment",
            "PodDisruptionBudget",
            "Service",
            "ServiceAccount",
            "TLSRoute"
        ]
    );
    let spec = |kind| {
        objects
            .iter()
            .find(|object| object["kind"] == kind)
            .map(|object| &object["spec"])
            .context(kind)
    };
    assert_eq!(spec("TLSRoute")?["hostnames"], json!(["broker.example"]));
    let pod = &spec("Deployment")?["template"]["spec"];
    assert_eq!(pod["automountServiceAccountToken"], false);
    assert_eq!(
        pod["volumes"][0]["persistentVolumeClaim"]["claimName"],
        "own-claim"
    );
    assert_eq!(pod["volumes"][1]["secret"]["secretName"], "own-key");
    Ok(())
}

#[tokio::test]
async fn every_chart_has_the_same_rights_for_named_controllers() -> Result<()> {
    let controllers = ["serviceExport", "tunnel"].map(String::from);
    let agent = AgentInstall {
        cluster_role: None,
        controllers: controllers.to_vec(),
        ..Default::default()
    };
    let rules = |objects: Vec<Value>| {
        let roles = objects
            .into_iter()
            .filter(|object| object["kind"] == "ClusterRole");
        roles
            .flat_map(|role| role["rules"].as_array().cloned().unwrap_or_default())
            .collect::<Vec<_>>()
    };
    let own = rules(AgentInstall::default().access());
    let needed: Vec<_> = rules(agent.access())
        .into_iter()
        .filter(|rule| !own.contains(rule))
        .collect();
    assert!(
        needed
            .iter()
            .any(|rule| rule["verbs"] == json!(["impersonate"]))
    );
    for (chart, values) in [
        (
            BROKER_CHART,
            json!({"selfManage": {"enabled": true, "clusterRole": "", "controllers": controllers}}),
        ),
        (
            OPERATOR_CHART,
            json!({"member": {"grantableControllers": controllers}}),
        ),
    ] {
        let granted = rules(parse(&template(chart, "towline", &values)?.ok().await?)?);
        assert!(
            needed.iter().all(|rule| granted.contains(rule)),
            "{chart}: {granted:?}"
        );
    }
    Ok(())
}

async fn rendered(command: Command, kind: &str) -> Result<Value> {
    parse(&command.ok().await?)?
        .into_iter()
        .find(|object| object["kind"] == kind)
        .context("it is not rendered")
}

#[tokio::test]
async fn the_route_is_of_the_newest_version_that_serves_tls_routes_unless_one_is_chosen()
-> Result<()> {
    let group = "gateway.networking.k8s.io";
    for (served, chosen, wanted) in [
        (&[][..], "", "v1"),
        (&["v1/HTTPRoute", "v1alpha2/TLSRoute"], "", "v1alpha2"),
        (&["v1alpha2/TLSRoute", "v1alpha3/TLSRoute"], "", "v1alpha3"),
        (&["v1/TLSRoute", "v1alpha2/TLSRoute"], "", "v1"),
        (
            &["v1/TLSRoute"],
            "gateway.networking.k8s.io/v1alpha2",
            "v1alpha2",
        ),
    ] {
        let passthrough = json!({"kind": "TLSRoute", "parentRefs": [{"name": "edge"}], "routeAPIVersion": chosen});
        let values = json!({"advertise": ["broker.example:443"], "passthrough": passthrough});
        let flags = served
            .iter()
            .map(|api| format!("--api-versions={group}/{api}"));
        let route = rendered(
            template(BROKER_CHART, "towline", &values)?.args(flags),
            "TLSRoute",
        )
        .await?;
        assert_eq!(
            route["apiVersion"],
            format!("{group}/{wanted}"),
            "{served:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_agent_chart_passes_variables_on() -> Result<()> {
    let variable = json!({"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": "http://collector:4318"});
    let chart = template(AGENT_CHART, "towline-agent", &json!({"env": [variable]}))?;
    let deployment = rendered(chart, "Deployment").await?;
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["env"][1], variable);
    Ok(())
}

#[tokio::test]
async fn the_node_port_can_be_chosen() -> Result<()> {
    for (service, wanted) in [
        (json!({"type": "NodePort"}), Value::Null),
        (json!({"type": "NodePort", "nodePort": 30443}), json!(30443)),
        (
            json!({"type": "LoadBalancer", "nodePort": 30443}),
            json!(30443),
        ),
    ] {
        let service = rendered(
            template(BROKER_CHART, "towline", &json!({"service": service}))?,
            "Service",
        )
        .await?;
        assert_eq!(service["spec"]["ports"][0]["nodePort"], wanted);
    }
    Ok(())
}
