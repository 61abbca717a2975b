//! Brings the fleet to the state that is saved or upgraded.

use towline_tests::{postgres::Postgres, prelude::*};

use super::{
    AGES, CLUSTERS, GATED, GUEST_ACCOUNT, LEAVING, Release, RichFleet, agent_namespace, members,
    works::BAD,
};

impl RichFleet {
    /// The agent of `us-1` is stopped at the end, with tombstones waiting for it.
    pub(in crate::stores) async fn make(
        release: Release,
        namespace: &str,
        postgres: Option<&Postgres>,
    ) -> Result<Self> {
        let options = release.broker()?.args(["--agent-cert-ttl", AGES]);
        let broker = match postgres {
            Some(postgres) => postgres.broker(options).await?,
            None => Broker::start_with(options).await?,
        };
        let mut agents = Vec::new();
        for (plane, cluster) in members(namespace).await?.iter().zip(CLUSTERS) {
            let agent =
                Agent::builder(&broker, plane, cluster).namespace(&agent_namespace(namespace));
            agents.push(agent.options(release.agent()?).join().await?);
        }
        let fleet = Self {
            agents,
            client: broker.client()?,
            broker,
            namespace: namespace.into(),
            release,
        };
        fleet.configure_clusters().await?;
        fleet.deliver_first_revisions().await?;
        fleet.make_history().await?;
        fleet.start_rollouts().await?;
        fleet.leave_tombstones().await?;
        Ok(fleet)
    }

    async fn configure_clusters(&self) -> Result<()> {
        for (cluster, ring, zone) in [("eu-1", "canary", "a"), ("us-1", "wide", "b")] {
            self.run(&format!("label cluster {cluster} ring={ring}"))
                .await?;
            let set = format!("cluster set {cluster} --var zone={zone} --secret-file password=-");
            self.release
                .cli(&self.broker, &set)?
                .stdin(format!("made-up-{zone}"))
                .ok()
                .await?;
        }
        self.run("workspace create guest").await?;
        self.run(&format!(
            "cluster share eu-1 --with guest --service-account {}/{GUEST_ACCOUNT}",
            self.namespace
        ))
        .await?;
        self.run("-w guest cluster accept default/eu-1 --label tenant=yes")
            .await?;
        self.run(&format!(
            "-w guest token create --role viewer --user reader --ttl {AGES}"
        ))
        .await?;
        let apply = self.release.cli(
            &self.broker,
            "-w guest apply lodging -f - --cluster default/eu-1 --wait",
        )?;
        apply
            .stdin(self.map("lodging", "1").to_string())
            .ok()
            .await
            .map(drop)
    }

    async fn deliver_first_revisions(&self) -> Result<()> {
        let mut works = vec![
            self.rendered(),
            self.divided(),
            self.simple("dependent", "1", json!({"dependsOn": ["rendered"]})),
            self.local("migration", self.job(), json!({})),
            self.giver(true),
        ];
        let halting = [
            "completed",
            "approval",
            "soaking",
            "paused",
            "halted",
            "taker",
        ];
        works.extend(halting.map(|name| self.rolling(name, "1", "Halt")));
        works.extend(
            GATED
                .as_flattened()
                .iter()
                .chain(&["rolled-back"])
                .map(|name| self.rolling(name, "1", "Rollback")),
        );
        works.extend(LEAVING.map(|name| self.simple(name, "1", json!({}))));
        self.release
            .cli(&self.broker, "apply -f - --wait")?
            .stdin(documents(&works))
            .ok()
            .await?;
        self.canary().plane.delete(&self.job()).await?;
        self.client
            .wait_for_assignment("migration", "eu-1", "Healthy", None)
            .await
            .map(drop)
    }

    /// Four revisions, of which one drops an object under `Keep` and one is an undo.
    async fn make_history(&self) -> Result<()> {
        let keeping =
            json!({"rules": [{"match": {"name": "history-kept"}, "policy": {"deletion": "Keep"}}]});
        let mut first = self.simple("history", "1", keeping);
        first["spec"]["manifests"] =
            json!([self.map("history", "1"), self.map("history-kept", "1")]);
        for work in [
            first,
            self.simple("history", "2", json!({})),
            self.simple("history", "3", json!({})),
        ] {
            self.apply(&[work]).await?;
            self.client.wait_for_work("history", "Healthy").await?;
        }
        self.run("rollout undo history --to-revision 2 --wait")
            .await
            .map(drop)
    }

    fn giver(&self, has_object: bool) -> Value {
        let mut giver = self.simple("giver", "1", json!({}));
        if has_object {
            giver["spec"]["manifests"] =
                json!([self.map("giver", "1"), self.map("taker-moved", "1")]);
        }
        giver
    }

    async fn start_rollouts(&self) -> Result<()> {
        let needing_approval = |name, manifests: &[Value]| {
            self.staged(
                name,
                manifests,
                "Halt",
                [json!({}), json!({"manualApproval": true})],
            )
        };
        self.run("rollout pause paused").await?;
        let mut works = vec![
            self.rolling("completed", "2", "Halt"),
            self.rolling("paused", "2", "Halt"),
            self.rolling("halted", BAD, "Halt"),
            self.rolling("rolled-back", BAD, "Rollback"),
            self.soaking(AGES),
            needing_approval("approval", &[self.map("approval", "2")]),
            // On `us-1` the object is released, and waits there for the approval.
            self.giver(false),
            needing_approval(
                "taker",
                &[self.map("taker", "1"), self.map("taker-moved", "2")],
            ),
        ];
        works.extend(GATED.as_flattened().iter().map(|name| self.gated(name)));
        self.apply(&works).await?;
        for (work, state, values) in [
            ("completed", "Completed", ["2", "2"]),
            ("paused", "Paused", ["1", "1"]),
            ("halted", "Halted", [BAD, "1"]),
            ("rolled-back", "RolledBack", ["1", "1"]),
            ("soaking", "Soaking", ["2", "1"]),
            ("approval", "AwaitingApproval", ["2", "1"]),
            ("taker", "AwaitingApproval", ["1", "1"]),
        ] {
            self.rollout_is(work, state).await?;
            self.holds(work, values).await?;
        }
        for work in GATED.as_flattened() {
            self.client
                .wait_for_assignment(work, "eu-1", "Progressing", Some("Missing"))
                .await?;
            self.holds(work, ["2", "1"]).await?;
        }
        self.client.wait_for_work("giver", "Healthy").await?;
        self.holds("taker-moved", ["2", "1"]).await?;
        self.apply(&[self.local(
            "waiting",
            self.map("waiting", "1"),
            json!({"dependsOn": ["passing-b"]}),
        )])
        .await?;
        self.client
            .wait_for_assignment("waiting", "eu-1", "Pending", Some("WaitingForDependency"))
            .await
            .map(drop)
    }

    async fn leave_tombstones(&self) -> Result<()> {
        self.rest().terminate().await?;
        self.client.wait_for_cluster("us-1", "Unknown").await?;
        for arguments in ["deleted", "forced --force", "released --keep-resources"] {
            self.run(&format!("delete work {arguments}")).await?;
        }
        self.apply(&[self.local("shrunk", self.map("shrunk", "1"), json!({}))])
            .await?;
        self.run("cluster taint us-1 spare=yes:NoSchedule").await?;
        for work in ["deleted", "forced"] {
            self.canary()
                .plane
                .wait_until_gone(&self.map(work, ""))
                .await?;
        }
        eventually("the canary to release an object", async || {
            ensure!(
                self.client.assignment("released", "eu-1").await.is_err(),
                "it is still assigned"
            );
            Ok(())
        })
        .await
    }
}
