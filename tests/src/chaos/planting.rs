//! Breaks each promise on purpose, to show that the checker can fail.

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::{
    check, converged,
    history::{History, Violation},
    marks::Mark,
    members::manifest,
    mover::PASSED,
    releases::{FOUND, WORK},
    stage::Stage,
    writer::Writer,
};
use crate::{eventually, secs};

/// Makes the database forget an acknowledged write, and tampers with members whose agents cannot repair them.
pub(super) async fn plant(stage: &Stage, history: &Mutex<History>) -> Result<Vec<Violation>> {
    let mut writer = Writer::new("planted", Mark::Helm, 0);
    let mut write = async || {
        let stamp = eventually("a write", async || {
            writer
                .write(stage, history, false)
                .await
                .context("it failed")
        })
        .await?;
        eventually("its delivery", async || converged(stage, history).await)
            .await
            .map(|_| stamp)
    };
    let older = write().await?;
    stage.postgres.save().await?;
    let newer = write().await?;
    stage.postgres.rewind().await?;

    stage.agents.iter().for_each(|agent| agent.kill());
    let canary = &stage.agents[0].plane;
    let bystander = &stage.agents[1].plane;
    let object = |work, name: &str, stamp| manifest(&stage.namespace, work, name, stamp);
    let broken = history
        .lock()
        .revisions
        .iter()
        .find(|it| it.is_broken)
        .context("no revision was broken")?
        .stamp;
    let seen = history.lock().sightings.len();
    canary.apply(&object("planted", "a", older)).await?;
    canary.apply(&object("planted", "b", newer + 1)).await?;
    canary.delete(&object("planted", "c", newer)).await?;
    canary
        .delete(&object("planted", Mark::Helm.object(), newer))
        .await?;
    canary.delete(&object(PASSED, "c", 0)).await?;
    canary
        .delete(&object(WORK, &format!("{FOUND}{broken}"), 0))
        .await?;
    bystander.apply(&object(WORK, "a", broken)).await?;
    eventually("the watches", async || {
        (history.lock().sightings.len() >= seen + 7)
            .then_some(())
            .context("they are behind")
    })
    .await?;
    check(stage, history, secs(2)).await
}
