//! The files of the fleet's Works. They use only what every release since format 1 understands.

use towline_tests::prelude::*;

use super::{AGES, CLUSTERS, RichFleet};
use crate::support::works::work_with;

/// The value at which a ConfigMap fails its Work.
pub(super) const BAD: &str = "bad";

/// The ConfigMap that a Work waits for, and that a test creates to end the wait.
pub(super) fn gate_of(work: &str) -> String {
    format!("{work}-gate")
}

fn everywhere(name: &str, manifests: &[Value], mut settings: Value) -> Value {
    settings["placement"]["clusters"] = json!(CLUSTERS);
    work_with(name, manifests, settings)
}

impl RichFleet {
    pub(super) fn simple(&self, name: &str, value: &str, settings: Value) -> Value {
        everywhere(name, &[self.map(name, value)], settings)
    }

    /// It goes to the canary first. `stages` holds more settings for that stage and for the second.
    pub(super) fn staged(
        &self,
        name: &str,
        manifests: &[Value],
        on_failure: &str,
        mut stages: [Value; 2],
    ) -> Value {
        stages[0]["name"] = "canary".into();
        stages[0]["selector"] = json!({"matchLabels": {"ring": "canary"}});
        stages[1]["name"] = "others".into();
        let rules = json!([
            {"match": {"kind": "ConfigMap"}, "health": {"failed": format!("object.data.value == '{BAD}'")}},
            {"match": {"name": gate_of(name)}, "policy": {"update": "Observe"}},
        ]);
        let rollout = json!({"stages": stages, "deadline": AGES, "onFailure": on_failure});
        everywhere(name, manifests, json!({"rollout": rollout, "rules": rules}))
    }

    pub(super) fn rolling(&self, name: &str, value: &str, on_failure: &str) -> Value {
        self.staged(
            name,
            &[self.map(name, value)],
            on_failure,
            [json!({}), json!({})],
        )
    }

    /// A second revision that adds an object, and stays in flight until its gate is there.
    pub(super) fn gated(&self, name: &str) -> Value {
        let manifests = [
            self.map(name, "2"),
            self.map(&format!("{name}-added"), "2"),
            self.map(&gate_of(name), ""),
        ];
        self.staged(name, &manifests, "Rollback", [json!({}), json!({})])
    }

    pub(super) fn soaking(&self, soak: &str) -> Value {
        // It needs no Healthy cluster, so that it still soaks in a fixture, whose agents are away.
        let canary = json!({"soak": soak, "minHealthy": 0});
        self.staged(
            "soaking",
            &[self.map("soaking", "2")],
            "Halt",
            [canary, json!({})],
        )
    }

    pub(super) fn rendered(&self) -> Value {
        let manifests = [
            self.map(
                "rendered",
                "${cluster.name} ${cluster.labels.ring} ${cluster.vars.zone}",
            ),
            secret(
                &self.namespace,
                "rendered-login",
                "${cluster.secrets.password}",
            ),
        ];
        let overrides = json!([
            {"clusters": ["us-1"], "match": {"kind": "ConfigMap"}, "mergePatch": {"data": {"unit": "miles"}}},
            {"match": {"kind": "Secret"}, "jsonPatch": [{"op": "add", "path": "/stringData/user", "value": "app"}]},
        ]);
        everywhere(
            "rendered",
            &manifests,
            json!({"substitute": true, "overrides": overrides}),
        )
    }

    pub(super) fn divided(&self) -> Value {
        let mut web = deployment(&self.namespace, "divided", "web:1");
        web["spec"]["replicas"] = 3.into();
        let weights = json!([{"selector": {"matchLabels": {"ring": "canary"}}, "weight": 2}]);
        let overrides = json!([{"clusters": ["us-1"], "images": [{"name": "web", "newTag": "2"}]}]);
        everywhere(
            "divided",
            &[web],
            json!({"placement": {"divideReplicas": {"weights": weights}}, "overrides": overrides}),
        )
    }

    /// An agent remembers the run of a Job that may be cleaned up.
    pub(super) fn job(&self) -> Value {
        let mut job = job(&self.namespace, "migration", "migrate:1");
        job["spec"]["ttlSecondsAfterFinished"] = 3600.into();
        job
    }

    /// On the canary alone.
    pub(super) fn local(&self, name: &str, manifest: Value, settings: Value) -> Value {
        work_with(name, &[manifest], settings)
    }
}
