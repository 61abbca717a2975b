//! Takes each thing that was under way to its end, and sees that it ends as it would have without
//! an upgrade.

use towline_tests::prelude::*;

use super::{
    RichFleet,
    works::{BAD, gate_of},
};

impl RichFleet {
    /// For when `us-1` is back.
    pub(in crate::stores) async fn see_tombstones_obeyed(&self) -> Result<()> {
        self.run("cluster taint us-1 spare-").await?;
        let plane = &self.rest().plane;
        for work in ["deleted", "forced", "shrunk"] {
            plane.wait_until_gone(&self.map(work, "")).await?;
        }
        for work in ["deleted", "released"] {
            self.client.wait_for_removal(work).await?;
        }
        self.holds("released", ["1", "1"]).await?;
        self.canary()
            .plane
            .get(&self.map("shrunk", ""))
            .await
            .map(drop)
    }

    /// Lets one rollout in flight pass, and makes another fail.
    pub(in crate::stores) async fn open_gates(&self, [passing, failing]: [&str; 2]) -> Result<()> {
        let before = self.canary().plane.get(&self.map(failing, "")).await?;
        let bystander = self.rest().plane.get(&before).await?;
        for agent in &self.agents {
            agent
                .plane
                .apply(&self.map(&gate_of(passing), "open"))
                .await?;
        }
        let gate = self
            .canary()
            .plane
            .apply(&self.map(&gate_of(failing), BAD))
            .await?;
        self.rollout_is(passing, "Completed").await?;
        self.holds(passing, ["2", "2"]).await?;

        self.rollout_is(failing, "RolledBack").await?;
        self.holds(failing, ["1", "1"]).await?;
        self.canary()
            .plane
            .wait_until_gone(&self.map(&format!("{failing}-added"), ""))
            .await?;
        assert_eq!(uid(&self.canary().plane.get(&before).await?), uid(&before));
        self.canary().plane.untouched(&gate).await?;
        self.rest().plane.untouched(&bystander).await
    }

    /// After both pairs of gates are open.
    pub(in crate::stores) async fn end_the_rest(&self) -> Result<()> {
        self.client.wait_for_work("waiting", "Healthy").await?;
        let moved = self.rest().plane.get(&self.map("taker-moved", "")).await?;
        for line in [
            "promote approval",
            "promote taker",
            "resume paused",
            "undo halted",
        ] {
            self.run(&format!("rollout {line}")).await?;
        }
        self.apply(&[
            self.soaking("1s"),
            self.rolling("rolled-back", "3", "Rollback"),
        ])
        .await?;
        for (work, value, revision) in [
            ("approval", "2", 2),
            ("taker", "1", 2),
            ("paused", "2", 2),
            ("soaking", "2", 2),
            ("halted", "1", 3),
            ("rolled-back", "3", 3),
        ] {
            self.rollout_is(work, "Completed").await?;
            assert_eq!(
                self.client.wait_for_work(work, "Healthy").await?.revision,
                revision,
                "{work}"
            );
            self.holds(work, [value, value]).await?;
        }
        self.holds("taker-moved", ["2", "2"]).await?;
        assert_eq!(uid(&self.rest().plane.get(&moved).await?), uid(&moved));

        self.run("rollout undo history --to-revision 3 --wait")
            .await?;
        self.holds("history", ["3", "3"]).await?;
        self.holds("history-kept", ["1", "1"]).await?;
        self.see_rendering_go_on().await?;
        self.client.wait_for_work("migration", "Healthy").await?;
        self.canary().plane.absent(&self.job()).await?;
        self.run("-w guest delete work lodging --wait").await?;
        self.canary().plane.absent(&self.map("lodging", "")).await
    }

    async fn see_rendering_go_on(&self) -> Result<()> {
        let outcomes = self.apply(&[self.rendered(), self.divided()]).await?;
        assert_eq!(outcomes, "work/rendered unchanged\nwork/divided unchanged");
        self.client.wait_for_work("divided", "Healthy").await?;
        for (agent, replicas) in self.agents.iter().zip([2, 1]) {
            assert_eq!(
                agent
                    .plane
                    .get(&deployment(&self.namespace, "divided", ""))
                    .await?["spec"]["replicas"],
                replicas
            );
        }
        let login = self
            .rest()
            .plane
            .get(&secret(&self.namespace, "rendered-login", ""))
            .await?;
        self.run("cluster set us-1 --var zone=c").await?;
        self.holds("rendered", ["eu-1 canary a", "us-1 wide c"])
            .await?;
        // It was rendered again, from the secret in the store.
        self.client.wait_for_work("rendered", "Healthy").await?;
        self.rest().plane.untouched(&login).await
    }
}
