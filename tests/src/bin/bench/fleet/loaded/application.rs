//! The 30 objects of a small application, as a chart would render them.

use towline_tests::prelude::*;

const RBAC: &str = "rbac.authorization.k8s.io";

/// `replicas` is that of each Deployment and of the StatefulSet.
pub(super) fn objects(name: &str, replicas: usize) -> Vec<Value> {
    let app = Application { name, replicas };
    let mut objects = vec![namespace(name)];
    for (component, kind) in [
        ("frontend", "Deployment"),
        ("api", "Deployment"),
        ("worker", "Deployment"),
        ("cache", "StatefulSet"),
    ] {
        objects.push(app.workload(kind, component));
        objects.push(app.service(component));
        objects.push(app.object("v1", "ServiceAccount", component, json!({})));
        objects.push(app.settings(component));
    }
    for component in ["frontend", "api", "cache"] {
        let spec = json!({"spec": {"maxUnavailable": 1, "selector": app.selector(component)}});
        objects.push(app.object("policy/v1", "PodDisruptionBudget", component, spec));
    }
    for component in ["api", "cache"] {
        let data = json!({"stringData": {"username": component, "password": noise(32)}});
        objects.push(app.object("v1", "Secret", component, data));
        objects.push(app.network_policy(component));
    }
    objects.extend(app.rights("worker"));
    objects.push(app.ingress("frontend"));
    objects.push(app.cron_job("backup"));
    objects.push(app.workload("DaemonSet", "log-shipper"));
    let quota = json!({"spec": {"hard": {"requests.cpu": "20", "requests.memory": "64Gi"}}});
    objects.push(app.object("v1", "ResourceQuota", "compute", quota));
    objects
}

struct Application<'a> {
    name: &'a str,
    replicas: usize,
}

impl Application<'_> {
    fn object(&self, api_version: &str, kind: &str, component: &str, mut body: Value) -> Value {
        body["apiVersion"] = api_version.into();
        body["kind"] = kind.into();
        body["metadata"] = json!({
            "name": self.name_of(component),
            "namespace": self.name,
            "labels": self.labels(component),
        });
        body
    }

    fn name_of(&self, component: &str) -> String {
        format!("{}-{component}", self.name)
    }

    fn labels(&self, component: &str) -> Value {
        json!({
            "app.kubernetes.io/name": component,
            "app.kubernetes.io/instance": self.name,
            "app.kubernetes.io/version": "1.4.2",
        })
    }

    fn selector(&self, component: &str) -> Value {
        json!({"matchLabels": {"app.kubernetes.io/name": component}})
    }

    fn pod(&self, component: &str) -> Value {
        let probe = |path| json!({"httpGet": {"path": path, "port": "http"}, "periodSeconds": 10});
        let container = json!({
            "name": component,
            "image": format!("registry.example.com/shop/{component}:1.4.2"),
            "ports": [{"name": "http", "containerPort": 8080}],
            "env": [{"name": "LOG_LEVEL", "value": "info"}],
            "envFrom": [{"configMapRef": {"name": self.name_of(component), "optional": true}}],
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
            "livenessProbe": probe("/healthz"),
            "readinessProbe": probe("/readyz"),
            "securityContext": {"runAsNonRoot": true, "capabilities": {"drop": ["ALL"]}},
        });
        json!({"metadata": {"labels": self.labels(component)}, "spec": {"containers": [container]}})
    }

    fn workload(&self, kind: &str, component: &str) -> Value {
        let mut spec =
            json!({"selector": self.selector(component), "template": self.pod(component)});
        if kind != "DaemonSet" {
            spec["replicas"] = self.replicas.into();
        }
        self.object("apps/v1", kind, component, json!({"spec": spec}))
    }

    fn service(&self, component: &str) -> Value {
        let spec = json!({
            "selector": self.selector(component)["matchLabels"],
            "ports": [{"name": "http", "port": 80, "targetPort": "http"}],
        });
        self.object("v1", "Service", component, json!({"spec": spec}))
    }

    fn settings(&self, component: &str) -> Value {
        let data = json!({"data": {"site": "central", "settings": noise(512)}});
        self.object("v1", "ConfigMap", component, data)
    }

    fn network_policy(&self, component: &str) -> Value {
        let spec = json!({"spec": {
            "podSelector": self.selector(component),
            "ingress": [{"from": [{"podSelector": {}}], "ports": [{"port": "http"}]}],
        }});
        self.object("networking.k8s.io/v1", "NetworkPolicy", component, spec)
    }

    fn rights(&self, component: &str) -> [Value; 2] {
        let name = self.name_of(component);
        let api_version = format!("{RBAC}/v1");
        let rule =
            json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "watch"]});
        let binding = json!({
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": self.name}],
        });
        [
            self.object(&api_version, "Role", component, json!({"rules": [rule]})),
            self.object(&api_version, "RoleBinding", component, binding),
        ]
    }

    fn ingress(&self, component: &str) -> Value {
        let backend =
            json!({"service": {"name": self.name_of(component), "port": {"name": "http"}}});
        let rule = json!({
            "host": format!("{}.example.com", self.name),
            "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]},
        });
        let spec = json!({"spec": {"ingressClassName": "nginx", "rules": [rule]}});
        self.object("networking.k8s.io/v1", "Ingress", component, spec)
    }

    fn cron_job(&self, component: &str) -> Value {
        let mut pod = self.pod(component);
        pod["spec"]["restartPolicy"] = "OnFailure".into();
        let spec = json!({"schedule": "17 3 * * *", "jobTemplate": {"spec": {"template": pod}}});
        self.object("batch/v1", "CronJob", component, json!({"spec": spec}))
    }
}
