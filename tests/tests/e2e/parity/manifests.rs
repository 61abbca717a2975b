//! Random valid manifests of the common kinds. They differ where server-side apply has trouble.

use fastrand::Rng;
use towline_tests::prelude::*;

pub(super) struct Maker {
    pub(super) random: Rng,
    pub(super) namespace: String,
    /// Of the custom kind `Feed`.
    pub(super) group: String,
}

/// Its source is a union, and it has a default and a list with keys.
pub(super) fn feed_schema() -> Value {
    let text = json!({"type": "string"});
    let source = json!({
        "type": "object",
        "properties": {"git": text, "oci": text},
        "oneOf": [{"required": ["git"]}, {"required": ["oci"]}],
    });
    let sink =
        json!({"type": "object", "required": ["name"], "properties": {"name": text, "url": text}});
    let sinks = json!({"type": "array", "items": sink, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]});
    let properties =
        json!({"source": source, "sinks": sinks, "interval": {"type": "string", "default": "1m"}});
    json!({"type": "object", "properties": {"spec": {"type": "object", "properties": properties}}})
}

impl Maker {
    /// One object of each kind, always in the same order and under the same names.
    pub(super) fn all(&mut self) -> Vec<Value> {
        vec![
            self.deployment(),
            self.stateful_set(),
            self.daemon_set(),
            self.cron_job(),
            self.service(),
            self.network_policy(),
            self.ingress(),
            self.role(),
            self.feed(),
        ]
    }

    fn one_of(&mut self, choices: Value) -> Value {
        self.random
            .choice(choices.as_array().into_iter().flatten().collect::<Vec<_>>())
            .cloned()
            .unwrap_or_default()
    }

    /// Null, which a template leaves for what is not set, half of the time.
    fn maybe(&mut self, choices: Value) -> Value {
        if self.random.bool() {
            self.one_of(choices)
        } else {
            Value::Null
        }
    }

    /// Some of `names` in any order, each made into an item.
    fn some(
        &mut self,
        names: &[&str],
        mut item: impl FnMut(&mut Self, &str) -> Value,
    ) -> Vec<Value> {
        let mut names: Vec<_> = names.iter().filter(|_| self.random.bool()).collect();
        self.random.shuffle(&mut names);
        names.into_iter().map(|name| item(self, name)).collect()
    }

    fn named(&mut self, name: &str, choices: Value) -> Value {
        let mut item = self.one_of(choices);
        item["name"] = name.into();
        item
    }

    fn object(&self, api_version: &str, kind: &str, spec: Value) -> Value {
        let mut object = object(api_version, kind, &self.namespace, "app");
        object["spec"] = spec;
        object
    }

    fn container(&mut self, name: &str) -> Value {
        let sources = json!([
            {"value": "1"},
            {"value": "2"},
            {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"valueFrom": {"secretKeyRef": {"name": "login", "key": "password"}}},
        ]);
        let probes = json!([{"httpGet": {"port": 80}}, {"tcpSocket": {"port": 80}}, {"exec": {"command": ["true"]}, "periodSeconds": 3}]);
        let ports = json!([
            [{"name": "web", "containerPort": 80}],
            [{"name": "web", "containerPort": 8080}, {"name": "dns", "containerPort": 53, "protocol": "UDP"}],
            [{"name": "dns", "containerPort": 53}, {"name": "web", "containerPort": 80}],
            [{"name": "web", "containerPort": 80}, {"name": "metrics", "containerPort": 80}],
        ]);
        let variables: &[&str] = if self.random.u8(..5) == 0 {
            &["A", "A", "B"]
        } else {
            &["A", "B", "C"]
        };
        json!({
            "name": name,
            "image": self.one_of(json!(["app:1", "app:2", "app:latest", "registry.test:5000/app"])),
            "imagePullPolicy": self.maybe(json!(["Never", null, null])),
            "command": self.maybe(json!([["run"], ["sleep", "1"]])),
            "env": self.some(variables, |maker, name| maker.named(name, sources.clone())),
            "ports": self.maybe(ports),
            "livenessProbe": self.maybe(probes),
            "resources": self.maybe(json!([{}, {"limits": {"cpu": "1000m"}}, {"requests": {"memory": "1024Mi"}}])),
            "tty": self.maybe(json!([false])),
        })
    }

    fn template(&mut self) -> Value {
        let mut containers = self.some(&["proxy"], Self::container);
        containers.push(self.container("main"));
        self.random.shuffle(&mut containers);
        let volumes = json!([{}, {"emptyDir": {}}, {"configMap": {"name": "settings"}}, {"hostPath": {"path": "/srv"}}]);
        let mut pod = json!({
            "containers": containers,
            "initContainers": self.some(&["first", "second"], |_, name| json!({"name": name, "image": "init:1"})),
            "volumes": self.some(&["data", "cache"], |maker, name| maker.named(name, volumes.clone())),
            "nodeSelector": {"example.test/no-node-has": self.one_of(json!(["this", "that"]))},
            "tolerations": self.maybe(json!([[{"operator": "Exists"}]])),
            "securityContext": self.maybe(json!([{}, {"runAsUser": 1000}])),
        });
        let alias = self.one_of(json!([
            "serviceAccountName",
            "serviceAccountName",
            "serviceAccount"
        ]));
        pod[text(&alias)] = self.maybe(json!(["reader", "writer"]));
        json!({"metadata": {"labels": {"app": "app"}}, "spec": pod})
    }

    fn workload(&mut self, kind: &str, field: &str, strategies: Value) -> Value {
        let template = self.template();
        let mut workload = self.object(
            "apps/v1",
            kind,
            json!({"selector": {"matchLabels": {"app": "app"}}, "template": template}),
        );
        workload["spec"][field] = self.maybe(strategies);
        workload["spec"]["minReadySeconds"] = self.maybe(json!([0, 5]));
        if kind == "StatefulSet" {
            workload["spec"]["serviceName"] = "app".into();
        }
        if kind != "DaemonSet" {
            workload["spec"]["replicas"] = 0.into();
        }
        workload
    }

    fn deployment(&mut self) -> Value {
        let strategies = json!([{"type": "Recreate"}, {"type": "RollingUpdate"}, {"rollingUpdate": {"maxSurge": 3}}]);
        self.workload("Deployment", "strategy", strategies)
    }

    fn stateful_set(&mut self) -> Value {
        let partitioned = json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 1}});
        self.workload(
            "StatefulSet",
            "updateStrategy",
            json!([{"type": "OnDelete"}, {"type": "RollingUpdate"}, partitioned]),
        )
    }

    fn daemon_set(&mut self) -> Value {
        self.workload(
            "DaemonSet",
            "updateStrategy",
            json!([{"type": "OnDelete"}, {"rollingUpdate": {"maxUnavailable": 2}}]),
        )
    }

    fn cron_job(&mut self) -> Value {
        let mut template = self.template();
        template["spec"]["restartPolicy"] = "Never".into();
        let policy = self.maybe(json!(["Forbid"]));
        let spec = json!({"schedule": "0 0 30 2 *", "concurrencyPolicy": policy, "jobTemplate": {"spec": {"template": template}}});
        self.object("batch/v1", "CronJob", spec)
    }

    fn service(&mut self) -> Value {
        let ports = json!([
            [{"port": 80}],
            [{"port": 81, "targetPort": "web"}],
            [{"name": "web", "port": 80}],
            [{"name": "web", "port": 8080}, {"name": "dns", "port": 53, "protocol": "UDP"}],
            [{"name": "dns", "port": 53}, {"name": "web", "port": 80, "targetPort": 8080}],
        ]);
        let spec = json!({
            "type": self.maybe(json!(["ClusterIP", "NodePort"])),
            "ports": self.one_of(ports),
            "selector": self.one_of(json!([{"app": "app"}, {"app": "app", "track": "stable"}])),
            "sessionAffinity": self.maybe(json!(["ClientIP", "None"])),
        });
        self.object("v1", "Service", spec)
    }

    fn network_policy(&mut self) -> Value {
        let spec = json!({
            "podSelector": self.one_of(json!([{}, {"matchLabels": {"app": "app"}}])),
            "ingress": self.maybe(json!([[{}], [{"ports": [{"port": 80}]}]])),
            "egress": self.maybe(json!([[{}], [{"ports": [{"port": 53, "protocol": "UDP"}]}]])),
        });
        self.object("networking.k8s.io/v1", "NetworkPolicy", spec)
    }

    fn ingress(&mut self) -> Value {
        let backends = json!([
            {"service": {"name": "app", "port": {"number": 80}}},
            {"service": {"name": "app", "port": {"name": "web"}}},
            {"resource": {"apiGroup": "example.test", "kind": "Bucket", "name": "site"}},
        ]);
        let spec = json!({"defaultBackend": self.one_of(backends), "ingressClassName": self.maybe(json!(["public"]))});
        self.object("networking.k8s.io/v1", "Ingress", spec)
    }

    fn role(&mut self) -> Value {
        let mut role = object(
            "rbac.authorization.k8s.io/v1",
            "Role",
            &self.namespace,
            "app",
        );
        let mut rules = self.some(
            &["pods", "services"],
            |_, kind| json!({"apiGroups": [""], "resources": [kind], "verbs": ["get"]}),
        );
        rules.push(json!({"apiGroups": [""], "resources": ["events"], "verbs": ["create"]}));
        role["rules"] = rules.into();
        role
    }

    fn feed(&mut self) -> Value {
        let spec = json!({
            "source": self.one_of(json!([{"git": "main"}, {"oci": "latest"}])),
            "interval": self.maybe(json!(["5m"])),
            "sinks": self.some(&["audit"], |maker, name| maker.named(name, json!([{}, {"url": "https://example.test"}]))),
        });
        self.object(&format!("{}/v1", self.group), "Feed", spec)
    }
}
